"""A pretrained CTC model's outputs, through its tokenizer."""

from functools import cached_property
from typing import Any

from fedvox.models.core.symbols import Symbols
from fedvox.text import normalise
from fedvox.text.characters import is_word_character
from fedvox.text.spelling import Spelling
from fedvox.text.words import spaced

WORD_END = " "  # ends each token of a head that writes whole words


class CtcTokens(Symbols):
    """The blank is the pad token, wherever it stands. Many alphabets are upper case, with | for a space."""

    def __init__(self, tokenizer: Any, config: Any) -> None:
        self._tokenizer, listed = tokenizer, tokenizer.get_vocab()
        # A tokenizer appends the special tokens that its vocabulary lacks, and the head has no rows for them.
        tokens = {token: n for token, n in listed.items() if n < config.vocab_size}
        delimiter = getattr(tokenizer, "word_delimiter_token", None)
        self._by_letter = delimiter in listed  # Otherwise the tokens are pieces of words.
        space = tokens.get(delimiter, tokens.get(" "))
        blank = tokens.get(tokenizer.pad_token, config.pad_token_id)
        if blank is None or not 0 <= blank < config.vocab_size:
            raise ValueError("neither its tokenizer nor its config.json names an output as the pad token")
        silent = {*tokenizer.all_special_ids, blank, space}
        written = {token: n for token, n in tokens.items() if n not in silent}
        self._spoken = {*written.values(), space}
        self._upper = "".join(written).replace("ß", "").isupper()
        self._dotless_i = self._upper and "İ" in written  # In Turkish capitals, I stands for ı.
        cases = str.maketrans("Iİ", "ıi") if self._dotless_i else {}
        # Where there are both cases of a letter, the lower sorts last and wins.
        self._lowered = {n: token.translate(cases).lower() for token, n in sorted(written.items())}
        self._letters = {token: n for n, token in self._lowered.items()}
        known = {each for each in "".join(self._letters) if each in "'-" or is_word_character(each)}
        super().__init__("".join(sorted(known if self._by_letter and space is None else known | {" "})))
        self.blank, self.space = blank, space
        self.words = {
            token.strip(): n for token, n in written.items() if token.strip() + WORD_END == token != " "
        }
        if self._by_letter and not self.words:  # `alphabet` leaves out punctuation, such as the dot of l·l.
            self.spelling = Spelling([*self._letters, *" " * (space is not None)])

    def folded(self, text: str, language: str | None) -> str:
        in_capitals = self._upper and "ß" not in self._letters  # Then SS is how it is written.
        return super().folded(text.replace("ß", "ss") if in_capitals else text, language)

    @cached_property
    def pieces(self) -> dict[int, str]:
        # A piece that begins a word has a mark for the space before it, which `spaced` takes for a break.
        found = {n: spaced(token) for n, token in self._lowered.items()}
        return found if self.space is None else found | {self.space: " "}

    def rows(self, whole_words: bool) -> dict[str, int]:
        """The outputs that a new head of words, or of letters, can keep, under its names for them."""
        if not self._by_letter or whole_words != bool(self.words):
            return {}
        if whole_words:
            return {word + WORD_END: n for word, n in self.words.items()} | {"<pad>": self.blank}
        return self._letters | {"<pad>": self.blank} | ({} if self.space is None else {"|": self.space})

    def encode(self, text: str) -> list[int]:
        """What the model cannot come near is left out."""
        if self.words:
            return [self.words[word] for word in map(self.listed_form, text.split()) if word in self.words]
        words = text.translate(self.spelling).split()
        if self._by_letter:  # wav2vec 2.0 was trained to end every word with a space, the last one too.
            end = [] if self.space is None else [self.space]
            return [n for word in words for n in (*(self._letters[each] for each in word), *end)]
        text = " ".join(words)
        pieces = self._tokenizer(text.upper() if self._upper else text, add_special_tokens=False).input_ids
        return [number for number in pieces if number in self._spoken]

    def text(self, numbers: list[int], language: str | None) -> str:
        # The path is collapsed already. Collapsing again would make one letter of a double.
        written = self._tokenizer.decode([n for n in numbers if n in self._spoken], group_tokens=False)
        return normalise(written, "tr" if self._dotless_i else language)
