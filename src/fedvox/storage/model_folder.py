"""Model folders: weights, configuration, privacy statement and model card."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file

from fedvox.errors import FedvoxError
from fedvox.files import make_folder, read_json, write_json, write_text
from fedvox.plugins import resolve
from fedvox.speech.model import SpeechModel
from fedvox.speech.settings import ModelSettings
from fedvox.speech.trainable import lora_merged
from fedvox.speech.transformer.model import Transformer
from fedvox.storage.migrations import read_statement
from fedvox.storage.tensor_files import write_tensors

FORMAT = 1
ARCHITECTURES: dict[str, type[SpeechModel]] = {"transformer": Transformer}


def build_model(settings: ModelSettings) -> SpeechModel:
    architecture = resolve("architecture", settings.architecture, ARCHITECTURES)
    # A model folder may come from a stranger, so what its configuration names is never simply called.
    if not (isinstance(architecture, type) and issubclass(architecture, SpeechModel)):
        raise FedvoxError(
            f"model.architecture {settings.architecture!r} is not a subclass of fedvox.SpeechModel."
        )
    return architecture(settings)


class ModelFolder:
    """A model in fedvox's own format."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)  # what a message calls it
        self.weights = path / "model.safetensors"
        self.config = path / "config.json"
        self.privacy = path / "privacy.json"
        self.card = path / "README.md"

    def settings(self, language: str | None = None) -> ModelSettings:
        """`language` is what the method of that name gave. A multilingual model's alphabet depends on it."""
        try:
            return ModelSettings.model_validate(read_json(self.config, FORMAT).get("model"))
        except ValidationError as error:
            problem = error.errors()[0]
            raise FedvoxError(
                f"{self.config} is not a model's configuration: {problem['loc']} {problem['msg']}."
            ) from None

    def statement(self) -> dict[str, Any] | None:
        """None for a model that fedvox has never trained."""
        if not self.privacy.is_file():
            raise FedvoxError(
                f"{self.privacy} is missing, so the model's privacy spend is unknown. Restore it."
            )
        return read_statement(self.privacy, FORMAT)

    def language(self, stated: str | None, listed: Collection[str]) -> str | None:
        """The model's `language` setting, from the one that the user states and those that the data lists."""
        return stated

    def _tensors(self) -> dict[str, torch.Tensor]:
        try:
            return load_file(self.weights)
        except SafetensorError as error:
            raise FedvoxError(f"{self.weights} is corrupt ({error}). Restore it from a copy.") from None

    def load(self, settings: ModelSettings | None = None) -> SpeechModel:
        model = build_model(settings or self.settings())
        try:
            model.load_state_dict(self._tensors())
        except RuntimeError as error:
            raise FedvoxError(f"{self.weights} does not fit {self.config}: {str(error)[:300]}") from None
        return model

    def save(self, model: SpeechModel, statement: Mapping[str, Any], card: str) -> None:
        make_folder(self.path)
        # The statement first: when a run is extended, no weights may stand beside too small an epsilon.
        write_json(self.privacy, statement)
        write_text(self.card, card)
        with lora_merged(model):
            self._write(model)

    def _write(self, model: SpeechModel) -> None:
        write_tensors(self.weights, model.state_dict(), self.card.stat().st_mode)
        write_json(self.config, {"format": FORMAT, "model": model.settings.model_dump()})
