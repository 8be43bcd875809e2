"""Solving for epsilon, the noise or the population, given the rest. Nothing here trains or reads data."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from fedvox.errors import FedvoxError, log
from fedvox.privacy.accounting import epsilon as accounting
from fedvox.privacy.accounting.bands import best_bands
from fedvox.privacy.accounting.epsilon import Accountant, accountant_used, calibrate, check_target, epsilon_of
from fedvox.privacy.accounting.totals import Cost, noise_for_repeats, total_of_repeats
from fedvox.privacy.ledger import MAX_BANDS, MAX_POPULATION, MAX_ROUNDS, Sampling, Spend, check_count

# More users than there are people is no plan, so the search for a population ends here.
MOST_USERS = 10**10
MAX_RUNS = 10**6


@dataclass(frozen=True)
class Budget:
    """A setting and the epsilon that a run with it would have: infinite without noise.

    `accountant` is the one that gave the figure, which can be RDP where PLD was asked for.
    `delta_too_large` marks a delta of 1/population or more, which training refuses.
    """

    epsilon: float
    delta: float
    sigma: float
    noise_multiplier: float
    cohort: int
    population: int
    rounds: int
    sampling: Sampling
    accountant: Accountant
    delta_too_large: bool
    bands: int = 1
    epsilon_without_sampling: float = math.inf  # against someone who learns the cohorts
    runs: int = 1
    total_epsilon: float = math.inf  # of a person who is in so many such runs


def epsilon(
    *,
    sigma: float | None = None,
    noise_multiplier: float | None = None,
    cohort: int,
    population: int,
    rounds: int,
    delta: float,
    accountant: Accountant = "pld",
    sampling: Sampling = "poisson",
    bands: int = 1,
) -> Budget:
    """The epsilon of a run. Give the noise as `sigma` or as `noise_multiplier` = sigma·cohort."""
    z = _multiplier(sigma, noise_multiplier, cohort)
    return _finished(
        _budget(Spend(sampling, cohort, population, z, rounds, bands=bands), delta, accountant), accountant
    )


def noise(
    *,
    epsilon: float,
    cohort: int,
    population: int,
    rounds: int,
    delta: float,
    accountant: Accountant = "pld",
    sampling: Sampling = "poisson",
    bands: int | Literal["auto"] = 1,
    runs: int = 1,
) -> Budget:
    """The noise that keeps a run just within `epsilon`: the same that training would calibrate.

    With several `runs` on the same people, `epsilon` is their total, and the result has each run's own.
    """
    check_count("runs", runs, 1, MAX_RUNS)
    plan = Spend(sampling, cohort, population, 0, rounds)
    plan = replace(plan, bands=best_bands(epsilon, delta, accountant, plan) if bands == "auto" else bands)
    z = (
        calibrate(epsilon, delta, accountant, plan)
        if runs == 1
        else noise_for_repeats(epsilon, delta, plan, runs)
    )
    plan = replace(plan, noise_multiplier=z)
    budget = _finished(_budget(plan, delta, accountant), accountant)
    return replace(budget, runs=runs, total_epsilon=total_of_repeats(Cost((plan,), accountant), runs, delta))


def population(
    *,
    epsilon: float,
    sigma: float | None = None,
    noise_multiplier: float | None = None,
    cohort: int,
    rounds: int,
    delta: float,
    accountant: Accountant = "pld",
    sampling: Sampling = "poisson",
    bands: int = 1,
) -> Budget:
    """The fewest users that keep a run within `epsilon`. An error if ten billion do not."""
    z = _multiplier(sigma, noise_multiplier, cohort)
    budget = fewest_users(epsilon, z, cohort, rounds, delta, accountant, sampling, bands)
    if budget is None:
        raise FedvoxError(
            f"Epsilon {epsilon:g} is unreachable: with a noise multiplier of {z:.4g}, no population of up to "
            f"{MOST_USERS:,} users is enough. Raise the cohort, the noise or the target."
        )
    return _finished(budget, accountant)


def fewest_users(
    target: float,
    z: float,
    cohort: int,
    rounds: int,
    delta: float,
    accountant: Accountant,
    sampling: Sampling,
    bands: int = 1,
) -> Budget | None:
    """The smallest population that meets the target, to within 0.01% of the target, or None."""
    check_target(target)
    check_count("cohort", cohort, 1, MOST_USERS)
    check_count("rounds", rounds, 1, MAX_ROUNDS)
    check_count("bands", bands, 1, MAX_BANDS)

    def budget(users: float) -> Budget:
        return _budget(Spend(sampling, cohort, int(users), z, rounds, bands=bands), delta, accountant)

    # The bound for fixed-size cohorts drops when everyone takes part, so the search could miss that case.
    start = least = bands * cohort
    if budget(least).epsilon <= target:
        return budget(least)
    if accountant == "pld":
        # RDP's answer is cheap and near, which spares most of the costly PLDs.
        by_rdp = fewest_users(target, z, cohort, rounds, delta, "rdp", sampling, bands)
        start = by_rdp.population if by_rdp else MOST_USERS
    users = accounting.least_within(
        target, lambda n: budget(n).epsilon, round, start=start, low=least, high=MOST_USERS, slack=1e-4
    )
    return budget(users) if users else None


def _multiplier(sigma: float | None, noise_multiplier: float | None, cohort: int) -> float:
    if noise_multiplier is not None and sigma is None:
        return noise_multiplier
    if sigma is None or noise_multiplier is not None:
        raise FedvoxError("Give the noise once: as sigma, or as a noise multiplier (sigma times the cohort).")
    if not 0 <= sigma < math.inf:
        raise FedvoxError(f"sigma must be a finite number of 0 or more, not {sigma}.")
    check_count("cohort", cohort, 1, MAX_POPULATION)
    return sigma * cohort


def _budget(spend: Spend, delta: float, accountant: Accountant) -> Budget:
    return Budget(
        epsilon=epsilon_of([spend], delta, accountant),
        delta=delta,
        sigma=spend.noise_multiplier / spend.cohort,
        **{key: value for key, value in vars(spend).items() if key in Budget.__annotations__},
        accountant=accountant_used([spend], accountant, delta),
        delta_too_large=delta >= 1 / spend.population,
    )


def without_sampling(budget: Budget, accountant: Accountant) -> float:
    spend = Spend(
        budget.sampling,
        budget.cohort,
        budget.population,
        budget.noise_multiplier,
        budget.rounds,
        bands=budget.bands,
    )
    return accounting.epsilon_without_sampling([spend], budget.delta, accountant)


def _finished(budget: Budget, accountant: Accountant) -> Budget:
    """With the figure and the warning that a search does not need at each step."""
    if budget.delta_too_large:
        log.warning(
            f"delta {budget.delta:g} is not below 1/population = {1 / budget.population:.3g}, "
            "so it would allow publishing a random user's data. Training refuses it: choose a smaller delta."
        )
    return replace(
        budget, total_epsilon=budget.epsilon, epsilon_without_sampling=without_sampling(budget, accountant)
    )
