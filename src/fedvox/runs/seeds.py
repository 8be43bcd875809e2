"""Finding the model that a name stands for, and making the model that a run trains."""

import json
import re
from contextlib import suppress
from pathlib import Path

import torch

from fedvox.errors import FedvoxError
from fedvox.runs.folder import RunFolder
from fedvox.runs.models import ModelFolder, build_model
from fedvox.runs.pretrained import PretrainedFolder
from fedvox.runs.recipe import Recipe
from fedvox.speech.model import SpeechModel
from fedvox.speech.settings import PRETRAINED, RUN_SETTINGS, SHAPE_SETTINGS, ModelSettings, Precision
from fedvox.speech.trainable import choose_trainable

_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*")


def on_hub(name: str | Path) -> bool:
    """Whether this is owner/model. If `owner` is a folder here, it is a path, and is not sent to the hub."""
    match = isinstance(name, str) and _HUB_NAME.fullmatch(name)
    return bool(match and not Path(match[1]).exists())


def find_model(name: str | Path) -> ModelFolder:
    """The model in a run folder, in a model folder or on the Hugging Face hub."""
    if on_hub(name):
        return PretrainedFolder(Path(name), on_hub=True)
    run = RunFolder(name)
    for folder in (ModelFolder(run.model), ModelFolder(run.path)):
        with suppress(OSError, ValueError, TypeError):
            if "model_type" in json.loads(folder.config.read_bytes()):
                return PretrainedFolder(folder.path)
        if folder.config.is_file() and folder.weights.is_file():
            return folder
    if run.recipe.is_file():
        raise FedvoxError(f"The run in {name} has no model yet. Run its train command again to finish it.")
    raise FedvoxError(
        f"There is no model in {name}. Name a finished run's folder, its model/ folder, or a Hugging Face "
        "model as owner/name."
    )


def seed_of(recipe: Recipe) -> ModelFolder | None:
    return None if recipe.init is None else find_model(recipe.init)


def with_seed(model: ModelSettings, seed: ModelFolder) -> ModelSettings:
    """The seed's settings, with the training settings that the recipe states."""
    stored = seed.settings()
    stated = {key: getattr(model, key) for key in (*model.model_fields_set, *RUN_SETTINGS)}
    for key in SHAPE_SETTINGS:
        new_head = key == "alphabet" and stored.architecture == PRETRAINED
        if key in stated and stated[key] != getattr(stored, key) and not new_head:
            raise FedvoxError(
                f"model.{key} is {stated[key]!r}, and the seed in {seed.name} has {getattr(stored, key)!r}. "
                f"Set model.{key}=null to take the seed's, or choose another init."
            )
    return stored.model_copy(update=stated)


def starting_model(
    settings: ModelSettings, seed: ModelFolder | None, precision: Precision = "float32"
) -> SpeechModel:
    """The model before round 0, with only `model.train` trainable. What is random comes from PyTorch."""
    model = seed.load(settings) if seed else build_model(settings)
    choose_trainable(model)
    model.prepare_to_run(precision)
    return model


def model_to_inspect(settings: ModelSettings, seed: ModelFolder | None) -> SpeechModel:
    """A model with the right shapes and objective. fedvox's own has no weights, and takes no memory."""
    if isinstance(seed, PretrainedFolder):
        return starting_model(settings, seed)
    with torch.device("meta"):
        return starting_model(settings, None)


def layer_sizes(model: SpeechModel) -> tuple[dict[str, int], int]:
    """The sizes of the trainable tensors, and the number of frozen parameters."""
    layers = {name: each.numel() for name, each in model.named_parameters() if each.requires_grad}
    return layers, sum(each.numel() for each in model.parameters() if not each.requires_grad)
