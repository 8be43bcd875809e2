"""Giving a transcript the capitals and the full stop that a model such as Whisper writes.

Many corpora are all in one case, or have no punctuation. That is how they were typed and not how the model
should write, so `Styled` says what a transcript leaves open, and the loss takes no side on it.
"""

import re
from dataclasses import dataclass

SENTENCE_ENDS = ".?!。？！।؟"
PUNCTUATION = SENTENCE_ENDS + ",;:…、，；：،¿¡"

_MARK = re.compile(rf"[{PUNCTUATION}](?!\d)")  # not the point or the comma in a number
_FULL_STOPS = {"ja": "。", "yue": "。", "zh": "。"}


@dataclass(frozen=True)
class Styled:
    text: str
    open_case: bool  # The corpus does not say which words have a capital.
    open_punctuation: bool  # The corpus has no punctuation, and the last character is ours.


def styled(written: str, language: str) -> Styled:
    """Add sentence case and a full stop if they are missing. It never looks at another user's text."""
    text = " ".join(written.split())
    open_case = text.isupper() or text.islower()
    open_punctuation = bool(text) and not _MARK.search(text)
    if open_case:
        text = text.replace("İ", "i").replace("I", "ı") if language in ("tr", "az") else text
        text = re.sub(r"(?:^\W*|[.?!] \W*)\w", lambda start: start[0].upper(), text.lower())
        text = re.sub(r"\bi\b", "I", text) if language == "en" else text
    return Styled(text + _FULL_STOPS.get(language, ".") * open_punctuation, open_case, open_punctuation)
