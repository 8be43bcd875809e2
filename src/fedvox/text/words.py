"""Where words begin and end, for scores, language models, lists of terms and a model's outputs alike."""

from collections.abc import Iterable

import regex

from fedvox.text.characters import JOINERS

_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")
_LETTER = "[ー" + "".join(rf"\p{{{script}}}" for script in _SCRIPTS) + "]"
UNSPACED = regex.compile(_LETTER)  # a character of a script that puts no spaces between words
_BREAK = regex.compile(rf"[^\p{{L}}\p{{M}}\p{{N}}'{JOINERS} ]")
_CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}ー、。，？！「」]"
_CJK_BREAK = regex.compile(rf"(?<={_CJK})\n(?={_CJK})")
# In a script without spaces, each character is a word, with the marks that follow it.
WRITTEN_WORD = regex.compile(
    rf"[\p{{Ps}}\p{{Pi}}]*{_LETTER}[\p{{M}}\p{{Po}}\p{{Pe}}\p{{Pf}}]*|(?:(?!{_LETTER})\S)+"
)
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


def join_words(parts: Iterable[str]) -> str:
    """With a space between two parts, unless Chinese or Japanese text meets there."""
    return _CJK_BREAK.sub("", "\n".join(parts)).replace("\n", " ")


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word of a written text starts and ends, with the punctuation that follows it."""
    spans: list[tuple[int, int]] = []
    for word in WRITTEN_WORD.finditer(text):
        if any(map(str.isalnum, word[0])):
            spans.append(word.span())
        elif spans:
            spans[-1] = spans[-1][0], word.end()
    return spans
