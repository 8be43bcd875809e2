"""An exported Parakeet, run by ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.errors import FedvoxError
from fedvox.models.core.model import ExportedModel
from fedvox.models.huggingface.library import transformers_for
from fedvox.models.huggingface.stages import SHORTEST
from fedvox.models.onnx.model import Samples, open_session
from fedvox.models.parakeet.tokens import ParakeetTokens
from fedvox.models.parakeet.transcriber import ParakeetOrthography, ParakeetTranscriber
from fedvox.speech.settings import ModelSettings

ENCODER, DECODER, VOCABULARY = "encoder-model", "decoder_joint-model", "vocab.txt"
PROCESSOR = "processor"  # a folder with the tokenizer and the preprocessor, which only fedvox reads
DECODER_INPUTS = ("encoder_outputs", "targets", "target_length", "input_states_1", "input_states_2")


def graph_path(folder: Path, name: str, int8: bool) -> Path:
    return folder / f"{name}{'.int8' * int8}.onnx"


class OnnxParakeet(ExportedModel):
    """A `Transducer`, as the model that it was made from is."""

    def __init__(self, settings: ModelSettings, folder: Path) -> None:
        super().__init__(settings)
        int8 = any(folder.glob("*.int8.onnx"))
        self._encoder, self._decoder = (
            open_session(graph_path(folder, name, int8)) for name in (ENCODER, DECODER)
        )
        with transformers_for(str(folder)) as library:
            tokenizer = library.AutoTokenizer.from_pretrained(folder / PROCESSOR, trust_remote_code=False)
            self._preprocessor = library.ParakeetFeatureExtractor.from_pretrained(folder / PROCESSOR)
        facts = self._decoder.get_modelmeta().custom_metadata_map
        if not facts.keys() >= {"blank", "durations", "tokens_a_frame", "frames_per_second"}:
            raise FedvoxError(f"The graphs in {folder} lack the metadata that fedvox wrote. Export it again.")
        self.blank, self.tokens_a_frame = int(facts["blank"]), int(facts["tokens_a_frame"])
        self.durations = range(int(facts["durations"]))
        layers, _, channels = self._decoder.get_inputs()[-1].shape
        self.state_shape, self.extractor = (layers, channels), Samples()
        tokens = ParakeetTokens(tokenizer, self.blank)
        self.transcriber = ParakeetTranscriber(tokens, float(facts["frames_per_second"]))
        self.orthography = ParakeetOrthography(settings.language)

    def encode(self, clips: Sequence[Tensor]) -> list[Tensor]:
        return [
            encoded(self._encoder, mel_features(self._preprocessor, clip[:, 0].cpu().numpy()))
            for clip in clips
        ]

    def step(self, frames: Tensor, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return stepped(self._decoder, frames, tokens, state)


def mel_features(preprocessor: Any, samples: np.ndarray) -> np.ndarray:
    """[frames, bins], of which the last frame is padding."""
    samples = np.pad(samples, (0, max(0, SHORTEST - len(samples))))
    return preprocessor(samples, sampling_rate=SAMPLE_RATE, return_tensors="np")["input_features"][0]


def encoded(session: Any, mel: np.ndarray) -> Tensor:
    inputs = {"audio_signal": mel.T[None], "length": np.array([len(mel) - 1], np.int64)}
    frames, lengths = session.run(None, inputs)
    return torch.from_numpy(frames[0].T[: lengths[0]])


def stepped(session: Any, frames: Tensor, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    inputs = (tensor.numpy() for tensor in decoder_inputs(frames, tokens, state))
    logits, _, *after = session.run(None, dict(zip(DECODER_INPUTS, inputs, strict=True)))
    return torch.from_numpy(logits[:, 0, 0]), torch.from_numpy(np.stack(after))


def decoder_inputs(frames: Tensor, tokens: Tensor, state: Tensor) -> tuple[Tensor, ...]:
    """The arguments of `Transducer.step`, as NeMo's graph takes them."""
    return frames[:, :, None], tokens[:, None].int(), torch.ones_like(tokens).int(), *state
