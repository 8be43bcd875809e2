"""Statistics of a dev set's errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jiwer
import numpy as np

EDITS = ("substitutions", "deletions", "insertions")
RESAMPLES = 2000


@dataclass(frozen=True)
class SpeakerErrors:
    """Word edits and reference words of each dev speaker who has any words."""

    edits: np.ndarray
    words: np.ndarray

    @classmethod
    def of(cls, evaluation: Mapping[str, Any]) -> "SpeakerErrors":
        names = evaluation["columns"]
        columns = dict(zip(names, np.array(evaluation["speakers"]).reshape(-1, len(names)).T, strict=True))
        spoke = columns["words"] > 0
        return cls(np.sum([columns[kind] for kind in EDITS], axis=0)[spoke], columns["words"][spoke])

    @property
    def rates(self) -> np.ndarray:
        return 100 * self.edits / self.words

    def interval(self) -> tuple[float, float] | None:
        """The WER's 95% percentile bootstrap interval; None with fewer than two speakers.

        Whole speakers are resampled, since one speaker's errors are not independent of each other.
        """
        count = len(self.words)
        if count < 2:
            return None
        rng = np.random.default_rng(0)  # The same run always gives the same page.
        rates = []
        for _ in range(RESAMPLES // 100):  # in parts, to bound the memory
            drawn = rng.integers(count, size=(100, count))
            rates.append(100 * self.edits[drawn].sum(1) / self.words[drawn].sum(1))
        low, high = np.percentile(rates, [2.5, 97.5])
        return float(low), float(high)


def histogram(rates: np.ndarray) -> list[tuple[str, int]]:
    """Speakers in each ten points of WER. Insertions can take a WER past 100, so the last bin is open."""
    counts = np.bincount(np.minimum(rates // 10, 10).astype(int), minlength=11)
    return list(
        zip([*(f"{low}–{low + 10}" for low in range(0, 100, 10)), "100+"], counts.tolist(), strict=True)
    )


def align(reference: str, hypothesis: str) -> list[tuple[str, str, str]]:
    """(kind, reference, hypothesis), with kind equal, substitute, delete or insert, and '' for no word."""
    result = jiwer.process_words(reference, hypothesis)
    pairs = []
    for chunk in result.alignments[0]:
        said = result.references[0][chunk.ref_start_idx : chunk.ref_end_idx]
        written = result.hypotheses[0][chunk.hyp_start_idx : chunk.hyp_end_idx]
        both = zip(said or [""] * len(written), written or [""] * len(said), strict=True)
        pairs += [(chunk.type, *pair) for pair in both]
    return pairs
