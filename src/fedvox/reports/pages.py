"""The HTML pages: one run, its private diagnostics, and a comparison. The same runs give the same bytes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedvox.errors import FedvoxError
from fedvox.evaluation.evidence import FEWEST_SPEAKERS
from fedvox.evaluation.scoring import EDITS, align
from fedvox.files import read_json, write_text
from fedvox.outputs import Output
from fedvox.privacy.accounting.epsilon import rounded_up
from fedvox.recipe.schema import PATHS
from fedvox.reports import comparison
from fedvox.reports.breakdown import Breakdown
from fedvox.reports.charts import COLOURS, Chart, Line
from fedvox.reports.groups import format_value, group_runs
from fedvox.reports.layers import heat_maps
from fedvox.reports.published import PublishedRun, open_all
from fedvox.reports.scores import histogram
from fedvox.runs.folder import FORMAT, RunFolder
from fedvox.runs.licences import TRAINED

TUNING = (
    "Tuning spends privacy: each epsilon covers one run alone, and all runs on the same speakers draw on one "
    "budget, whose total `fedvox budget show` gives. Tune on public data where you can."
)


def report(runs: str | Path | Iterable[str | Path], *, out: str | Path, overwrite: bool = False) -> Path:
    """Write one self-contained page that compares run folders, or the runs in sweep folders.

    Of a run with noise, the page shows only what is outside `private/`.
    """
    out = Path(out).expanduser()
    if out.suffix.lower() not in (".html", ".htm"):
        raise FedvoxError(f"Cannot write the report to {out}. Name a file that ends in .html.")
    paths = [runs] if isinstance(runs, str | Path) else list(runs)
    output = Output(out, "report", paths, overwrite).check()
    output.write_text(report_page(paths))
    return out


def report_page(paths: Sequence[str | Path]) -> str:
    try:
        runs = open_all(paths)
        return _run_page(runs[0]) if len(runs) == 1 else _comparison_page(runs)
    except (KeyError, TypeError, ValueError) as error:
        raise FedvoxError(
            f"A run's files in {', '.join(map(str, paths))} are damaged ({type(error).__name__}: {error}). "
            "Restore them from a copy, or leave that run out."
        ) from error


def write_run_reports(path: Path) -> None:
    """A run's own pages. What they may not show of dev speakers or of updates goes under private/."""
    run, folder = PublishedRun.open(path), RunFolder(path)
    write_text(folder.report, _run_page(run))
    write_text(folder.protection, _render("protection.html", run=run, best_guess=_best_guess(run)))
    if (run.evaluation or {}).get("withheld"):
        whole = replace(run, evaluation=read_json(folder.private_evaluation, FORMAT))
        write_text(folder.full_report, _run_page(whole), private=True)
    if run.recipe.privacy.noisy:
        page = _render("diagnostics.html", run=run, **_diagnostics(folder))
        write_text(folder.private_report, page, private=True)


def _best_guess(run: PublishedRun) -> str:
    """The share of right guesses about a person's presence, at even odds, that the total allows."""
    if run.total_epsilon is None:
        return "100%"
    wrong = (1 - run.privacy["delta"]) / (1 + math.exp(min(run.total_epsilon, 50)))
    return f"{math.ceil(1e4 * (1 - wrong)) / 100:g}%"


def _run_page(run: PublishedRun) -> str:
    titles = {"wer": "Dev WER by round (%)", "epsilon": "Epsilon by round", "loss": "Training loss by round"}
    charts = [
        Chart(title, "round", [Line("", colour, run.curve(metric))])
        for (metric, title), colour in zip(titles.items(), COLOURS, strict=False)
        if len(run.curve(metric)) > 1
    ]
    folder, speakers = RunFolder(run.path), run.speakers
    public = not run.recipe.privacy.noisy and folder.diagnostics.is_file()
    return _render(
        "run.html",
        run=run,
        charts=charts,
        breakdown=Breakdown.of(run.evaluation or {}),
        interval=run.interval,
        speakers=speakers and histogram(speakers.rates),
        # Paths are left out, so that the page does not show where the run or its data lies.
        settings={
            key: value for key, value in run.settings.items() if key not in PATHS and value is not None
        },
        **(_diagnostics(folder) if public else {"maps": [], "rounds": []}),
    )


def _comparison_page(runs: Sequence[PublishedRun]) -> str:
    groups = group_runs(runs)
    return _render(
        "comparison.html",
        runs=runs,
        groups=groups,
        quoted=[group for group in groups if (group.runs[0].evaluation or {}).get("examples")],
        by_setting=comparison.by_setting(groups),
        by_round=comparison.by_round(groups),
        # The right ends of the scales that all rows of a table share.
        widest=1.04 * max([1, *(each for group in groups for each in group.wers + group.interval)]),
        widest_spread=max([1, *(each for group in groups for each in group.spread)]),
        dev_sets={run.recipe.data.dev for run in runs if run.evaluation},
    )


def _diagnostics(folder: RunFolder) -> dict[str, Any]:
    diagnostics = read_json(folder.diagnostics, FORMAT)
    return {"maps": heat_maps(diagnostics), "rounds": diagnostics["rounds"]}


def _render(template: str, **content: Any) -> str:
    return _templates().get_template(template).render(content)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("fedvox.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"align": align, "colour": comparison.colour}
    templates.globals |= {
        "COLOURS": COLOURS,
        "EDITS": EDITS,
        "TRAINED": TRAINED,
        "TUNING": TUNING,
        "FEWEST_SPEAKERS": FEWEST_SPEAKERS,
    }
    templates.filters |= {
        "show": format_value,
        "rounded_up": rounded_up,
        "thousands": "{:,}".format,
        "tenths": "{:.1f}".format,
        "signed": lambda value: f"{value:+.1f}".replace("-", "−"),
        "percent_of": lambda value, whole: f"{100 * value / whole:.1f}%",
    }
    return templates
