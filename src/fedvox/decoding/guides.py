"""Scoring a CTC hypothesis a character at a time: by a language model, and by the terms that it holds."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from fedvox.decoding import settings
from fedvox.decoding.arpa import NGramModel
from fedvox.decoding.settings import Guidance, stated_or
from fedvox.decoding.sources import TermNode, read_terms, writable_forms
from fedvox.errors import FedvoxError

# A text's words as the model would spell them, or none if it cannot.
Spell = Callable[[str], list[str]]

LETTER_PENALTY = 1.0  # from the log probability of an unknown word, for each of its letters
TERM_LOG_PROBABILITY = -14.0  # of a term's word that the language model lacks: about one in a million
_CACHED = 1 << 17


class Guide(Protocol):
    """A state holds all that matters to later scores, so of two hypotheses in one state the worse can go."""

    start: Any

    def read(self, state: Any, character: str) -> tuple[Any, float]:
        """The next state and the change in score. A space ends a word, and may be repeated."""

    def finish(self, state: Any) -> float:
        """The change in score if the transcript ends here, after a space."""


def ctc_guides(guidance: Guidance, spell: Spell) -> list[Guide]:
    guides: list[Guide] = []
    terms: list[list[str]] = []
    if guidance.boost is not None:
        listed = read_terms(Path(guidance.boost).expanduser())
        terms = writable_forms({term: spell(term) for term in listed}, guidance.boost)
        guides.append(TermGuide(terms, stated_or(guidance.boost_weight, settings.CTC_BOOST_WEIGHT)))
    if guidance.lm is not None:
        lexicon = Lexicon(Path(guidance.lm).expanduser(), spell, (word for term in terms for word in term))
        guides.append(LanguageModelGuide(lexicon, guidance))
    return guides


class TermGuide:
    """Each occurrence of a term as whole words earns `weight` for each letter.

    A state is the nodes of the terms that are under way.
    """

    def __init__(self, terms: Iterable[Sequence[str]], weight: float) -> None:
        self._root = TermNode()
        for words in terms:
            self._root.add(" ".join(words), weight * sum(map(len, words)))
        self.start = (self._root,)

    def read(self, state: tuple[TermNode, ...], character: str) -> tuple[tuple[TermNode, ...], float]:
        nodes, earned = tuple(node.children[character] for node in state if character in node.children), 0.0
        if character == " ":
            if self._root in state:
                return state, 0.0
            nodes, earned = (*nodes, self._root), sum(node.bonus or 0 for node in state)
        return nodes, earned + _advance(nodes) - _advance(state)

    def finish(self, state: tuple[TermNode, ...]) -> float:
        return -_advance(state)


def _advance(nodes: tuple[TermNode, ...]) -> float:
    return max([node.advance for node in nodes]) if nodes else 0.0


class Lexicon:
    """A language model's words as the speech model spells them, whatever their case and accents."""

    def __init__(self, path: Path, spell: Spell, extra: Iterable[str] = ()) -> None:
        self.model = model = NGramModel(path)
        # By spelling: the word in the language model, and its log probability with no history.
        self._entries: dict[str, tuple[int, float]] = {}
        for word in np.argsort(model.unigrams).tolist():  # Of two with one spelling, the likelier wins.
            if len(spelt := spell(model.words[word])) == 1:
                self._entries[spelt[0]] = word, model.unigrams[word]
        if not self._entries:
            raise FedvoxError(
                f"The model cannot write any word of {path}. Use a language model of the model's language "
                "and script."
            )
        self._entries = dict.fromkeys(extra, (model.unknown, TERM_LOG_PROBABILITY)) | self._entries
        self._sorted = sorted(self._entries)
        self._unigrams = np.array([self._entries[each][1] for each in self._sorted])
        self.best_completion = lru_cache(_CACHED)(self._best_completion)
        self.log_probability = lru_cache(_CACHED)(self._log_probability)

    def find(self, spelling: str) -> tuple[int, float] | None:
        return self._entries.get(spelling)

    def _best_completion(self, letters: str) -> float | None:
        """The log probability, with no history, of the likeliest word that begins so."""
        first, last = bisect_left(self._sorted, letters), bisect_left(self._sorted, letters + "\U0010ffff")
        return float(self._unigrams[first:last].max()) if first < last else None

    def _log_probability(self, history: tuple[int, ...], word: int) -> float:
        """For an unknown word, only how much this history changes it. Tools disagree on the rest."""
        found = self.model.log_probability(history, word)
        return found - self.model.log_probability((), word) if word == self.model.unknown else found


# The last words, and the letters of the word under way: None once no known word begins with them.
_Place = tuple[tuple[int, ...], str | None]


class LanguageModelGuide:
    """A transcript scores lm_weight x its log probability + word_bonus x its number of words.

    Any spelling is allowed. An unfinished word is scored as its likeliest completion, so that hypotheses
    within a word compare fairly with those between words.
    """

    def __init__(self, lexicon: Lexicon, guidance: Guidance) -> None:
        self._lexicon, self._model = lexicon, lexicon.model
        self._weight = stated_or(guidance.lm_weight, settings.LM_WEIGHT)
        self._bonus = stated_or(guidance.word_bonus, settings.WORD_BONUS)
        self._penalty = stated_or(guidance.unknown_penalty, settings.UNKNOWN_PENALTY)
        self.start: _Place = (self._model.start,), ""

    def read(self, state: _Place, character: str) -> tuple[_Place, float]:
        history, letters = state
        if character == " ":
            return (state, 0.0) if letters == "" else self._end_word(history, letters)
        if letters is None:
            return state, -self._weight * LETTER_PENALTY
        longer = letters + character
        change = self._weight * (self._estimate(longer) - self._estimate(letters))
        known = self._lexicon.best_completion(longer) is not None
        return (history, longer if known else None), change + (0.0 if letters else self._bonus)

    def finish(self, state: _Place) -> float:
        return self._weight * self._lexicon.log_probability(state[0], self._model.end)

    def _end_word(self, history: tuple[int, ...], letters: str | None) -> tuple[_Place, float]:
        word, change = self._model.unknown, 0.0
        if letters is not None:
            word, alone = self._lexicon.find(letters) or (word, self._unknown(letters))
            change = (alone if word == self._model.unknown else 0.0) - self._estimate(letters)
        change += self._lexicon.log_probability(history, word)
        return ((*history, word)[1 - self._model.order :], ""), self._weight * change

    def _estimate(self, letters: str) -> float:
        if not letters:
            return 0.0
        best, unknown = self._lexicon.best_completion(letters), self._unknown(letters)
        return unknown if best is None or best < unknown else best

    def _unknown(self, letters: str) -> float:
        return -self._penalty - LETTER_PENALTY * len(letters)
