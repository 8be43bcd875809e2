"""The population that a federated run is accounted for."""

from fedvox.errors import FedvoxError, log
from fedvox.manifest.index import Manifest
from fedvox.privacy.accounting.epsilon import check_delta
from fedvox.recipe.schema import Recipe


def population_of(recipe: Recipe, train: Manifest | None) -> int:
    privacy = recipe.privacy
    population = _count_speakers(recipe, train) if train else privacy.population
    if population is None:
        raise FedvoxError(
            "A deployed run cannot count its speakers. State their number, which is public, with "
            "privacy.population=..."
        )
    if recipe.cohort != "all" and recipe.cohort > population:
        raise FedvoxError(
            f"cohort is {recipe.cohort:,}, above the population of {population:,}. Lower cohort."
        )
    if privacy.noisy and privacy.delta:
        check_delta(privacy.delta, population)
    return population


def _count_speakers(recipe: Recipe, train: Manifest) -> int:
    """The stated population if it can serve for this manifest, and by default one from the manifest."""
    if train.unattributed:
        raise FedvoxError(
            f"{train.path} has {train.unattributed:,} rows with no speaker, and federated training "
            "needs one for each. Add the speakers, or train centrally with mode=central."
        )
    privacy, speakers = recipe.privacy, len(train.speakers)
    population = privacy.population or speakers
    # Whether one speaker is there is just what Poisson sampling's guarantee hides, and an exact count shows
    # it.
    if privacy.secret and privacy.sampling == "poisson" and not privacy.population:
        rounded = _rounded_down(speakers)
        population = max(rounded, 5) if recipe.cohort == "all" else min(speakers, max(recipe.cohort, rounded))
    if privacy.sampling == "fixed" and population != speakers:
        raise FedvoxError(
            f"privacy.population is {population:,}, and fixed-size cohorts are drawn from the "
            f"{speakers:,} speakers of {train.path}. Set privacy.population=null, or use "
            "privacy.sampling=poisson."
        )
    if not 0.5 <= speakers / population <= 2:
        cohort = population if recipe.cohort == "all" else recipe.cohort
        log.warning(
            f"privacy.population is {population:,} and {train.path} has {speakers:,} speakers, so a round "
            f"will train about {cohort * speakers / population:.3g} users and not {cohort:,}."
        )
    return population


def _rounded_down(speakers: int) -> int:
    """To a multiple of 5, and from 100 to two digits. Rounded up, fewer users than `cohort` would train."""
    step = 5 if speakers < 100 else 10 ** (len(str(speakers)) - 2)
    return speakers // step * step
