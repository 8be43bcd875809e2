"""A language or a teacher that only the users' rows name, and that would shape a run's published files.

No noise hides such a value, so one speaker must not decide it. It counts if five speakers, or all of them,
state it, and is ignored if one alone does. A private run refuses what lies between. Two corpora that differ
in one speaker therefore publish the same, or one of them is refused.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fedvox.errors import FedvoxError, log, summarised
from fedvox.manifest.index import Manifest
from fedvox.recipe.schema import Recipe
from fedvox.runs.earlier_models import EarlierModel

_ENOUGH_SPEAKERS = 5


class _Values(NamedTuple):
    common: set[str]
    lone: set[str]
    between: set[str]


def common_languages(manifest: Manifest) -> Collection[str]:
    """Those that more than one speaker states."""
    languages = _languages(manifest)
    return languages.common | languages.between


def languages_of_users(users: Manifest, recipe: Recipe) -> Collection[str]:
    """Beside a common language, a model that takes only one refuses any other itself."""
    languages = _languages(users)
    if languages.between and not languages.common and recipe.privacy.noisy and not recipe.model.language:
        raise FedvoxError(
            f"Only a few speakers of {users.path} state a language, and the model would publish it without "
            "noise. Name the language as model.language."
        )
    return languages.common | languages.between


def common_teachers(users: Manifest, teachers: Sequence[EarlierModel]) -> list[EarlierModel]:
    """Those of a private run's teachers that its lineage and its list of licences may show."""
    kept = []
    names = _by_speakers(users, ["label_by", "aligned_by"], users.teachers.keys())
    for teacher in teachers:
        if names.common.intersection(teacher.named_as):
            kept.append(teacher)
        elif teacher.is_pretrained and names.lone.issuperset(teacher.named_as):
            summary = "A model that labelled one speaker alone is left out of the published lineage"
            log.warning(f"{summary}: {teacher.name}.", extra=summarised(f"{summary}."))
        else:
            raise FedvoxError(
                f"{teacher.name} labelled the rows of fewer than {_ENOUGH_SPEAKERS} speakers of "
                f"{users.path}, and the run would publish that without noise. Name it as data.teacher, or "
                "leave those rows out."
            )
    return kept


def _languages(manifest: Manifest) -> _Values:
    if manifest.language:  # All rows agree.
        return _Values({manifest.language}, set(), set())
    languages = _by_speakers(manifest, ["lang"], manifest.languages)
    if languages.lone:
        summary = f"A few rows of {manifest.path} are in another language than the rest"
        log.warning(f"{summary}: {', '.join(sorted(languages.lone))}.", extra=summarised(f"{summary}."))
    return languages


def _by_speakers(manifest: Manifest, keys: Sequence[str], values: Collection[str]) -> _Values:
    everyone = len(manifest.speakers) + bool(manifest.unattributed)
    speakers: dict[str, set[int]] = {value: set() for value in values}
    common: set[str] = set()
    for row in range(len(manifest)):
        if len(common) == len(speakers):
            break
        stored = manifest.as_stored(row)
        for value in speakers.keys() & {str(stored[key]) for key in keys if key in stored}:
            speakers[value].add(manifest.speaker_numbers[row])
            if len(speakers[value]) >= min(_ENOUGH_SPEAKERS, everyone):
                common.add(value)
    # One of two speakers is not alone: without the other, all would state the value.
    lone = {value for value, own in speakers.items() if len(own) == 1 and everyone > 2}
    return _Values(common, lone, speakers.keys() - common - lone)
