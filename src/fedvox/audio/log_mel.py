"""Log-mel features as the paper computes them."""

from functools import cache

import numpy as np

from fedvox.audio.reading import SAMPLE_RATE

BINS = 80
WINDOW = 400  # samples: 25 ms
HOP = 160  # samples: 10 ms
FFT_SIZE = 512
PRE_EMPHASIS = 0.97
FRAMES_PER_SECOND = SAMPLE_RATE // HOP


def log_mel(samples: np.ndarray) -> np.ndarray:
    """[frames, 80] from 16 kHz samples in [-1, 1]. A clip shorter than one window is padded to one frame."""
    samples = np.pad(samples.astype(np.float32) * 32768, (0, max(0, WINDOW - len(samples))))
    frames = np.lib.stride_tricks.sliding_window_view(samples, WINDOW)[::HOP]
    emphasised = frames - PRE_EMPHASIS * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
    magnitude = np.abs(np.fft.rfft(emphasised * np.hamming(WINDOW).astype(np.float32), FFT_SIZE))
    # NumPy's BLAS has a thread pool of its own, which would take the other workers' cores.
    energy = np.stack([np.einsum("tf,f->t", magnitude[:, at], weights) for at, weights in _filters()], axis=1)
    return np.log(np.maximum(energy, 1.0))


def normalised(features: np.ndarray) -> np.ndarray:
    """A copy with mean 0 and variance 1 over all frames and bins."""
    centred = features - features.mean()
    centred *= 1 / np.sqrt(np.square(centred).mean() + np.float32(1e-10))
    return centred


def filter_matrix() -> np.ndarray:
    """[FFT bins, 80]: the weights of the mel filters."""
    matrix = np.zeros((FFT_SIZE // 2 + 1, BINS), np.float32)
    for number, (at, weights) in enumerate(_filters()):
        matrix[at, number] = weights
    return matrix


@cache
def _filters() -> list[tuple[slice, np.ndarray]]:
    """Triangular filters, evenly spaced on the HTK mel scale: the FFT bins of each, and their weights."""
    top = 2595 * np.log10(1 + SAMPLE_RATE / 2 / 700)
    edges = 700 * (10 ** (np.linspace(0, top, BINS + 2) / 2595) - 1)
    hertz = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
    filters = []
    for low, centre, high in zip(edges, edges[1:], edges[2:], strict=False):
        at = slice(*np.searchsorted(hertz, [low, high]))
        filters.append((at, np.interp(hertz[at], [low, centre, high], [0, 1, 0]).astype(np.float32)))
    return filters
