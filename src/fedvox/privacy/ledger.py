"""The record of the rounds that a model has been through."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from fedvox.errors import FedvoxError

Sampling = Literal["poisson", "fixed"]

MAX_POPULATION = 10**12
MAX_ROUNDS = 10**9


@dataclass(frozen=True)
class Spend:
    """`rounds` rounds of one mechanism.

    `noise_multiplier` is z = sigma·cohort, the noise on the sum in units of the clipping bound, under
    either sampling. Under Poisson sampling `cohort` is the expected size.

    An adaptive bound releases votes beside the deltas, and takes `quantile_share` of 1/z² for them. The two
    releases together are one Gaussian mechanism with multiplier z (Andrew et al., arXiv 1905.03871).
    """

    sampling: Sampling
    cohort: int
    population: int
    noise_multiplier: float
    rounds: int
    quantile_share: float = 0.0

    @property
    def kind(self) -> str:
        """The name of the `Plan` that these rounds follow."""
        return self.sampling

    @property
    def delta_multiplier(self) -> float:
        """The noise on the sum of deltas, in units of the clipping bound."""
        return self.noise_multiplier / (1 - self.quantile_share) ** 0.5

    @property
    def vote_deviation(self) -> float:
        """The noise on the sum of votes, each of which is at most 1/2."""
        return self.noise_multiplier / (2 * self.quantile_share**0.5)

    def __post_init__(self) -> None:
        if self.sampling not in ("poisson", "fixed"):
            raise FedvoxError(f"There is no sampling {self.sampling!r}. Choose poisson or fixed.")
        check_count("cohort", self.cohort, 1, MAX_POPULATION)
        check_count("population", self.population, 1, MAX_POPULATION)
        check_count("rounds", self.rounds, 0, MAX_ROUNDS)
        if self.cohort > self.population:
            raise FedvoxError(
                f"The cohort of {self.cohort:,} is above the population of {self.population:,}. "
                "Choose a smaller cohort."
            )
        if not 0 <= self.noise_multiplier < float("inf"):
            raise FedvoxError(
                f"The noise multiplier must be a finite number of 0 or more, not {self.noise_multiplier}."
            )

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    @classmethod
    def from_json(cls, content: Any) -> "Spend":
        """An entry without a kind is the first release's, whose sampling names its plan."""
        fields = {**content}
        if (kind := fields.pop("kind", None)) not in (None, fields.get("sampling")):
            raise FedvoxError(f"This fedvox cannot account for rounds of the kind {kind!r}. Upgrade fedvox.")
        return cls(**fields)


@dataclass(frozen=True)
class Ledger:
    """What the starting model had already spent on these users, and what this run has added."""

    inherited: tuple[Spend, ...] = ()
    own: tuple[Spend, ...] = ()

    @property
    def rounds(self) -> int:
        """The rounds of this run alone."""
        return sum(spend.rounds for spend in self.own)

    @property
    def spends(self) -> tuple[Spend, ...]:
        return self.inherited + self.own

    def record(self, spend: Spend) -> "Ledger":
        """A ledger with `spend` added. Consecutive rounds of one mechanism share an entry."""
        if self.own and replace(self.own[-1], rounds=spend.rounds) == spend:
            merged = replace(spend, rounds=self.own[-1].rounds + spend.rounds)
            return replace(self, own=(*self.own[:-1], merged))
        return replace(self, own=(*self.own, spend))

    def to_json(self) -> dict[str, Any]:
        return {key: [spend.to_json() for spend in spends] for key, spends in vars(self).items()}

    @classmethod
    def from_json(cls, content: Any) -> "Ledger":
        try:
            inherited, own = (tuple(map(Spend.from_json, content[key])) for key in ("inherited", "own"))
        except (KeyError, TypeError, FedvoxError) as error:
            raise FedvoxError(f"The privacy ledger is damaged ({error}). Restore it from a copy.") from None
        return cls(inherited, own)


def check_count(name: str, value: int, least: int, most: int) -> None:
    if not (least <= value <= most and value == int(value)):
        raise FedvoxError(f"{name} must be a whole number from {least} to {most:,}, not {value}.")
