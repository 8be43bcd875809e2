"""Word and character error rates."""

from dataclasses import dataclass
from typing import Self

import jiwer
import numpy as np

COUNTS = ("substitutions", "deletions", "insertions", "words", "character_edits", "characters")


def count_errors(reference: str, hypothesis: str) -> list[int]:
    """One utterance's COUNTS. Both texts must be normalised already."""
    words = jiwer.process_words(reference, hypothesis)
    letters = jiwer.process_characters(reference, hypothesis)
    edits = letters.substitutions + letters.deletions + letters.insertions
    rest = [len(reference.split()), edits, len(reference)]
    return [words.substitutions, words.deletions, words.insertions, *rest]


@dataclass(frozen=True)
class Score:
    """Rates are in percent: all edits over all reference words or characters."""

    wer: float
    cer: float
    utterances: int
    words: int
    substitutions: int
    deletions: int
    insertions: int
    normaliser: str = "basic"
    capped_wer: float | None = None  # with no utterance counting more edits than it has words

    @classmethod
    def of(cls, counts: np.ndarray, normaliser: str = "basic") -> Self:
        """From [utterances, COUNTS]."""
        substitutions, deletions, insertions, words, edits, characters = counts.sum(0).tolist()
        wer = 100 * (substitutions + deletions + insertions) / max(1, words)
        cer = 100 * edits / max(1, characters)
        capped = 100 * int(np.minimum(counts[:, :3].sum(1), counts[:, 3]).sum()) / max(1, words)
        return cls(wer, cer, len(counts), words, substitutions, deletions, insertions, normaliser, capped)
