"""A pretrained CTC model's outputs, through its tokenizer."""

from typing import Any

from fedvox.data.text import normalise
from fedvox.speech.objectives.ctc import Symbols

WORD_END = " "  # ends each token of a head that writes whole words


class CtcTokens(Symbols):
    """The blank is the pad token, wherever it stands. Many alphabets are upper case, with | for a space."""

    def __init__(self, tokenizer: Any, blank: int) -> None:
        self._tokenizer = tokenizer
        tokens = tokenizer.get_vocab()
        self._space = tokens.get(getattr(tokenizer, "word_delimiter_token", None))
        self._silent = set(tokenizer.all_special_ids) - {self._space}
        written = {token: n for token, n in tokens.items() if n not in self._silent and n != self._space}
        # Where there are both cases of a letter, the lower sorts last and wins.
        self._letters = {token.lower(): n for token, n in sorted(written.items())} | {" ": self._space}
        self._upper = "".join(written).isupper()
        known = {each for each in "".join(written).lower() if each in "'-" or normalise(each, None) == each}
        super().__init__("".join(sorted(known | {" "})))
        self.blank = blank
        self.words = {
            token.strip(): n for token, n in written.items() if token.strip() + WORD_END == token != " "
        }

    def encode(self, text: str) -> list[int]:
        """What the model cannot write is left out."""
        if self.words:
            return [self.words[word] for word in text.split() if word in self.words]
        words = "".join(symbol for symbol in text if symbol in self.alphabet).split()
        if (
            self._space is not None
        ):  # wav2vec 2.0 was trained to end every word with a space, the last one too.
            return [self._letters[each] for word in words for each in word + " " if each in self._letters]
        text = " ".join(words)
        pieces = self._tokenizer(text.upper() if self._upper else text, add_special_tokens=False).input_ids
        return [number for number in pieces if number not in self._silent]

    def text(self, numbers: list[int], language: str | None) -> str:
        # The path is collapsed already. Collapsing again would make one letter of a double.
        written = self._tokenizer.decode([n for n in numbers if n not in self._silent], group_tokens=False)
        return normalise(written, language)
