"""A run's privacy budget: its key, the noise that its recipe calls for, and whether it has a guarantee."""

import math
from dataclasses import replace

from fedvox.privacy.accounting import calibrate, epsilon_of
from fedvox.privacy.bands import best_bands, best_coefficients
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Spend
from fedvox.recipe.schema import Recipe
from fedvox.training.inputs import Inputs


def new_key(recipe: Recipe) -> Key:
    if recipe.privacy.noise_seed is not None:
        return Key.from_seed(recipe.privacy.noise_seed)
    # Without noise there is nothing to keep secret, and `seed` alone repeats the run.
    return Key.generate() if recipe.privacy.noisy else Key.from_seed(recipe.seed)


def uncalibrated_spend(recipe: Recipe) -> Spend:
    """A federated recipe's rounds, with no noise unless it states a sigma."""
    privacy = recipe.privacy
    assert privacy.population  # Resolving a recipe sets it.
    cohort = recipe.cohort_size
    noise, share = (privacy.sigma or 0) * cohort, privacy.quantile_share if privacy.quantile else 0.0
    spend = Spend(privacy.sampling, cohort, privacy.population, noise, recipe.rounds, share)
    if privacy.noise_at == "nodes":
        return replace(spend, nodes=privacy.nodes, colluders=privacy.colluders)
    return spend if privacy.bands == "auto" else replace(spend, bands=privacy.bands)


def planned_spend(recipe: Recipe, inherited: tuple[Spend, ...]) -> Spend | None:
    """The rounds that a resolved recipe will spend; None if it is central."""
    privacy = recipe.privacy
    if recipe.mode == "central":
        return None
    planned = uncalibrated_spend(recipe)
    noise = planned.noise_multiplier
    if privacy.epsilon and privacy.delta:
        if privacy.bands == "auto":
            planned = replace(
                planned,
                bands=best_bands(privacy.epsilon, privacy.delta, privacy.accountant, planned, inherited),
            )
        noise = calibrate(privacy.epsilon, privacy.delta, privacy.accountant, planned, inherited)
    elif noise and privacy.delta:
        epsilon_of([*inherited, planned], privacy.delta, privacy.accountant)  # refuses what it cannot account
    coefficients = best_coefficients(planned.bands, planned.rounds) if planned.bands > 1 else ()
    return replace(planned, noise_multiplier=noise, coefficients=coefficients)


def no_guarantee_reason(inputs: Inputs) -> str | None:
    """Why the run has no guarantee, or None if it has one."""
    privacy, cohort = inputs.recipe.privacy, inputs.recipe.cohort_size
    if not privacy.noisy:
        return "it added no noise"
    if privacy.sigma and privacy.delta and privacy.population:
        one_round = Spend(privacy.sampling, cohort, privacy.population, privacy.sigma * cohort, 1)
        if math.isinf(epsilon_of([one_round], privacy.delta, "rdp")):
            return "its noise is too small to account for"
    if privacy.noise_layers:
        return "it added noise to chosen layers only"
    if inputs.train and inputs.train.iid:
        return "its users are an IID reshuffle and not speakers"
    return None
