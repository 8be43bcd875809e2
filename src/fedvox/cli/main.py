"""The `fedvox` command. Commands import the API only when they run, so that `--help` needs no torch."""

import logging
import signal
import sys
from importlib import metadata
from typing import Annotated

import typer

from fedvox.allocator import collect_garbage_less_often
from fedvox.cli import (
    audit,
    budget,
    data,
    deploy,
    models,
    node,
    privacy,
    scores,
    studies,
    training,
    transcripts,
)
from fedvox.cli.output import stderr
from fedvox.errors import FedvoxError, log
from fedvox.files import FREE_SPACE, is_disk_full

app = typer.Typer(
    help="Train speech recognisers by federated learning with user-level differential privacy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(data.app)
app.add_typer(training.app)
app.add_typer(scores.app)
app.add_typer(transcripts.app)
app.add_typer(models.app)
app.add_typer(studies.app)
app.add_typer(audit.app)
app.add_typer(deploy.app)
app.add_typer(node.app, name="node")
app.add_typer(privacy.app, name="privacy")
app.add_typer(budget.app, name="budget")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fedvox {metadata.version('fedvox')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        stderr.print(label + record.getMessage())


def main() -> None:
    collect_garbage_less_often()
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    # Unwind as for Ctrl-C, so that workers are stopped and scratch files removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(prog_name="fedvox")
    except (FedvoxError, OSError) as error:
        cure = f". {FREE_SPACE}" if isinstance(error, OSError) and is_disk_full(error) else ""
        stderr.print(f"Error: {error}{cure}")
        sys.exit(1)
