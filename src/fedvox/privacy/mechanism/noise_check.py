"""Measuring what the mechanism does to known sums, against what its ledger claims.

Canaries refute an epsilon only after a gross fault. This finds noise that is a few percent too small.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import scipy
import torch

from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger, Spend
from fedvox.privacy.mechanism.clipped_sum import ClippedSum
from fedvox.privacy.mechanism.release import Mechanism
from fedvox.privacy.plan import plan_of
from fedvox.privacy.settings import PrivacySettings

_LEVEL = 1e-3 / 4  # of each of four tests, so a sound mechanism fails at most once in a thousand checks
_DRAWS = 20_000  # The deviation of so many draws is known to within 0.5%.
_VOTE_DRAWS = 2_000  # These take a release each, and give 1.6%.
_MOST_COORDINATES = 1 << 14  # of a layer


@dataclass(frozen=True)
class NoiseCheck:
    noise_ratio: float  # the deviation of the noise on the deltas, over the one that was accounted
    faults: list[str]


def check_mechanism(
    settings: PrivacySettings, spend: Spend, layers: Mapping[str, int], key: Key
) -> NoiseCheck:
    """Run the real clipping and noise on a model with these layers. It uses no user's data."""
    layers = {name: min(size, _MOST_COORDINATES) for name, size in layers.items()}
    size = sum(layers.values())
    mechanism = Mechanism(
        settings, plan_of(replace(spend, rounds=1 + -(-_DRAWS // size))), layers, key, Ledger()
    )
    faults = []
    if _clipped_length(mechanism, size) > 1 + 1e-5:
        faults.append("a delta was left longer than the clipping bound")
    noise, _ = _noise_of(mechanism)
    parts = np.split(noise, np.cumsum(list(layers.values()))[:-1], axis=1)
    quiet = [name for name, part in zip(layers, parts, strict=True) if _too_small(part, _LEVEL / len(layers))]
    if _too_small(noise, _LEVEL):
        faults.append(f"the noise is {_deviation(noise):.1%} of what was accounted")
    elif quiet:
        faults.append(f"the layer {quiet[0]} gets too little noise")
    products = (noise[1:] * noise[:-1]).ravel()
    if (
        abs(products.sum())
        > scipy.stats.norm.isf(_LEVEL / 2) * math.sqrt(len(products)) * _deviation(noise) ** 2
    ):
        faults.append("the noise of one round is correlated with that of the next")
    if spend.quantile_share:
        plain, plan = (
            settings.model_copy(update={"layer_weights": {}}),
            plan_of(replace(spend, rounds=_VOTE_DRAWS)),
        )
        _, votes = _noise_of(Mechanism(plain, plan, {"layer": 1}, key, Ledger()))
        if _too_small(votes, _LEVEL):
            faults.append(f"the noise on the votes is {_deviation(votes):.1%} of what was accounted")
    return NoiseCheck(_deviation(noise), faults)


def _clipped_length(mechanism: Mechanism, size: int) -> float:
    """In units of C, of a delta that was far longer."""
    summed = ClippedSum(mechanism.next_round(), torch.device("cpu"))
    assert mechanism.clip  # Noise needs one.
    summed.add_user(torch.from_numpy(np.random.default_rng(0).normal(0, 1000 * mechanism.clip, size)).float())
    return summed.total.double().norm().item() / mechanism.clip


def _noise_of(mechanism: Mechanism) -> tuple[np.ndarray, np.ndarray]:
    """[rounds, coordinates] and [rounds] from empty cohorts, in units of the deviations in the ledger."""
    deltas, votes = [], []
    for _ in range(mechanism.plan.spend.rounds):
        summed, clip = ClippedSum(mechanism.next_round(), torch.device("cpu")), mechanism.clip or 0
        mean = mechanism.release(summed).double().numpy()
        spent = mechanism.ledger.own[-1]
        z, share = spent.noise_multiplier, spent.quantile_share
        deltas.append(mean * spent.cohort * math.sqrt(1 - share) / (z * clip))
        votes.append(summed.votes.item() * 2 * math.sqrt(share) / z)
    return np.array(deltas), np.array(votes)


def _deviation(draws: np.ndarray) -> float:
    return math.sqrt(np.square(draws).mean())


def _too_small(draws: np.ndarray, level: float) -> bool:
    """Whether standard normals would be this small with a chance below `level`."""
    return bool(scipy.stats.chi2.cdf(np.square(draws).sum(), draws.size) < level)
