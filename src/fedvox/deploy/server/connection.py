"""The nodes as a server reaches them, whatever carries the messages."""

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from fedvox.deploy.protocol import RoundRequest, Status
from fedvox.files import OWNER_ONLY
from fedvox.runs.folder import FORMAT, RunFolder

NO_ANSWER = "gave no answer"


@dataclass(frozen=True)
class Reply:
    node: int
    status: Status
    payload: bytes


class Nodes(Protocol):
    def online(self, fewest: int, patient: bool = False) -> list[int]:
        """The connected nodes, once there are `fewest`. Unless `patient`, the wait ends at the timeout."""

    def ask(
        self, nodes: list[int], request: RoundRequest, weights: bytes | None, seconds: float
    ) -> Iterator[Reply]:
        """The replies that come within `seconds`, at most one from a node. No node holds up another's.

        Without `weights` this is the check, or the question whether a node is ready.
        """


@dataclass
class Traffic:
    """One round's row of traffic.jsonl."""

    asked: int
    bytes_a_node: int
    bytes_received: int = 0
    started: float = field(default_factory=time.monotonic)

    def write(self, folder: RunFolder, round_number: int, counted: int) -> None:
        row = {"format": FORMAT, "round": round_number + 1, "asked": self.asked, "counted": counted}
        row |= {"bytes_sent": self.bytes_a_node * self.asked, "bytes_received": self.bytes_received}
        folder.traffic.touch(OWNER_ONLY)
        with folder.traffic.open("a") as file:
            print(json.dumps({**row, "seconds": time.monotonic() - self.started}), file=file)


def listed(faults: Mapping[int, str]) -> str:
    return "; ".join(f"node {node} {fault}" for node, fault in faults.items())
