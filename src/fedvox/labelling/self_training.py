"""The student as its own teacher: each user labels their clips with the weights that begin the round.

Those weights are public and the clips are the user's own, so the delta costs no more privacy than any other.
No label outlives its update.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count

import numpy as np

from fedvox.errors import FedvoxError
from fedvox.federated.failures import evenly_spaced
from fedvox.labelling.rules import judged
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.objective import Batch
from fedvox.models.recognition import clips_in_cache, decode_clips
from fedvox.models.task import SpeechTask, batch_by_duration
from fedvox.speech.cache import FeatureCache
from fedvox.speech.perturb import Clip
from fedvox.speech.settings import SELF, AugmentSettings
from fedvox.text import normalise

_CLIPS_TRIED = 60  # before round 1. If one label in ten is kept, one of these is in 998 runs of 1,000.


class SelfTrainingTask(SpeechTask):
    def __init__(
        self,
        manifest: Manifest,
        model: SpeechModel,
        cache: FeatureCache,
        augment: AugmentSettings,
        batch_seconds: float,
        min_confidence: float,
    ) -> None:
        super().__init__(manifest, model, cache, augment, batch_seconds)
        self._model, self._min_confidence = model, min_confidence
        self._trainable |= manifest.blank & (manifest.durations <= model.objective.training_seconds)

    def passes(
        self, user: str, round_number: int, steps: int | None, rng: np.random.Generator
    ) -> Iterator[Iterator[Batch]]:
        """The labels are made now, for no more clips than the steps can use, and serve every pass."""
        examples = self.examples(self._enough_for(steps, self.trainable(self.manifest.rows(user)), rng))

        def batches() -> Iterator[Batch]:
            shuffled = [examples[at] for at in rng.permutation(len(examples))]
            return (self.batch_of(part, round_number, rng) for part in self.batched(shuffled))

        return (batches() for _ in count())

    def with_text(self, rows: np.ndarray) -> Iterator[Utterance]:
        """The model's present weights label the clean audio. A clip whose label is dropped is left out."""
        seconds = self.cache.extractor.padded_seconds(self.manifest.durations[rows])
        parts = batch_by_duration(seconds, self._model.transcriber.recognition_seconds)
        return chain.from_iterable(self._labelled(rows[part]) for part in parts)

    def check_labels(self) -> None:
        """Rows that people have transcribed would otherwise hide that the others teach nothing."""
        rows = evenly_spaced(self.trainable(np.flatnonzero(self.manifest.blank)).tolist(), _CLIPS_TRIED)
        for row in rows:
            with suppress(FedvoxError):  # A run passes over a clip that it cannot read.
                if self._labelled(np.array([row])):
                    return
        if rows:
            raise FedvoxError(
                f"The model's own label was dropped for all {len(rows)} clips of {self.manifest.path} that "
                "were tried, so no round was begun. Start from a stronger model, name a data.teacher, or "
                "lower data.min_confidence."
            )

    def cached_clips(self, rows: np.ndarray) -> list[Clip]:
        clean = [self.manifest[row] for row in rows[self.manifest.blank[rows]].tolist()]
        return list(dict.fromkeys([*clean, *super().cached_clips(rows)]))

    def _enough_for(self, steps: int | None, rows: np.ndarray, rng: np.random.Generator) -> list[Utterance]:
        """Random utterances with text, until they fill so many batches."""
        clips, room = [], (steps or math.inf) * self.batch_seconds
        if self._window and self.manifest.durations[rows].sum() <= room:
            return list(self.with_text(rows))  # In their own order, they make windows that are cached.
        for clip in self.with_text(rng.permutation(rows)):
            clips.append(clip)
            if (room := room - (clip.duration if self._window else self._padded(clip))) <= 0:
                break
        return clips

    def _labelled(self, rows: np.ndarray) -> list[Utterance]:
        found = {row: self.manifest[row] for row in rows.tolist()}
        blank = {row: found[row] for row in rows[self.manifest.blank[rows]].tolist()}
        if not blank:
            return list(found.values())
        model, clips, was_training = self._model, list(blank.values()), self._model.training
        heard = clips_in_cache(clips, self.cache)
        hypotheses = decode_clips(model.eval(), heard, clips[0].language)
        model.train(was_training)
        for (row, clip), hypothesis, audio in zip(blank.items(), hypotheses, heard, strict=True):
            label = judged(hypothesis, audio.speech_seconds, clip.language)
            if label.reason_to_drop(self._min_confidence):
                del found[row]
            else:
                text = normalise(label.text, clip.language)
                found[row] = replace(clip, text=text, written=label.text, label_by=SELF, untranscribed=False)
        return list(found.values())
