"""The size of a node's share of the noise, and the whole numbers in which its noised sum travels."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from fedvox.errors import FedvoxError
from fedvox.privacy.ledger import MAX_NODES, Spend

# With a deviation of so many steps, a sum of rounded Gaussians cannot be told from their rounded sum.
FEWEST_STEPS = 1000
_REACH = 8.6  # deviations, which no draw of `add_noise` passes


def share_deviation(spend: Spend, members: int) -> float:
    """The shares of the members who do not collude add up to the deviation z."""
    return spend.noise_multiplier / math.sqrt(members - spend.colluders)


@dataclass(frozen=True)
class Encoding:
    """x travels as rint(scale * x), modulo 2^bits. A wrap-around would harm accuracy, and not privacy."""

    scale: int  # G
    bits: Literal[32, 64]

    @classmethod
    def fitting(cls, spend: Spend) -> Self:
        """The finest scale at which no total wraps around, in 32-bit words if their steps are fine enough."""
        counts = range(spend.colluders + 1, MAX_NODES + 1)
        reach = spend.population + _REACH * max(count * share_deviation(spend, count) for count in counts)
        # A float64 holds whole numbers of 53 bits.
        rooms: dict[Literal[32, 64], int] = {32: 2**31, 64: 2**53}
        for bits, room in rooms.items():
            if reach < room and (
                encoding := cls(2 ** (math.ceil(math.log2(room / reach)) - 1), bits)
            ).resolves(spend):
                return encoding
        raise FedvoxError(
            f"A noise multiplier of {spend.noise_multiplier:.3g} is too small or too large to be masked for "
            f"a population of {spend.population:,}. Change privacy.epsilon or privacy.sigma, or "
            "trust the server with privacy.noise_at=server."
        )

    @property
    def word(self) -> np.dtype:
        return np.dtype(f"<u{self.bits // 8}")

    def resolves(self, spend: Spend) -> bool:
        return self.scale * share_deviation(spend, MAX_NODES) >= FEWEST_STEPS

    def encode(self, vector: np.ndarray) -> np.ndarray:
        return np.rint(self.scale * vector).astype(np.int64).astype(self.word)

    def decode(self, words: np.ndarray) -> np.ndarray:
        return words.view(f"<i{self.bits // 8}") / self.scale
