"""Speech recognition as a training task: from rows of a manifest to batches, and from batches to a loss."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.data.manifest import Manifest
from fedvox.speech.cache import FeatureCache
from fedvox.speech.ctc import Symbols, ctc_loss
from fedvox.speech.packing import to_device
from fedvox.speech.settings import AugmentSettings

LONGEST_SECONDS = 30  # Longer utterances are left out of training, and never out of evaluation.


@dataclass(frozen=True)
class Batch:
    features: np.ndarray  # [sum(lengths), channels]
    lengths: list[int]
    targets: list[list[int]]


def run_model(
    model: nn.Module, features: np.ndarray, lengths: Sequence[int], rng: np.random.Generator
) -> tuple[Tensor, list[int]]:
    """The model's logits and frame counts, computed in bfloat16 on a GPU that has it."""
    device = next(model.parameters()).device
    half = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast("cuda", torch.bfloat16) if half else nullcontext():
        return model(to_device(features, device), lengths, rng)


def fill(seconds: np.ndarray, limit: float) -> Iterator[slice]:
    """Cut a sequence of durations into batches of at most `limit` seconds, or of one utterance."""
    ends, first = seconds.cumsum(dtype=np.float64), 0
    while first < len(ends):
        last = max(first + 1, int(ends.searchsorted(ends[first] - seconds[first] + limit + 1e-6, "right")))
        yield slice(first, last)
        first = last


@dataclass(frozen=True)
class SpeechTask:
    manifest: Manifest
    cache: FeatureCache
    symbols: Symbols
    augment: AugmentSettings
    batch_seconds: float

    def trainable(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.manifest.durations[rows] <= LONGEST_SECONDS]

    def size(self, user: str) -> float:
        """The user's audio, in batches."""
        return (
            float(self.manifest.durations[self.trainable(self.manifest.rows(user))].sum())
            / self.batch_seconds
        )

    def batches(self, user: str, round_number: int, rng: np.random.Generator) -> Iterator[Batch]:
        rows = rng.permutation(self.trainable(self.manifest.rows(user)))
        for part in fill(self.manifest.durations[rows], self.batch_seconds):
            yield self.batch(rows[part], round_number, rng)

    def batch(self, rows: np.ndarray, round_number: int, rng: np.random.Generator) -> Batch:
        utterances, augment = [self.manifest[row] for row in rows.tolist()], self.augment
        masks = round_number >= augment.start and bool(augment.frequency_masks or augment.time_masks)
        examples = [
            (self.cache.extractor.varied(features, augment, masks, rng), self.symbols.encode(utterance.text))
            for utterance, features in zip(utterances, self.cache.features(utterances), strict=True)
        ]
        examples.sort(key=lambda example: len(example[0]))  # Attention groups neighbours of like length.
        features, targets = zip(*examples, strict=True)
        return Batch(np.concatenate(features), [len(each) for each in features], list(targets))

    def loss(self, model: nn.Module, batch: Batch, rng: np.random.Generator) -> Tensor:
        logits, frames = run_model(model, batch.features, batch.lengths, rng)
        return ctc_loss(logits, frames, batch.targets, self.symbols.blank)
