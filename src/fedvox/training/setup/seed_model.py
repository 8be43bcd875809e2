"""Making the model that a run trains, from its seed model or from random weights."""

import torch

from fedvox.errors import FedvoxError
from fedvox.models.core.cpu_products import keep_few_kernels
from fedvox.models.core.family import Family
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.trainable import choose_trainable
from fedvox.models.families import WITHOUT_SEED
from fedvox.models.folder import ModelFolder
from fedvox.recipe.schema import Recipe
from fedvox.speech.settings import RUN_SETTINGS, SHAPE_SETTINGS, ModelSettings, Precision
from fedvox.tensor_files import digest


def inherit_settings(
    model: ModelSettings, seed_model: ModelFolder, language: str | None = None
) -> ModelSettings:
    """The seed model's settings for a language, with the training settings that the recipe states."""
    stored = seed_model.settings(language)
    stated = {key: getattr(model, key) for key in (*model.model_fields_set, *RUN_SETTINGS)}
    for key in SHAPE_SETTINGS:
        if key in stated and stated[key] != getattr(stored, key) and key not in seed_model.family.reshapable:
            raise FedvoxError(
                f"model.{key} is {stated[key]!r}, and the seed model in {seed_model.name} has "
                f"{getattr(stored, key)!r}. Set model.{key}=null to take that, or choose another init."
            )
    return stored.model_copy(update=stated | {"language": language})


def reshapes(model: ModelSettings, seed_model: ModelFolder) -> bool:
    """Whether these settings may cut the seed model or replace its head, so that it scores otherwise."""
    own_alphabet = seed_model.settings(model.language).alphabet
    return bool(model.keep_blocks or model.vocabulary) or set(model.alphabet) != set(own_alphabet)


def family_of_run(seed_model: ModelFolder | None) -> Family:
    return seed_model.family if seed_model else WITHOUT_SEED


def starting_model(
    settings: ModelSettings, seed_model: ModelFolder | None, precision: Precision = "float32"
) -> SpeechModel:
    """Build or load a model, and freeze all but `model.train`. It draws from PyTorch's default generator."""
    return _prepared(_whole_model(settings, seed_model), precision)


def round_zero_model(recipe: Recipe, seed_model: ModelFolder | None) -> tuple[SpeechModel, str | None]:
    """The model of round 0, the same wherever it is built, and a digest of the seed model's weights in it."""
    if recipe.augment.merge_padding:  # It gives nearly every clip a length of its own.
        keep_few_kernels()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(recipe.seed % 2**64)
        model = _whole_model(recipe.model, seed_model)
        seed_digest = digest(model.state_dict()) if seed_model else None
        return _prepared(model, "float32"), seed_digest


def weightless_model(settings: ModelSettings, family: Family) -> SpeechModel | None:
    """A model with the right shapes that takes no memory, if the family can make one without a checkpoint."""
    with torch.device("meta"):
        return _prepared(family.build(settings), "float32") if family.build else None


def parameter_counts(model: SpeechModel) -> tuple[int, int]:
    """Trainable, and frozen."""
    layers, frozen = layer_sizes(model)
    return sum(layers.values()), frozen


def layer_sizes(model: SpeechModel) -> tuple[dict[str, int], int]:
    """The sizes of the trainable tensors, and the number of frozen parameters."""
    layers = {name: each.numel() for name, each in model.named_parameters() if each.requires_grad}
    return layers, sum(each.numel() for each in model.parameters() if not each.requires_grad)


def _prepared(model: SpeechModel, precision: Precision) -> SpeechModel:
    choose_trainable(model)
    model.prepare_to_run(precision)
    return model


def _whole_model(settings: ModelSettings, seed_model: ModelFolder | None) -> SpeechModel:
    assert WITHOUT_SEED.build
    return seed_model.load(settings) if seed_model else WITHOUT_SEED.build(settings)
