"""Plans: who takes part in a round, what noise its sum gets, and how that is accounted.

The three are methods of one frozen object, so that they cannot disagree. dp-accounting and torch are slow
to import, so they are imported where they are used.
"""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Spend

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Plan(ABC):
    spend: Spend  # the plan's figures, as the ledger records them
    adjacency: ClassVar[str]  # the change to the users that the guarantee hides
    noise_at: ClassVar[str] = "server"  # or "nodes", in which case the server need not be trusted
    has_pld: ClassVar[bool]  # whether dp-accounting has a privacy loss distribution for it

    @abstractmethod
    def participants(self, tickets: np.ndarray, ids: np.ndarray, round_number: int) -> np.ndarray:
        """The indices of a round's users, given each one's secret, uniform 64-bit ticket for that round.

        `ids` are public 64-bit hashes, the same in every round.
        """

    def accounted(self) -> Spend:
        """Rounds with a server's independent noise that are no more private than these."""
        spend = self.spend
        figures = spend.cohort, spend.population, spend.noise_multiplier, spend.rounds
        return Spend(spend.sampling, *figures, everyone=spend.everyone)

    def without_sampling(self) -> Spend:
        """The same against someone who learns every cohort: at worst, a user is in all that they may join."""
        return replace(self.accounted(), cohort=self.spend.population)

    @abstractmethod
    def accounting_event(self) -> tuple[Any, Any]:
        """One accounted round as a dp-accounting event, and its neighbouring relation."""

    def delta_and_vote_noise_std(self, clip: float) -> tuple[float, float]:
        """Of the Gaussian noise on each coordinate of the sum of deltas, and on the sum of votes."""
        spend = self.spend
        return spend.delta_multiplier * clip, spend.vote_deviation if spend.quantile_share else 0.0

    def add_server_noise(
        self, values: "Tensor", deviation: float, key: Key, round_number: int, layer: int, past: "Tensor"
    ) -> None:
        """Noise one layer of a round's total, in place. Here it is independent from round to round.

        `past` is [bands - 1, len(values)]: the plan's own secret memory of this layer, which begins as zeros.
        """
        from fedvox.privacy.gaussian import add_noise

        add_noise(values, deviation, key, round_number, layer)


class PoissonPlan(Plan):
    """Each user joins each round independently, with probability cohort / population."""

    adjacency = "add or remove one speaker"
    has_pld = True

    def participants(self, tickets: np.ndarray, ids: np.ndarray, round_number: int) -> np.ndarray:
        spend = self.accounted()
        # Rounded down, so that the true rate is never above the accounted one.
        return np.flatnonzero(tickets <= (spend.cohort << 64) // spend.population - 1)

    def accounting_event(self) -> tuple[Any, Any]:
        import dp_accounting as dp

        spend = self.accounted()
        gaussian = dp.GaussianDpEvent(float(spend.noise_multiplier))
        event = dp.PoissonSampledDpEvent(spend.cohort / spend.population, gaussian)
        return event, dp.NeighboringRelation.ADD_OR_REMOVE_ONE


class EveryonePlan(PoissonPlan):
    """Every user is in every round, so the guarantee rests on no sampling, and its epsilon is exact."""

    def participants(self, tickets: np.ndarray, ids: np.ndarray, round_number: int) -> np.ndarray:
        return np.arange(len(tickets))


class CyclicPlan(PoissonPlan):
    """Correlated noise in p bands, with the users in p groups that take turns (arXiv 2306.08153).

    A user's rounds are then at least p apart, and touch separate parts of the independent normals behind the
    noise. So the run is as private as ceil(rounds / p) rounds at p times the rate. With plain Poisson
    sampling it would not be. At a rate of 1 nothing is sampled, and the guarantee needs no secret cohorts.
    """

    def participants(self, tickets: np.ndarray, ids: np.ndarray, round_number: int) -> np.ndarray:
        drawn = super().participants(tickets, ids, round_number)
        return drawn[ids[drawn] % self.spend.bands == round_number % self.spend.bands]

    def accounted(self) -> Spend:
        spend, bands = super().accounted(), self.spend.bands
        return replace(spend, cohort=bands * spend.cohort, rounds=-(-spend.rounds // bands))

    def delta_and_vote_noise_std(self, clip: float) -> tuple[float, float]:
        """Of the independent normals. One user's delta moves them by the norm of the coefficients."""
        assert len(self.spend.coefficients) == self.spend.bands  # A run stores them before it trains.
        on_deltas, on_votes = super().delta_and_vote_noise_std(clip)
        norm = math.hypot(*self.spend.coefficients)
        return norm * on_deltas, norm * on_votes

    def add_server_noise(
        self, values: "Tensor", deviation: float, key: Key, round_number: int, layer: int, past: "Tensor"
    ) -> None:
        """n_t = w_t - sum_j c_j n_{t-j}. Row t mod (p - 1) of `past` is n_t, in units of that round's C."""
        rows = [(round_number - j) % len(past) for j in range(1, self.spend.bands)]
        noise = values.new_zeros(len(values))
        for row, coefficient in zip(rows, self.spend.coefficients[1:], strict=True):
            noise.sub_(past[row], alpha=coefficient)
        values.add_(noise, alpha=deviation)
        # The same w_t twice, so that it reaches the sum as finely as independent noise does.
        super().add_server_noise(values, deviation, key, round_number, layer, past)
        super().add_server_noise(noise, 1.0, key, round_number, layer, past)
        past[rows[-1]] = noise


class NodeNoisePlan(PoissonPlan):
    """Each of m nodes adds a share of the noise, and those of the m - c that do not collude are enough.

    A deployed run's sum arrives with this noise in it. A simulation adds as much at the server.
    """

    noise_at = "nodes"

    def delta_and_vote_noise_std(self, clip: float) -> tuple[float, float]:
        on_deltas, on_votes = super().delta_and_vote_noise_std(clip)
        factor = math.sqrt(self.spend.nodes / (self.spend.nodes - self.spend.colluders))
        return factor * on_deltas, factor * on_votes


class FixedSizePlan(Plan):
    """Exactly `cohort` users a round. Replacing one moves the sum by up to 2C, so the noise counts half."""

    adjacency = "replace one speaker"
    has_pld = False

    def participants(self, tickets: np.ndarray, ids: np.ndarray, round_number: int) -> np.ndarray:
        return np.argpartition(tickets, self.spend.cohort - 1)[: self.spend.cohort]

    def accounting_event(self) -> tuple[Any, Any]:
        import dp_accounting as dp

        gaussian = dp.GaussianDpEvent(self.spend.noise_multiplier / 2)
        event = dp.SampledWithoutReplacementDpEvent(self.spend.population, self.spend.cohort, gaussian)
        return event, dp.NeighboringRelation.REPLACE_ONE


PLANS: dict[str, type[Plan]] = {
    "everyone": EveryonePlan,
    "poisson": PoissonPlan,
    "fixed": FixedSizePlan,
    "cyclic": CyclicPlan,
    "nodes": NodeNoisePlan,
}


def plan_of(spend: Spend) -> Plan:
    return PLANS[spend.kind](spend)


class Sampler:
    def __init__(self, users: Sequence[str], key: Key) -> None:
        self.users, self._key = users, key
        self._hashes = b"".join(hashlib.blake2b(user.encode(), digest_size=16).digest() for user in users)

    def cohort(self, plan: Plan, round_number: int) -> list[str]:
        """The round's users, sorted."""
        # ECB is wanted here: it maps each 16-byte hash to a ticket independently of the others.
        cipher = Cipher(algorithms.AES(self._key.derive("cohort", round_number)), modes.ECB())
        tickets = np.frombuffer(cipher.encryptor().update(self._hashes), "<u8")[::2]
        drawn = plan.participants(tickets, np.frombuffer(self._hashes, "<u8")[::2], round_number)
        return sorted(self.users[number] for number in drawn.tolist())
