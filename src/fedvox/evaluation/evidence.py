"""What a manifest's errors show: how certain a WER is, whether it beats another model's, and for whom."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fedvox.evaluation.intervals import Interval, difference_interval, error_rate, wer_interval
from fedvox.evaluation.scoring import Score
from fedvox.evaluation.terms import TermScore

FEWEST_SPEAKERS = 5  # for a judgement. Fewer too often agree by chance, and so give an interval of no width.

Outcome = Literal["better", "worse", "not distinguishable"]


@dataclass(frozen=True)
class Against:
    """Another model on the same utterances."""

    wer: float  # the other model's
    difference: float  # this model's WER minus the other's, in points: below 0 is better
    interval: Interval | None  # of the difference: 95%, paired


@dataclass(frozen=True)
class GroupScore:
    """The result on some of a manifest's utterances."""

    wer: float
    speakers: int
    utterances: int
    interval: Interval | None  # 95%. It needs two speakers, and a speaker on every row.
    too_small: bool  # to judge: it has no interval, or fewer than FEWEST_SPEAKERS
    against: Against | None


@dataclass(frozen=True)
class Evaluation(Score):
    """A score with its uncertainty. `against`, `groups` and `terms` are None unless they were asked for."""

    speakers: int = 0
    interval: Interval | None = None  # 95%. It needs two speakers, and a speaker on every row.
    against: Against | None = None
    groups: Mapping[str, GroupScore] | None = field(default=None, hash=False)
    terms: TermScore | None = None


def outcome(against: Against, speakers: int) -> Outcome:
    if against.interval is None or speakers < FEWEST_SPEAKERS:
        return "not distinguishable"
    low, high = against.interval
    return "better" if high < 0 else "worse" if low > 0 else "not distinguishable"


@dataclass(frozen=True)
class Evidence:
    """A manifest's word errors, a row for each utterance."""

    speakers: Sequence[str | None]
    errors: np.ndarray  # [utterances, 2]: word errors and reference words
    other: np.ndarray | None = None  # the same, of the model to compare with

    def of_all_rows(self) -> GroupScore:
        return self.of_rows(np.arange(len(self.speakers)))

    def of_rows(self, rows: np.ndarray) -> GroupScore:
        speakers = [self.speakers[row] for row in rows.tolist()]
        wer, by_speaker = float(error_rate(*self.errors[rows].T)), sum_by_speaker(speakers, self.errors[rows])
        interval, against = wer_interval(by_speaker), None
        if self.other is not None:
            other_wer = float(error_rate(*self.other[rows].T))
            paired = difference_interval(by_speaker, sum_by_speaker(speakers, self.other[rows]))
            against = Against(other_wer, wer - other_wer, paired)
        known = len(set(speakers) - {None})
        return GroupScore(wer, known, len(rows), interval, not interval or known < FEWEST_SPEAKERS, against)


def sum_by_speaker(speakers: Sequence[str | None], counts: np.ndarray) -> np.ndarray:
    """[speakers, columns] from [utterances, columns]. It has no rows if any utterance lacks its speaker."""
    numbers = {speaker: number for number, speaker in enumerate(dict.fromkeys(speakers))}
    sums = np.zeros((len(numbers), counts.shape[1]), np.int64)
    np.add.at(sums, [numbers[speaker] for speaker in speakers], counts)
    return sums[:0] if None in numbers else sums
