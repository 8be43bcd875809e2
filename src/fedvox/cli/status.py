"""Printing how a deployment stands, for `fedvox status` and `fedvox node status`."""

from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import typer

from fedvox.cli.output import show
from fedvox.errors import FedvoxError
from fedvox.privacy.accounting.epsilon import rounded_up

if TYPE_CHECKING:
    from fedvox.deploy.status import DeploymentStatus

EXIT_CODES = "It exits with 0 if all is well, 1 on a warning, 2 if it is down, and 3 if it cannot tell."


def show_status(read: Callable[[], "DeploymentStatus"], as_json: bool) -> None:
    from fedvox.deploy.status import Health

    try:
        status = read()
    except (FedvoxError, OSError) as error:
        result = {"state": "unknown", "exit_code": int(Health.UNKNOWN), "error": str(error)}
        show(result, f"State:      unknown. {error}", as_json)
        raise typer.Exit(Health.UNKNOWN) from None
    nodes = ", ".join(f"{count} {kind}" for kind, count in status.nodes.items() if count is not None)
    left, fault = status.seconds_left, status.last_fault
    lines = {
        "State": status.state,
        "Nodes": nodes or "unknown",
        "Round": f"{status.round} of {status.rounds or 'an unknown number'}",
        "Time left": "unknown"
        if left is None and status.state != "finished"
        else timedelta(seconds=left or 0),
        "Budget": _budget(status.budget),
        "Last fault": f"{fault['time']}: {fault['message']}" if fault else "none",
        **({"Held out": _score(status.held_out)} if status.held_out else {}),
    }
    show(asdict(status), "\n".join(f"{name + ':':<11} {text}" for name, text in lines.items()), as_json)
    raise typer.Exit(status.exit_code)


def _budget(budget: dict[str, Any]) -> str:
    if budget["epsilon"] is None:
        return "no epsilon is stated"
    limit = f" of {budget['limit']:g}" if budget["limit"] else ""
    return f"epsilon {rounded_up(budget['epsilon'])}{limit} spent, at delta {budget['delta']:g}"


def _score(score: dict[str, Any]) -> str:
    if score.get("wer") is None:
        return score.get("failure") or "too few speakers were scored"
    wers = f"{score['wer']:.1f}% of words are wrong, against {score['seed_wer']:.1f}% before training"
    if "outcome" in score:
        return f"{score['outcome']}: about {wers}"
    return f"{wers}, for this site's {score['speakers']:,} speakers. It is exact, so keep it private."
