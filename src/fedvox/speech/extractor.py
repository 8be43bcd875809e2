"""From samples to a model's input: the work that training never changes, and that is therefore cached."""

from collections.abc import Sequence

import numpy as np

from fedvox.audio.log_mel import BINS, FRAMES_PER_SECOND, log_mel, normalised
from fedvox.speech.augment import spec_augment, vary_room, vary_voice
from fedvox.speech.settings import AugmentSettings


class Extractor:
    """Log-mel features. A pretrained model has an extractor of its own."""

    @property
    def key(self) -> str:
        """Tells this extractor's features from all others in the cache. A change to them must change it."""
        return "log-mel 1"

    @property
    def shape(self) -> tuple[float, int]:
        """The frames and the channels of one second."""
        return FRAMES_PER_SECOND, BINS

    @property
    def dtype(self) -> type[np.floating]:
        """What features are rounded to, whether they are stored or not."""
        return np.float16

    def padded_seconds(self, seconds: np.ndarray) -> np.ndarray:
        """How long clips of these durations are to the model, and so in a batch and in the cache."""
        return seconds

    def cache_bytes(self, seconds: np.ndarray) -> int:
        """The size of the features of clips of these durations."""
        frames, channels = self.shape
        return round(
            float(self.padded_seconds(seconds).sum()) * frames * channels * np.dtype(self.dtype).itemsize
        )

    def extract(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """[frames, channels] of `dtype` for each clip's samples."""
        return [log_mel(samples).astype(self.dtype) for samples in clips]

    def extract_uncached(self, samples: np.ndarray) -> np.ndarray:
        """Float32 features of a clip that is transcribed once."""
        return self.extract([samples])[0].astype(np.float32)

    def plain(self, features: np.ndarray) -> np.ndarray:
        """The model's input for recognition."""
        return normalised(features)

    def varied(
        self,
        features: np.ndarray,
        seconds: float,
        augment: AugmentSettings,
        masks: bool,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """The model's input for training, from the features of a clip that lasts `seconds`."""
        if rng.random() < augment.voice:
            features = vary_voice(features, rng)
        if rng.random() < augment.room:
            features = vary_room(features, rng)
        features = normalised(features)
        if masks:
            spec_augment(features, augment, rng)
            features = normalised(features)
        return features
