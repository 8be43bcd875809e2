"""A recording's transcript as one row of words, and the letters by which they are matched to speech."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import regex
from anyascii import anyascii

from fedvox.manifest.index import Utterance
from fedvox.text.levelling import levelled
from fedvox.text.numbers import readings
from fedvox.text.style import PUNCTUATION, SENTENCE_ENDS
from fedvox.text.words import join_words, word_spans

ALPHABET = "abcdefghijklmnopqrstuvwxyz0123456789"
# What comes before a word, from the weakest break to the strongest
NO_BREAK, CLAUSE, SENTENCE, PASSAGE, TURN = range(5)

_NUMBER = regex.compile(r"\d+(?:[.,:]\d+)*")
_CODES = bytes.maketrans(ALPHABET.encode(), bytes(range(len(ALPHABET))))


def letters_of(text: str, language: str | None) -> np.ndarray:
    """Numbers in `ALPHABET`. In Latin letters, two scripts of a language or two homophones come out alike."""
    return np.frombuffer(
        b"".join(_letters(text[start:end], language) for start, end in word_spans(text)), np.uint8
    )


@lru_cache(maxsize=2**14)
def _letters(word: str, language: str | None) -> bytes:
    spoken = _NUMBER.sub(
        lambda number: [*readings(number[0], language), number[0]][0], levelled(word.lower(), language)
    )
    letters = "".join(filter(ALPHABET.__contains__, anyascii(spoken).lower()))
    return (letters or "0").encode().translate(_CODES)


class Script:
    """Attributes:
    letters: Those of all words, without spaces.
    starts: Where each word starts in `letters`, and then their end.
    breaks: The kind of break before each word, and then that of the end.
    """

    def __init__(self, passages: Sequence[Utterance], language: str | None) -> None:
        self._passages = passages
        self._texts = [passage.written or passage.text for passage in passages]
        self._words = np.array(
            [(number, *span) for number, text in enumerate(self._texts) for span in word_spans(text)],
            np.int32,
        ).reshape(-1, 3)
        spelt: list[bytes] = []
        breaks, before, speaker, ending = [], -1, None, " "
        for number, start, end in self._words.tolist():
            word = self._texts[number][start:end]
            if number != before:
                breaks.append(PASSAGE if spelt and passages[number].speaker == speaker else TURN)
            else:
                breaks.append(
                    SENTENCE if ending in SENTENCE_ENDS else CLAUSE if ending in PUNCTUATION else NO_BREAK
                )
            spelt.append(_letters(word, language))
            before, speaker, ending = number, passages[number].speaker, word.rstrip("\"'”»)")[-1]
        self.letters = np.frombuffer(b"".join(spelt), np.uint8)
        self.starts = np.cumsum([0, *map(len, spelt)])
        self.breaks = np.array([*breaks, TURN])

    def __len__(self) -> int:
        return len(self._words)

    def passage(self, word: int) -> Utterance:
        return self._passages[self._words[word, 0]]

    def text(self, first: int, end: int) -> str:
        """The words from one to another, as they were written."""
        words = self._words[first:end]
        parts = (words[words[:, 0] == number] for number in np.unique(words[:, 0]))
        return join_words(self._texts[part[0, 0]][part[0, 1] : part[-1, 2]] for part in parts)
