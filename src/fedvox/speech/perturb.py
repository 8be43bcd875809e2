"""Training-time changes to a clip's samples. Their features are cached, so a clip has a few fixed copies."""

import zlib
from dataclasses import dataclass

import numpy as np
import soxr

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.speech.packing import Example

SNR_RANGE = 15  # dB, from the noisiest copy to the cleanest


@dataclass(frozen=True)
class Perturbation:
    """Speed perturbation, which changes the pitch too, and white noise."""

    copy: int
    speed: float  # the largest relative change
    snr: float | None  # the lowest signal-to-noise ratio, in dB
    longest: float  # No clip is slowed to more seconds than these.

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        # Seeded by the clip alone: its row's number would depend on the other users.
        rng = np.random.default_rng([zlib.crc32(samples.tobytes()), self.copy])
        slowest = min(1, len(samples) / (self.longest * SAMPLE_RATE - 1))
        if (speed := max(slowest, 1 + rng.uniform(-self.speed, self.speed))) != 1:
            samples = soxr.resample(samples, SAMPLE_RATE * speed, SAMPLE_RATE)
        if self.snr is None or not len(samples):
            return samples
        deviation = float(samples.std()) / 10 ** (rng.uniform(self.snr, self.snr + SNR_RANGE) / 20)
        return samples + deviation * rng.standard_normal(len(samples), np.float32)


@dataclass(frozen=True)
class Perturbed:
    example: Example
    perturbation: Perturbation


Clip = Example | Perturbed  # what has features
