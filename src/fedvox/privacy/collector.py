"""Sampling and clipping: the half of the mechanism that runs where the data are."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fedvox.privacy.clipping import Clipper
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Spend
from fedvox.privacy.sampling import Sampler
from fedvox.privacy.settings import PrivacySettings


class Contributions(Protocol):
    """One worker's side of a round. It sees data before noise, so it is trusted."""

    total: Tensor  # flat float32, for the running sum
    votes: Tensor  # one number, for the sum of the votes on an adaptive bound

    def share(self, cohort: list[str]) -> list[str]:
        """The users whom this worker trains. Each must fall to exactly one worker."""

    def delta(self, user: str) -> Tensor:
        """The user's flat delta, which may depend on no other user's data."""

    def observe(self, norms: np.ndarray, factors: np.ndarray) -> None:
        """Told the last delta's layer norms and clipping factors, for diagnostics."""

    def reduce(self) -> None:
        """Replace `total` and `votes` by their sums over all workers."""


class Collector:
    """Sums a cohort's clipped deltas.

    Whatever `Contributions.delta` returns, one user moves the total by at most `clip` in L2 norm, up to the
    rounding of the float32 sum, and the votes by at most 1/2. A delta that is not finite counts as zero.
    Nothing here is private yet: only `Mechanism.release` may publish what it returns.
    """

    def __init__(
        self,
        settings: PrivacySettings,
        plan: Spend,
        users: Sequence[str],
        layers: Mapping[str, int],
        key: Key,
    ) -> None:
        self.clipper = Clipper(settings, layers)
        self._plan = plan
        self._sampler = Sampler(users, key)
        self._sizes = list(layers.values())

    def collect(
        self, contributions: Contributions, round_number: int, clip: float | None
    ) -> tuple[Tensor, Tensor]:
        """The total and the votes. Under an adaptive bound a user votes +1/2 if their delta fits, or -1/2."""
        self.clipper.clip = clip
        total, votes = contributions.total.zero_(), 0.0
        layers = total.split(self._sizes)
        for user in contributions.share(self._sampler.cohort(self._plan, round_number)):
            delta = contributions.delta(user).split(self._sizes)
            norms = layer_norms(delta)
            if np.isfinite(norms).all():
                factors = self.clipper.factors(norms)
                for layer, change, factor in zip(layers, delta, factors.tolist(), strict=True):
                    layer.add_(change, alpha=factor)
                if clip and self._plan.quantile_share:
                    votes += 0.5 if np.linalg.norm(norms) <= clip else -0.5
                contributions.observe(norms, factors)
        contributions.votes.fill_(votes)
        contributions.reduce()
        return total, contributions.votes


def layer_norms(layers: Sequence[Tensor]) -> np.ndarray:
    """L2 norms in float64, where no square of a float32 overflows or vanishes."""
    return torch.stack(torch._foreach_norm(list(layers), 2, dtype=torch.float64)).cpu().numpy()
