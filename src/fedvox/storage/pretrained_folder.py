"""Hugging Face models as seeds and as results."""

import json
import shutil
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from fedvox.files import check_format, replacing
from fedvox.speech.huggingface import loading
from fedvox.speech.huggingface.pretrained import Pretrained
from fedvox.speech.model import SpeechModel
from fedvox.speech.settings import ModelSettings
from fedvox.storage.migrations import read_statement
from fedvox.storage.model_folder import FORMAT, ModelFolder

MARK = "fedvox"  # the key in config.json of a model that fedvox has trained


class PretrainedFolder(ModelFolder):
    """A model in the format of transformers: in a folder, or else on the hub under that name."""

    def __init__(self, path: Path, on_hub: bool = False) -> None:
        super().__init__(path)
        self.on_hub = on_hub

    def settings(self, language: str | None = None) -> ModelSettings:
        settings = loading.read_settings(self.name, language)
        if self._mark is None:
            return settings
        check_format(self.config, self._mark, FORMAT)
        return settings.model_copy(update={"train": tuple(self._mark.get("train", settings.train))})

    def statement(self) -> dict[str, Any] | None:
        if self._mark is None:
            return None
        if self.on_hub:
            return read_statement(loading.fetch(self.name, self.privacy.name), FORMAT)
        return super().statement()

    def language(self, stated: str | None, listed: Collection[str]) -> str | None:
        return loading.choose_language(self.name, stated, listed)

    def load(self, settings: ModelSettings | None = None) -> SpeechModel:
        return loading.load(self.name, settings or self.settings())

    @cached_property
    def _mark(self) -> Any:
        return getattr(loading.read_config(self.name), MARK, None)

    def _write(self, model: SpeechModel) -> None:
        assert isinstance(model, Pretrained)
        staging = self.path / ".staging"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            loading.save(model, staging, {MARK: {"format": FORMAT, "train": model.settings.train}})
            forget_language_model(staging)
            # config.json last: it is what makes the folder a model.
            for path in sorted(staging.iterdir(), key=lambda path: path.name == self.config.name):
                with replacing(self.path / path.name) as scratch:
                    path.replace(scratch).chmod(self.card.stat().st_mode)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def forget_language_model(folder: Path) -> None:
    """A seed's n-gram model is not carried along, and `AutoProcessor` fails on a folder that names one."""
    for path in folder.glob("*config.json"):
        settings = json.loads(path.read_bytes())
        if settings.get("processor_class") == "Wav2Vec2ProcessorWithLM":
            path.write_text(json.dumps(settings | {"processor_class": "Wav2Vec2Processor"}, indent=2) + "\n")
