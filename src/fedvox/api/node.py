"""What a node's operator does: `fedvox.node.start`, and for noise at the nodes the other four."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedvox.deploy.node.resident import resident_node
from fedvox.deploy.node.state import AcceptedPolicy, NodeState, read_roster
from fedvox.deploy.policy import PrivacyPolicy
from fedvox.deploy.setup.defaults import HOME
from fedvox.errors import FedvoxError, log
from fedvox.plugins import require

__all__ = ["identity", "pin", "spent", "start", "terms"]


@dataclass(frozen=True)
class Pinned:
    fingerprint: str  # of the terms and the roster. Every operator must have the same.
    epsilon: float  # at which this node stops answering
    roster: list[str]
    terms: dict[str, Any]


@dataclass(frozen=True)
class Spent:
    """The epsilons are at the delta of the pinned terms, and count every run."""

    epsilon: float
    epsilon_without_sampling: float  # It holds even if replies were late.
    delta: float
    pinned_epsilon: float
    attempts: dict[str, int]  # by run
    overruns: int  # replies that came after their deadline


def start(
    folder: str | Path, *, manifest: str | Path, key: str | Path, server: str, home: str | Path = HOME
) -> None:
    """Serve a deployment until stopped. `folder` is a copy of its node/, and `server` is HOST:PORT."""
    require("flwr", "flower", "A node")
    from fedvox.deploy.flower.fleet import FleetConnection
    from fedvox.deploy.flower.messages import answering

    host, _, port = server.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536) or "/" in host:
        raise FedvoxError(f"{server!r} is not HOST:PORT. `fedvox deploy` prints the address.")
    folder = Path(folder).expanduser()
    connection = FleetConnection(server, folder / "ca.crt", Path(key).expanduser())
    with resident_node(folder, Path(manifest), NodeState(home)) as answer:
        connection.serve(answering(answer))


def identity(*, home: str | Path = HOME) -> str:
    """This node's public identity, for the roster. The first call makes it, and an empty ledger."""
    return NodeState(home).make_identity()


def pin(
    terms: str | Path, *, roster: str | Path, epsilon: float | None = None, home: str | Path = HOME
) -> Pinned:
    """Pin the terms and the roster that the operators have agreed on. The ledger is kept.

    `epsilon` is the most that this node will spend over all of its runs; by default that of the terms.
    """
    if epsilon is not None and not 0 < epsilon < math.inf:
        raise FedvoxError(f"epsilon must be a finite number above 0, not {epsilon}.")
    agreed = PrivacyPolicy.read(Path(terms).expanduser())
    new = AcceptedPolicy(agreed, read_roster(Path(roster).expanduser()), epsilon or agreed.epsilon)
    old = None
    with suppress(FedvoxError):  # There may be none, and a damaged one is cured by pinning again.
        old = NodeState(home).pin()
    NodeState(home).write_pin(new)
    if old and (new.epsilon > old.epsilon or new.policy.delta > old.policy.delta):
        log.warning(
            f"This raises the node's limit from epsilon {old.epsilon:g} at delta {old.policy.delta:g} to "
            f"{new.epsilon:g} at {new.policy.delta:g}. If that was not meant, pin again before starting it."
        )
    return _shown(new)


def terms(*, home: str | Path = HOME) -> Pinned:
    """What this node has pinned."""
    return _shown(NodeState(home).pin())


def spent(*, home: str | Path = HOME) -> Spent:
    """What this node's ledger holds. Unlike a server's privacy.json, it needs no trust in the server."""
    pinned, ledger = NodeState(home).pin(), NodeState(home).ledger()
    spends, attempts = list(ledger.spends), dict.fromkeys(ledger.last_attempts, 0)
    for spend in spends:
        attempts[spend.run] += spend.rounds
    epsilons = (pinned.policy.epsilon_of(spends), pinned.policy.epsilon_of(spends, with_sampling=False))
    return Spent(*epsilons, pinned.policy.delta, pinned.epsilon, attempts, ledger.overruns)


def _shown(pinned: AcceptedPolicy) -> Pinned:
    return Pinned(pinned.digest.hex(), pinned.epsilon, list(pinned.roster), pinned.policy.model_dump())
