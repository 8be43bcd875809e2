"""`fedvox privacy`: planning a guarantee before any training."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from fedvox.cli.output import Json, Overwrite, show
from fedvox.errors import FedvoxError
from fedvox.privacy.accounting import planning
from fedvox.privacy.accounting.epsilon import Accountant, rounded_down, rounded_up
from fedvox.privacy.ledger import Sampling

app = typer.Typer(help="Work out epsilon, the noise or the population before training.", no_args_is_help=True)

Target = Annotated[float, typer.Option(help="The epsilon to stay within.")]
Sigma = Annotated[float | None, typer.Option(help="Noise on the mean delta, in units of the clipping bound.")]
Multiplier = Annotated[float | None, typer.Option(help="Sigma times the cohort; instead of --sigma.")]
Cohort = Annotated[int, typer.Option(help="Users in a round; the expected number under Poisson sampling.")]
Population = Annotated[int, typer.Option(help="Users in all.")]
Rounds = Annotated[int, typer.Option(help="Rounds of training.")]
Delta = Annotated[float, typer.Option(help="The guarantee's delta; keep it below 1/population.")]
Accounting = Annotated[Accountant, typer.Option(help="PLD is tighter; the paper uses RDP.")]
Bands = Annotated[int, typer.Option(help="Bands of correlated noise; 1 is independent noise.")]
Sampler = Annotated[Sampling, typer.Option(help="How cohorts are drawn. Fixed sizes are accounted by RDP.")]


@app.command()
def epsilon(
    *,
    sigma: Sigma = None,
    noise_multiplier: Multiplier = None,
    cohort: Cohort,
    population: Population,
    rounds: Rounds,
    delta: Delta,
    accountant: Accounting = "pld",
    sampling: Sampler = "poisson",
    bands: Bands = 1,
    as_json: Json = False,
) -> None:
    """The epsilon that a run would have."""
    budget = planning.epsilon(**_options(locals()))
    if math.isinf(budget.epsilon):
        show(_as_json(budget), "No guarantee: without noise, epsilon is infinite.", as_json)
    else:
        show(_as_json(budget), _guarantee(budget), as_json)


@app.command()
def noise(
    *,
    epsilon: Target,
    cohort: Cohort,
    population: Population,
    rounds: Rounds,
    delta: Delta,
    accountant: Accounting = "pld",
    sampling: Sampler = "poisson",
    bands: Annotated[str, typer.Option(help="Bands of correlated noise, or auto for the least error.")] = "1",
    runs: Annotated[int, typer.Option(help="Runs on the same people, whose total is --epsilon.")] = 1,
    as_json: Json = False,
) -> None:
    """The noise that keeps a run within an epsilon."""
    if not (bands == "auto" or bands.isdecimal()):
        raise FedvoxError(f"--bands takes a whole number or auto, not {bands!r}.")
    budget = planning.noise(**_options(locals() | {"bands": int(bands) if bands.isdecimal() else bands}))
    answer = f"sigma {budget.sigma:.6g} (noise multiplier {budget.noise_multiplier:g})"
    text = f"{answer} gives {_guarantee(budget)}"
    if runs > 1:
        text += (
            f"\n{runs:,} such runs together: epsilon {rounded_up(budget.total_epsilon, 4)}.\n"
            f"First run `fedvox budget set MANIFEST --epsilon {epsilon:g} --delta {delta:g}`.\n"
            f"Then give each run privacy.epsilon={rounded_down(budget.epsilon, 4)} "
            f"and privacy.population={population}."
        )
    show(_as_json(budget), text, as_json)


@app.command()
def population(
    *,
    epsilon: Target,
    sigma: Sigma = None,
    noise_multiplier: Multiplier = None,
    cohort: Cohort,
    rounds: Rounds,
    delta: Delta,
    accountant: Accounting = "pld",
    sampling: Sampler = "poisson",
    bands: Bands = 1,
    as_json: Json = False,
) -> None:
    """The fewest users that keep a run within an epsilon."""
    budget = planning.population(**_options(locals()))
    show(_as_json(budget), f"population {budget.population:,} gives {_guarantee(budget)}", as_json)


@app.command()
def plan(
    *,
    epsilon: Target,
    run: Annotated[Path | None, typer.Option(help="A finished private run to extrapolate from.")] = None,
    sigma: Sigma = None,
    noise_multiplier: Multiplier = None,
    cohort: Annotated[int | None, typer.Option(help="The cohort that was trained.")] = None,
    population: Annotated[int | None, typer.Option(help="The population that was trained on.")] = None,
    rounds: Annotated[int | None, typer.Option(help="The rounds that were trained.")] = None,
    delta: Annotated[float | None, typer.Option(help="The target's delta; by default the run's.")] = None,
    sampling: Annotated[
        Sampling | None, typer.Option(help="How cohorts were drawn; by default poisson.")
    ] = None,
    bands: Annotated[
        int | None, typer.Option(help="Bands of correlated noise to plan for; by default the run's, or 1.")
    ] = None,
    parameters: Annotated[int | None, typer.Option(help="Trainable parameters, for the upload size.")] = None,
    accountant: Annotated[
        Accountant | None, typer.Option(help="For the trained epsilon; by default the run's, or pld.")
    ] = None,
    cohorts: Annotated[str | None, typer.Option(help="Cohorts to plan for, such as 51200,102400.")] = None,
    out: Annotated[Path | None, typer.Option(help="Draw the plan in this PNG, SVG or PDF file.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """The users that larger cohorts would need, from a run or from a sigma that trained well.

    Give --run, or the --sigma, --cohort, --population, --rounds and --delta that were trained.
    """
    options = _options(locals())
    from fedvox.reports.planning import plan as make_plan

    try:
        options["cohorts"] = [] if cohorts is None else [int(size) for size in cohorts.split(",")]
    except ValueError:
        raise FedvoxError(f"--cohorts takes whole numbers such as 51200,102400, not {cohorts!r}.") from None
    result = make_plan(**options)
    show(asdict(result), str(result), as_json)


def _options(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's options have the names of its function's arguments, apart from --json."""
    return {name: value for name, value in arguments.items() if name != "as_json"}


def _as_json(budget: planning.Budget) -> dict[str, Any]:
    return {key: None if value == math.inf else value for key, value in asdict(budget).items()}


def _guarantee(budget: planning.Budget) -> str:
    adjacency = "adding or removing" if budget.sampling == "poisson" else "replacing"
    bands = f", {budget.bands} bands" * (budget.bands > 1)
    return (
        f"epsilon {rounded_up(budget.epsilon, 4)} at delta {budget.delta:g} "
        f"({budget.accountant.upper()}, {adjacency} one user{bands})\n"
        f"If the cohorts become known: epsilon {rounded_up(budget.epsilon_without_sampling, 4)}"
    )
