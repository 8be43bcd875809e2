"""A pretrained model's outputs, through its tokenizer."""

from functools import lru_cache
from typing import Any

from fedvox.data.text import normalise
from fedvox.speech.ctc import Symbols

WORD_END = " "  # ends each token of a head that writes whole words


class Tokens(Symbols):
    """The blank is the pad token, wherever it stands. Many alphabets are upper case, with | for a space."""

    def __init__(self, tokenizer: Any, blank: int) -> None:
        self._tokenizer = tokenizer
        self._space = getattr(tokenizer, "word_delimiter_token_id", None)
        self._silent = set(tokenizer.all_special_ids) - {self._space}
        written = {token: n for token, n in tokenizer.get_vocab().items() if n not in self._silent}
        self.words = {token.strip(): n for token, n in written.items() if token.endswith(WORD_END)}
        letters = "".join(token for token, number in written.items() if number != self._space)
        self._upper = letters.isupper()
        known = {each for each in letters.lower() if each in "'-" or normalise(each, None) == each}
        super().__init__("".join(sorted(known | {" "})))
        self.blank = blank
        self._encoded = lru_cache(1 << 16)(self._encode)  # A tokenizer is slower than a small model's step.

    def encode(self, text: str) -> list[int]:
        """What the model cannot write is left out."""
        return self._encoded(text)

    def text(self, numbers: list[int], language: str | None) -> str:
        # The path is collapsed already. Collapsing again would make one letter of a double.
        written = self._tokenizer.decode([n for n in numbers if n not in self._silent], group_tokens=False)
        return normalise(written, language)

    def _encode(self, text: str) -> list[int]:
        if self.words:
            return [self.words[word] for word in text.split() if word in self.words]
        text = " ".join("".join(symbol for symbol in text if symbol in self.alphabet).split())
        numbers = self._tokenizer(text.upper() if self._upper else text, add_special_tokens=False).input_ids
        # wav2vec 2.0 was trained to end every word with a space, the last one too.
        return [n for n in [*numbers, self._space] if n is not None and n not in self._silent]
