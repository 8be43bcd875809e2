"""The sampled Gaussian mechanism: sampling, clipping, noise and accounting as one step."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from fedvox.errors import FedvoxError
from fedvox.privacy.clipping import matching
from fedvox.privacy.collector import Collector, Contributions
from fedvox.privacy.gaussian import add_noise
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger, Spend
from fedvox.privacy.settings import LARGEST_CLIP, SMALLEST_CLIP, PrivacySettings


class Mechanism:
    """Releases noised means of users' deltas, and counts each release.

    One user moves a round's sum by at most C (see `Collector`), and every coordinate of the sum gets noise
    of deviation z * C. So the releases together are as private as `ledger` says, against anyone without the
    key. An empty cohort is noised and counted like any other.

    `plan` gives the sampler, z and the most rounds that may be run. The round's number is the ledger's
    count, so one object cannot use a round's noise twice. All workers draw the same noise, after the sum.
    `clip` is where an adaptive bound has got to, in a run that resumes.
    """

    def __init__(
        self,
        settings: PrivacySettings,
        plan: Spend,
        users: Sequence[str],
        layers: Mapping[str, int],
        key: Key,
        ledger: Ledger,
        clip: float | None = None,
    ) -> None:
        self.plan, self.ledger, self.clip = plan, ledger, clip or settings.clip
        self.collector = Collector(settings, plan, users, layers, key)
        self.deviations = np.zeros(len(layers))  # of the noise on the last sum, by layer
        self._settings, self._key = settings, key
        self._sizes = list(layers.values())
        self._multipliers = np.zeros(len(layers))
        for pattern in settings.noise_layers or ["*"]:
            self._multipliers[matching(pattern, list(layers), "privacy.noise_layers")] = plan.delta_multiplier

    def private_mean(self, contributions: Contributions) -> Tensor:
        """A round over this object's own users."""
        return self.release(partial(self.collector.collect, contributions))

    def release(self, collect: Callable[[int, float | None], tuple[Tensor, Tensor]]) -> Tensor:
        """A round in which `collect(round, clip)` adds up what `Collector`s of this plan give, wherever
        they run. Each user must belong to one of them."""
        round_number = self.ledger.rounds
        if round_number >= self.plan.rounds:
            raise FedvoxError(f"All {self.plan.rounds} planned rounds are spent.")
        total, votes = collect(round_number, self.clip)
        self.deviations = self._multipliers * (self.clip or 0)
        layers = total.split(self._sizes)
        for number in np.flatnonzero(self.deviations).tolist():
            add_noise(layers[number], float(self.deviations[number]), self._key, round_number, number)
        if self.plan.quantile_share:
            add_noise(votes, self.plan.vote_deviation, self._key, round_number, len(layers))
            self._adapt(0.5 + votes.item() / self.plan.cohort)
        self.ledger = self.ledger.record(replace(self.plan, rounds=1))
        return total.div_(self.plan.cohort)  # the expected size: the realised one is private

    def _adapt(self, unclipped: float) -> None:
        """C *= exp(-rate * (unclipped share - quantile)). Andrew et al., arXiv 1905.03871."""
        settings = self._settings
        assert self.clip and settings.quantile  # The settings ask for both.
        # Loud noise must not throw the bound far in one round. Limits nearer to [0, 1] would bias it.
        step = settings.quantile_rate * (min(max(unclipped, -1), 2) - settings.quantile)
        self.clip = min(max(self.clip * math.exp(-step), SMALLEST_CLIP), LARGEST_CLIP)
