"""Speech recognition as a training task: from rows of a manifest to batches, and from batches to a loss."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.allocator import MemoryReturns
from fedvox.errors import FedvoxError, log
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.objective import Batch, Objective
from fedvox.speech.cache import FeatureCache
from fedvox.speech.packing import Example, JoinedClips
from fedvox.speech.perturb import Clip, Perturbation, Perturbed
from fedvox.speech.settings import AugmentSettings

TIMED_SHARE = 0.5  # of the packed examples, whose targets have timestamps. Whisper decodes in both ways.


def batch_by_duration(seconds: np.ndarray, limit: float) -> Iterator[slice]:
    """Cut a sequence of durations into batches of at most `limit` seconds, or of one utterance."""
    ends, first = seconds.cumsum(dtype=np.float64), 0
    while first < len(ends):
        last = max(first + 1, int(ends.searchsorted(ends[first] - seconds[first] + limit + 1e-6, "right")))
        yield slice(first, last)
        first = last


def check_transcribed(train: Manifest) -> None:
    """Without a teacher: warn of the rows that have no text, and refuse a manifest of only those."""
    missing, cure = int(train.untranscribed.sum()), "Name a model that labels them as data.teacher."
    if missing == len(train):
        raise FedvoxError(f"The rows of {train.path} have no `text`. {cure}")
    if missing:
        log.warning(f"{missing:,} rows of {train.path} have no `text`, and are left out of training. {cure}")


def check_utterances(train: Manifest, objective: Objective) -> None:
    """Warn of the rows and the text that training leaves out, and refuse a manifest with nothing else."""
    if train.untranscribed.all():
        raise FedvoxError(
            "Every label is dropped, so there is nothing to train on. Choose a data.teacher that knows this "
            "speech and its language, or lower data.min_confidence."
        )
    check_durations(train, objective)
    objective.check_transcripts(train)


def check_durations(train: Manifest, objective: Objective) -> None:
    limit = objective.training_seconds
    long = int(np.count_nonzero(train.durations > limit))
    if long == len(train):
        raise FedvoxError(f"Every utterance in {train.path} is over {limit:g} s. Cut them into segments.")
    if long:
        log.warning(f"{long:,} utterances in {train.path} are over {limit:g} s and are left out of training.")


def example_durations(manifest: Manifest, objective: Objective, augment: AugmentSettings) -> np.ndarray:
    """Those of the examples that the manifest's rows make."""
    if not (objective.window and augment.packing):
        return manifest.durations
    own = [manifest.durations[manifest.rows(speaker)] for speaker in manifest.speakers]
    unattributed = np.full(manifest.unattributed, objective.window.seconds)
    return np.concatenate(
        [unattributed, *(objective.window.durations(each, augment.packing) for each in own)]
    )


class SpeechTask:
    """Rows become utterances with text, those become examples, and examples become batches."""

    def __init__(
        self,
        manifest: Manifest,
        model: SpeechModel,
        cache: FeatureCache,
        augment: AugmentSettings,
        batch_seconds: float,
    ) -> None:
        self.manifest, self.cache, self.batch_seconds = manifest, cache, batch_seconds
        self._objective, self._computing, self._augment = model.objective, model.computing, augment
        self._trainable = model.objective.trainable_rows(manifest)
        self._window = model.objective.window if augment.packing else None
        self._seconds_at_once = model.seconds_at_once()
        self._memory_returns = MemoryReturns()
        self._perturbations = [
            Perturbation(copy, augment.speed, augment.snr, model.objective.training_seconds)
            for copy in range(augment.perturbed_copies)
        ]

    def trainable(self, rows: np.ndarray) -> np.ndarray:
        return rows[self._trainable[rows]]

    def workload_in_batches(self, user: str) -> float:
        """The user's audio, in batches."""
        seconds = self.manifest.durations[self.trainable(self.manifest.rows(user))]
        if self._window:
            seconds = self._window.durations(seconds, self._augment.packing)
        return float(self.cache.extractor.padded_seconds(seconds).sum()) / self.batch_seconds

    def passes(
        self, user: str, round_number: int, steps: int | None, rng: np.random.Generator
    ) -> Iterator[Iterator[Batch]]:
        return (self.batches(user, round_number, rng) for _ in count())

    def batches(self, user: str, round_number: int, rng: np.random.Generator) -> Iterator[Batch]:
        for examples in self.batched(self.shuffled(self.trainable(self.manifest.rows(user)), rng)):
            yield self.batch_of(examples, round_number, rng)

    def with_text(self, rows: np.ndarray) -> Iterator[Utterance]:
        """The utterances that these trainable rows give to train on."""
        return (self.manifest[row] for row in rows.tolist())

    def check_labels(self) -> None:
        """Refuse a task that labels its own clips, if it would keep none of those labels."""

    def examples(self, clips: Iterable[Utterance]) -> list[Example]:
        return self._window.pack(clips, self._augment.packing) if self._window else list(clips)

    def shuffled(self, rows: np.ndarray, rng: np.random.Generator) -> Iterator[Example]:
        """The examples of these trainable rows in random order. Without packing, rows are read on demand."""
        if not self._window:
            return self.with_text(rng.permutation(rows))
        examples = self.examples(self.with_text(rows))
        return (examples[at] for at in rng.permutation(len(examples)))

    def batched(self, examples: Iterable[Example]) -> Iterator[list[Example]]:
        """Batches of at most `batch_seconds` of padded audio, or of one example."""
        batch: list[Example] = []
        filled = 0.0
        for example in examples:
            seconds = self._padded(example)
            if batch and filled + seconds > self.batch_seconds + 1e-6:
                yield batch
                batch, filled = [], 0.0
            batch.append(example)
            filled += seconds
        if batch:
            yield batch

    def cached_clips(self, rows: np.ndarray) -> list[Clip]:
        """All that training on these rows may ask the cache for."""
        examples = self.examples(self.manifest[row] for row in rows.tolist())
        copies: list[Clip] = [
            Perturbed(example, each) for example in examples for each in self._perturbations
        ]
        return copies or list(examples)

    def batch_of(self, examples: Sequence[Example], round_number: int, rng: np.random.Generator) -> Batch:
        augment, clips = self._augment, [self._drawn_copy(each, rng) for each in examples]
        masks = round_number >= augment.start and bool(augment.frequency_masks or augment.time_masks)
        varied = self.cache.extractor.varied
        pairs = [
            (varied(features, example.duration, augment, masks, rng), self._target(example, rng))
            for example, features in zip(examples, self.cache.features(clips), strict=True)
        ]
        pairs.sort(key=lambda pair: len(pair[0]))  # Attention groups neighbours of like length.
        features, targets = zip(*pairs, strict=True)
        return Batch(np.concatenate(features), [len(each) for each in features], list(targets))

    def loss(self, model: nn.Module, batch: Batch, rng: np.random.Generator) -> Tensor:
        with self._computing():
            return self._objective.loss(model, batch, rng)

    def backward(self, model: nn.Module, batch: Batch, rng: np.random.Generator) -> Tensor:
        """Add the loss's gradient to the parameters', a few examples at a time, and return the loss."""
        losses, terms = [], self._objective.loss_terms
        at_once = self._seconds_at_once
        for part in batch.parts(at_once * self.cache.extractor.shape[0]) if at_once else [batch]:
            loss = self.loss(model, part, rng) * (terms(part) / terms(batch))
            loss.backward()
            losses.append(loss.detach())
            self._memory_returns.after_step()  # Batches of ever new lengths fragment the heap by gigabytes.
        return torch.stack(losses).sum()

    def _target(self, example: Example, rng: np.random.Generator) -> Any:
        if not isinstance(example, JoinedClips):
            return self._objective.target(example)
        assert self._window  # It has packed the example.
        # A change of speed would move the clips away from their timestamps.
        return self._window.target(example.clips, rng.random() < TIMED_SHARE and not self._augment.speed)

    def _padded(self, example: Example) -> float:
        return float(self.cache.extractor.padded_seconds(np.array(example.duration)))

    def _drawn_copy(self, example: Example, rng: np.random.Generator) -> Clip:
        if not self._perturbations:
            return example
        return Perturbed(example, self._perturbations[rng.integers(len(self._perturbations))])
