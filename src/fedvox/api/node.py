"""What a node's operator does. `home` is by default $FEDVOX_HOME/node, or ~/.local/share/fedvox/node."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedvox.deploy.node.resident import resident_node
from fedvox.deploy.node.state import AcceptedPolicy, NodeState, read_roster
from fedvox.deploy.policy import PrivacyPolicy
from fedvox.deploy.status import node_status as status
from fedvox.errors import FedvoxError, log
from fedvox.plugins import require

__all__ = ["identity", "pin", "spent", "start", "status", "terms"]


@dataclass(frozen=True)
class Pinned:
    fingerprint: str  # of the terms and the roster. Every operator must have the same.
    epsilon: float  # at which this node stops answering
    roster: list[str]
    terms: dict[str, Any]


@dataclass(frozen=True)
class Spent:
    """The epsilons are at the delta of the pinned terms, and count every run. A late node has none."""

    epsilon: float | None
    epsilon_without_sampling: float | None  # against someone who learns the cohorts
    delta: float
    pinned_epsilon: float
    attempts: dict[str, int]  # by run
    overruns: int  # replies that came after their deadline


def start(
    folder: str | Path,
    *,
    manifest: str | Path,
    server: str,
    key: str | Path | None = None,
    home: str | Path | None = None,
) -> None:
    """Serve a deployment until stopped. `folder` is a copy of its node/, and `server` is HOST:PORT.

    `key` is by default the one that `identity` has made.
    """
    require("flwr", "flower", "A node")
    from fedvox.deploy.flower.fleet import FleetConnection
    from fedvox.deploy.flower.messages import answering

    host, _, port = server.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536) or "/" in host:
        raise FedvoxError(f"{server!r} is not HOST:PORT. `fedvox deploy` prints the address.")
    bundle, state = Path(folder).expanduser(), NodeState(home)
    key = Path(key).expanduser() if key else state.connection_key
    connection = FleetConnection(server, bundle / "ca.crt", key, state.activity)
    with resident_node(bundle, Path(manifest), state, connection.silence) as answer:
        connection.serve(answering(answer))


def identity(*, home: str | Path | None = None) -> str:
    """This node's public identity, for the roster. The first call makes it, and node.key for the server."""
    state = NodeState(home)
    public = state.ensure_identity()
    log.info(f"The server's operator needs {state.public_key}:\n{state.public_key.read_text().strip()}")
    return public


def pin(
    terms: str | Path, *, roster: str | Path, epsilon: float | None = None, home: str | Path | None = None
) -> Pinned:
    """Pin the terms and the roster that the operators have agreed on. What was spent stays spent.

    `epsilon` is the most that this node will spend over all of its runs. Without it, the first terms set that
    limit, and later ones can only lower it.
    """
    if epsilon is not None and not 0 < epsilon < math.inf:
        raise FedvoxError(f"epsilon must be a finite number above 0, not {epsilon}.")
    policy = PrivacyPolicy.read(Path(terms).expanduser())
    return _shown(NodeState(home).accept(policy, read_roster(Path(roster).expanduser()), epsilon))


def terms(*, home: str | Path | None = None) -> Pinned:
    """What this node has pinned."""
    return _shown(NodeState(home).accepted())


def spent(*, home: str | Path | None = None) -> Spent:
    """What this node's attempts have cost a speaker. Unlike privacy.json, it needs no trust in the server."""
    accepted, attempts = NodeState(home).accepted(), NodeState(home).attempts()
    policy, counts = accepted.policy, dict.fromkeys(attempts.last_attempts, 0)
    for entry in attempts.entries:
        counts[entry.spend.run] += entry.spend.rounds
    sampled, unsampled = (
        None
        if attempts.overruns
        else max(policy.epsilon_of(spends, sampling) for spends in attempts.histories())
        for sampling in (True, False)
    )
    return Spent(sampled, unsampled, policy.delta, accepted.epsilon, counts, attempts.overruns)


def _shown(accepted: AcceptedPolicy) -> Pinned:
    policy = accepted.policy.model_dump()
    return Pinned(accepted.fingerprint.hex(), accepted.epsilon, list(accepted.roster), policy)
