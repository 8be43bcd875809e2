"""Plans: who takes part in a round, what noise its sum gets, and how that is accounted.

The three are methods of one frozen object, so that they cannot disagree. dp-accounting and torch are slow
to import, so they are imported where they are used.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Spend

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Plan(ABC):
    spend: Spend  # the plan's figures, as the ledger records them
    adjacency: ClassVar[str]  # the change to the users that the guarantee hides
    has_pld: ClassVar[bool]  # whether dp-accounting has a privacy loss distribution for it

    @abstractmethod
    def participants(self, tickets: np.ndarray, round_number: int) -> np.ndarray:
        """The indices of a round's users, given each user's secret, uniform 64-bit ticket for that round."""

    @abstractmethod
    def accounting_event(self) -> tuple[Any, Any]:
        """One round as a dp-accounting event, and the neighbouring relation under which it holds."""

    def noise_deviations(self, clip: float) -> tuple[float, float]:
        """Of the Gaussian noise on each coordinate of the sum of deltas, and on the sum of votes."""
        spend = self.spend
        return spend.delta_multiplier * clip, spend.vote_deviation if spend.quantile_share else 0.0

    def add_server_noise(
        self, values: "Tensor", deviation: float, key: Key, round_number: int, layer: int
    ) -> None:
        """Noise one layer of a round's total, in place. Here it is independent from round to round."""
        from fedvox.privacy.gaussian import add_noise

        add_noise(values, deviation, key, round_number, layer)


class PoissonPlan(Plan):
    """Each user joins each round independently, with probability cohort / population."""

    adjacency = "add or remove one speaker"
    has_pld = True

    def participants(self, tickets: np.ndarray, round_number: int) -> np.ndarray:
        # Rounded down, so that the true rate is never above the accounted one.
        return np.flatnonzero(tickets <= (self.spend.cohort << 64) // self.spend.population - 1)

    def accounting_event(self) -> tuple[Any, Any]:
        import dp_accounting as dp

        gaussian = dp.GaussianDpEvent(float(self.spend.noise_multiplier))
        event = dp.PoissonSampledDpEvent(self.spend.cohort / self.spend.population, gaussian)
        return event, dp.NeighboringRelation.ADD_OR_REMOVE_ONE


class FixedSizePlan(Plan):
    """Exactly `cohort` users a round. Replacing one moves the sum by up to 2C, so the noise counts half."""

    adjacency = "replace one speaker"
    has_pld = False

    def participants(self, tickets: np.ndarray, round_number: int) -> np.ndarray:
        return np.argpartition(tickets, self.spend.cohort - 1)[: self.spend.cohort]

    def accounting_event(self) -> tuple[Any, Any]:
        import dp_accounting as dp

        gaussian = dp.GaussianDpEvent(self.spend.noise_multiplier / 2)
        event = dp.SampledWithoutReplacementDpEvent(self.spend.population, self.spend.cohort, gaussian)
        return event, dp.NeighboringRelation.REPLACE_ONE


PLANS: dict[str, type[Plan]] = {"poisson": PoissonPlan, "fixed": FixedSizePlan}


def plan_of(spend: Spend) -> Plan:
    return PLANS[spend.kind](spend)
