"""The command that tests a recipe's epsilon."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedvox
from fedvox.cli.output import Json, Overwrite, show, training_progress
from fedvox.cli.training import Overrides, RecipeName, overrides_of
from fedvox.privacy.accounting.epsilon import rounded_up

if TYPE_CHECKING:
    from fedvox.experiments.audit import Audit

REFUTED_STATUS = 3  # The exit status 1 means a user's mistake, and 2 a wrong argument.

app = typer.Typer()


@app.command()
def audit(
    recipe: RecipeName,
    overrides: Overrides = None,
    *,
    out: Annotated[Path, typer.Option(help="The audit's run folder.")],
    canaries: Annotated[
        int, typer.Option(help="The number of planted users. More can show a larger epsilon.")
    ] = 1000,
    confidence: Annotated[float, typer.Option(help="The confidence level of the lower bound.")] = 0.95,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Bound epsilon from below with canary users, and measure the noise. Exits with 3 if refuted."""
    changes = overrides_of(overrides)
    with training_progress() as progress:
        result = fedvox.audit(
            recipe,
            changes,
            out=out,
            canaries=canaries,
            confidence=confidence,
            progress=progress,
            overwrite=overwrite,
        )
    show(asdict(result), _describe_audit(result), as_json)
    if result.refuted:
        raise typer.Exit(REFUTED_STATUS)


def _describe_audit(result: "Audit") -> str:
    lines = [
        f"Claimed: epsilon {rounded_up(result.epsilon)} at delta {result.delta:g}.",
        f"Canaries: a lower bound of {result.epsilon_lower_bound:.3g} with {100 * result.confidence:g}% "
        f"confidence, from {result.correct:,} right guesses of {result.guesses:,} about {result.canaries:,} "
        f"canaries. The largest epsilon that they could have shown is {result.highest_bound:.3g}.",
        "Mechanism: "
        + (
            "; ".join(result.mechanism_faults)
            or f"its noise is {result.noise_ratio:.1%} of what was accounted"
        )
        + ".",
    ]
    if result.refuted:
        verdict = "REFUTED: the run leaks more than it claims."
    elif result.highest_bound <= result.epsilon:
        verdict = (
            "The mechanism is sound, but the canaries are inconclusive: they could not have refuted this "
            "claim. Use a smaller privacy.epsilon or privacy.delta, or more --canaries."
        )
    else:
        verdict = "Not refuted. Canaries show only gross faults, so this is no proof of the claim."
    return "\n".join([*lines, verdict])
