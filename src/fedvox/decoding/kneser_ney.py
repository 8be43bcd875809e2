"""Estimating an n-gram model with interpolated, modified Kneser-Ney smoothing, as KenLM's lmplz does.

    p(w | h) = (c(hw) - D(c(hw))) / c(h*) + backoff(h) p(w | h without its first word)

backoff(h) is the mass that the discounts D took from h. Below the highest order, c counts the distinct words
that precede an n-gram, unless it starts a sentence. Unigrams are interpolated with the uniform distribution.
The method is Chen and Goodman's (1998).
"""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

UNKNOWN, START, END = "<unk>", "<s>", "</s>"

_START, _END = 1, 2  # their places in the vocabulary
_FALLBACK_DISCOUNTS = np.array([0, 0.5, 1, 1.5])  # by count, for a text too small to estimate them from


@dataclass
class NGrams:
    """Those of one order, a row for each."""

    contexts: np.ndarray  # the row, in the order below, of all but the last word
    words: np.ndarray  # the last word's place in the vocabulary
    probabilities: np.ndarray
    backoffs: np.ndarray  # 1 where no longer n-gram begins with this one


@dataclass
class _Counted:
    contexts: np.ndarray
    words: np.ndarray
    suffixes: np.ndarray  # the row, in the order below, of all but the first word
    counts: np.ndarray


def number_words(sentences: Iterable[Sequence[str]]) -> tuple[list[str], np.ndarray]:
    """The vocabulary, and the text as places in it, with START and END around each sentence."""
    places, text = {UNKNOWN: 0, START: _START, END: _END}, array("i")
    for sentence in sentences:
        text.extend([_START, *(places.setdefault(word, len(places)) for word in sentence), _END])
    return list(places), np.frombuffer(text, np.intc)


def estimate(text: np.ndarray, size: int, order: int) -> list[NGrams]:
    """Each order's n-grams, from unigrams up, for a text and the `size` of its vocabulary."""
    tables: list[NGrams] = []
    below = np.array([1 / (size - 1)])  # START is never predicted.
    for counted in _count(text, size, order):
        taken = _discounts(counted.counts)[np.minimum(counted.counts, 3)]
        totals = np.bincount(counted.contexts, counted.counts, len(below))
        freed = np.bincount(counted.contexts, taken, len(below))
        backoffs = np.divide(freed, totals, out=np.ones(len(below)), where=totals > 0)
        if tables:
            tables[-1].backoffs = backoffs
        own = (counted.counts - taken) / totals[counted.contexts]
        below = own + backoffs[counted.contexts] * below[counted.suffixes]
        tables.append(NGrams(counted.contexts, counted.words, below, np.ones(len(below))))
    tables[0].probabilities[_START] = 1  # as lmplz writes it
    return tables


def _count(text: np.ndarray, size: int, order: int) -> list[_Counted]:
    """The n-grams of each order, with the counts that Kneser-Ney uses."""
    nothing = np.zeros(size, np.int64)
    tables = [_Counted(nothing, np.arange(size), nothing, np.bincount(text, minlength=size))]
    tables[0].counts[_START] = 0
    # For each n-gram of the last table as it occurs in the text: where it ends, and its row.
    ends, rows = np.arange(len(text)), text.astype(np.int64)
    while len(tables) < order:
        goes_on = np.flatnonzero(text[ends] != _END)
        ends, suffixes = ends[goes_on] + 1, rows[goes_on + 1]
        keys, first, rows, counts = np.unique(
            rows[goes_on] * size + text[ends], return_index=True, return_inverse=True, return_counts=True
        )
        shorter, longer = tables[-1], _Counted(keys // size, keys % size, suffixes[first], counts)
        preceding = np.bincount(longer.suffixes, minlength=len(shorter.counts))
        shorter.counts = np.where(preceding, preceding, shorter.counts)  # Nothing precedes START.
        tables.append(longer)
    return tables


def _discounts(counts: np.ndarray) -> np.ndarray:
    """What is taken from a count of 0, 1, 2, and 3 or more: D(k) = k - (k + 1) Y n(k + 1) / n(k)."""
    n, k = np.bincount(np.minimum(counts, 5), minlength=6), np.arange(1, 4)
    if not n[k].all():
        return _FALLBACK_DISCOUNTS
    found = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
    return np.array([0, *found]) if (found > 0).all() else _FALLBACK_DISCOUNTS
