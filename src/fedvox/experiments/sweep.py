"""Training every cell of a grid in one folder, and keeping the table of results."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedvox.errors import FedvoxError, log
from fedvox.experiments.grid import Cell
from fedvox.experiments.reported_run import train_and_report
from fedvox.experiments.sweep_budget import check_sweep_fits
from fedvox.files import exclusive, write_text
from fedvox.models.core.hardware import choose_device
from fedvox.models.folder import find_seed_model
from fedvox.optim.optimizers import Optimizer
from fedvox.plugins import resolve
from fedvox.privacy.mechanism.clipping import RULES
from fedvox.recipe.loading import as_text
from fedvox.recipe.schema import Recipe
from fedvox.runs.folder import RunFolder
from fedvox.runs.results import Run
from fedvox.training.processes.child import call_all
from fedvox.training.setup.machine import worker_bytes, worker_count
from fedvox.training.setup.seed_model import (
    family_of_run,
    inherit_settings,
    parameter_counts,
    starting_model,
    weightless_model,
)

TABLE, REPORT, FAILURES = "results.csv", "report.html", "private/failures.txt"
_OF_PRIVACY = ("epsilon", "delta", "sigma", "noise_multiplier", "secure")


@dataclass(frozen=True)
class Sweep:
    path: Path
    rows: list[dict[str, Any]]  # those of results.csv
    failures: dict[str, str]  # the reason, by run folder's name

    @property
    def runs(self) -> list[Path]:
        """The folders of the finished cells."""
        return [self.path / row["run"] for row in self.rows if row["status"] == "finished"]


class CellTrainer:
    """Trains one cell after another, in a child process."""

    def train(self, recipe: dict[str, Any], folder: str, overwrite: bool) -> None:
        train_and_report(Recipe.model_validate(recipe), folder, overwrite=overwrite)


def run_sweep(cells: Sequence[Cell], out: Path, jobs: int | None = None, overwrite: bool = False) -> Sweep:
    """Train or resume each cell. A finished one is only checked for changed data."""
    if jobs is not None and jobs < 1:
        raise FedvoxError(f"jobs is {jobs}. Give 1 or more.")
    for cell in cells:  # These refuse a wrong name.
        Optimizer(cell.recipe.server)
        resolve("clipping rule", cell.recipe.privacy.clipping, RULES)
    on_cpu = {choose_device(cell.recipe.device).type for cell in cells} == {"cpu"}
    jobs = jobs or (_jobs_on_cpu([cell.recipe for cell in cells]) if on_cpu else 1)
    folders = {cell.folder(out): cell for cell in cells}
    check_sweep_fits({folder: cell.recipe for folder, cell in folders.items()})
    with _locked(out):
        rows = {folder: _row(folder, cell, "pending") for folder, cell in folders.items()}
        runs = [each for each in out.iterdir() if RunFolder(each).privacy.exists()]
        if others := [each for each in runs if each not in folders]:
            log.warning(
                f"{out} holds {len(others):,} runs outside this grid, such as {others[0].name}. "
                "They are not in the table, and the privacy that they spent stays spent."
            )
        # A seed at a time, so that a sweep that is stopped early has covered the grid.
        tasks = sorted(folders, key=lambda folder: folders[folder].recipe.seed)
        calls = [_call(folders[folder].recipe, folder, on_cpu) | {"overwrite": overwrite} for folder in tasks]
        failures: dict[str, str] = {}
        warned: set[str] = set()
        write_table(out / TABLE, list(rows.values()))
        (out / FAILURES).unlink(missing_ok=True)
        log.info(f"{len(tasks):,} runs, {min(jobs, len(tasks))} at a time, in {out}.")
        threads = {"OMP_NUM_THREADS": "1"} if on_cpu else {}
        with closing(call_all(CellTrainer, "train", calls, jobs, threads)) as outcomes:
            for number, (index, outcome) in enumerate(outcomes, 1):
                folder = tasks[index]
                row = rows[folder] = _row(folder, folders[folder], "failed" if outcome.error else "finished")
                write_table(out / TABLE, list(rows.values()))
                if outcome.error:
                    failures[folder.name] = outcome.error
                    # A reason can name a speaker or a clip, so it stays out of the table.
                    with (out / FAILURES).open("a", encoding="utf-8", errors="replace") as file:
                        file.write(f"{folder.name}: {outcome.error}\n{outcome.traceback}\n")
                for warning in outcome.warnings:
                    if warning not in warned:
                        warned.add(warning)
                        log.warning(f"{folder.name}: {warning}")
                score = "" if row["wer"] is None else f", dev WER {row['wer']:.1f}"
                reason = f": {outcome.error}" if outcome.error else ""
                log.info(f"[{number}/{len(tasks)}] {folder.name} {row['status']}{score}{reason}")
    return Sweep(out, list(rows.values()), failures)


def _call(recipe: Recipe, folder: Path, on_cpu: bool) -> dict[str, Any]:
    one_core = {"workers": recipe.workers or 1} if on_cpu else {}
    return {"recipe": recipe.model_dump(exclude_unset=True) | one_core, "folder": str(folder)}


def write_table(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(rows[0])
    table.writerows(map(_inert, row.values()) for row in rows)
    write_text(path, text.getvalue())


def _inert(value: Any) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = "" if value is None else as_text(value)
    number = re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", text)
    return f"'{text}" if re.match(r"\s*[-+=@]|[\t\r]", text) and not number else text


def _row(folder: Path, cell: Cell, status: str) -> dict[str, Any]:
    results = dict.fromkeys(("wer", "cer", *_OF_PRIVACY, "normaliser"))
    if status == "finished":
        run = Run.open(folder)
        results |= {"wer": run.wer, "cer": run.metrics[-1]["cer"], "normaliser": run.normaliser}
        results |= {key: run.privacy[key] for key in _OF_PRIVACY}
    values = {key: str(value) if isinstance(value, Path) else value for key, value in cell.values.items()}
    return {"run": folder.name, **values, "status": status, **results}


def _jobs_on_cpu(recipes: Sequence[Recipe]) -> int:
    """As many cells as keep busy the workers that one run of the largest model would get."""
    sizes = map(_parameters, {(each.init, each.model): each for each in recipes}.values())
    largest = max(sizes, key=lambda each: worker_bytes(*each))
    unbounded = recipes[0].model_copy(update={"workers": None, "cohort": 1024})
    return max(1, worker_count(unbounded, *largest) // max(each.workers or 1 for each in recipes))


def _parameters(recipe: Recipe) -> tuple[int, int]:
    """Trainable, and frozen."""
    with suppress(FedvoxError):  # The cell itself reports a missing seed.
        seed_model = None if recipe.init is None else find_seed_model(recipe.init)
        settings = inherit_settings(recipe.model, seed_model) if seed_model else recipe.model
        weightless = weightless_model(settings, family_of_run(seed_model))
        return parameter_counts(starting_model(settings, seed_model) if weightless is None else weightless)
    return 0, 0


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    found = {path.name for path in out.iterdir() if not path.name.startswith(".")} if out.exists() else set()
    if TABLE not in found and found - {"private"}:
        raise FedvoxError(f"{out} holds other files, and no sweep. Choose a new --out.")
    private = (out / FAILURES).parent
    private.mkdir(mode=0o700, parents=True, exist_ok=True)
    with exclusive(private, f"Another sweep is running in {out}"):
        yield
