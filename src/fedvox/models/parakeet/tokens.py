"""Parakeet's tokenizer. It has no tokens for bytes, so some text cannot be written in it."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from fedvox.text.spelling import Spelling, is_optional

_WORD_START = "▁"  # SentencePiece's mark
_CONTROL = re.compile(r"<.+>")  # such as <unk> and <|nospeech|>
_NEAREST_MARKS = str.maketrans({";": ",", "—": " ", "–": " ", "‘": "'"})


class ParakeetTokens:
    def __init__(self, tokenizer: Any, blank: int) -> None:
        self._tokenizer, self.blank = tokenizer, blank
        self._pieces = {
            number: piece.replace(_WORD_START, " ")
            for piece, number in tokenizer.get_vocab().items()
            if number != blank and not _CONTROL.fullmatch(piece)
        }
        self._spelling = Spelling("".join(self._pieces.values()))

    def can_write(self, text: str) -> bool:
        """Whether it has each letter and digit, or one near it. Punctuation that it lacks is left out."""
        needed = (sign for sign in unicodedata.normalize("NFKC", text) if sign.isalnum())
        return all(self._spelling[ord(sign)] or is_optional(sign) for sign in needed)

    def encode(self, text: str) -> list[int]:
        """No text becomes a control token, even if it spells one."""
        words = " ".join(unicodedata.normalize("NFKC", text).translate(_NEAREST_MARKS).split())
        spelt = " ".join(words.translate(self._spelling).split())
        tokens = self._tokenizer.encode(spelt, add_special_tokens=False) if spelt else []
        return [token for token in tokens if token in self._pieces]

    def text(self, tokens: Sequence[int]) -> str:
        return "".join(self._pieces.get(token, "") for token in tokens).strip()
