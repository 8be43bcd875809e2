"""Statistics of a dev set's errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedvox.evaluation.intervals import Interval, wer_interval
from fedvox.evaluation.scoring import EDITS


@dataclass(frozen=True)
class SpeakerErrors:
    """Word edits and reference words of each dev speaker."""

    edits: np.ndarray
    words: np.ndarray

    @classmethod
    def of(cls, evaluation: Mapping[str, Any]) -> "SpeakerErrors":
        names = evaluation["columns"]
        columns = dict(zip(names, np.array(evaluation["speakers"]).reshape(-1, len(names)).T, strict=True))
        return cls(np.sum([columns[kind] for kind in EDITS], axis=0), columns["words"])

    @property
    def rates(self) -> np.ndarray:
        """The WER of each speaker who has any words."""
        spoke = self.words > 0
        return 100 * self.edits[spoke] / self.words[spoke]

    def interval(self) -> Interval | None:
        return wer_interval(np.stack([self.edits, self.words], axis=1))


def histogram(rates: np.ndarray) -> list[tuple[str, int]]:
    """Speakers in each ten points of WER. Insertions can take a WER past 100, so the last bin is open."""
    counts = np.bincount(np.minimum(rates // 10, 10).astype(int), minlength=11)
    return list(
        zip([*(f"{low}–{low + 10}" for low in range(0, 100, 10)), "100+"], counts.tolist(), strict=True)
    )
