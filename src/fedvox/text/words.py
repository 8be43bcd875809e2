"""Where words begin and end, for scores, language models, lists of terms and a model's outputs alike."""

from collections.abc import Iterable, Iterator
from itertools import pairwise, starmap

import regex

from fedvox.text.characters import JOINERS

_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")
_LETTER = "[ー" + "".join(rf"\p{{{script}}}" for script in _SCRIPTS) + "]"
UNSPACED = regex.compile(_LETTER)  # a character of a script that puts no spaces between words
_BREAK = regex.compile(rf"[^\p{{L}}\p{{M}}\p{{N}}'{JOINERS} ]")
_CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}ー、。，？！「」]"
_CJK_BREAK = regex.compile(rf"(?<={_CJK})\n(?={_CJK})")
_WORD = regex.compile(
    # A run of a script that spells its syllables with several letters, such as Thai. ICU finds its words.
    r"[\p{Ps}\p{Pi}]*(?P<run>\p{Line_Break=SA}[\p{Line_Break=SA}\p{M}]*)[\p{Po}\p{Pe}\p{Pf}]*|"
    # In other scripts without spaces each character is a word, with the marks and small kana that follow it.
    rf"[\p{{Ps}}\p{{Pi}}]*{_LETTER}[\p{{M}}\p{{Po}}\p{{Pe}}\p{{Pf}}\p{{Line_Break=CJ}}々]*|"
    rf"(?:(?!{_LETTER})\S)+"
)
# ICU parts a misspelt word anywhere. These are inside a syllable: after a vowel that is written first or a
# sign that stacks consonants, and before a mark, a vowel, or a consonant that is silent or closes a syllable.
_IN_SYLLABLE = regex.compile(
    r"(?<=[\p{Logical_Order_Exception}\u0e31\u0eb1\u1039\u17d2])|[\p{M}ะาำๅๆฯະາຳຽໆ]|"
    r".[ิุ]?[\u0e4c\u0ecc]|.\u1037?[\u103a\u17cb]"
)
_APOSTROPHES = str.maketrans("’ʼ׳", "'''")


def written_words(text: str) -> Iterator[slice]:
    """Where a text may be cut: its words with their punctuation, and punctuation that stands alone."""
    from icu4py.breakers import WordBreaker  # Only times and alignments need its dictionaries.

    for match in _WORD.finditer(text):
        breaks: list[int] = []
        if match["run"]:
            starts = (match.start("run") + start for start, _ in WordBreaker(match["run"], "und").segments())
            breaks = [at for at in list(starts)[1:] if not _IN_SYLLABLE.match(text, at)]
        yield from starmap(slice, pairwise([match.start(), *breaks, match.end()]))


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
    for word in written_words(text):
        if any(map(str.isalnum, text[word])):
            spans.append((word.start, word.stop))
        elif spans:
            spans[-1] = spans[-1][0], word.stop
    return spans
