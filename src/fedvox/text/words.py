"""Where words begin and end, for scores, language models, lists of terms and a model's outputs alike."""

import regex

from fedvox.text.characters import JOINERS

_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")
_LETTER = "[ー" + "".join(rf"\p{{{script}}}" for script in _SCRIPTS) + "]"
UNSPACED = regex.compile(_LETTER)  # a character of a script that puts no spaces between words
_BREAK = regex.compile(rf"[^\p{{L}}\p{{M}}\p{{N}}'{JOINERS} ]")
_APOSTROPHES = str.maketrans("’ʼ׳", "'''")


def as_words(text: str) -> str:
    """With one space between the words that are scored. In a script without spaces each character is one."""
    return " ".join(UNSPACED.sub(r" \g<0> ", text).split())


def spaced(text: str) -> str:
    """With a space for each break between words.

    A hyphen is a break, so that one language model serves models with and without that symbol. In a script
    without spaces each character is a word, as it is in scoring.
    """
    if text.isascii():
        return _BREAK.sub(" ", text)
    return UNSPACED.sub(r" \g<0> ", _BREAK.sub(" ", text.translate(_APOSTROPHES)))
