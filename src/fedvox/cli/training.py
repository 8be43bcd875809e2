"""The commands that train models."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fedvox
from fedvox.cli.output import Json, Overwrite, show, training_progress
from fedvox.errors import FedvoxError
from fedvox.plugins import suggestion
from fedvox.privacy.accounting.epsilon import rounded_up

if TYPE_CHECKING:
    from fedvox.experiments.dry_run import Estimate
    from fedvox.runs.results import Run

app = typer.Typer()

RecipeName = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A built-in recipe's name, or a YAML file.")
]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Changes to the recipe.")]


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder for the demo's two runs.")],
    quick: Annotated[bool, typer.Option("--quick", help="Only check the installation, in seconds.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train a seed model and adapt it privately, on synthetic speech, in a few minutes."""
    with training_progress() as progress:
        result = fedvox.demo(out, quick=quick, progress=progress, overwrite=overwrite)
    rows = [("said", "before", "after"), *(tuple(example.values()) for example in result.transcripts)]
    lines = [
        f"WER on held-out synthetic speakers: {result.wer_before:.1f} before, {result.wer_after:.1f} after.",
        f"Each of the {result.speakers:,} users has epsilon {rounded_up(result.epsilon)} "
        f"at delta {result.delta:g}.\n",
        *(f"  {said:14} {before:14} {after}" for said, before, after in rows),
        f"\nOpen {out / 'private' / 'report.html'} to see the run.",
    ]
    show(asdict(result), "\n".join(lines), as_json)


@app.command()
def recipes(
    name: Annotated[str | None, typer.Argument(help="The recipe to print.")] = None, as_json: Json = False
) -> None:
    """List the built-in recipes, or print one to edit."""
    texts = fedvox.recipes()
    if name is None:
        summaries = {recipe: text.partition("\n")[0].lstrip("# ") for recipe, text in texts.items()}
        width = max(map(len, summaries))
        show(
            {"recipes": summaries},
            "\n".join(f"{recipe:{width}}  {line}" for recipe, line in summaries.items()),
            as_json,
        )
    elif name in texts:
        show({"name": name, "yaml": texts[name]}, texts[name].rstrip(), as_json)
    else:
        raise FedvoxError(
            f"There is no recipe {name!r}.{suggestion(name, texts)} `fedvox recipes` lists them."
        )


@app.command()
def train(
    recipe: RecipeName,
    overrides: Overrides = None,
    *,
    out: Annotated[Path | None, typer.Option(help="The run folder. A dry run needs none.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check recipe and data; estimate time, memory and epsilon.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train a recipe. The same command again resumes."""
    changes = overrides_of(overrides)
    if dry_run:
        estimate = fedvox.dry_run(recipe, changes)
        show(asdict(estimate), _describe_estimate(estimate), as_json)
        return
    if out is None:
        raise FedvoxError("Name the run's folder with --out, or add --dry-run.")
    with training_progress() as progress:
        run = fedvox.train(recipe, changes, out=out, progress=progress, overwrite=overwrite)
    show_run(run, as_json)


def overrides_of(arguments: list[str] | None) -> dict[str, Any]:
    from fedvox.recipe.loading import parse_overrides

    return parse_overrides(arguments or [])


def show_run(run: "Run", as_json: bool) -> None:
    result = {"run": str(run.path), "wer": run.wer, "normaliser": run.normaliser} | {
        key: run.privacy[key] for key in ("epsilon", "total_epsilon", "delta", "rounds", "secure")
    }
    if "epsilon_without_sampling" in run.privacy:
        result["epsilon_without_sampling"] = run.privacy["epsilon_without_sampling"]
    result |= {"verdict": run.verdict, "against": (run.evaluation or {}).get("against")}
    result |= {"held_out": run.privacy["held_out"]} if "held_out" in run.privacy else {}
    score = "" if run.wer is None else f"Dev WER {run.wer:.1f} ({run.normaliser} normaliser). "
    if "public_wer" in (evaluation := run.evaluation or {}):
        result |= {key: evaluation[key] for key in ("public_wer", "against_public")}
    if "teacher_wer" in evaluation:
        result["teacher_wer"] = evaluation["teacher_wer"]
        score += f"The teacher's WER is {evaluation['teacher_wer']:.1f}. "
    lines = [f"{score}{run.privacy['summary']}", f"The model and report.html are in {run.path}.", run.verdict]
    show(result, "\n".join(lines), as_json)


def _describe_estimate(estimate: "Estimate") -> str:
    from fedvox.training.loop import as_duration

    labelling = f" and {as_duration(estimate.labelling_seconds)} for the teacher's labels" * bool(
        estimate.labelling_seconds
    )
    privacy = "no guarantee"
    if estimate.epsilon is not None:
        privacy = (
            f"epsilon {rounded_up(estimate.epsilon)} at delta {estimate.delta:g}, "
            f"noise multiplier {estimate.noise_multiplier:.4g}"
        )
    return (
        f"The recipe and its data passed the checks: {estimate.utterances:,} utterances, "
        f"{estimate.speakers:,} speakers, {estimate.parameters:,} parameters.\n"
        f"Time:    about {as_duration(estimate.seconds)} with workers={estimate.workers}, "
        f"plus {as_duration(estimate.caching_seconds)} if the cache is empty{labelling}\n"
        f"Memory:  about {estimate.memory_bytes / 1e9:.1f} GB per worker, computing in {estimate.precision}\n"
        f"Disk:    {estimate.cache_bytes / 1e9:.2f} GB of cached features\n"
        f"Privacy: {privacy}"
    )
