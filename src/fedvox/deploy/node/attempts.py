"""The attempts that a node has answered, in any run.

None of it depends on the node's data, so the server may be told all of it. It bounds what the node has
released about any one speaker, whoever is in its manifest.
"""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BaseModel, PlainSerializer, PlainValidator

from fedvox.privacy.ledger import Spend

FORMAT = 2
LATE = (
    "This node has replied after a deadline, which can show the server who is on it. So no epsilon holds for "
    "its speakers, and it answers no more. Tell whoever is responsible for their data."
)
Positions = tuple[float, float]  # the speakers whose `position_of` is at least the one and below the other


def positions_of(held_out: float, scoring: bool) -> Positions:
    """The speakers whom an attempt reaches."""
    return (0.0, held_out) if scoring else (held_out, 1.0)


def _read_spend(content: Any) -> Spend:
    return content if isinstance(content, Spend) else Spend.from_json(content)


class Entry(BaseModel, frozen=True):
    spend: Annotated[Spend, PlainValidator(_read_spend), PlainSerializer(Spend.to_json)]
    positions: Positions


class Attempts(BaseModel, frozen=True):
    entries: tuple[Entry, ...]
    last_attempts: dict[str, int]  # by run
    overruns: int  # attempts that were not done at their deadline

    def with_attempt(self, spend: Spend, positions: Positions, number: int) -> Self:
        """`spend` is of one round. Attempts that are alike share an entry."""
        rounds = self.count(spend, positions) + 1
        others = (entry for entry in self.entries if not _alike(entry, spend, positions))
        entries = (*others, Entry(spend=replace(spend, rounds=rounds), positions=positions))
        last_attempts = self.last_attempts | {spend.run: number}
        return self.model_copy(update={"entries": entries, "last_attempts": last_attempts})

    def count(self, spend: Spend, positions: Positions) -> int:
        return sum(entry.spend.rounds for entry in self.entries if _alike(entry, spend, positions))

    def histories(self, positions: Positions = (0.0, 1.0)) -> list[list[Spend]]:
        """Each record that one of these speakers can have. Runs may have held out different shares."""
        low, high = positions
        edges = {edge for entry in self.entries for edge in entry.positions if low < edge < high}
        return [
            [entry.spend for entry in self.entries if entry.positions[0] <= position < entry.positions[1]]
            for position in sorted({low, *edges})
        ]


def _alike(entry: Entry, spend: Spend, positions: Positions) -> bool:
    return (replace(entry.spend, rounds=1), entry.positions) == (spend, positions)
