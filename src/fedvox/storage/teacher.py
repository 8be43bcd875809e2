"""The model that labels audio which nobody has transcribed."""

import hashlib
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from fedvox.speech.model import SpeechModel
from fedvox.storage.find_model import find_model, on_hub
from fedvox.storage.label_journal import file_digest
from fedvox.storage.recogniser import load_recogniser

_WEIGHTS = (".safetensors", ".bin", ".onnx")


class Teacher:
    """Its weights are loaded only when some clip needs a label."""

    def __init__(self, name: str | Path, stated_language: str | None, listed: Collection[str]) -> None:
        """`listed` are the languages of the data."""
        self.folder, self._on_hub = find_model(name), on_hub(name)
        self.name = str(name if self._on_hub else Path(name).expanduser().absolute())  # a row's `label_by`
        self.language = self.folder.language(stated_language, listed)

    @cached_property
    def digest(self) -> str:
        """Of its name on the hub, or else of its files, so that it may move."""
        parts = [self.name]
        if not self._on_hub:
            weights = sorted(each for each in self.folder.path.iterdir() if each.suffix in _WEIGHTS)
            parts = [file_digest(each) for each in (self.folder.config, *weights)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def load(self, precision: str, device: str = "auto") -> SpeechModel:
        return load_recogniser(self.folder, self.language, precision, as_trained=False, device_setting=device)
