"""Extrapolating a run's sigma to larger cohorts: the population that each needs for a target epsilon."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from fedvox.errors import FedvoxError
from fedvox.outputs import Output
from fedvox.privacy.accounting import planning
from fedvox.privacy.accounting.epsilon import Accountant, accountant_used, check_target, epsilon_of
from fedvox.privacy.accounting.planning import MOST_USERS
from fedvox.privacy.ledger import Ledger, Sampling, check_count
from fedvox.reports.plan_table import Plan, Row, Trained
from fedvox.runs.entries import note_runs
from fedvox.runs.migrations import read_statement

_MOST_COHORTS = 20
_PICTURES = (".png", ".svg", ".pdf")


class _Record(BaseModel, allow_inf_nan=False):
    """What a plan needs of a run's privacy.json."""

    finished: Literal[True]
    epsilon: float = Field(ge=0)
    delta: float = Field(gt=0, lt=1)
    sigma: float = Field(gt=0)
    cohort: int = Field(gt=0)
    population: int = Field(gt=0)
    rounds: int = Field(gt=0)
    sampling: Sampling
    accountant: Accountant
    parameters: int = Field(gt=0)
    secure: bool
    ledger: dict
    bands: int = Field(gt=0)


def plan(
    *,
    epsilon: float,
    run: str | Path | None = None,
    sigma: float | None = None,
    noise_multiplier: float | None = None,
    cohort: int | None = None,
    population: int | None = None,
    rounds: int | None = None,
    delta: float | None = None,
    sampling: Sampling | None = None,
    parameters: int | None = None,
    accountant: Accountant | None = None,
    cohorts: Sequence[int] = (),
    out: str | Path | None = None,
    bands: int | None = None,
    overwrite: bool = False,
) -> Plan:
    """The users that each of `cohorts` would need to reach `epsilon` with the sigma and rounds of a run.

    Give a finished `run`, or describe one by its noise, `cohort`, `population`, `rounds` and `delta`. With
    `run`, `delta` and `bands` replace the run's own in the extrapolation only. `accountant` gives the trained
    epsilon; the rows always have both. `out` is a PNG, SVG or PDF file to draw the plan in.
    """
    check_target(epsilon)
    _check_request(cohorts, out)
    notes = ["The extrapolation assumes that a larger cohort trains as well with the same sigma."]
    if run is not None:
        described = (sigma, noise_multiplier, cohort, population, rounds, sampling, parameters)
        if any(value is not None for value in described):
            raise FedvoxError(
                "A run supplies its own noise, cohort, population, rounds, sampling and parameters. "
                "Leave those out, or leave out the run."
            )
        trained, parameters, caveats = _read_run(Path(run), accountant)
        notes += caveats
    elif cohort is None or population is None or rounds is None or delta is None:
        raise FedvoxError(
            "A plan starts from a run that was trained. Give a finished run, "
            "or the sigma, cohort, population, rounds and delta of one."
        )
    else:
        known = planning.epsilon(
            sigma=sigma,
            noise_multiplier=noise_multiplier,
            cohort=cohort,
            population=population,
            rounds=rounds,
            delta=delta,
            accountant=accountant or "pld",
            sampling=sampling or "poisson",
            bands=1 if bands is None else bands,
        )
        if math.isinf(known.epsilon):
            raise FedvoxError("Without noise no population reaches any epsilon. Give a larger sigma.")
        trained = Trained(
            known.epsilon,
            delta,
            known.sigma,
            cohort,
            population,
            rounds,
            known.sampling,
            known.accountant,
            known.bands,
        )
    if parameters is not None:
        check_count("parameters", parameters, 1, 10**15)

    delta = trained.delta if delta is None else delta
    bands = trained.bands if bands is None else bands
    rows = tuple(
        _row(size, trained, epsilon, delta, bands) for size in sorted(set(cohorts or _cohorts(trained)))
    )
    if any(row.rdp_population is None for row in rows):
        notes.append(f"Unreachable means that no population of up to {MOST_USERS:,} users is enough.")
    if any(row.delta_too_large for row in rows):
        notes.append(
            "* Delta is not below 1/population here, which training refuses. Plan with a smaller delta."
        )
    notes.append("The last column holds even if the cohorts become known. More --bands lower it.")
    if trained.sampling == "fixed":
        notes.append("Fixed-size cohorts have no PLD, so both columns come from RDP.")
    upload = None if parameters is None else 4 * parameters  # one float32 delta
    result = Plan(trained, epsilon, delta, upload, rows, tuple(notes), bands)
    if out is not None:
        # Imported here, so that a plan without a picture does not wait for matplotlib.
        from fedvox.reports.plan_picture import draw

        with Output(Path(out).expanduser(), "plan", [run], overwrite).check().file() as scratch:
            draw(result, scratch)
    return result


def _check_request(cohorts: Sequence[int], out: str | Path | None) -> None:
    if len(cohorts) > _MOST_COHORTS:
        raise FedvoxError(f"A plan takes at most {_MOST_COHORTS} cohorts, not {len(cohorts)}. Give fewer.")
    for size in cohorts:
        check_count("Each cohort", size, 1, MOST_USERS)
    if out is not None and (Path(out).suffix.lower() not in _PICTURES or Path(out).is_dir()):
        raise FedvoxError(f"Cannot draw the plan in {out}. Name a file that ends in {', '.join(_PICTURES)}.")


def _read_run(run: Path, accountant: Accountant | None) -> tuple[Trained, int, list[str]]:
    """The run, its number of trainable parameters, and what a reader of its plan should know."""
    path = run / "privacy.json"
    if not path.is_file():
        raise FedvoxError(f"{run} has no privacy.json. Give the folder of a finished private run.")
    content = read_statement(path, newest=1)
    if "epsilon" in content and content["epsilon"] is None:
        raise FedvoxError(
            f"{run} has no privacy guarantee to extrapolate. Train with privacy.sigma or privacy.epsilon."
        )
    if content.get("finished") is False:
        raise FedvoxError(f"{run} has not finished. Run its train command again to resume it.")
    try:
        record = _Record.model_validate(content)
        note_runs(run)
    except ValidationError as error:
        first = error.errors()[0]
        raise FedvoxError(
            f"{path} is damaged at {first['loc'][0]!r} ({first['msg']}). Restore it from a copy."
        ) from None
    ledger = Ledger.from_json(record.ledger)
    epsilon, used = record.epsilon, record.accountant
    if accountant is not None:
        epsilon = epsilon_of(ledger.spends, record.delta, accountant)
        used = accountant_used(ledger.spends, accountant, record.delta)
    caveats = []
    if ledger.inherited:
        caveats.append(
            "The trained epsilon counts what the starting model spent; the extrapolation does not."
        )
    if content["noise_at"] == "nodes":
        caveats.append("Its nodes added more noise than this sigma, and so would those of a larger run.")
    if not record.secure:
        caveats.append("The run's noise came from a known seed, so its epsilon is not a secure guarantee.")
    figures = record.model_dump(
        include={"delta", "sigma", "cohort", "population", "rounds", "sampling", "bands"}
    )
    trained = Trained(epsilon=epsilon, accountant=used, **figures)
    return trained, record.parameters, caveats


def _cohorts(trained: Trained) -> list[int]:
    """The trained cohort, and five round multiples of it from where the noise starts to protect."""
    # The population needed soars as the noise multiplier falls below 0.5, or 1 for fixed-size cohorts.
    least = 0.5 if trained.sampling == "poisson" else 1.0
    multiples = (trained.cohort * digit * 10**power for power in range(11) for digit in (1, 2, 5))
    useful = [size for size in multiples if size * trained.sigma >= least and size <= MOST_USERS]
    return [trained.cohort, *useful[:5]]


def _row(cohort: int, trained: Trained, epsilon: float, delta: float, bands: int) -> Row:
    z = trained.sigma * cohort
    rdp = planning.fewest_users(epsilon, z, cohort, trained.rounds, delta, "rdp", trained.sampling, bands)
    pld = planning.fewest_users(epsilon, z, cohort, trained.rounds, delta, "pld", trained.sampling, bands)
    return Row(
        cohort=cohort,
        noise_multiplier=z,
        rdp_population=rdp.population if rdp else None,
        pld_population=pld.population if pld else None,
        pld_saving=1 - pld.population / rdp.population if rdp and pld else None,
        delta_too_large=any(budget and budget.delta_too_large for budget in (rdp, pld)),
        epsilon_without_sampling=planning.without_sampling(pld, "pld") if pld else None,
    )
