"""A training run together with its report and its TensorBoard events."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from fedvox.recipe.schema import Recipe
from fedvox.reports.pages import write_run_reports
from fedvox.reports.tensorboard import require_tensorboard, write_events
from fedvox.runs.folder import RunFolder
from fedvox.runs.replacing import resume_or_replace
from fedvox.runs.results import Run
from fedvox.training.loop import Progress
from fedvox.training.run import run


def train_and_report(
    recipe: Recipe,
    out: str | Path,
    progress: Callable[[Progress], None] | None = None,
    overwrite: bool = False,
) -> Run:
    folder = RunFolder(out)

    def after_round(now: Progress) -> None:
        if recipe.tensorboard and now.round == now.scored:
            write_events(folder.path)
        if progress:
            progress(now)

    if recipe.tensorboard:
        require_tensorboard()
    resume_or_replace(partial(run, recipe, folder, write_run_reports, after_round), folder, recipe, overwrite)
    return Run.open(out)
