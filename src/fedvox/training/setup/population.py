"""The population that a federated run is accounted for.

An exact count would show whether one speaker is there, which is just what the guarantee hides. So a run with
secret noise and Poisson sampling counts its speakers with Gaussian noise, and pays for that from its budget.
"""

import math
from secrets import SystemRandom

from fedvox.errors import FedvoxError, log
from fedvox.manifest.index import Manifest
from fedvox.privacy.accounting.epsilon import check_delta
from fedvox.privacy.accounting.totals import gaussian_deviation
from fedvox.privacy.held_out import split_users
from fedvox.recipe.schema import Recipe

_COUNT_SHARE = 0.01  # of the budget's mu². The rounds then need half a percent more noise.
_LEAST_DEVIATION = 5.0  # of the count in a run that states sigma


def with_population(recipe: Recipe, train: Manifest | None) -> Recipe:
    """With the stated population if it can serve for this manifest, and by default one from the manifest."""
    privacy = recipe.privacy
    if train:
        _check_speakers(recipe, train)
        if privacy.population is None:
            privacy = privacy.model_copy(update=_count(recipe, train))
    if privacy.population is None:
        raise FedvoxError(
            "A deployed run cannot count its speakers. State their number, which is public, with "
            "privacy.population=..."
        )
    _check_cohort(recipe, privacy.population)
    if privacy.noisy and privacy.delta:
        check_delta(privacy.delta, privacy.population)
    return recipe.model_copy(update={"privacy": privacy})


def _check_speakers(recipe: Recipe, train: Manifest) -> None:
    if train.unattributed:
        raise FedvoxError(
            f"{train.path} has {train.unattributed:,} rows with no speaker, and federated training "
            "needs one for each. Add the speakers, or train centrally with mode=central."
        )
    speakers, population = len(train.speakers), recipe.privacy.population
    if population is None:
        _check_cohort(recipe, speakers)
    elif recipe.privacy.sampling == "fixed" and population != speakers:
        raise FedvoxError(
            f"privacy.population is {population:,}, and fixed-size cohorts are drawn from the "
            f"{speakers:,} speakers of {train.path}. Set privacy.population=null, or use "
            "privacy.sampling=poisson."
        )
    elif not 0.5 <= speakers / population <= 2:
        cohort = population if recipe.cohort == "all" else recipe.cohort
        log.warning(
            f"privacy.population is {population:,} and {train.path} has {speakers:,} speakers, so a round "
            f"will train about {cohort * speakers / population:.3g} users and not {cohort:,}."
        )


def _check_cohort(recipe: Recipe, population: int) -> None:
    if recipe.cohort != "all" and recipe.cohort > population:
        raise FedvoxError(
            f"cohort is {recipe.cohort:,}, above the population of {population:,}. Lower cohort."
        )


def _count(recipe: Recipe, train: Manifest) -> dict[str, float | None]:
    """The settings `population` and `population_noise`."""
    privacy = recipe.privacy
    if not (privacy.secret and privacy.sampling == "poisson" and privacy.delta):
        return {"population": len(train.speakers), "population_noise": None}
    deviation = privacy.population_noise or _deviation(recipe)
    users = split_users(train.speakers, recipe.data.held_out)[0]  # Those who are held out do not pay for it.
    noised = round(len(users) + SystemRandom().normalvariate(0, deviation))
    # The bounds come from the recipe alone. A count far below its own noise would inflate every mean.
    bands = 1 if privacy.bands == "auto" else privacy.bands
    fewest = 1 if recipe.cohort == "all" else recipe.cohort * bands
    most = math.ceil(1 / privacy.delta) - 1
    return {
        "population": max(fewest, min(max(noised, round(deviation)), most)),
        "population_noise": deviation,
    }


def _deviation(recipe: Recipe) -> float:
    privacy = recipe.privacy
    if privacy.epsilon and privacy.delta:
        deviation = gaussian_deviation(privacy.epsilon, privacy.delta)
    else:  # the share is of one round without sampling
        deviation = (privacy.sigma or 0) * (1 if recipe.cohort == "all" else recipe.cohort)
        deviation = max(deviation, _LEAST_DEVIATION * math.sqrt(_COUNT_SHARE))
    return float(f"{deviation / math.sqrt(_COUNT_SHARE):.3g}")
