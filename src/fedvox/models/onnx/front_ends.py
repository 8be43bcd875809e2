"""Each CTC model's features as PyTorch operations, so that an ONNX graph takes samples and nothing else.

Every front end maps [samples] to [frames, channels]. An export is checked against the model with its own
extractor, so one that departs from its original is refused.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedvox.audio import log_mel
from fedvox.errors import FedvoxError
from fedvox.models.huggingface.stages import SHORTEST


class FilterBank(nn.Module):
    """Mel filters over the spectrum of frames. Not every runtime has an FFT, so the DFT is a product."""

    def __init__(self, window: Any, hop: int, fft_size: int, filters: Any) -> None:
        super().__init__()
        self._hop, self._fft_size = hop, fft_size
        self.window = nn.Buffer(torch.as_tensor(window).float())
        self.filters = nn.Buffer(torch.as_tensor(filters).float())  # [FFT bins, channels]
        self.taps = nn.Buffer(torch.arange(len(window)))
        self.bins = nn.Buffer(torch.arange(fft_size // 2 + 1))

    def frames(self, samples: Tensor) -> Tensor:
        starts = torch.arange(0, samples.shape[0] - len(self.taps) + 1, self._hop)
        return samples[starts[:, None] + self.taps]

    def power(self, frames: Tensor) -> Tensor:
        # A runtime computes the basis once, on loading. Stored, it would be as large as a small model.
        # The first remainder changes no tap, but the exporter cannot fold it, and so stores no product.
        turns = self.taps[:, None] % self._fft_size * self.bins % self._fft_size
        angles = turns.float() * (2 * math.pi / self._fft_size)
        windowed = frames * self.window
        return (windowed @ angles.cos()).square() + (windowed @ angles.sin()).square()


class LogMel(FilterBank):
    """That of fedvox's transformer, with the rounding to 16 bits that it was trained on."""

    def __init__(self) -> None:
        super().__init__(np.hamming(log_mel.WINDOW), log_mel.HOP, log_mel.FFT_SIZE, log_mel.filter_matrix())

    def forward(self, samples: Tensor) -> Tensor:
        frames = _emphasised(self.frames(_padded(samples, log_mel.WINDOW) * 32768), log_mel.PRE_EMPHASIS)
        features = (self.power(frames).sqrt() @ self.filters).clamp(min=1).log().half().float()
        return _standardised(features, 1e-10)


class Waveform(nn.Module):
    """That of wav2vec 2.0 and its relatives."""

    def __init__(self, preprocessor: Any) -> None:
        super().__init__()
        self._normalises = preprocessor.do_normalize

    def forward(self, samples: Tensor) -> Tensor:
        samples = _padded(samples, SHORTEST)
        return (_standardised(samples, 1e-7) if self._normalises else samples)[:, None]


class StackedKaldi(FilterBank):
    """That of wav2vec2-BERT: Kaldi's filter bank, normalised by channel, with neighbouring frames stacked."""

    def __init__(self, preprocessor: Any) -> None:
        super().__init__(preprocessor.window, 160, 512, preprocessor.mel_filters)
        self._stride, self._padding = preprocessor.stride, float(preprocessor.padding_value)
        self._channels = preprocessor.stride * preprocessor.num_mel_bins

    def forward(self, samples: Tensor) -> Tensor:
        frames = self.frames(_padded(samples, SHORTEST) * 32768)
        frames = _emphasised(frames - frames.mean(1, keepdim=True), 0.97)
        features = (self.power(frames) @ self.filters).clamp(min=torch.finfo(torch.float32).eps).log()
        centred, variance = _centred_by_channel(features)
        features = functional.pad(centred / (variance + 1e-7).sqrt(), (0, 0, 0, 1), value=self._padding)
        even = features.shape[0] // 2 * 2
        return features[: even // self._stride * self._stride].reshape(-1, self._channels)


class Lasr(FilterBank):
    def __init__(self, preprocessor: Any) -> None:
        window = np.hanning(preprocessor.win_length)
        super().__init__(window, preprocessor.hop_length, preprocessor.n_fft, preprocessor.mel_filters)

    def forward(self, samples: Tensor) -> Tensor:
        return (self.power(self.frames(_padded(samples, SHORTEST))) @ self.filters).clamp(min=1e-5).log()


class Parakeet(FilterBank):
    """NeMo's: centred frames, normalised by channel, of which the last is padding."""

    def __init__(self, preprocessor: Any) -> None:
        window = np.hanning(preprocessor.win_length)
        super().__init__(window, preprocessor.hop_length, preprocessor.n_fft, preprocessor.mel_filters.T)
        self._emphasis, self._margin = preprocessor.preemphasis or 0.0, preprocessor.win_length // 2

    def forward(self, samples: Tensor) -> Tensor:
        samples = _padded(samples, SHORTEST)
        samples = samples - self._emphasis * functional.pad(samples[:-1], (1, 0))
        frames = self.frames(functional.pad(samples, (self._margin, self._margin)))[:-1]
        centred, variance = _centred_by_channel((self.power(frames) @ self.filters + 2**-24).log())
        return functional.pad(centred / (variance.sqrt() + 1e-5), (0, 0, 0, 1))


# By the class of the preprocessor in transformers.
FRONT_ENDS: dict[str, type[nn.Module]] = {
    "Wav2Vec2FeatureExtractor": Waveform,
    "SeamlessM4TFeatureExtractor": StackedKaldi,
    "LasrFeatureExtractor": Lasr,
    "ParakeetFeatureExtractor": Parakeet,
}


def front_end_of(preprocessor: Any) -> nn.Module:
    kind = type(preprocessor).__name__
    if kind not in FRONT_ENDS:
        raise FedvoxError(f"fedvox cannot put the features of a {kind} into ONNX. Use --format huggingface.")
    return FRONT_ENDS[kind](preprocessor)


def _padded(samples: Tensor, shortest: int) -> Tensor:
    missing = shortest - samples.shape[0]
    return functional.pad(samples, (0, (missing + abs(missing)) // 2))  # A trace cannot follow `max`.


def _emphasised(frames: Tensor, emphasis: float) -> Tensor:
    return frames - emphasis * torch.cat([frames[:, :1], frames[:, :-1]], dim=1)


def _standardised(values: Tensor, epsilon: float) -> Tensor:
    # In 64 bits, because a runtime may add up millions of values one by one.
    centred = values - values.double().mean().float()
    return centred / (centred.square().double().mean().float() + epsilon).sqrt()


def _centred_by_channel(features: Tensor) -> tuple[Tensor, Tensor]:
    """The features less each channel's mean, and each channel's unbiased variance."""
    centred = features - features.double().mean(0).float()
    return centred, centred.square().sum(0) / (features.shape[0] - 1)
