"""Who is who. Speakers who share a name or a recording are one person, who has one limit.

The register holds only 64-bit digests of names and recordings, which it calls marks.
"""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np


class Standing(IntEnum):
    PROTECTED = 0
    PUBLIC = 1  # Runs are recorded, and none is refused.
    SYNTHETIC = 2  # public, and no person at all


class Identity(NamedTuple):
    names: Sequence[int]  # marks
    recordings: Sequence[int] = ()  # marks
    standing: Standing = Standing.PROTECTED  # that the recordings have without anyone's saying so


@dataclass(frozen=True)
class Roster:
    """Some speakers. Reading recordings is slow, so `identity` is called only for a listing that is new."""

    speakers: Sequence[str]  # what the caller calls them; the ledger does not keep it
    listings: Sequence[int]  # for each, a mark that changes whenever their name or their recordings do
    identity: Callable[[int], Identity]  # by position


@dataclass(frozen=True)
class RegisteredSpeakers:
    """A roster's speakers as the ledger knows them. Index it with a mask or positions for some of them."""

    speakers: np.ndarray
    ids: np.ndarray  # Speakers who are one person have the same.
    standing: np.ndarray
    withdrawn: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: Any) -> "RegisteredSpeakers":
        return RegisteredSpeakers(*(column[which] for column in vars(self).values()))

    def among(self, speakers: Iterable[str]) -> np.ndarray:
        """Whether each one is called one of these."""
        named = set(speakers)
        return np.fromiter(map(named.__contains__, self.speakers.tolist()), bool, len(self))

    def joined(self, *others: "RegisteredSpeakers") -> "RegisteredSpeakers":
        return RegisteredSpeakers(
            *map(np.concatenate, zip(*(vars(part).values() for part in (self, *others)), strict=True))
        )

    @property
    def public(self) -> np.ndarray:
        return self.standing != Standing.PROTECTED


def mark_of(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Register:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def identify(self, roster: Roster) -> RegisteredSpeakers:
        """Enter those who are new. A speaker is public if all these recordings are, and no limit is set."""
        query = (
            "SELECT listing, person, standing FROM listings WHERE listing IN (SELECT value FROM json_each(?))"
        )
        known = {row[0]: row for row in self._database.execute(query, [_as_json(roster.listings)])}
        if new := [position for position, listing in enumerate(roster.listings) if listing not in known]:
            entered = [(roster.listings[at], *self._enter(roster.identity(at))) for at in new]
            self._database.executemany("INSERT OR REPLACE INTO listings VALUES (?, ?, ?)", entered)
            known |= {row[0]: row for row in entered}
        _, persons, standing = np.array([known[listing] for listing in roster.listings], int).reshape(-1, 3).T
        ids = self._merged()[persons]
        standing[np.isin(ids, self._ids_where("epsilon IS NOT NULL"))] = Standing.PROTECTED
        withdrawn = np.isin(ids, self._ids_where("withdrawn IS NOT NULL"))
        return RegisteredSpeakers(np.array(roster.speakers, object), ids, standing, withdrawn)

    def same(self, people: RegisteredSpeakers, others: RegisteredSpeakers) -> np.ndarray:
        """Whether each of `people` is among `others`."""
        merged = self._merged()
        return np.isin(merged[people.ids], merged[others.ids])

    def set_limit(self, people: RegisteredSpeakers, epsilon: float, delta: float) -> None:
        self._update(people, "epsilon = ?, delta = ?", epsilon, delta)

    def set_public(self, roster: Roster) -> RegisteredSpeakers:
        """It holds for these recordings alone: another corpus may give the same ids to other people."""
        people = self.identify(roster)
        self._update(people, "epsilon = NULL, delta = NULL")
        marks = (mark for at in range(len(people)) for mark in roster.identity(at).recordings)
        query = "UPDATE marks SET public = 1 WHERE mark IN (SELECT value FROM json_each(?))"
        self._database.execute(query, [_as_json(marks)])
        self._database.execute("DELETE FROM listings WHERE standing = ?", [Standing.PROTECTED])
        return self.identify(roster)

    def withdraw(self, people: RegisteredSpeakers) -> None:
        self._update(people, "withdrawn = coalesce(withdrawn, ?)", now())

    def _stated_limits(self, people: RegisteredSpeakers) -> np.ndarray:
        """[people, 2]: epsilon and delta, or NaN."""
        merged = self._merged()
        limits = np.full((len(merged), 2), np.nan)
        query = "SELECT id, epsilon, delta FROM people WHERE epsilon IS NOT NULL"
        stated = np.array(self._database.execute(query).fetchall()).reshape(-1, 3)
        limits[stated[:, 0].astype(int)] = stated[:, 1:]
        return limits[merged[people.ids]]

    def _enter(self, identity: Identity) -> tuple[int, Standing]:
        database, marks = self._database, [*identity.names, *identity.recordings]
        query = """SELECT mark, coalesce(same_as, id), public FROM marks JOIN people ON id = person
            WHERE mark IN (SELECT value FROM json_each(?))"""
        known = database.execute(query, [_as_json(marks)]).fetchall()
        persons = sorted({person for _, person, _ in known})
        person = persons[0] if persons else database.execute("INSERT INTO people DEFAULT VALUES").lastrowid
        assert person  # SQLite counts rows from 1.
        for other in persons[1:]:
            self._merge(person, other)
        database.executemany(
            "INSERT OR IGNORE INTO marks VALUES (?, ?, 0)", [(mark, person) for mark in marks]
        )
        public = {mark for mark, _, is_public in known if is_public}
        declared = bool(identity.recordings) and public.issuperset(identity.recordings)
        return person, max(identity.standing, Standing.PUBLIC if declared else Standing.PROTECTED)

    def _merge(self, kept: int, other: int) -> None:
        """The person gets the runs of both, the stricter limit, and either's withdrawal."""
        query = """UPDATE people SET (epsilon, delta, withdrawn) = (
            SELECT min(epsilon), min(delta), min(withdrawn) FROM people WHERE id IN (?1, ?2)) WHERE id = ?1"""
        self._database.execute(query, [kept, other])
        self._database.execute("UPDATE people SET same_as = ?1 WHERE id = ?2 OR same_as = ?2", [kept, other])

    def _merged(self) -> np.ndarray:
        """By any id that a person has had, the one that they have now."""
        ids = np.arange(self._database.execute("SELECT coalesce(max(id), 0) + 1 FROM people").fetchone()[0])
        for old, current in self._database.execute(
            "SELECT id, same_as FROM people WHERE same_as IS NOT NULL"
        ):
            ids[old] = current
        return ids

    def _ids_where(self, condition: str) -> list[int]:
        query = f"SELECT json_group_array(id) FROM people WHERE {condition}"
        return json.loads(self._database.execute(query).fetchone()[0])

    def _update(self, people: RegisteredSpeakers, changes: str, *values: object) -> None:
        query = f"UPDATE people SET {changes} WHERE id IN (SELECT value FROM json_each(?))"
        self._database.execute(query, [*values, _as_json(self._merged()[people.ids].tolist())])


def _as_json(numbers: Iterable[int]) -> str:
    """One parameter for any number of keys. Sorted, they are found in one pass over an index."""
    return json.dumps(sorted(numbers))
