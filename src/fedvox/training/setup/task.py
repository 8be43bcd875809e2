"""A run's feature cache and its task, which a trainer, a node and a dry run all set up in the same way."""

import numpy as np

from fedvox.errors import log
from fedvox.labelling.teachers import Teacher
from fedvox.manifest.index import Manifest
from fedvox.models.core.model import SpeechModel
from fedvox.models.task import SpeechTask, example_durations
from fedvox.recipe.schema import Recipe
from fedvox.speech.cache import FeatureCache


def open_task(
    recipe: Recipe, teacher: Teacher, model: SpeechModel, train: Manifest, dev: Manifest | None = None
) -> SpeechTask:
    """The caller closes its `cache`."""
    cache = open_cache(recipe, teacher, model, train, dev)
    return teacher.task(train, model, cache, recipe.augment, recipe.client.batch_seconds)


def open_cache(
    recipe: Recipe, teacher: Teacher, model: SpeechModel, train: Manifest | None, dev: Manifest | None
) -> FeatureCache:
    needed = model.extractor.cache_bytes(cached_durations(recipe, teacher, model, train, dev))
    if needed > (gigabytes := recipe.cache.gigabytes) * 1e9 > 0:
        log.warning(
            f"The features take {needed / 1e9:.3g} GB and cache.gigabytes is {gigabytes:g}, so clips will be "
            "computed again and again. Raise it."
        )
    return FeatureCache(gigabytes, model.extractor, needed)


def cached_durations(
    recipe: Recipe, teacher: Teacher, model: SpeechModel, train: Manifest | None, dev: Manifest | None
) -> np.ndarray:
    """Of every copy of the examples that are short enough to be used in one piece."""
    copies, parts = recipe.augment.perturbed_copies, [dev.durations if dev else np.zeros(0)]
    if train:
        examples = example_durations(train, model.objective, recipe.augment)
        parts += [examples] * max(1, copies)
        if teacher.reads_clean_clips and (copies or len(examples) < len(train)):
            parts.append(train.durations[train.blank])
    durations = np.concatenate(parts)
    return durations[durations <= model.transcriber.whole_seconds]
