"""Writing a transcript in the model's own style, where the corpus has no capitals or no punctuation.

The words are always the transcript's. Their case and punctuation are those of what the model hears in the
same clip, so the loss neither teaches it the corpus's typing nor spends a clipped gradient on style.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from fedvox.text.style import PUNCTUATION, SENTENCE_ENDS, Styled

_WORD = re.compile(rf"([¿¡]*)(\S+?)([{PUNCTUATION}]*)(?!\S)")
_SAME_NAME = 0.7  # the share of letters that two spellings of a name have in common, as Marc and Mark do


@dataclass
class _Word:
    opening: str  # Spanish has marks before a word.
    letters: str
    mark: str

    @property
    def ends_sentence(self) -> bool:
        return bool(self.mark) and self.mark[-1] in SENTENCE_ENDS


def restyled(transcript: Styled, heard: str) -> str:
    """Whatever was heard, it begins with a capital and ends a sentence, so the style cannot drift to none."""
    words, model = ([_Word(*parts) for parts in _WORD.findall(text)] for text in (transcript.text, heard))
    if not words:
        return ""
    for word in model:  # A run of marks would otherwise be its own target, and could only grow.
        word.opening, word.mark = word.opening[:1], word.mark[-1:]
    for at, heard_at in _counterparts(words, model):
        word, source = words[at], model[heard_at]
        if transcript.open_case and not heard.isupper():
            word.letters = _cased(
                word.letters, source.letters, not heard_at or model[heard_at - 1].ends_sentence
            )
        if transcript.open_punctuation:
            word.opening = word.opening or source.opening
        if not transcript.open_punctuation or word.mark or word is words[-1] or source is model[-1]:
            continue
        if not source.ends_sentence:
            word.mark = source.mark
        elif model[heard_at + 1].letters[0].isupper():
            word.mark = source.mark
            if transcript.open_case:
                words[at + 1].letters = _with_capital(words[at + 1].letters)
    if transcript.open_punctuation:
        words[-1].mark = model[-1].mark if model and model[-1].ends_sentence else transcript.full_stop
    return " ".join(word.opening + word.letters + word.mark for word in words)


def _counterparts(words: list[_Word], heard: list[_Word]) -> Iterator[tuple[int, int]]:
    """The places of the words that were heard, rightly or not. Misheard runs pair off from their ends."""
    ours, theirs = ([word.letters.casefold() for word in text] for text in (words, heard))
    for _, first, end, heard_first, heard_end in SequenceMatcher(None, ours, theirs, False).get_opcodes():
        for back in range(min(end - first, heard_end - heard_first), 0, -1):
            yield end - back, heard_end - back


def _cased(word: str, heard: str, begins_sentence: bool) -> str:
    """A capital that only begins the sentence that was heard says nothing of the word."""
    likeness = SequenceMatcher(None, word.lower(), heard.lower()).ratio()
    if likeness == 1 and heard[1:] != heard[1:].lower():
        return heard  # such as NASA or iPhone
    is_name = heard[0].isupper() and not begins_sentence and likeness > _SAME_NAME
    return _with_capital(word) if is_name else word


def _with_capital(word: str) -> str:
    return word[0].title() + word[1:]
