"""How well a model writes the terms that a team cares about, such as the names of drugs and products."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from fedvox.evaluation.intervals import Interval, difference_interval, error_rate, wer_interval
from fedvox.evaluation.scoring import Scored
from fedvox.text.words import spaced


@dataclass(frozen=True)
class TermCount:
    spoken: int
    recognised: int
    false_alarms: int  # times that it was written in an utterance more often than it was spoken


@dataclass(frozen=True)
class TermsAgainst:
    """Another model on the same utterances. A difference is this model's minus the other's, and is paired."""

    recall: float | None
    recall_difference: float | None
    recall_interval: Interval | None
    false_alarms: int
    false_alarm_rate: float
    false_alarm_difference: float
    false_alarm_interval: Interval | None


@dataclass(frozen=True)
class TermScore:
    """The intervals are 95%, over speakers."""

    spoken: int
    recognised: int
    recall: float | None  # in percent; None if no term is spoken
    recall_interval: Interval | None
    false_alarms: int
    false_alarm_rate: float  # for every 100 words of the references, as a WER is
    false_alarm_interval: Interval | None
    against: TermsAgainst | None
    by_term: Mapping[str, TermCount] = field(
        hash=False
    )  # those spoken or written, the most often wrong first


class TermCounts:
    """One model's results. Terms count only as whole words.

    Attributes:
        misses: [utterances, 2]: the terms that were missed, and those that were spoken.
        false_alarms: [utterances, 2]: the terms that were written and not spoken, and the reference's words.
    """

    def __init__(self, terms: Mapping[str, str], scored: Scored) -> None:
        """`terms` gives each one's normalised form."""
        self._terms = {tuple(spaced(form).split()): term for term, form in reversed([*terms.items()])}
        self._lengths = set(map(len, self._terms))
        self._spoken, self._missed, self._false = Counter[str](), Counter[str](), Counter[str]()
        rows = []
        for reference, transcript in zip(scored.references, scored.transcripts, strict=True):
            spoken, written = self._count(reference), self._count(transcript)
            self._spoken.update(spoken)
            self._missed.update(spoken - written)
            self._false.update(written - spoken)
            rows.append([(spoken - written).total(), spoken.total(), (written - spoken).total()])
        self.misses = np.array(rows)[:, :2]
        self.false_alarms = np.stack([np.array(rows)[:, 2], scored.word_errors[:, 1]], 1)

    def by_term(self) -> dict[str, TermCount]:
        terms = sorted(
            self._spoken | self._false, key=lambda term: (-self._missed[term] - self._false[term], term)
        )
        return {
            term: TermCount(self._spoken[term], self._spoken[term] - self._missed[term], self._false[term])
            for term in terms
        }

    def _count(self, text: str) -> Counter[str]:
        words = spaced(text).split()
        runs = (
            tuple(words[start : start + length])
            for length in self._lengths
            for start in range(len(words) - length + 1)
        )
        return Counter(self._terms[run] for run in runs if run in self._terms)


def score_terms(
    counts: TermCounts, other: TermCounts | None, by_speaker: Callable[[np.ndarray], np.ndarray]
) -> TermScore:
    """`by_speaker` sums rows of utterances into rows of speakers."""
    missed, spoken = counts.misses.sum(0).tolist()
    recall, rate = _recall(counts), float(error_rate(*counts.false_alarms.T))
    against = None
    if other:
        other_recall, other_rate = _recall(other), float(error_rate(*other.false_alarms.T))
        against = TermsAgainst(
            other_recall,
            None if recall is None or other_recall is None else recall - other_recall,
            difference_interval(by_speaker(other.misses), by_speaker(counts.misses)),
            int(other.false_alarms[:, 0].sum()),
            other_rate,
            rate - other_rate,
            difference_interval(by_speaker(counts.false_alarms), by_speaker(other.false_alarms)),
        )
    return TermScore(
        spoken,
        spoken - missed,
        recall,
        _recall_interval(by_speaker(counts.misses)),
        int(counts.false_alarms[:, 0].sum()),
        rate,
        wer_interval(by_speaker(counts.false_alarms)),
        against,
        counts.by_term(),
    )


def _recall(counts: TermCounts) -> float | None:
    return 100 - float(error_rate(*counts.misses.T)) if counts.misses.any() else None


def _recall_interval(misses: np.ndarray) -> Interval | None:
    """A WER's interval suits a rate of rare events, so it is taken of the hits if those are the rarer."""
    missed, spoken = misses.T
    if 2 * missed.sum() > spoken.sum():
        hits = wer_interval(np.stack([spoken - missed, spoken], 1))
        return hits and (hits[0], min(100.0, hits[1]))
    interval = wer_interval(misses)
    return interval and (max(0.0, 100 - interval[1]), 100 - interval[0])
