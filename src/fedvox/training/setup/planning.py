"""The noise that a recipe calls for."""

import math
from dataclasses import replace

from fedvox.errors import FedvoxError
from fedvox.privacy.accounting.bands import best_bands, best_coefficients
from fedvox.privacy.accounting.epsilon import calibrate, epsilon_of, rounded_up
from fedvox.privacy.ledger import Spend
from fedvox.recipe.schema import Recipe

_FEW_USERS = 50  # A run on fewer is a trial of the set-up, whose noise nobody expects them to outweigh.
_MOST_INFLATION = 5  # of the noise, by what earlier models have spent


def planned_spend(recipe: Recipe, inherited: tuple[Spend, ...]) -> Spend | None:
    """The rounds that a resolved recipe will spend; None if it is central."""
    privacy = recipe.privacy
    if recipe.mode == "central":
        return None
    planned, before = privacy.spend(recipe.cohort, recipe.rounds), (*inherited, *privacy.counts)
    noise = planned.noise_multiplier
    if privacy.epsilon and privacy.delta:
        if privacy.counts and epsilon_of(before, privacy.delta, privacy.accountant) > 0.999 * privacy.epsilon:
            calibrate(privacy.epsilon, privacy.delta, privacy.accountant, planned, inherited)  # refuses first
            cause, cure = "Counting the speakers", "raise or clear privacy.population_noise"
            if inherited:
                spent = rounded_up(epsilon_of(inherited, privacy.delta, privacy.accountant))
                cause = f"The starting model has already spent epsilon {spent}, and counting the speakers"
                cure = "start from a model that has not seen these users"
            raise FedvoxError(
                f"{cause} takes all that is left of privacy.epsilon={privacy.epsilon:g}, so noise would "
                f"drown any possible signal. Raise privacy.epsilon, or {cure}."
            )
        if privacy.bands == "auto":
            planned = replace(
                planned, bands=best_bands(privacy.epsilon, privacy.delta, privacy.accountant, planned, before)
            )
        noise = calibrate(privacy.epsilon, privacy.delta, privacy.accountant, planned, before)
    elif noise and privacy.delta:
        epsilon_of([*before, planned], privacy.delta, privacy.accountant)  # refuses what it cannot account
    coefficients = best_coefficients(planned.bands, planned.rounds) if planned.bands > 1 else ()
    return replace(planned, noise_multiplier=noise, coefficients=coefficients)


def check_signal(
    recipe: Recipe, plan: Spend, inherited: tuple[Spend, ...], parameters: int, users: int
) -> None:
    """Refuse calibrated noise that drowns whatever the `users` of a round could send.

    At most their deltas add up to rounds·users·C, and the noise adds up to z·C·sqrt(rounds·parameters). Runs
    that learn have noise several times the signal, since most of it falls where the loss is flat. So it must
    also exceed a round's whole sum in each single weight, or be far more than privacy.epsilon suggests.
    """
    privacy, noise = recipe.privacy, plan.noise_multiplier
    excess = noise / users * math.sqrt(parameters / plan.rounds)
    if not (privacy.epsilon and privacy.delta) or excess <= 1:
        return
    alone = planned_spend(recipe, ()) if inherited else plan
    assert alone  # The run is federated.
    if noise <= max(users, _FEW_USERS) and noise <= _MOST_INFLATION * alone.noise_multiplier:
        return
    cause = f"privacy.epsilon={privacy.epsilon:g} needs a noise multiplier of {noise:.4g}"
    cure = "Raise privacy.epsilon or the cohort"
    if inherited:
        spent = rounded_up(epsilon_of(inherited, privacy.delta, privacy.accountant))
        cause = (
            f"The starting model has already spent epsilon {spent} of privacy.epsilon={privacy.epsilon:g}, "
            f"and what is left needs a noise multiplier of {noise:.4g} in place of "
            f"{alone.noise_multiplier:.4g}"
        )
        cure = "Raise privacy.epsilon, or start from a model that has not seen these users"
    raise FedvoxError(
        f"{cause}. That noise would drown any possible signal: it is {excess:,.0f} times the largest update "
        f"that the users could make, so the run would only spoil the model. {cure}."
    )
