"""A round of federated training. It is the same on one worker, on many, and across machines."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from fedvox.federated.aggregators import Aggregator
from fedvox.federated.weights import FlatWeights
from fedvox.optim.optimizers import ServerOptimizer
from fedvox.privacy.mechanism.release import Mechanism


@dataclass(frozen=True)
class RoundResult:
    mean: Tensor  # the noised mean delta, which epsilon covers
    diagnostics: dict[str, Any]  # taken before noise, and so private


def run_round(
    weights: FlatWeights,
    aggregator: Aggregator,
    mechanism: Mechanism,
    optimizer: ServerOptimizer,
    diagnose: bool = False,
) -> RoundResult:
    """Move the server's `weights` by one round. Every worker takes the same step, so only the sum travels."""
    terms = mechanism.next_round()
    # 1. Users join as the plan says. 2. Each trains from the server's weights. 3. Each delta is clipped.
    summed, diagnostics = aggregator.gather(terms, weights, diagnose)
    # 4. The sum gets its noise and is divided by the expected cohort, and the ledger counts the round.
    mean = mechanism.release(summed)
    # 5. The result is the gradient of the server optimizer.
    trust_ratios = optimizer.step(weights.layers(weights.flat), weights.layers(mean), terms.number)
    if "layers" in diagnostics:
        noise_norms = mechanism.deviations * np.sqrt(terms.clipper.sizes) / terms.plan.spend.cohort
        diagnostics["layers"] |= {"noise_norm": noise_norms, "trust_ratio": trust_ratios.cpu().numpy()}
    return RoundResult(mean, diagnostics)
