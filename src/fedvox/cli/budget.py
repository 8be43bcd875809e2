"""`fedvox budget`: each person's privacy budget over all runs."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import fedvox
from fedvox.cli import output
from fedvox.cli.output import Json
from fedvox.privacy.accounting.epsilon import rounded_down, rounded_up

if TYPE_CHECKING:
    from fedvox.api.budget import Spending, Use

app = typer.Typer(help="See and set each person's privacy budget over all runs.", no_args_is_help=True)

Speakers = Annotated[str, typer.Argument(metavar="MANIFEST", help="The manifest that lists the speakers.")]
Speaker = Annotated[str | None, typer.Option(metavar="ID", help="Only this speaker.")]


@app.command()
def show(manifest: Speakers, speaker: Speaker = None, as_json: Json = False) -> None:
    """What the speakers have spent, in which runs, and which models hold their data."""
    spending = fedvox.budget.show(manifest, speaker=speaker)
    output.show(asdict(spending), "\n".join([*_standing(spending), *_uses(spending)]), as_json)


@app.command("set")
def set_limit(
    manifest: Speakers,
    epsilon: Annotated[float | None, typer.Option(help="The limit on each speaker's total.")] = None,
    delta: Annotated[float | None, typer.Option(help="The limit's delta.")] = None,
    public: Annotated[bool, typer.Option("--public", help="These recordings are public: no limit.")] = False,
    speaker: Speaker = None,
    as_json: Json = False,
) -> None:
    """Set the speakers' limit over all runs, or declare a corpus public."""
    spending = fedvox.budget.set(manifest, epsilon=epsilon, delta=delta, public=public, speaker=speaker)
    output.show(asdict(spending), "\n".join(_standing(spending)), as_json)


@app.command()
def withdraw(
    manifest: Speakers,
    speaker: Annotated[str, typer.Option(metavar="ID", help="The speaker who withdraws.")],
    as_json: Json = False,
) -> None:
    """Keep a person out of every later run, and list the models that hold their data."""
    spending = fedvox.budget.withdraw(manifest, speaker=speaker)
    opening = f"{speaker} is left out of every run that starts or resumes. Stop any that is training now."
    lines = _uses(spending) or ["No run has used their recordings."]
    output.show(asdict(spending), "\n".join([opening, *lines]), as_json)


def _standing(spending: "Spending") -> list[str]:
    several = spending.speakers > 1
    lines = [f"Speakers:  {spending.speakers:,}, of whom {spending.public:,} are public"] * several
    spent = "nothing"
    if spending.epsilon:
        spent = f"{'up to ' * several}epsilon {rounded_up(spending.epsilon)} at delta {spending.delta:g}"
    lines.append(f"Spent:     {spent}{' in private runs' * bool(spending.runs_without_noise)}")
    if spending.limit is None or spending.left is None:
        reason = "the recordings are public" if spending.public else "the first private run will set it"
        lines.append(f"Limit:     none; {reason}")
    else:
        lines.append(f"Limit:     epsilon {rounded_up(spending.limit)} at delta {spending.delta:g}")
        lines.append(f"Left:      enough for a run of epsilon {rounded_down(spending.left)} with cohort=all")
    return lines + [f"Withdrawn: {', '.join(spending.withdrawn)}"] * bool(spending.withdrawn)


def _uses(spending: "Spending") -> list[str]:
    def line(use: "Use") -> str:
        facts = [use.purpose, *[f"{use.speakers:,} of the speakers"] * (spending.speakers > 1)]
        if use.epsilon is not None:
            facts.append(f"epsilon {rounded_up(use.epsilon)}{', NOT SECURE' * (not use.secure)}")
        return f"{use.date[:10]}  {use.run}  ({'; '.join(facts)})"

    sections = {
        "Private runs:": [line(use) for use in spending.runs],
        "Runs without noise, which no epsilon covers:": [line(use) for use in spending.runs_without_noise],
        "Models that hold their data, where each was last seen:": spending.models,
    }
    return ["\n  ".join([f"\n{title}", *items]) for title, items in sections.items() if items]
