"""What a model is trained to do: its targets and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from fedvox.errors import FedvoxError, log, summarised
from fedvox.manifest.index import Manifest, Utterance
from fedvox.speech.extractor import Extractor
from fedvox.speech.packing import Window

LONGEST_SECONDS = 30  # Longer utterances are left out of training, and never out of evaluation.
_SHORTEN = "Check the transcripts and their durations, and cut long ones into segments."


@dataclass(frozen=True)
class Batch:
    features: np.ndarray  # [sum(lengths), channels]: the utterances end to end
    lengths: list[int]
    targets: list[Any]  # what `Objective.target` gives for each

    def parts(self, frames: float) -> Iterator["Batch"]:
        """Batches of at most so many frames, or of one example."""
        starts, last = np.cumsum([0, *self.lengths]), 0
        while (first := last) < len(self.lengths):
            last = max(first + 1, int(starts.searchsorted(starts[first] + frames, "right")) - 1)
            features = self.features[starts[first] : starts[last]]
            yield Batch(features, self.lengths[first:last], self.targets[first:last])


def discounted(log_probabilities: Tensor, exponent: float) -> Tensor:
    """The same values, with the gradient of the generalised cross-entropy (Zhang and Sabuncu, 1805.07836).

    That is the usual gradient times probability ** exponent. The few tokens that the model cannot hear at
    all, such as misread words, then no longer take up most of a user's clipped delta.
    """
    if not exponent:
        return log_probabilities
    values = log_probabilities.detach()
    return values + (exponent * values).exp() * (log_probabilities - values)


class Objective(ABC):
    """Which rows can be trained on, how their text becomes targets, and what the loss is."""

    reads_written = False  # whether targets have the capitals and punctuation of the corpus
    normaliser = "basic"  # the one that scores this model, unless the user chooses another
    training_seconds: float = LONGEST_SECONDS  # the longest clip that is trained on
    window: Window | None = None  # if the model pads every example, so that packing saves work

    @abstractmethod
    def target(self, utterance: Utterance) -> Any:
        """What the model should write. It depends on this utterance alone, never on another user's."""

    @abstractmethod
    def has_words(self, utterance: Utterance) -> bool:
        """Whether its target holds anything but delimiters and the end."""

    @abstractmethod
    def check_transcripts(self, manifest: Manifest) -> None:
        """Warn of text that the model cannot learn, and refuse a manifest that holds little else."""

    def trainable_rows(self, manifest: Manifest) -> np.ndarray:
        """A mask of the rows that can be trained on."""
        return (manifest.durations <= self.training_seconds) & ~manifest.untranscribed

    def _check_rows(self, manifest: Manifest, fits: np.ndarray, fault: str, cure: str = _SHORTEN) -> None:
        """Count the rows outside the mask `fits`, and refuse a manifest that has no others."""
        unfit = np.flatnonzero(~fits)
        if not len(unfit):
            return
        example = manifest[int(unfit[0])].audio
        found = f"{len(unfit):,} transcripts in {manifest.path}, such as that of {example}, {fault}"
        if not self.trainable_rows(manifest).any():
            raise FedvoxError(f"{found}, and nothing else is left to train on. {cure}")
        log.warning(
            f"{found}, and are left out of training.",
            extra=summarised(f"{len(unfit):,} transcripts in {manifest.path} {fault}."),
        )

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch, rng: np.random.Generator) -> Tensor: ...

    def loss_terms(self, batch: Batch) -> int:
        """The number of terms that the loss is the mean of."""
        return len(batch.targets)

    @abstractmethod
    def log_probabilities(self, model: nn.Module, batch: Batch, rng: np.random.Generator) -> Tensor:
        """[positions, classes]: the model's distribution at each frame or token."""

    def largest_batch(
        self, extractor: Extractor, batch_seconds: float, clip_seconds: float, wordiest: Sequence[Utterance]
    ) -> Batch:
        """Random features and targets, as large as a batch can be with clips of at most `clip_seconds`.

        A clip that is longer than `batch_seconds` is a batch of its own. `wordiest` are the utterances with
        the longest transcripts.
        """
        longest = float(extractor.padded_seconds(np.array(clip_seconds)))
        whole, rest = divmod(max(batch_seconds, longest), longest)
        seconds = [longest] * int(whole)
        if rest >= 0.1 and extractor.padded_seconds(np.array(rest)) == rest:
            seconds.insert(0, rest)
        rate, channels = extractor.shape
        lengths = [max(1, round(each * rate)) for each in seconds]
        features = np.random.default_rng(0).standard_normal((sum(lengths), channels), np.float32)
        return Batch(features, lengths, self._longest_targets(seconds, wordiest))

    @abstractmethod
    def _longest_targets(self, seconds: Sequence[float], wordiest: Sequence[Utterance]) -> list[Any]: ...
