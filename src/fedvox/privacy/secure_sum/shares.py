"""Adding a node's share of the noise to its sum, and reading the total of all nodes."""

import math

import numpy as np
import torch

from fedvox.privacy.gaussian import add_noise
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Spend
from fedvox.privacy.mechanism.clipped_sum import ClippedSum
from fedvox.privacy.secure_sum.encoding import share_deviation


def noised_vector(summed: ClippedSum, members: int) -> np.ndarray:
    """The sum of (sqrt(1 - f) delta / C, ±sqrt(f)) over the node's speakers, with its share of the noise.

    Each speaker's vector has a norm of at most 1, and the noise is in those units whatever C the server asks
    for.
    """
    vector = torch.cat([summed.total, summed.votes]).cpu().double().mul_(_units(summed))
    return with_share(vector, summed.terms.plan.spend, members)


def with_share(vector: torch.Tensor, spend: Spend, members: int) -> np.ndarray:
    """Add a share of the noise, in place, to a float64 sum that one speaker moves by at most 1."""
    add_noise(vector, share_deviation(spend, members), Key.generate(), 0, 0)
    return vector.numpy()


def fill_from_total(summed: ClippedSum, total: np.ndarray) -> None:
    """Undo the scaling of the members' `noised_vector`s, given their total."""
    units = _units(summed)
    values = torch.from_numpy(total).div(units).where(units > 0, 0)
    summed.total.copy_(values[:-1])
    summed.votes.copy_(values[-1:])
    summed.has_noise = True


def _units(summed: ClippedSum) -> torch.Tensor:
    share, clip = summed.terms.plan.spend.quantile_share, summed.terms.clipper.clip
    assert clip  # Noise needs one.
    units = torch.full((len(summed.total) + 1,), math.sqrt(1 - share) / clip, dtype=torch.float64)
    units[-1] = 2 * math.sqrt(share)  # A vote is ±1/2.
    return units
