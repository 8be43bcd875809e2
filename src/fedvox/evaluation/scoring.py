"""Word and character error rates, and which words a model got wrong."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jiwer
import numpy as np
import regex

from fedvox.text.words import UNSPACED, as_words

EDITS = ("substitutions", "deletions", "insertions")
COUNTS = (*EDITS, "words", "character_edits", "characters")

_PAUSE = regex.compile(f"(?<={UNSPACED.pattern}) | (?={UNSPACED.pattern})")


def count_errors(reference: str, hypothesis: str) -> list[int]:
    """One utterance's COUNTS. Both texts must be normalised already.

    A space beside a character of a script without spaces does not count.
    """
    texts = [_PAUSE.sub("", each) for each in (reference, hypothesis)]
    spaced = list(map(as_words, texts))
    words, letters = jiwer.process_words(spaced[0], spaced[1]), jiwer.process_characters(texts[0], texts[1])
    edits = letters.substitutions + letters.deletions + letters.insertions
    rest = [len(spaced[0].split()), edits, len(texts[0])]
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
    ignores_accents: bool | None = None  # whether schön counted as schon; None if that was not recorded

    @classmethod
    def of(cls, counts: np.ndarray, normaliser: str = "basic") -> Self:
        """From [utterances, COUNTS]."""
        substitutions, deletions, insertions, words, edits, characters = counts.sum(0).tolist()
        wer = 100 * (substitutions + deletions + insertions) / max(1, words)
        cer = 100 * edits / max(1, characters)
        capped = 100 * int(np.minimum(counts[:, :3].sum(1), counts[:, 3]).sum()) / max(1, words)
        return cls(wer, cer, len(counts), words, substitutions, deletions, insertions, normaliser, capped)


@dataclass(frozen=True)
class Scored:
    """A model's result on each row of a manifest. The texts are normalised."""

    references: Sequence[str]
    transcripts: Sequence[str]
    counts: np.ndarray  # [utterances, COUNTS]
    normaliser: str
    ignores_accents: bool

    @property
    def score(self) -> Score:
        return replace(Score.of(self.counts, self.normaliser), ignores_accents=self.ignores_accents)

    @cached_property
    def word_errors(self) -> np.ndarray:
        """[utterances, 2]: word errors and reference words."""
        return np.stack([self.counts[:, :3].sum(1), self.counts[:, 3]], axis=1)


_EDIT_OF_KIND = dict(zip(("substitute", "delete", "insert"), EDITS, strict=True))


def align(reference: str, hypothesis: str) -> list[tuple[str, str, str]]:
    """(kind, reference, hypothesis), with kind equal, substitute, delete or insert, and '' for no word."""
    result = jiwer.process_words(as_words(reference), as_words(hypothesis))
    pairs = []
    for chunk in result.alignments[0]:
        said = result.references[0][chunk.ref_start_idx : chunk.ref_end_idx]
        written = result.hypotheses[0][chunk.hyp_start_idx : chunk.hyp_end_idx]
        both = zip(said or [""] * len(written), written or [""] * len(said), strict=True)
        pairs += [(chunk.type, *pair) for pair in both]
    return pairs


def commonest_confusions(pairs: Iterable[tuple[str, str]], most: int) -> dict[str, list[dict[str, Any]]]:
    """Up to `most` of each of EDITS, from pairs of a reference and a hypothesis.

    A confusion counts once in an utterance, so that one runaway repetition does not head the list.
    """
    found = Counter(edit for pair in pairs for edit in set(align(*pair)) if edit[0] != "equal")
    confusions: dict[str, list[dict[str, Any]]] = {edit: [] for edit in EDITS}
    for (kind, said, written), count in sorted(found.items(), key=lambda each: (-each[1], each[0])):
        if len(listed := confusions[_EDIT_OF_KIND[kind]]) < most:
            listed.append({"reference": said, "hypothesis": written, "utterances": count})
    return confusions
