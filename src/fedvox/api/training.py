"""Training on one machine: a run, a dry run, a sweep or an audit."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fedvox.errors import log
from fedvox.experiments import audit as auditing
from fedvox.experiments.dry_run import Estimate, estimate
from fedvox.experiments.grid import cells_of
from fedvox.experiments.reported_run import train_and_report
from fedvox.experiments.sweep import REPORT, Sweep, run_sweep
from fedvox.files import write_text
from fedvox.recipe.loading import load_recipe
from fedvox.reports.pages import TUNING, report_page
from fedvox.runs.folder import RunFolder
from fedvox.runs.replacing import resume_or_replace
from fedvox.runs.results import Run
from fedvox.training.loop import Progress


def train(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    progress: Callable[[Progress], None] | None = None,
    overwrite: bool = False,
) -> Run:
    """Train a built-in recipe or a YAML file in the folder `out`. The same call again resumes.

    `overrides` holds dotted keys, such as {"privacy.epsilon": 8}. `progress` is called after every round.
    `overwrite` deletes a run in `out` that this call cannot resume.
    """
    return train_and_report(load_recipe(recipe, overrides), out, progress, overwrite)


def sweep(
    recipe: str | Path,
    grid: Mapping[str, Any],
    *,
    out: str | Path,
    repeats: int = 1,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Sweep:
    """Train every combination in `grid`, with `repeats` seeds each, and write results.csv and report.html.

    `grid` maps dotted keys to a list of values, or to one value that all runs share. A run that fails is
    listed in the result's `failures`. The same call again, or one with a wider grid, keeps what is finished.
    """
    done = run_sweep(cells_of(recipe, grid, repeats), Path(out).expanduser(), jobs, overwrite)
    if done.runs:
        write_text(done.path / REPORT, report_page(done.runs))
    else:
        (done.path / REPORT).unlink(missing_ok=True)  # It would describe an earlier grid.
    log.warning(TUNING)
    return done


def audit(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    canaries: int = auditing.CANARIES,
    confidence: float = auditing.CONFIDENCE,
    progress: Callable[[Progress], None] | None = None,
    overwrite: bool = False,
) -> auditing.Audit:
    """Train a private recipe with canary users, and bound its epsilon from below. The same call resumes."""
    auditing.check_request(canaries, confidence)
    loaded, folder = load_recipe(recipe, overrides), RunFolder(out)
    run = partial(auditing.audit, loaded, folder, canaries, confidence, progress)
    return resume_or_replace(run, folder, loaded, overwrite)


def dry_run(recipe: str | Path, overrides: Mapping[str, Any] | None = None) -> Estimate:
    """Make the checks that `train` makes, and estimate its time, memory and epsilon."""
    return estimate(load_recipe(recipe, overrides))
