"""How a deployment stands, from its server's files or a node's. It opens no connection and needs no torch.

`exit_code` follows the convention of Nagios plug-ins.
"""

import time
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from fedvox.deploy.flower.registry import registered_nodes
from fedvox.deploy.node.attempts import LATE
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.setup.layout import Deployment
from fedvox.errors import FedvoxError
from fedvox.files import read_json
from fedvox.recipe.loading import load_recipe
from fedvox.runs.folder import EXACT_SCORE, FORMAT


class Health(IntEnum):
    OK = 0  # running well, or finished
    WARNING = 1  # running, but it waits for something or has a fault
    CRITICAL = 2  # not running, or no guarantee holds
    UNKNOWN = 3  # The files cannot be read.


@dataclass(frozen=True)
class DeploymentStatus:
    """What is not known is None."""

    state: str
    exit_code: int
    nodes: dict[str, int | None]  # expected, registered, connected and ready
    round: int  # that have been done
    rounds: int | None
    seconds_left: float | None
    budget: dict[str, float | None]  # the `epsilon` spent, its `limit`, and `delta`
    last_fault: dict[str, str] | None  # its `time` and `message`
    held_out: dict[str, Any] | None  # On the server it has noise, and on a node it is exact and private.


def status(deployment: str | Path) -> DeploymentStatus:
    """The nodes, the round, the time left, the budget and the last fault of a deployment's folder."""
    folder = Deployment.open(deployment)
    recipe, expected = load_recipe(folder.recipe), folder.config()["nodes"]
    statement, recorded = folder.run().statement() or {}, folder.activity.read()
    running, nodes = folder.activity.is_running(), registered_nodes(folder.database)
    connected, ready = sum(nodes.values()), recorded.get("ready")
    if statement.get("finished") and statement["rounds"] >= recipe.rounds:
        state, health = "finished", Health.OK
    elif not running:
        state, health = "stopped" if statement or recorded else "not started", Health.CRITICAL
    elif ready is None:
        state, health = "waiting for nodes", Health.WARNING
    else:
        in_order = min(connected, ready) >= expected and not recorded.get("faulty")
        state, health = "running", Health.OK if in_order else Health.WARNING
    ready = min(connected, ready or 0) if running else 0
    return DeploymentStatus(
        state=state,
        exit_code=int(Health.CRITICAL if statement.get("late_nodes") else health),
        nodes={"expected": expected, "registered": len(nodes), "connected": connected, "ready": ready},
        round=statement.get("rounds", 0),
        rounds=recipe.rounds,
        seconds_left=_seconds_left(recorded) if state == "running" else None,
        budget={
            "epsilon": statement.get("epsilon", 0.0 if recipe.privacy.noisy else None),
            "limit": recipe.privacy.epsilon,
            "delta": recipe.privacy.delta,
        },
        last_fault=recorded.get("last_fault"),
        held_out=statement.get("held_out"),
    )


def node_status(*, home: str | Path | None = None) -> DeploymentStatus:
    """The same from a site. The other nodes are as the server last reported them."""
    node = NodeState(home)
    if not node.path.is_dir():
        raise FedvoxError(f"There is no node in {node.path}. Run `fedvox node identity`, or name its --home.")
    recorded, late = node.activity.read(), False
    budget: dict[str, float | None] = dict.fromkeys(["epsilon", "limit", "delta"])
    nodes: dict[str, int | None] = dict.fromkeys(["expected", "registered", "connected", "ready"])
    rounds, last_fault = recorded.get("rounds"), recorded.get("last_fault")
    if node.has_accepted():
        accepted, attempts = node.accepted(), node.attempts()
        policy, late = accepted.policy, bool(attempts.overruns)
        spent = None if late else max(map(policy.epsilon_of, attempts.histories()))
        budget = {"epsilon": spent, "limit": accepted.epsilon, "delta": policy.delta}
        nodes |= {"expected": policy.privacy.nodes, "registered": len(accepted.roster)}
        rounds = rounds or policy.rounds
    if late:
        state, health = "late", Health.CRITICAL
        last_fault = last_fault or {"time": "unknown", "message": LATE}
    elif recorded.get("finished"):
        state, health = "finished", Health.OK
    elif not node.activity.is_running():
        state, health = "stopped", Health.CRITICAL
    elif not (recorded.get("checked") and recorded.get("connected")):
        state, health = "connecting" if recorded.get("checked") else "checking its data", Health.WARNING
    else:
        state, health = "running", Health.WARNING if recorded.get("faulty") else Health.OK
    score = node.path / EXACT_SCORE
    return DeploymentStatus(
        state=state,
        exit_code=int(health),
        nodes=nodes | (recorded.get("nodes", {}) if state == "running" else {}),
        round=recorded.get("round", 0),
        rounds=rounds,
        seconds_left=_seconds_left(recorded) if state == "running" else None,
        budget=budget,
        last_fault=last_fault,
        held_out=read_json(score, FORMAT) if score.is_file() else None,
    )


def _seconds_left(recorded: dict[str, Any]) -> float | None:
    return recorded.get("ends_at") and round(max(recorded["ends_at"] - time.time(), 0))
