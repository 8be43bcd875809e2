"""Writing a language's letters in the alphabet that a model has."""

import unicodedata
from collections.abc import Collection, Iterator

import regex
from anyascii import anyascii

from fedvox.text.characters import JOINERS

# Arabic's and Hebrew's vowel and cantillation marks, which most writers leave out.
VOWEL_MARK = regex.compile(r"[\u064b-\u0652\u0670\u06d6-\u06ed\u0591-\u05c7]")
# Publishers' alphabets have either character of each pair for the same letter.
_TWINS = ("șş", "țţ", "یي", "کك", "'’", "'ʼ", "'׳", '״"')
_LATIN = regex.compile(r"\p{Latin}")
_ACCENTED_SCRIPT = regex.compile(r"[\p{Latin}\p{Greek}\p{Cyrillic}]")


class Spelling(dict[int, str]):
    """A table for `str.translate`, from any character to the nearest that `letters` can write, or to nothing.

    One script is never turned into another.
    """

    def __init__(self, letters: Collection[str]) -> None:
        self.letters = frozenset(letters)
        self[ord(" ")] = " "

    def __missing__(self, code: int) -> str:
        self[code] = next((each for each in _nearest(chr(code)) if self.letters.issuperset(each)), "")
        return self[code]


def is_optional(character: str) -> bool:
    """Whether a word is spelt well enough without it."""
    return character in JOINERS or bool(VOWEL_MARK.match(character))


def _nearest(character: str) -> Iterator[str]:
    yield character
    yield from (pair.replace(character, "") for pair in _TWINS if character in pair)
    yield (parts := unicodedata.normalize("NFD", character))
    yield character.casefold()  # ß as ss, and ς as σ
    if _ACCENTED_SCRIPT.match(character):
        yield from (unicodedata.normalize("NFC", parts[:end]) for end in range(len(parts) - 1, 0, -1))
    if _LATIN.match(character):
        yield anyascii(character).lower()
