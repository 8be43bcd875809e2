"""ARPA files: writing an n-gram model, and reading any tool's."""

import gzip
import math
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from fedvox.decoding.kneser_ney import END, START, UNKNOWN, NGrams
from fedvox.decoding.settings import ORDERS
from fedvox.errors import FedvoxError
from fedvox.progress import ProgressLines
from fedvox.text.lines import read_lines

_LN_10 = math.log(10)
_ROWS_AT_ONCE = 100_000
_UNLISTED = -100  # The score that KenLM gives <unk> if the file has none.
_HEADER_LINES = 1000
_KENLM_BINARY = b"mmap lm "
_COUNT = re.compile(r"\s*ngram\s+\d+\s*=\s*(\d{1,18})\s*")
_CURE = "Give --lm a whole ARPA file, such as `fedvox lm TEXT --out FILE.arpa` writes."


def write_arpa(path: Path, vocabulary: Sequence[str], tables: Sequence[NGrams]) -> None:
    """Write the file, with gzip if its name ends in .gz."""
    opener, progress = gzip.open if path.suffix == ".gz" else open, ProgressLines()
    spelt = np.array(vocabulary, object)
    with opener(path, "wt", encoding="utf-8", newline="\n") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {order}={len(table.words)}\n" for order, table in enumerate(tables, 1))
        for order, table in enumerate(tables, 1):
            file.write(f"\n\\{order}-grams:\n")
            line = "{:.6f}\t" + " ".join(["{}"] * order) + "\t{:.6f}" * (order < len(tables)) + "\n"
            for first in range(0, len(table.words), _ROWS_AT_ONCE):
                progress.update(f"Writing {order}-grams: {first:,} of {len(table.words):,}")
                rows = np.arange(first, min(first + _ROWS_AT_ONCE, len(table.words)))
                scores, backoffs = np.log10([table.probabilities[rows], table.backoffs[rows]]).tolist()
                words = []
                for each in reversed(tables[:order]):
                    words.append(spelt[each.words[rows]])
                    rows = each.contexts[rows]
                file.writelines(map(line.format, scores, *reversed(words), backoffs))
        file.write("\n\\end\\\n")


class NGramModel:
    """A word is its place in `words`. Probabilities are natural logarithms.

    As in KenLM, an n-gram is kept only as a 64-bit hash of its words, so each takes 16 bytes.
    """

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise FedvoxError(f"There is no file {path}. {_CURE}")
        with path.open("rb") as file:
            if file.read(len(_KENLM_BINARY)) == _KENLM_BINARY:
                raise FedvoxError(
                    f"{path} is in KenLM's binary format. Give the ARPA file that it was built from."
                )
        progress, self._spellings = ProgressLines(), list[bytes]()
        hashes, scores, backoffs = array("q"), array("f"), array("f")
        lines = enumerate(read_lines(path), 1)
        self.order = len(counts := _read_counts(path, lines))
        for words, score, backoff in _read_ngrams(path, lines, counts):
            if len(words) == 1:
                self._spellings += words
            hashes.append(hash(words))
            scores.append(score)
            backoffs.append(backoff)
            if not len(hashes) % _ROWS_AT_ONCE:
                progress.update(f"Reading {path}: {len(hashes):,} n-grams")
        self.words = [spelling.decode() for spelling in self._spellings]
        self.unigrams = [score * _LN_10 for score in scores[: len(self.words)]]
        if START not in self.words or END not in self.words:
            raise FedvoxError(
                f"{path} lacks {START} or {END}. Build it again, with marks around each sentence."
            )
        if UNKNOWN not in self.words:
            self.words.append(UNKNOWN)
            self._spellings.append(UNKNOWN.encode())
            self.unigrams.append(-math.inf)
        self.start, self.end, self.unknown = map(self.words.index, (START, END, UNKNOWN))
        rows = np.argsort(hashes)
        self._hashes, self._scores, self._backoffs = (
            np.asarray(column)[rows].data for column in (hashes, scores, backoffs)
        )

    def log_probability(self, history: Sequence[int], word: int) -> float:
        """That of the longest listed n-gram, plus the back-off weights of the longer histories."""
        words, backoff = tuple(self._spellings[place] for place in (*history, word)[-self.order :]), 0.0
        while words and (row := self._row(words)) is None:
            if (context := self._row(words[:-1])) is not None:
                backoff += self._backoffs[context]
            words = words[1:]
        return (backoff + (_UNLISTED if row is None else self._scores[row])) * _LN_10

    def _row(self, words: tuple[bytes, ...]) -> int | None:
        row = bisect_left(self._hashes, key := hash(words))
        return row if row < len(self._hashes) and self._hashes[row] == key else None


def _read_counts(path: Path, lines: Iterator[tuple[int, str]]) -> list[int]:
    """The number of n-grams of each order, as the header states it. `lines` is left at the first unigram."""
    header = takewhile(lambda line: line.strip() != "\\1-grams:", (line for _, line in lines))
    counts = [int(found[1]) for found in map(_COUNT.fullmatch, islice(header, _HEADER_LINES)) if found]
    if not counts:
        raise FedvoxError(f"{path} is not an ARPA file: it has no counts of n-grams. {_CURE}")
    if len(counts) not in ORDERS:
        raise FedvoxError(
            f"{path} has order {len(counts)}. Use a model of order {ORDERS[0]} to {ORDERS[-1]}."
        )
    return counts


def _read_ngrams(
    path: Path, lines: Iterator[tuple[int, str]], counts: list[int]
) -> Iterator[tuple[tuple[bytes, ...], float, float]]:
    """(words, probability, back-off weight), both as logarithms to base 10, from the unigrams up."""
    order, found = 1, [0]
    for number, line in lines:
        # Bytes are split only at ASCII white space. Other kinds may be part of a word.
        if not (fields := line.encode().split()):
            continue
        if fields[0] == b"\\end\\":
            if found == counts:
                return
            break
        if fields[0].startswith(b"\\"):
            order += 1
            found.append(0)
            continue
        try:
            score, backoff = float(fields[0]), float(fields[-1]) if len(fields) > order + 1 else 0.0
        except ValueError:
            score = backoff = math.nan
        if not (score < 1 and backoff < math.inf and order < len(fields) <= order + 2):
            raise FedvoxError(f"{path}, line {number} is not a score and a {order}-gram. {_CURE}")
        found[-1] += 1
        # Some tools round a probability to just above 1.
        yield tuple(fields[1 : order + 1]), 0.0 if score > 0 else score, backoff
    raise FedvoxError(f"{path} is cut short, or does not hold the n-grams that its header counts. {_CURE}")
