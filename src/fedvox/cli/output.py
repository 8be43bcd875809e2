"""Results go to standard output; progress and messages go to standard error."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import progress as bars
from rich.console import Console

from fedvox.progress import ProgressLines

# Paths and transcripts are users' text, so neither console interprets markup in them.
stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace what --out holds, unless it is an input of this command.")
]


def show(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    """Print a command's result, as JSON or as text."""
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("RANK") != "0":
        return  # Under torchrun, only rank 0 prints the result.
    print(json.dumps(result, ensure_ascii=False, allow_nan=False) if as_json else text)


if TYPE_CHECKING:
    from fedvox.training.loop import Progress


@contextmanager
def training_progress() -> Iterator[Callable[["Progress"], None]]:
    columns = bars.BarColumn(bar_width=20), bars.TextColumn("{task.description}")
    with bars.Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as display:
        bar, lines = display.add_task("getting ready", total=None), ProgressLines()

        def update(progress: "Progress") -> None:
            nonlocal lines
            line = str(progress)
            display.update(bar, description=line, completed=progress.round, total=progress.rounds)
            if progress.round == progress.scored:
                stderr.print(line)
                lines = ProgressLines()
            elif not stderr.is_terminal:
                lines.update(progress.between_scores())

        yield update
