"""Where words begin and end, for a language model's text, a list of terms and a model's outputs alike."""

import regex

from fedvox.data.text.characters import JOINERS
from fedvox.speech.scoring import UNSPACED

_BREAK = regex.compile(rf"[^\p{{L}}\p{{M}}\p{{N}}'{JOINERS} ]")
_APOSTROPHES = str.maketrans("’ʼ׳", "'''")


def spaced(text: str) -> str:
    """With a space for each break between words.

    A hyphen is a break, so that one language model serves models with and without that symbol. In a script
    without spaces each character is a word, as it is in scoring.
    """
    if text.isascii():
        return _BREAK.sub(" ", text)
    return UNSPACED.sub(r" \g<0> ", _BREAK.sub(" ", text.translate(_APOSTROPHES)))
