"""Finding the model that a name stands for: in a run, in a folder, in an export or on the hub."""

import json
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fedvox.decoding.settings import GREEDY, Guidance
from fedvox.errors import FedvoxError
from fedvox.files import make_folder, read_json, replacing, write_json, write_text
from fedvox.models.core.family import CONFIG, FORMAT, WEIGHTS, Config, Family, stored_settings
from fedvox.models.core.hardware import choose_device, choose_precision
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.trainable import choose_trainable, lora_merged
from fedvox.models.families import FAMILIES, family_of
from fedvox.models.huggingface.checkpoints import (
    ADAPTER_CONFIG,
    check_downloaded,
    folder_with,
    model_folder,
    on_hub,
    pinned,
    read_config,
)
from fedvox.speech.settings import PRETRAINED, ModelSettings

DESCRIPTION = "export.json"  # It is what makes a folder an export.
PRIVACY, CARD = "privacy.json", "README.md"  # beside the weights of a model that fedvox has trained
TERMS = "terms.txt"


class ModelFolder:
    """A stored model of any family. Nothing is read until it is needed."""

    def __init__(self, path: Path, on_hub: bool = False) -> None:
        self.path, self.on_hub = path, on_hub
        self.name = str(path)  # what a message calls it
        self.config, self.privacy, self.card = path / CONFIG, path / PRIVACY, path / CARD
        self.terms = path / TERMS  # those that an export favours, if any

    @cached_property
    def family(self) -> Family:
        return family_of(self._config, self.name)

    @property
    def is_trained(self) -> bool:
        """Whether fedvox has trained it, so that it must have a privacy statement."""
        return self.family.is_trained(self._config)

    def file(self, name: str) -> Path:
        """An adapter has the files of its base model too."""
        return folder_with(self.name, name) / name

    @property
    def pinned_name(self) -> str | None:
        """NAME@COMMIT, if the model is on the hub."""
        return pinned(self.name) if self.on_hub else None

    def language(self, stated: str | None, listed: Collection[str]) -> str | None:
        """The model's `language` setting, from the one that the user states and those that the data lists."""
        return self.family.choose_language(self.name, stated, listed)

    def settings(self, language: str | None = None) -> ModelSettings:
        """`language` is what the method of that name gave. A multilingual model's alphabet depends on it."""
        return self.family.read_settings(self.name, language)

    def load(self, settings: ModelSettings | None = None) -> SpeechModel:
        return self.family.load(self.name, settings or self.settings())

    def recogniser(
        self,
        language: str | None,
        precision: str,
        guidance: Guidance = GREEDY,
        device: str = "auto",
        as_trained: bool = False,
    ) -> SpeechModel:
        """The model, ready to transcribe. Frozen `as_trained`, it finds the features that its run cached."""
        settings, place = (
            self.settings(language).model_copy(update={"language": language}),
            choose_device(device),
        )
        chosen = choose_precision(precision, place, self.family.bfloat16_on_cpu(settings))
        model = self.load(settings)
        if guidance.boost is None and not self.on_hub and self.terms.is_file():
            guidance = replace(guidance, boost=self.terms)
        if not guidance.is_greedy:
            model.transcriber.guide(guidance, language)
        if as_trained:
            choose_trainable(model)
        model.prepare_to_run(chosen)
        return model.to(place)

    @cached_property
    def _config(self) -> Config:
        return read_config(model_folder(self.name) / CONFIG)


class ExportFolder(ModelFolder):
    """It can be scored and can transcribe. It cannot be trained, or exported again."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.config = path / DESCRIPTION
        self._description = read_json(self.config, FORMAT)
        name, has_own_format = (
            str(self._description.get("runtime")),
            self.settings().architecture != PRETRAINED,
        )
        families = [
            family
            for family in FAMILIES.values()
            if name in family.runtimes and bool(family.build) == has_own_format
        ]
        if not families:
            raise FedvoxError(f"{self.config} names an unknown runtime, {name!r}. Upgrade fedvox.")
        self.family = max(families, key=lambda family: (path / family.runtimes[name].weights).is_file())
        self.runtime = self.family.runtimes[name]

    @property
    def is_trained(self) -> bool:
        return self._description.get("trained", True)

    def language(self, stated: str | None, listed: Collection[str]) -> str | None:
        return self.runtime.choose_language(self.name, stated, listed)

    def settings(self, language: str | None = None) -> ModelSettings:
        return stored_settings(self.config)

    def load(self, settings: ModelSettings | None = None) -> SpeechModel:
        if not (weights := self.path / self.runtime.weights).is_file():
            raise FedvoxError(f"{weights} is missing. Restore it, or export the model again.")
        return self.runtime.load(settings or self.settings(), self.path)


def find_model(name: str | Path) -> ModelFolder:
    if on_hub(name):
        return ModelFolder(Path(name), on_hub=True)
    path = Path(name).expanduser()
    weights = {runtime.weights for family in FAMILIES.values() for runtime in family.runtimes.values()}
    exported = path.parent if path.name in weights and path.is_file() else path
    if (exported / DESCRIPTION).is_file():
        check_downloaded(exported)
        return ExportFolder(exported)
    for folder in (path / "model", path):  # The first is a run's.
        if (folder / ADAPTER_CONFIG).is_file():
            return ModelFolder(folder)
        with suppress(OSError, ValueError, TypeError):
            if "model_type" in json.loads((folder / CONFIG).read_bytes()):  # Its weights may have any name.
                return ModelFolder(folder)
        if (folder / CONFIG).is_file() and (folder / WEIGHTS).is_file():
            return ModelFolder(folder)
    if (path / "recipe.yaml").is_file():
        raise FedvoxError(f"The run in {name} has no model yet. Run its train command again to finish it.")
    raise FedvoxError(
        f"There is no model in {name}. Name a finished run's folder, its model/ folder, a whole folder that "
        "`fedvox export` wrote, or a Hugging Face model as owner/name."
    )


def find_seed_model(name: str | Path) -> ModelFolder:
    """The model that a recipe's `init` names."""
    folder = find_model(name)
    if isinstance(folder, ExportFolder):
        raise FedvoxError(
            f"init is {name}, an export for {folder.runtime.title}, which cannot be trained. Name the run or "
            "the model that it was made from."
        )
    return folder


def save_model(
    path: Path, model: SpeechModel, family: Family, statement: Mapping[str, Any], card: str
) -> None:
    """Store a trained model, with any adapters merged. Each file is replaced whole."""
    make_folder(path)
    # The statement first: when a run is extended, no weights may stand beside too small an epsilon.
    write_json(path / PRIVACY, statement)
    write_text(path / CARD, card)
    staging, mode = path / ".staging", (path / CARD).stat().st_mode
    shutil.rmtree(staging, ignore_errors=True)
    try:
        make_folder(staging)
        with lora_merged(model):
            family.save(model, staging, True)
        # config.json last: it is what makes the folder a model.
        for file in sorted(staging.iterdir(), key=lambda file: file.name == CONFIG):
            with replacing(path / file.name) as scratch:
                file.replace(scratch).chmod(mode)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
