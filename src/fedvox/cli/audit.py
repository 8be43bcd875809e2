"""The command that tests a recipe's epsilon."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedvox
from fedvox.cli.output import Json, show
from fedvox.cli.progress import training_progress
from fedvox.cli.training import Overrides, RecipeName, overrides_of
from fedvox.privacy.accounting import rounded_up

if TYPE_CHECKING:
    from fedvox.experiments.audit import Audit

REFUTED = 3  # 1 is a user's mistake, and 2 a wrong argument.

app = typer.Typer()


@app.command()
def audit(
    recipe: RecipeName,
    overrides: Overrides = None,
    *,
    out: Annotated[Path, typer.Option(help="The audit's run folder.")],
    canaries: Annotated[int, typer.Option(help="More canaries can show a higher bound.")] = 1000,
    confidence: Annotated[float, typer.Option(help="The confidence level of the lower bound.")] = 0.95,
    as_json: Json = False,
) -> None:
    """Train with canary users and bound epsilon from below. Exits with 3 if that refutes the claim."""
    changes = overrides_of(overrides)
    with training_progress() as progress:
        result = fedvox.audit(
            recipe, changes, out=out, canaries=canaries, confidence=confidence, progress=progress
        )
    show(asdict(result), _describe(result), as_json)
    if result.refuted:
        raise typer.Exit(REFUTED)


def _describe(result: "Audit") -> str:
    if result.refuted:
        verdict = "REFUTED: the run leaks more than it claims."
    elif result.highest_bound <= result.epsilon:
        verdict = (
            f"Inconclusive: this audit could show at most {result.highest_bound:.3g}. "
            "Use a smaller privacy.epsilon or privacy.delta, or more --canaries."
        )
    else:
        verdict = f"Not refuted. This audit could have shown up to {result.highest_bound:.3g}."
    return (
        f"Claimed epsilon {rounded_up(result.epsilon)} at delta {result.delta:g}. Lower bound "
        f"{result.epsilon_lower_bound:.3g} with {100 * result.confidence:g}% confidence: {result.correct:,} "
        f"of {result.guesses:,} guesses about {result.canaries:,} canaries were right.\n{verdict}"
    )
