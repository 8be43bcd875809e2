"""The record of the rounds that a model has been through."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from fedvox.errors import FedvoxError

Sampling = Literal["poisson", "fixed"]

MAX_POPULATION = 10**12
MAX_ROUNDS = 10**9
MAX_BANDS = 64
MAX_NODES = 100
_COMMON = ("sampling", "cohort", "population", "noise_multiplier", "rounds", "quantile_share")


class UnknownKindError(FedvoxError):
    """A ledger is sound, but a newer fedvox wrote it."""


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
    bands: int = 1  # above 1, the noise is correlated
    coefficients: tuple[float, ...] = ()  # of the correlation, once a run has chosen them
    nodes: int = 0  # that were to add the noise in the server's place
    colluders: int = 0  # among them, whose noise does not count
    run: str = ""  # the name under which the nodes' own ledgers hold these rounds
    everyone: bool = False  # whether every user is in every round by design, and not by a rate of 1

    @property
    def kind(self) -> str:
        """The name of the `Plan` that these rounds follow."""
        if self.nodes or self.bands > 1:
            return "nodes" if self.nodes else "cyclic"
        return "everyone" if self.everyone else self.sampling

    @classmethod
    def one_release(cls, deviation: float) -> "Spend":
        """Of a figure that one user moves by at most 1, such as their count, with Gaussian noise."""
        return cls("poisson", 1, 1, deviation, 1, everyone=True)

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
        if self.everyone and (self.cohort, self.sampling) != (self.population, "poisson"):
            raise FedvoxError(
                "Rounds of every user need the population as their cohort, and Poisson's adjacency."
            )
        if not 0 <= self.noise_multiplier < float("inf"):
            raise FedvoxError(
                f"The noise multiplier must be a finite number of 0 or more, not {self.noise_multiplier}."
            )
        check_count("bands", self.bands, 1, MAX_BANDS)
        if self.kind != self.sampling and (self.sampling == "fixed" or (self.nodes and self.bands > 1)):
            raise FedvoxError(
                "Bands and noise at the nodes each need Poisson sampling, and do not go together."
            )
        if self.bands * self.cohort > self.population:
            raise FedvoxError(
                f"With {self.bands} bands only one user in {self.bands} may join a round, and that is fewer "
                f"than the cohort of {self.cohort:,} from {self.population:,}. Choose at most "
                f"{self.population // self.cohort} bands, or a smaller cohort."
            )

    def to_json(self) -> dict[str, Any]:
        """Without the fields of other kinds."""
        own = {"cyclic": ("bands", "coefficients"), "nodes": ("nodes", "colluders", "run")}.get(self.kind, ())
        fields = asdict(self) | {"coefficients": list(self.coefficients)}
        names = (*_COMMON, *own, *["everyone"] * self.everyone)
        return {"kind": self.kind, **{name: fields[name] for name in names}}

    @classmethod
    def from_json(cls, content: Any) -> "Spend":
        fields = {**content}
        kind = fields.pop("kind")
        if kind not in ("everyone", "poisson", "fixed", "cyclic", "nodes"):
            raise UnknownKindError(
                f"This fedvox cannot account for rounds of the kind {kind!r}. Upgrade fedvox."
            )
        fields["coefficients"] = tuple(fields.get("coefficients", ()))
        spend = cls(**fields)
        if kind != spend.kind:
            raise FedvoxError(f"An entry of the kind {kind!r} has the figures of the kind {spend.kind!r}")
        return spend


@dataclass(frozen=True)
class Ledger:
    """What the starting model had already spent on these users, and what this run has added."""

    inherited: tuple[Spend, ...] = ()
    own: tuple[Spend, ...] = ()
    counts: tuple[Spend, ...] = ()  # this run's noised count of its users, if it has made one

    @property
    def rounds(self) -> int:
        """The rounds of this run alone."""
        return sum(spend.rounds for spend in self.own)

    @property
    def spends(self) -> tuple[Spend, ...]:
        return self.inherited + self.counts + self.own

    def record(self, spend: Spend) -> "Ledger":
        """A ledger with `spend` added. Consecutive rounds of one mechanism share an entry."""
        if self.own and replace(self.own[-1], rounds=spend.rounds) == spend:
            merged = replace(spend, rounds=self.own[-1].rounds + spend.rounds)
            return replace(self, own=(*self.own[:-1], merged))
        return replace(self, own=(*self.own, spend))

    def to_json(self) -> dict[str, Any]:
        entries = {key: [spend.to_json() for spend in spends] for key, spends in vars(self).items()}
        return {key: spends for key, spends in entries.items() if spends or key != "counts"}

    @classmethod
    def from_json(cls, content: Any) -> "Ledger":
        try:
            inherited, own = (tuple(map(Spend.from_json, content[key])) for key in ("inherited", "own"))
            counts = tuple(map(Spend.from_json, content.get("counts", ())))
        except UnknownKindError:
            raise
        except (KeyError, TypeError, FedvoxError) as error:
            raise FedvoxError(f"The privacy ledger is damaged ({error}). Restore it from a copy.") from None
        return cls(inherited, own, counts)


def union(*records: Sequence[Spend]) -> list[Spend]:
    """The rounds that any of the records holds. Rounds of one run that several hold are counted once."""
    most: Counter[Spend] = Counter()
    for record in records:
        counts: Counter[Spend] = Counter()
        for spend in record:
            if spend.run:
                counts[replace(spend, rounds=1)] += spend.rounds
        most |= counts
    unnamed = [spend for record in records for spend in record if not spend.run]
    return [*unnamed, *(replace(one, rounds=count) for one, count in most.items())]


def check_count(name: str, value: int, least: int, most: int) -> None:
    if not (least <= value <= most and value == int(value)):
        raise FedvoxError(f"{name} must be a whole number from {least} to {most:,}, not {value}.")
