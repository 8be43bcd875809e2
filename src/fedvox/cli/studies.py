"""The commands that run grids of experiments and compare runs."""

from pathlib import Path
from typing import Annotated

import typer

import fedvox
from fedvox.cli.output import Json, Overwrite, show
from fedvox.cli.training import RecipeName
from fedvox.errors import FedvoxError

app = typer.Typer()


@app.command()
def sweep(
    recipe: RecipeName,
    grid: Annotated[
        list[str] | None, typer.Argument(metavar="KEY=A,B,C", help="The values to try for each key.")
    ] = None,
    *,
    out: Annotated[Path, typer.Option(help="The folder for the runs, table and report.", metavar="DIR")],
    repeats: Annotated[int, typer.Option(help="Seeds for each combination.")] = 1,
    jobs: Annotated[
        int | None, typer.Option(help="Runs at a time. By default one per core, or 1 on GPUs.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train every combination of some settings, and compare them. The same command again resumes."""
    from fedvox.experiments.grid import parse_grid
    from fedvox.experiments.sweep import FAILURES, REPORT, TABLE
    from fedvox.reports.pages import TUNING

    swept = fedvox.sweep(
        recipe, parse_grid(grid or []), out=out, repeats=repeats, jobs=jobs, overwrite=overwrite
    )
    report = str(out / REPORT) if swept.runs else None
    result = {
        "results": str(out / TABLE),
        "report": report,
        "runs": swept.rows,
        "failures": swept.failures,
    }
    text = f"{len(swept.runs):,} of {len(swept.rows):,} runs finished. See {out / TABLE}"
    show(result | {"notice": TUNING}, f"{text}{f' and {report}' if report else ''}.", as_json)
    if swept.failures:
        raise FedvoxError(
            f"{len(swept.failures):,} of {len(swept.rows):,} runs failed. "
            f"The reasons are in {out / FAILURES}. Run the same command to try them again."
        )


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, or sweep folders.")],
    out: Annotated[Path, typer.Option(help="The page to write.", metavar="FILE.html")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Compare runs on one self-contained page."""
    path = fedvox.report(runs, out=out, overwrite=overwrite)
    show({"report": str(path)}, f"The report is in {path}.", as_json)
