"""Giving each phrase of a recording its words of the transcript.

It is an edit distance with affine gaps, of the letters that the model heard against those that were typed.
A phrase takes whole words. Between phrases, any number of words or of phrases can be passed over at a fixed
price, since a typist leaves out and adds whole passages. All scores are constants, so nothing that is learnt
from one recording reaches another. A window slides over the recording, so the time is linear in its length.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedvox.labelling.alignment.script import ALPHABET, Script

# The score of a pair of letters. Those of unrelated texts add up to less than 0, however they are aligned.
_SAME, _SIMILAR, _DIFFERENT, _GAP = 20, -2, -18, -15
_SOUNDS = ("aeiouy", "bp", "dt", "cgkq", "fvw", "csxz", "mn", "lr", "gj")
# By the kind of break in the text there: the price of each end of a run of words that is passed over, and
# the gain of a pause.
_SKIP_EDGE = np.array([50, 35, 15, 5, 5])
_PAUSE_AT = np.array([0, 5, 15, 15, 30])
_SKIP_PHRASES = 60  # the price of a run of phrases that is passed over
_SKIP_LETTER = 1  # of each letter that is passed over
_SHORT_PAUSE, _SHORT_PAUSE_PRICE = 0.4, 40  # A passage seldom starts or ends at a pause of fewer seconds.

_WINDOW = 1200  # letters that were heard: about two minutes
_SURE = 600  # A run of phrases with this score is not chance, and the next window may start after it.
_GRAM = 8  # letters, in the search for a window's place in the transcript
_LOST = -(2**40)
_ORIGINS = 2**16  # A score is held as score * _ORIGINS + the word at which its phrase began.

_SCORES = np.full((len(ALPHABET), len(ALPHABET)), _DIFFERENT, np.int64)
for _sound in _SOUNDS:
    _numbers = [ALPHABET.index(letter) for letter in _sound]
    _SCORES[np.ix_(_numbers, _numbers)] = _SIMILAR
np.fill_diagonal(_SCORES, _SAME)


class Match(NamedTuple):
    """A phrase's words, from `first` up to `end`. It may have none, as a filler has."""

    first: int
    end: int
    score: int


def match_phrases(heard: Sequence[np.ndarray], pauses: Sequence[float], script: Script) -> list[Match | None]:
    """From each phrase's letters and the seconds of pause before it. One not in the text gets None."""
    matches: list[Match | None] = []
    heard_before, word, index = np.cumsum([0, *map(len, heard)]), 0, _Index(script.letters)
    while (start := len(matches)) < len(heard):
        end = min(len(heard), int(np.searchsorted(heard_before, heard_before[start] + _WINDOW)))
        phrases, is_last = (heard[start:end], [*pauses[start : end + 1], np.inf]), end == len(heard)
        path = _best_path(*phrases, script, word, is_last)
        # Their words may lie beyond the text that the window reached.
        if not _sure_ends(path) and (place := index.find(np.concatenate(phrases[0]), script.starts[word])):
            later = max(word, int(np.searchsorted(script.starts, place - _WINDOW // 2)))
            path = max(path, _best_path(*phrases, script, later, is_last), key=_total)
        sure = _sure_ends(path)
        if is_last and (not sure or all(path[sure[-1] :])):
            taken = path
        elif sure:  # The last quarter is matched again, with what follows it.
            taken = path[: max([sure[0], *(length for length in sure if 4 * length <= 3 * len(path))])]
        else:
            taken = [None] * -(-len(path) // 2)
        matches += taken
        word = max((match.end for match in taken if match), default=word)
    return matches


def _total(path: list[Match | None]) -> int:
    return sum(match.score for match in path if match)


def _sure_ends(path: list[Match | None]) -> list[int]:
    """The lengths at which a path ends in a well-matched run of phrases."""
    ends, run, word = [], 0, -1
    for length, match in enumerate(path, 1):
        run = match.score + max(0, run) * (match.first == word) if match else 0
        word = match.end if match else -1
        if match and match.score > 0 and run >= _SURE:
            ends.append(length)
    return ends


def _best_path(
    heard: Sequence[np.ndarray], pauses: Sequence[float], script: Script, word: int, is_last: bool
) -> list[Match | None]:
    """The best matches for some phrases, in the text from `word` on."""
    reach = script.starts[word] + sum(map(len, heard)) + 3 * _WINDOW
    words = slice(word, int(np.searchsorted(script.starts, reach, "right")))
    places, breaks = script.starts[words] - script.starts[word], script.breaks[words]
    scores = _SCORES[:, script.letters[script.starts[word] :][: places[-1]]] * _ORIGINS
    numbers, edges = np.arange(len(places)), _SKIP_EDGE[breaks]

    def after_skipping_words(totals: np.ndarray, price: int) -> tuple[np.ndarray, np.ndarray]:
        """The best total at each word, and the word that it was reached from."""
        leaving = (totals - edges + _SKIP_LETTER * places // 2) * _ORIGINS + numbers
        best, origins = np.divmod(np.maximum.accumulate(leaving), _ORIGINS)
        best -= edges + _SKIP_LETTER * places // 2 + price
        return np.maximum(totals, best), np.where(best > totals, origins, numbers)

    # By word: the best total whose last phrase was matched, and whose last was passed over.
    matched, skipping, steps = np.where(numbers == 0, 0, _LOST), np.full(len(places), _LOST), []
    for letters, pause in zip(heard, pauses, strict=False):
        price = _SHORT_PAUSE_PRICE * (pause < _SHORT_PAUSE)
        resumes = skipping - price > matched
        ready, origins = after_skipping_words(np.maximum(matched, skipping - price), price)
        ready = ready + _PAUSE_AT[breaks]
        goes_on = skipping > matched - _SKIP_PHRASES - price
        skipping = np.maximum(skipping, matched - _SKIP_PHRASES - price) - _SKIP_LETTER * len(letters)
        matched, firsts = _with_phrase(ready, letters, scores, places)
        steps.append((firsts, matched - ready[firsts], origins, resumes, goes_on))
    totals = np.maximum(matched, skipping)
    if is_last and words.stop > len(script):
        at = int(after_skipping_words(totals, 0)[1][-1])
    else:
        at = int(totals.argmax())
    path: list[Match | None] = []
    is_skipped = skipping[at] > matched[at]
    for firsts, own_scores, origins, resumes, goes_on in reversed(steps):
        if is_skipped:
            path.append(None)
            is_skipped = goes_on[at]
        else:
            path.append(Match(word + int(firsts[at]), word + at, int(own_scores[at])))
            at = int(origins[firsts[at]])
            is_skipped = resumes[at]
    return path[::-1]


def _with_phrase(
    ready: np.ndarray, letters: np.ndarray, scores: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each word, the best total if one more phrase ends before it, and the word at which that starts."""
    gap = _GAP * _ORIGINS
    slope = gap * np.arange(places[-1] + 1)
    row = np.full(len(slope), _LOST * _ORIGINS)
    row[places] = ready * _ORIGINS + np.arange(len(places))
    row = np.maximum.accumulate(row - slope) + slope
    for letter in letters:
        paired = row[:-1] + scores[letter]
        row += gap
        np.maximum(row[1:], paired, out=row[1:])
        row = np.maximum.accumulate(row - slope) + slope
    return np.divmod(row[places], _ORIGINS)


class _Index:
    """Where each run of `_GRAM` letters stands in a transcript."""

    def __init__(self, letters: np.ndarray) -> None:
        grams = _grams(letters)
        self._places = np.argsort(grams, kind="stable")
        self._grams = grams[self._places]

    def find(self, heard: np.ndarray, earliest: int) -> int:
        """About where in the transcript these letters stand. Of several good places, the first. Else 0."""
        votes = np.zeros(len(self._places) // _WINDOW + 2, int)
        for places in self._places_of(np.unique(_grams(heard))):
            votes[np.unique(places[places >= earliest] // _WINDOW)] += 1
        pairs = votes[:-1] + votes[1:]
        best = int(np.argmax(pairs >= 0.7 * pairs.max()))
        return (best + int(votes[best + 1] > 2 * votes[best])) * _WINDOW

    def _places_of(self, grams: np.ndarray) -> Iterator[np.ndarray]:
        firsts, ends = (np.searchsorted(self._grams, grams, side) for side in ("left", "right"))
        return (self._places[first:end] for first, end in zip(firsts, ends, strict=True) if end > first)


def _grams(letters: np.ndarray) -> np.ndarray:
    grams = np.zeros(max(0, len(letters) - _GRAM + 1), np.int64)
    for place in range(_GRAM):
        grams = grams * len(ALPHABET) + letters[place : place + len(grams)]
    return grams
