"""Giving a transcript the capitals and the full stop that a model such as Whisper writes.

Many corpora are all in one case, or have no punctuation. That is how they were typed and not how the model
should write, so `Styled` says what a transcript leaves open, and the loss takes no side on it.
"""

import re
from dataclasses import dataclass

from fedvox.text.characters import DOTLESS_I_LANGUAGES

SENTENCE_ENDS = ".?!。？！।؟۔።։"
PUNCTUATION = SENTENCE_ENDS + ",;:…、，；：،¿¡"

_PUNCTUATED = re.compile(rf"[{PUNCTUATION}]\W*$")
_FULL_STOPS = {"ja": "。", "yue": "。", "zh": "。", "th": "", "lo": ""}


@dataclass(frozen=True)
class Styled:
    text: str
    open_case: bool  # The corpus does not say which words have a capital.
    open_punctuation: bool  # The corpus does not say where punctuation goes.
    full_stop: str = ""  # to follow `text`


def styled(written: str, language: str) -> Styled:
    """Add sentence case and a full stop if they are missing. It never looks at another user's text."""
    text = " ".join(written.split())
    open_case = text.isupper() or text.islower()
    # Judged by its end, because unpunctuated corpora still have the dots of numbers and abbreviations.
    open_punctuation = bool(text) and not _PUNCTUATED.search(text[-8:])
    if open_case:
        text = lowered(text, language)
        starts = r"^\W*\w" if open_punctuation else r"^\W*\w|[.?!] \W?\w"
        text = re.sub(starts, lambda start: start[0][:-1] + capitalised(start[0][-1], language), text)
        text = re.sub(r"\bi\b", "I", text) if language == "en" else text
    return Styled(text, open_case, open_punctuation, _FULL_STOPS.get(language, ".") * open_punctuation)


def lowered(text: str, language: str) -> str:
    return (text.replace("İ", "i").replace("I", "ı") if language in DOTLESS_I_LANGUAGES else text).lower()


def capitalised(word: str, language: str) -> str:
    """With its first letter in title case, which in Georgian is not the upper case."""
    dotted = language in DOTLESS_I_LANGUAGES and word.startswith("i")
    return "İ" + word[1:] if dotted else word.capitalize()
