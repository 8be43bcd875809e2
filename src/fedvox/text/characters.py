"""What becomes of each character of a transcript, and the paper's alphabet."""

import re
import unicodedata

from anyascii import anyascii

PAPER_ALPHABET = " 'abcdefghijklmnopqrstuvwxyz-"
PAPER_LANGUAGES = ("en", "fr", "de")
DOTLESS_I_LANGUAGES = ("tr", "az")
JOINERS = "\u200c\u200d"  # Invisible, but part of the spelling in Persian and in Indic scripts.
PLAIN = re.compile("[a-z]++(?:[ '-][a-z]++)*")

_APOSTROPHES = "'’‘ʼ`´′＇"
_HYPHENS = "-‐‑"
# Apostrophes, hyphens and joiners that are not alone between two characters of one word.
LOOSE = re.compile(f"['{JOINERS}-](?:['-]+|(?<![^ ].)|(?![^ ]))")


def to_paper_alphabet(text: str) -> str:
    """Lower case and transliterated to a-z, with digits and the apostrophes and hyphens inside words."""
    return tidy(unicodedata.normalize("NFC", text).translate(_TRANSLITERATED), LOOSE)


def is_word_character(character: str) -> bool:
    """Whether it is a letter, a mark or a digit that is in lower case and NFC."""
    return tidy(character.translate(_IN_OWN_SCRIPT), LOOSE) == character


def tidy(text: str, loose: re.Pattern[str]) -> str:
    """Lower case and NFC, with single spaces in place of all that is `loose`."""
    found = 1
    while found:  # Removing one can leave its neighbour at the edge of a word.
        text, found = loose.subn(" ", text)
    return unicodedata.normalize("NFC", " ".join(text.lower().split()))


class Characters(dict[int, str]):
    """A table for `str.translate` that works each character out when it is first met."""

    def __init__(self, transliterate: bool, dotless_i: bool) -> None:
        self._transliterate = transliterate
        self.update(dict.fromkeys(map(ord, _APOSTROPHES), "'") | dict.fromkeys(map(ord, _HYPHENS), "-"))
        self[ord("İ")] = "i"  # str.lower would add a combining dot.
        if dotless_i:
            self[ord("I")] = "ı"
        if not transliterate:
            self.update({ord(joiner): joiner for joiner in JOINERS})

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


_TRANSLITERATED = Characters(transliterate=True, dotless_i=False)
_IN_OWN_SCRIPT = Characters(transliterate=False, dotless_i=False)
