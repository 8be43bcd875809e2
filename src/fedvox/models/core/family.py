"""The record of a model family. Nothing outside `models` asks which family a model belongs to."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedvox.errors import FedvoxError
from fedvox.files import read_json
from fedvox.models.core.model import SpeechModel
from fedvox.speech.settings import AugmentSettings, ModelSettings

FORMAT = 1  # of the configuration that fedvox stores with a model or an export
CONFIG, WEIGHTS = "config.json", "model.safetensors"  # in a model's folder

Config = Mapping[str, Any]  # the content of a config.json
# Writes into an export's folder what makes its runtime favour some terms, and says how in a sentence.
CarryTerms = Callable[[SpeechModel, Path, Sequence[str]], str]


def stated_language(source: str, stated: str | None, listed: Collection[str]) -> str | None:
    """For a model that is not multilingual."""
    return stated


@dataclass(frozen=True)
class Runtime:
    """Another program that runs a family's models, once they are exported for it."""

    title: str
    libraries: tuple[str, ...]  # what converting needs. The extra that installs them has the format's name.
    weights: str  # the file by which an export is known
    convert: Callable[[SpeechModel, Path, bool, str], None]  # into a folder, in int8, with a privacy summary
    load: Callable[[ModelSettings, Path], SpeechModel]
    example: Path  # a script that transcribes with the runtime alone
    example_needs: str  # as `pip install` takes it
    choose_language: Callable[[str, str | None, Collection[str]], str | None] = stated_language
    carry_terms: CarryTerms | None = None


@dataclass(frozen=True)
class Family:
    """How to recognise, load, save and export one kind of model.

    A `source` is a model's folder, or its name on the Hugging Face hub. The model that `load` gives brings
    the rest: its `objective`, its `transcriber`, and the `extractor` whose output is cached.
    """

    title: str  # as in "a Whisper model"
    library: str  # the one that loads what `save` writes
    recognises: Callable[[Config], bool]
    is_trained: Callable[[Config], bool]  # whether fedvox has trained it, so that it has a privacy statement
    read_settings: Callable[[str, str | None], ModelSettings]  # of a source, for a language
    load: Callable[[str, ModelSettings], SpeechModel]
    save: Callable[[SpeechModel, Path, bool], None]  # into an empty folder, marked as trained or not
    # The `language` setting of a source, from the one that the user states and those that the data lists.
    choose_language: Callable[[str, str | None, Collection[str]], str | None] = stated_language
    # A model with random weights, if its settings alone give its shapes.
    build: Callable[[ModelSettings], SpeechModel] | None = None
    check: Callable[[ModelSettings, AugmentSettings], None] = lambda model, augment: None  # refuses settings
    # Shapes that a recipe may change, because `load` then replaces a part of the model.
    reshapable: Collection[str] = ()
    bfloat16_on_cpu: Callable[[ModelSettings], bool] = lambda settings: True  # whether that is faster
    runtimes: Mapping[str, Runtime] = field(default_factory=dict)  # by `--format`
    carry_terms: CarryTerms | None = None  # into a folder that `save` wrote
    licence: str | None = None  # of the published weights, as the hub names it, if it asks for credit
    credit: str | None = None  # the notice that every card then carries, in Markdown


def stored_settings(path: Path) -> ModelSettings:
    """Those that fedvox has written into a model's config.json, or into an export's description."""
    try:
        return ModelSettings.model_validate(read_json(path, FORMAT).get("model"))
    except ValidationError as error:
        problem = error.errors()[0]
        raise FedvoxError(
            f"{path} is not a model's configuration: {problem['loc']} {problem['msg']}."
        ) from None
