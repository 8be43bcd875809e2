"""Writing Whisper as a folder that faster-whisper loads, and running that with CTranslate2."""

import json
from collections.abc import Collection, Sequence
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedvox.errors import FedvoxError, first_line
from fedvox.models.core.family import CONFIG, Runtime
from fedvox.models.core.model import ExportedModel, SpeechModel
from fedvox.models.huggingface.checkpoints import read_config
from fedvox.models.huggingface.library import transformers_for
from fedvox.models.whisper import tokens as whisper_tokens
from fedvox.models.whisper.ctranslate2.decoding import RunAheadDecoding
from fedvox.models.whisper.decoder import fitting_heads
from fedvox.models.whisper.model import WhisperEncoder, WhisperModel
from fedvox.models.whisper.shipped_terms import as_hotwords
from fedvox.models.whisper.transcriber import WhisperOrthography, WhisperTranscriber
from fedvox.plugins import require
from fedvox.speech.settings import ModelSettings


class CTranslate2Model(ExportedModel):
    """It has the features, the tokens and the searches of the Whisper that it was made from."""

    main_input_name = "input_features"  # The extractor asks its network for this, and for `config`.

    def __init__(self, settings: ModelSettings, folder: Path) -> None:
        super().__init__(settings)
        self._library = require("ctranslate2", "ctranslate2", "A CTranslate2 model")
        try:
            self._runtime = self._library.models.Whisper(
                str(folder), intra_threads=torch.get_num_threads(), files=_mended_files(folder, settings)
            )
        except (OSError, RuntimeError, ValueError, IndexError, MemoryError) as error:
            raise FedvoxError(
                f"CTranslate2 cannot load {folder}: {first_line(error)}. Export it again."
            ) from None
        generation, language = read_generation(folder), settings.language or "en"
        with transformers_for(str(folder)) as library:
            tokenizer = library.WhisperTokenizer.from_pretrained(folder)
            preprocessor = library.WhisperFeatureExtractor.from_pretrained(folder)
        if "<|notimestamps|>" not in tokenizer.get_vocab():
            raise FedvoxError(f"{folder} has lost its tokenizer.json. Export it again.")
        whisper_tokens.force_language(generation, tokenizer, language)
        self._tokens = whisper_tokens.WhisperTokens(tokenizer, generation, language, generation.max_length)
        self.transcriber = WhisperTranscriber(self._tokens, preprocessor.chunk_length)
        self.orthography = WhisperOrthography(language)
        self.config = SimpleNamespace(num_mel_bins=preprocessor.feature_size)
        self.extractor = WhisperEncoder(self, preprocessor, [], "float32")

    def start_decoding(self, clips: Sequence[Tensor]) -> RunAheadDecoding:
        # One at a time: a window is a large batch already.
        windows = [np.ascontiguousarray(clip.cpu().numpy().T[None]) for clip in clips]
        audio = [self._runtime.encode(self._library.StorageView.from_array(each)) for each in windows]
        return RunAheadDecoding(self._runtime, self._tokens, audio)


def _mended_files(folder: Path, settings: ModelSettings) -> dict[str, bytes] | None:
    """The runtime's files, if it would crash on the alignment heads that an earlier release has stored."""
    config = read_config(folder / CONFIG)
    heads = fitting_heads(config.get("alignment_heads"), settings.blocks, settings.heads)
    if heads == config.get("alignment_heads"):
        return None
    files = {name: (folder / name).read_bytes() for name in ("model.bin", "vocabulary.json")}
    return files | {CONFIG: json.dumps(config | {"alignment_heads": heads}).encode()}


def read_generation(folder: Path) -> Any:
    """An export's generation settings, whose `max_length` is the number of tokens that the decoder reads."""
    with transformers_for(str(folder)) as library:
        return library.GenerationConfig.from_pretrained(folder)


def convert(model: SpeechModel, folder: Path, int8: bool, privacy: str) -> None:
    """Write the weights, the tokenizer and the settings, with the summary of `privacy` in config.json."""
    assert isinstance(model, WhisperModel)
    network, preprocessor, tokenizer = model.parts
    generation = network.generation_config
    generation.max_length = network.config.max_target_positions
    with transformers_for(str(folder)), torch.no_grad():
        # The library's converter would load the checkpoint again, in the precision that it was stored in.
        spec = import_module("ctranslate2.converters.transformers").WhisperLoader()(network, tokenizer)
        spec.config.suppress_ids = generation.suppress_tokens or []
        spec.config.suppress_ids_begin = generation.begin_suppress_tokens or []
        spec.config.alignment_heads = model.alignment_heads
        spec.config.add_attribute("privacy", privacy)
        spec.validate()
        spec.optimize(quantization="int8" if int8 else "float32")
        spec.save(str(folder))
        # Without a tokenizer.json, faster-whisper would fetch another model's.
        for part in (tokenizer, preprocessor, generation):
            part.save_pretrained(folder)


def _choose_language(folder: str, stated: str | None, listed: Collection[str]) -> str:
    return whisper_tokens.choose_language(read_generation(Path(folder)), folder, stated, listed)


CTRANSLATE2 = Runtime(
    title="CTranslate2",
    libraries=("ctranslate2",),
    weights="model.bin",
    convert=convert,
    load=CTranslate2Model,
    example=Path(__file__).with_name("example.py"),
    example_needs="faster-whisper",
    choose_language=_choose_language,
    carry_terms=as_hotwords,
)
