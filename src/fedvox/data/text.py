"""Bringing transcripts to the form in which they are learned and scored."""

import re
import unicodedata
from functools import cache

from anyascii import anyascii

PAPER_ALPHABET = " 'abcdefghijklmnopqrstuvwxyz-"
LANGUAGE_CODE = re.compile(r"[A-Za-z]{2,3}(?:[-_][A-Za-z0-9]+)*")

_PAPER_LANGUAGES = {"en", "fr", "de"}
_DOTLESS_I_LANGUAGES = {"tr", "az"}
_APOSTROPHES = "'’‘ʼ`´′＇"
_HYPHENS = "-‐‑"
_JOINERS = "\u200c\u200d"  # Invisible, but part of the spelling in Persian and in Indic scripts.
# Apostrophes, hyphens and joiners that are not alone between two characters of one word.
_LOOSE = re.compile(f"['{_JOINERS}-](?:['-]+|(?<![^ ].)|(?![^ ]))")
_PLAIN = re.compile("[a-z]++(?:[ '-][a-z]++)*+")


def normalise(text: str, language: str | None = "en") -> str:
    """Lower case, with no punctuation but the apostrophes and hyphens inside words. Idempotent.

    English, French and German are transliterated to `PAPER_ALPHABET`. Any other language, and None,
    keeps its script and its marks, in NFC. Digits always stay, so that they can be counted.
    """
    if _PLAIN.fullmatch(text):  # Opening a prepared manifest passes every row through here.
        return text
    text = unicodedata.normalize("NFC", text).translate(_spelling(language))
    loose = 1
    while loose:  # Removing one can leave its neighbour at the edge of a word.
        text, loose = _LOOSE.subn(" ", text)
    return unicodedata.normalize("NFC", " ".join(text.lower().split()))


def written_form(text: str, written: str | None, language: str | None) -> str:
    """A row's transcript with its capitals and punctuation. If someone has corrected `text`, that wins."""
    return written if written and normalise(written, language) == normalise(text, language) else text


class _Spelling(dict[int, str]):
    """A table for `str.translate` that works each character out when it is first met."""

    def __init__(self, language: str) -> None:
        self._transliterate = language in _PAPER_LANGUAGES
        self.update(dict.fromkeys(map(ord, _APOSTROPHES), "'") | dict.fromkeys(map(ord, _HYPHENS), "-"))
        self[ord("İ")] = "i"  # str.lower would add a combining dot.
        if language in _DOTLESS_I_LANGUAGES:
            self[ord("I")] = "ı"
        if not self._transliterate:
            self.update({ord(joiner): joiner for joiner in _JOINERS})

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category == "Cf" or "\ufe00" <= character <= "\ufe0f":  # Soft hyphens, variation selectors.
            spelling = ""
        elif category[0] not in "LMN":
            spelling = " "
        elif self._transliterate:
            spelling = re.sub("[^A-Za-z0-9'-]", " ", anyascii(character))
        else:
            spelling = character
        self[code] = spelling
        return spelling


@cache
def _spelling(language: str | None) -> _Spelling:
    return _Spelling(re.split("[-_]", language or "")[0].lower())
