"""Speech recognition as a training task: from rows of a manifest to batches, and from batches to a loss."""

import math
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from torch import Tensor, nn

from fedvox.data.manifest import Manifest, Utterance
from fedvox.errors import FedvoxError, log
from fedvox.speech.features.cache import FeatureCache
from fedvox.speech.features.perturb import Clip, Perturbation, Perturbed
from fedvox.speech.hardware import computing_in
from fedvox.speech.model import SpeechModel
from fedvox.speech.objectives.objective import Batch, Objective
from fedvox.speech.settings import AugmentSettings
from fedvox.speech.tensors import device_of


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


class SpeechTask:
    def __init__(
        self,
        manifest: Manifest,
        model: SpeechModel,
        cache: FeatureCache,
        augment: AugmentSettings,
        batch_seconds: float,
    ) -> None:
        self.manifest, self.cache, self.batch_seconds = manifest, cache, batch_seconds
        self._objective, self._precision, self._augment = model.objective, model.compute_precision, augment
        self._trainable = model.objective.trainable_rows(manifest)
        self._seconds = model.extractor.padded_seconds(manifest.durations)
        self._perturbations = [
            Perturbation(copy, augment.speed, augment.snr, model.objective.training_seconds)
            for copy in range(augment.perturbed_copies)
        ]

    def trainable(self, rows: np.ndarray) -> np.ndarray:
        return rows[self._trainable[rows]]

    def size(self, user: str) -> float:
        """The user's audio, in batches."""
        return float(self._seconds[self.trainable(self.manifest.rows(user))].sum()) / self.batch_seconds

    def split(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The rows of each batch."""
        return (rows[part] for part in batch_by_duration(self._seconds[rows], self.batch_seconds))

    def passes(
        self, user: str, round_number: int, steps: int | None, rng: np.random.Generator
    ) -> Iterator[Iterator[Batch]]:
        return (self.batches(user, round_number, rng) for _ in count())

    def batches(self, user: str, round_number: int, rng: np.random.Generator) -> Iterator[Batch]:
        for rows in self.split(rng.permutation(self.trainable(self.manifest.rows(user)))):
            yield self.batch(rows, round_number, rng)

    def batch(self, rows: np.ndarray, round_number: int, rng: np.random.Generator) -> Batch:
        return self.batch_of([self.manifest[row] for row in rows.tolist()], round_number, rng)

    def with_text(self, rows: np.ndarray) -> Iterator[Utterance]:
        """The utterances that these trainable rows give to train on."""
        return (self.manifest[row] for row in rows.tolist())

    def enough_for(self, steps: int | None, rows: np.ndarray) -> list[Utterance]:
        """The first utterances `with_text`, until they fill so many batches."""
        clips, room = [], (steps or math.inf) * self.batch_seconds
        for clip in self.with_text(rows):
            clips.append(clip)
            if (room := room - self._padded([clip])[0]) <= 0:
                break
        return clips

    def split_clips(self, clips: list[Utterance]) -> Iterator[list[Utterance]]:
        return (clips[part] for part in batch_by_duration(self._padded(clips), self.batch_seconds))

    def cached_clips(self, utterance: Utterance) -> list[Clip]:
        """All of its versions whose features training may ask for."""
        return [Perturbed(utterance, each) for each in self._perturbations] or [utterance]

    def batch_of(self, utterances: Sequence[Utterance], round_number: int, rng: np.random.Generator) -> Batch:
        augment, clips = self._augment, [self._drawn_copy(each, rng) for each in utterances]
        masks = round_number >= augment.start and bool(augment.frequency_masks or augment.time_masks)
        varied = self.cache.extractor.varied
        examples = [
            (varied(features, utterance.duration, augment, masks, rng), self._objective.target(utterance))
            for utterance, features in zip(utterances, self.cache.features(clips), strict=True)
        ]
        examples.sort(key=lambda example: len(example[0]))  # Attention groups neighbours of like length.
        features, targets = zip(*examples, strict=True)
        return Batch(np.concatenate(features), [len(each) for each in features], list(targets))

    def loss(self, model: nn.Module, batch: Batch, rng: np.random.Generator) -> Tensor:
        with computing_in(self._precision, device_of(model)):
            return self._objective.loss(model, batch, rng)

    def _padded(self, clips: Sequence[Utterance]) -> np.ndarray:
        return self.cache.extractor.padded_seconds(np.array([clip.duration for clip in clips]))

    def _drawn_copy(self, utterance: Utterance, rng: np.random.Generator) -> Clip:
        if not self._perturbations:
            return utterance
        return Perturbed(utterance, self._perturbations[rng.integers(len(self._perturbations))])
