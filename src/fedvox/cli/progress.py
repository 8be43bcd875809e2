"""Showing a run's progress: a bar on a terminal, and a line for each evaluation everywhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import progress as bars

from fedvox.cli.output import stderr

if TYPE_CHECKING:
    from fedvox.training.loop import Progress


@contextmanager
def training_progress() -> Iterator[Callable[["Progress"], None]]:
    columns = bars.BarColumn(bar_width=20), bars.TextColumn("{task.description}")
    with bars.Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as display:
        bar = display.add_task("getting ready", total=None)

        def show(progress: "Progress") -> None:
            line = str(progress)
            display.update(bar, description=line, completed=progress.round, total=progress.rounds)
            if progress.round == progress.scored:
                stderr.print(line)

        yield show
