"""The sum of a round's deltas, each of which is clipped as it is added."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedvox.privacy.mechanism.clipping import Clipper
from fedvox.privacy.plan import Plan


@dataclass(frozen=True)
class RoundTerms:
    """A round's plan, number and clipper, which the aggregator and the mechanism share."""

    plan: Plan
    number: int  # counted from 0
    clipper: Clipper  # with this round's bound C


class ClippedSum:
    """Whatever is added, one user moves `total` by at most C in L2 norm, and `votes` by at most 1/2.

    That holds up to the rounding of the float32 sum. Nothing here is private yet: only `Mechanism.release`
    may publish it. `message` holds the total, the votes and `spare` other numbers, to be sent as one.
    """

    def __init__(self, terms: RoundTerms, device: torch.device, spare: int = 0) -> None:
        self.terms, self._sizes = terms, terms.clipper.sizes.tolist()
        parts = [sum(self._sizes), 1, spare]
        self.message = torch.zeros(sum(parts), device=device)
        self.total, self.votes, self.spare = self.message.split(parts)
        self.layers = self.total.split(self._sizes)
        self.has_noise = False  # whether nodes have added it already

    def add_user(self, delta: Tensor) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns the flat delta's layer norms and clipping factors. One that is not finite counts as zero.

        Under an adaptive bound the user also votes: +1/2 if the delta fits the bound, and -1/2 if not.
        """
        clipper, layers = self.terms.clipper, delta.split(self._sizes)
        norms = layer_norms(layers)
        if not np.isfinite(norms).all():
            return None
        factors = clipper.factors(norms)
        for total, layer, factor in zip(self.layers, layers, factors.tolist(), strict=True):
            total.add_(layer, alpha=factor)
        if clipper.clip and self.terms.plan.spend.quantile_share:
            self.votes += 0.5 if np.linalg.norm(norms) <= clipper.clip else -0.5
        return norms, factors

    def add_sum(self, total: Tensor, votes: Tensor, most_users: int) -> bool:
        """Add another machine's clipped sum. Returns whether it was longer than its users could make it.

        Such a sum is scaled down. Dropping it would let one speaker decide whether all the others count,
        whereas projecting onto a ball moves no two sums further apart.
        """
        limit = (self.terms.clipper.clip or np.inf) * most_users
        norm = float(np.linalg.norm(layer_norms(total.split(self._sizes))))
        self.total.add_(total, alpha=limit / norm if norm > limit else 1.0)
        self.votes += votes.clamp(-most_users / 2, most_users / 2)
        return norm > limit


def layer_norms(layers: Sequence[Tensor]) -> np.ndarray:
    """L2 norms in float64, where no square of a float32 overflows or vanishes."""
    return torch.stack(torch._foreach_norm(list(layers), 2, dtype=torch.float64)).cpu().numpy()
