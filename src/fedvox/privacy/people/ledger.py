"""The runs that could have sampled each person, and the refusal of one that would pass a person's limit."""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedvox.errors import FedvoxError
from fedvox.privacy.accounting.epsilon import Accountant, rounded_down, rounded_up
from fedvox.privacy.accounting.totals import Cost, epsilon_left, largest_total, over_limit
from fedvox.privacy.ledger import Spend
from fedvox.privacy.people.database import ledger_path, transaction
from fedvox.privacy.people.register import Register, RegisteredSpeakers, now

_ONE_RELEASE = Cost((Spend.one_release(1.0),))


@dataclass(frozen=True)
class Charge:
    """One run's entry. It is the same for each of the run's people."""

    key: str  # tells the run from every other
    spends: tuple[Spend, ...] = ()
    # The run's guarantee, which becomes the limit of those whose first run it is. A run without one has
    # None: it is recorded, and neither counted nor refused.
    epsilon: float | None = None
    delta: float | None = None
    accountant: Accountant = "pld"
    secure: bool = True  # whether the noise came from a secret key
    purpose: str = "a training run"
    place: str = ""  # the run's folder
    saved: int | None = None  # the rounds whose results may have been seen; None until the run has begun
    date: str = field(default_factory=now)

    @property
    def rounds(self) -> int:
        return sum(spend.rounds for spend in self.spends)


class Account(NamedTuple):
    """Of the person with the largest total among some people."""

    epsilon: float  # 0 before their first private run
    delta: float | None
    limit: float | None  # None if they are public, or if their first run has yet to set it
    left: float | None  # the epsilon of a further run without sampling that would fit


class KnownModel(NamedTuple):
    charges: list[str]  # the keys of the runs whose people's data it holds
    place: str
    facts: dict[str, Any]  # whatever the caller keeps


class OverBudgetError(FedvoxError):
    """The message has the figures. The caller adds the ways on."""


@contextmanager
def open_ledger(path: Path | None = None, *, commit: bool = True) -> Iterator["PeopleLedger"]:
    """One transaction, by default on the ledger in $FEDVOX_HOME. Without `commit` it changes nothing.

    Other processes wait while it lasts, and so would a second one that is opened inside it.
    """
    with transaction(path or ledger_path(), commit) as database:
        yield PeopleLedger(database)


class PeopleLedger(Register):
    def check(self, charges: Iterable[tuple[Charge, RegisteredSpeakers]]) -> None:
        """Refuse one run's charges, each to other people, if any would pass a limit."""
        refused = [(charge, people[self.over_budget(charge, people)]) for charge, people in charges]
        if count := sum(len(over) for _, over in refused):
            figures = self._figures(*max(refused, key=lambda pair: len(pair[1])))
            raise OverBudgetError(f"This run would pass the privacy budget of {count:,} speakers. {figures}")

    def over_budget(self, charge: Charge, people: RegisteredSpeakers) -> np.ndarray:
        """Whether the charge would take each person past their limit. Public people have none."""
        over = np.zeros(len(people), bool)
        if charge.epsilon is None or people.public.all():
            return over
        with self._history(people, charge) as (charges, costs, member):
            limits = self._limits(people, charges, member)
            pairs = limits[:, 0] + 1j * limits[:, 1]  # np.unique is slow on rows.
            for limit in np.unique(pairs[~people.public]).tolist():
                alike = (pairs == limit) & ~people.public
                over[alike] = over_limit(costs, member[:, alike], limit.real, limit.imag)
        return over

    def record(self, charge: Charge, people: RegisteredSpeakers) -> None:
        """Enter a run without asking whether it fits. One with the same key keeps its people and limit."""
        self._write(self._continuing(charge))
        (number,) = self._database.execute("SELECT id FROM charges WHERE key = ?", [charge.key]).fetchone()
        members = np.union1d(self._members(number), people.ids).astype("<i4")
        self._database.execute("INSERT OR REPLACE INTO members VALUES (?, ?)", [number, members.tobytes()])

    def settle(self, key: str, spends: Sequence[Spend] | None) -> None:
        """Keep only these spends of a run, and give the rest back. With None, the run never happened."""
        if spends is None:
            self._database.execute(
                "DELETE FROM members WHERE charge = (SELECT id FROM charges WHERE key = ?)", [key]
            )
            self._database.execute("DELETE FROM charges WHERE key = ?", [key])
        elif charge := self.charge(key):
            self._write(replace(charge, spends=tuple(spends)))

    def note_progress(self, key: str, place: str, saved: int) -> None:
        query = "UPDATE charges SET facts = json_set(facts, '$.place', ?, '$.saved', ?) WHERE key = ?"
        self._database.execute(query, [place, saved, key])

    def charge(self, key: str) -> Charge | None:
        row = self._database.execute("SELECT facts FROM charges WHERE key = ?", [key]).fetchone()
        return row and _decode(row[0])

    def spent(self, key: str) -> float:
        """The epsilon of one run alone, at its own delta."""
        return self._database.execute("SELECT spent FROM charges WHERE key = ?", [key]).fetchone()[0]

    def withdrawn_from(self, keys: Collection[str]) -> int:
        """How many of these runs' people have withdrawn since."""
        ids = np.unique(self._merged()[self._ids_where("withdrawn IS NOT NULL")])
        return int(self.holds(keys, RegisteredSpeakers(ids, ids, ids, ids)).sum()) if len(ids) else 0

    def is_private(self, key: str) -> bool:
        """Whether the run has a guarantee."""
        charge = self.charge(key)
        return charge is not None and charge.epsilon is not None

    def charges(self) -> list[Charge]:
        """Oldest first."""
        return [
            _decode(facts) for (facts,) in self._database.execute("SELECT facts FROM charges ORDER BY id")
        ]

    def charges_of(self, people: RegisteredSpeakers) -> list[tuple[Charge, int]]:
        """Each run that any of them is in, with or without noise, and how many of them are."""
        charges = self.charges()
        counts = self._membership([charge.key for charge in charges], people).sum(1).tolist()
        return [(charge, count) for charge, count in zip(charges, counts, strict=True) if count]

    def holds(self, keys: Collection[str], people: RegisteredSpeakers) -> np.ndarray:
        """Whether each person is in any of these runs."""
        return self._membership(list(keys), people).sum(0) > 0

    def total(self, people: RegisteredSpeakers, delta: float) -> float:
        """The largest epsilon that any of them has over all private runs."""
        with self._history(people) as (_, costs, member):
            return largest_total(costs, member, delta)[0]

    def account(self, people: RegisteredSpeakers) -> Account:
        """Each person's total is taken at the delta of their own limit."""
        with self._history(people) as (charges, costs, member):
            limits, totals = self._limits(people, charges, member), []
            for delta in np.unique(limits[:, 1][~np.isnan(limits[:, 1])]).tolist():
                alike = np.flatnonzero(limits[:, 1] == delta)
                total, position = largest_total(costs, member[:, alike], delta)
                totals.append((total, delta, int(alike[position])))
            if not totals:
                return Account(0.0, None, None, None)
            total, delta, person = max(totals)
            if people.public[person]:
                return Account(total, delta, None, None)
            limit, own = float(limits[person, 0]), [costs[run] for run in np.flatnonzero(member[:, person])]
            return Account(total, delta, limit, epsilon_left(own, _ONE_RELEASE, limit, delta))

    def remember_model(self, digest: str, model: KnownModel) -> None:
        """Two runs may end with the same weights, which then hold the people of both."""
        earlier = self.model(digest)
        keys = sorted({*model.charges, *(earlier.charges if earlier else ())})
        row = [digest, json.dumps(keys), model.place, json.dumps(model.facts)]
        self._database.execute("INSERT OR REPLACE INTO models VALUES (?, ?, ?, ?)", row)

    def model(self, digest: str) -> KnownModel | None:
        query = "SELECT charges, place, facts FROM models WHERE digest = ?"
        row = self._database.execute(query, [digest]).fetchone()
        return row and KnownModel(json.loads(row[0]), row[1], json.loads(row[2]))

    def models_of(self, people: RegisteredSpeakers) -> dict[str, str]:
        """Where each model that holds their data was last seen, by its digest."""
        keys = {charge.key for charge, _ in self.charges_of(people)}
        models = self._database.execute("SELECT digest, charges, place FROM models ORDER BY place")
        return {digest: place for digest, charges, place in models if keys.intersection(json.loads(charges))}

    def _figures(self, charge: Charge, over: RegisteredSpeakers) -> str:
        """Of the one who would be furthest over."""
        with self._history(over, charge) as (charges, costs, member):
            assert charge.delta  # Only a private run is refused.
            person = largest_total(costs, member, charge.delta)[1]
            limit, delta = self._limits(over, charges, member)[person].tolist()
            total = largest_total(costs, member[:, [person]], delta)[0]
            runs = {charges[run].key: costs[run] for run in np.flatnonzero(member[:, person])}
            own = runs.pop(charge.key)
            left = epsilon_left(list(runs.values()), own, limit, delta)
        return (
            f"They have spent up to epsilon {rounded_up(self.total(over[[person]], delta))} of a limit of "
            f"{rounded_up(limit)} at delta {delta:g}, and this run would bring that to "
            f"{rounded_up(total)}. What is left is enough for a run of epsilon {rounded_down(left)}."
        )

    @contextmanager
    def _history(
        self, people: RegisteredSpeakers, planned: Charge | None = None
    ) -> Iterator[tuple[list[Charge], list[Cost], np.ndarray]]:
        """The private runs, with a `planned` one for all of `people`, and who is in which."""
        runs: dict[str, tuple[Charge, Cost]] = {}
        uncomputed = []
        for facts, spent, curve in self._database.execute(
            "SELECT facts, spent, curve FROM charges ORDER BY id"
        ):
            if (charge := _decode(facts)).delta and charge.epsilon is not None and charge.rounds:
                known_curve = None if curve is None else np.frombuffer(curve, "<f8")
                runs[charge.key] = (
                    charge,
                    Cost(charge.spends, charge.accountant, (spent, charge.delta), known_curve),
                )
                uncomputed += [(charge.key, runs[charge.key][1])] * (curve is None)
        if planned:
            runs[planned.key] = self._continuing(planned), Cost(planned.spends, planned.accountant)
        member = self._membership(list(runs), people)
        if planned:
            member[list(runs).index(planned.key)] = True
        yield [charge for charge, _ in runs.values()], [cost for _, cost in runs.values()], member
        for key, cost in uncomputed:  # A curve takes a tenth of a second, so it is computed once.
            if cost.known_curve is not None:
                curve = cost.known_curve.astype("<f8").tobytes()
                self._database.execute("UPDATE charges SET curve = ? WHERE key = ?", [curve, key])

    def _limits(
        self, people: RegisteredSpeakers, charges: Sequence[Charge], member: np.ndarray
    ) -> np.ndarray:
        """[people, 2]: the epsilon and delta that were set, or else those of the first run, or else NaN."""
        limits = self._stated_limits(people)
        if (unstated := np.isnan(limits[:, 0]) & member.any(0)).any():
            guarantees = np.array([(charge.epsilon, charge.delta) for charge in charges])
            limits[unstated] = guarantees[member[:, unstated].argmax(0)]
        return limits

    def _continuing(self, charge: Charge) -> Charge:
        """More rounds of a run must not raise the limit that it has set."""
        earlier = self.charge(charge.key)
        if earlier is None or earlier.epsilon is None:
            return charge
        return replace(charge, epsilon=earlier.epsilon, delta=earlier.delta, date=earlier.date)

    def _write(self, charge: Charge) -> None:
        spent = Cost(charge.spends, charge.accountant).epsilon(charge.delta) if charge.delta else math.inf
        facts = json.dumps(vars(charge) | {"spends": [spend.to_json() for spend in charge.spends]})
        query = """INSERT INTO charges (key, facts, spent) VALUES (?1, ?2, ?3)
            ON CONFLICT (key) DO UPDATE SET facts = ?2, spent = ?3, curve = NULL"""
        self._database.execute(query, [charge.key, facts, spent])

    def _members(self, number: int | None) -> np.ndarray:
        row = self._database.execute("SELECT people FROM members WHERE charge = ?", [number]).fetchone()
        return np.frombuffer(row[0] if row else b"", "<i4")

    def _membership(self, keys: Sequence[str], people: RegisteredSpeakers) -> np.ndarray:
        """[runs, people]."""
        merged, numbers = self._merged(), dict(self._database.execute("SELECT key, id FROM charges"))
        ids, member = merged[people.ids], np.zeros((len(keys), len(people)), bool)
        for run, key in enumerate(keys):
            charged = np.zeros(len(merged), bool)
            charged[merged[self._members(numbers.get(key))]] = True
            member[run] = charged[ids]
        return member


def _decode(facts: str) -> Charge:
    fields = json.loads(facts)
    return Charge(**fields | {"spends": tuple(map(Spend.from_json, fields["spends"]))})
