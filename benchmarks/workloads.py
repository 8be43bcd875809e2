"""What the speed benchmarks train: models, users and settings, and how their work is counted."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import torch

from fedvox.audio.log_mel import BINS, FRAMES_PER_SECOND
from fedvox.models.core.objective import Batch
from fedvox.models.core.symbols import Symbols
from fedvox.models.transformer.front import KERNEL, STRIDE
from fedvox.models.transformer.model import Transformer
from fedvox.speech.settings import ModelSettings

SEED = 0
BATCH_SECONDS = 120
LOCAL_RATE, GRADIENT_CLIP = 0.2, 1.0
CLIP, SIGMA = 0.01, 1e-5
SERVER_RATE = 0.002
LETTERS_PER_SECOND = 10

KeptBlocks = dict[str, list[list[int]]]
"""The blocks that were not dropped, by user and step."""


@dataclass(frozen=True)
class Workload:
    """A user's clips make one batch, and each local step is a pass over it."""

    model: ModelSettings
    clips: int  # as far as they fit in a batch
    seconds: tuple[float, float]  # a clip's length is uniform in this range
    steps: int
    users_per_worker: int  # in a round
    gpu: bool = False  # whether it runs on one where there is one

    def device(self) -> torch.device:
        return torch.device("cuda", 0) if self.gpu and torch.cuda.is_available() else torch.device("cpu")

    def build_model(self) -> Transformer:
        """The same weights in every process."""
        torch.manual_seed(SEED)
        return Transformer(self.model)

    def lengths(self, user: int) -> list[int]:
        """Feature frames of the user's clips, shortest first as in `SpeechTask.batch`."""
        seconds = np.random.default_rng([SEED, user]).uniform(*self.seconds, self.clips)
        return sorted(
            round(length * FRAMES_PER_SECOND) for length in seconds[seconds.cumsum() <= BATCH_SECONDS]
        )

    def batch(self, user: int) -> Batch:
        rng, lengths = np.random.default_rng([SEED, user, 1]), self.lengths(user)
        alphabet = self.model.alphabet
        texts = [rng.choice(list(alphabet), n * LETTERS_PER_SECOND // FRAMES_PER_SECOND) for n in lengths]
        features = rng.standard_normal((sum(lengths), BINS), np.float32)
        return Batch(features, lengths, [Symbols(alphabet).encode("".join(text)) for text in texts])

    def audio_seconds(self, kept: KeptBlocks) -> float:
        """Audio counts once for each step that trains on it."""
        frames = sum(sum(self.lengths(int(user))) * len(steps) for user, steps in kept.items())
        return frames / FRAMES_PER_SECOND

    def useful_flops(self, kept: KeptBlocks) -> int:
        """The operations of the model's matrix products, on real frames and in blocks that were kept.

        A multiply-add is two operations, and each product has two more of its size in the backward pass.
        The convolution has one, since the features need no gradient. For a clip of T output frames, at
        width w, with m hidden channels and n outputs, a step therefore counts

            4·T·(7·80)·2w  +  6·T·w·n  +  blocks kept · (6·T·(4w² + 2wm) + 12·T²·w).

        Padding, normalisation, softmax, dropout, CTC, SGD, clipping, noise and LAMB count for nothing.
        """
        width, outputs, total = self.model.width, len(self.model.alphabet) + 1, 0
        for user, steps in kept.items():
            for frames in (ceil(length / STRIDE) for length in self.lengths(int(user))):
                front_and_head = 4 * frames * KERNEL * BINS * 2 * width + 6 * frames * width * outputs
                block = 6 * frames * (4 * width**2 + 2 * width * self.model.mlp) + 12 * frames**2 * width
                total += sum(front_and_head + block * len(blocks) for blocks in steps)
        return total


WORKLOADS = {
    "words": Workload(
        ModelSettings(width=144, blocks=4, mlp=576, dropout=0.1, layer_drop=0.1),
        clips=4,
        seconds=(0.7, 1),
        steps=5,
        users_per_worker=24,
    ),
    "sentences": Workload(
        ModelSettings(width=256, blocks=12, mlp=1024, dropout=0.3, layer_drop=0.3),
        clips=5,
        seconds=(2, 10),
        steps=2,
        users_per_worker=4,
    ),
    "paper": Workload(ModelSettings(), clips=60, seconds=(2, 10), steps=10, users_per_worker=32, gpu=True),
}
