"""What the outputs of a CTC model stand for, and how a transcript is spelt in them."""

import re
from collections import Counter
from collections.abc import Collection
from functools import cached_property

from fedvox.errors import FedvoxError, log, summarised
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.transcriber import Orthography
from fedvox.text import PAPER_ALPHABET, normalise
from fedvox.text.characters import to_paper_alphabet
from fedvox.text.language import language_code
from fedvox.text.normalising import NUMBER_MARKS
from fedvox.text.numbers import NUMERAL, spell_numbers
from fedvox.text.spelling import Spelling, is_optional
from fedvox.text.words import spaced

_NUMBER_MARK = re.compile(f"[{NUMBER_MARKS}]")


class Symbols(Orthography):
    """The characters of an alphabet, and then the blank."""

    def __init__(self, alphabet: str) -> None:
        self.alphabet, self.blank = alphabet, len(alphabet)
        self.space = alphabet.index(" ") if " " in alphabet else None  # the output that ends a word
        self.words: dict[str, int] = {}  # the outputs of a head that writes whole words
        self.spelling = Spelling(alphabet)
        self._like_the_papers = set(alphabet) <= set(PAPER_ALPHABET + "0123456789")

    def encode(self, text: str) -> list[int]:
        """Symbol numbers with a space at each end. What the alphabet cannot come near is left out."""
        words = text.translate(self.spelling).split()
        return [self.alphabet.index(symbol) for symbol in " ".join(["", *words, ""])]

    def text(self, numbers: list[int], language: str | None) -> str:
        """What symbols spell, in the form of a manifest of that language."""
        return " ".join("".join(self.alphabet[number] for number in numbers).split())

    @cached_property
    def pieces(self) -> dict[int, str]:
        """The text that each output adds to a transcript, in lower case, with a space between words."""
        return dict(enumerate(map(spaced, self.alphabet)))

    def spelt_words(self, text: str, language: str | None) -> list[str]:
        """Any text's words as `pieces` would spell them, or none if one of them cannot be written."""
        listed = self.listed_form(self.folded(normalise(text, language), language))
        if not listed.isascii():
            listed = "".join(each for each in listed if each in self._writable or not is_optional(each))
        words = spaced(listed).split()
        return words if self._writable.issuperset(words if self.words else "".join(words)) else []

    @cached_property
    def _writable(self) -> set[str]:
        """The words of a head that writes whole words, and otherwise the letters."""
        return {each for piece in self.pieces.values() for each in (piece.split() if self.words else piece)}

    def listed_form(self, word: str) -> str:
        """How a vocabulary would have the word: respelt, but with no letter left out."""
        return "".join(self.spelling[ord(each)] or each for each in word)

    def spoken(self, utterance: Utterance) -> str | None:
        """Its text, with words for numbers that these symbols cannot write. None if those are in doubt."""
        text, letters = utterance.text, self.spelling.letters
        if not NUMERAL.search(text) or letters.issuperset(NUMERAL.findall(text) + _NUMBER_MARK.findall(text)):
            return text
        spelt = spell_numbers(utterance.written or text, utterance.language)
        if spelt is None:
            return None
        # Without a hyphen to write, twenty-one is two words.
        return normalise(spelt if "-" in letters else spelt.replace("-", " "), utterance.language)

    def plain_text(self, transcript: str, language: str | None) -> str:
        return transcript

    def reference(self, utterance: Utterance) -> str:
        return self.spoken(utterance) or utterance.text

    def transliterates(self, language: str | None) -> bool:
        """Whether this is the paper's case: French or German, in an alphabet of a-z."""
        return self._like_the_papers and language_code(language) in ("fr", "de")

    def folded(self, text: str, language: str | None) -> str:
        return to_paper_alphabet(text) if self.transliterates(language) and not text.isascii() else text

    def check_text(self, manifest: Manifest) -> None:
        """Say what is respelt and what is left out, and refuse a manifest that holds little else."""
        if self.words:  # An even sample tells whether they fit. Reading a million rows would be slow.
            rows = range(0, len(manifest), max(1, len(manifest) // 20_000))
            texts = (self.spoken(manifest[row]) or "" for row in rows)
            words = Counter(word for text in texts for word in text.split())
            known = {word for word in words if self.listed_form(word) in self.words}
            where = f"words in {len(rows):,} rows of {manifest.path} are outside the vocabulary"
            spoken = [
                [self.listed_form(word) in self.words for word in text.split()] for text in _texts(manifest)
            ]
            _check_known(words, known, spoken, where, "State a model.vocabulary that fits.")
            return
        counts = manifest.characters
        lacking = [each for each, _ in counts.most_common() if each not in self.spelling.letters]
        nearest = {each: self.folded(each, manifest.language).translate(self.spelling) for each in lacking}
        respelt = {each: spelt for each, spelt in nearest.items() if spelt.strip()}
        if respelt:
            listed = ", ".join(f"{each} as {spelt}" for each, spelt in list(respelt.items())[:30])
            log.warning(
                f"The model's alphabet lacks letters of {manifest.path}, so its targets are transliterated: "
                f"{listed}. To keep them, add them to model.alphabet.",
                extra=summarised("The model's alphabet lacks some letters, which are transliterated."),
            )
        # Numbers are dealt with a row at a time.
        harmless = [
            each for each in lacking if is_optional(each) or NUMERAL.match(each) or each in NUMBER_MARKS
        ]
        where = f"characters in {manifest.path} are outside the alphabet"
        cure = "State a model.alphabet that fits, or prepare the data with its --language."
        known = {*self.spelling.letters, *respelt, *harmless}
        _check_known(
            counts, known, [[each in known for each in text] for text in _texts(manifest)], where, cure
        )


def _texts(manifest: Manifest) -> list[str]:
    """Some text of each of some speakers."""
    return [
        " ".join(manifest[row].text[:200] for row in rows[:3].tolist())
        for rows in manifest.rows_of_evenly_spaced_speakers(31)
    ]


def _check_known(
    counts: Counter[str], known: Collection[str], by_speaker: list[list[bool]], where: str, cure: str
) -> None:
    """`by_speaker` says which of their symbols are known. One speaker's text alone refuses nothing."""
    unknown = {symbol: count for symbol, count in counts.most_common() if symbol not in known}
    if not unknown:
        return
    listed = ", ".join(f"{symbol!r} {count:,}" for symbol, count in list(unknown.items())[:30])
    found = f"{sum(unknown.values()):,} {where}"
    if 2 * sum(2 * sum(each) < len(each) for each in by_speaker) > len(by_speaker):
        raise FedvoxError(f"Most of the text cannot be learnt: {found} ({listed}). {cure}")
    log.warning(
        f"{found} and are left out of the targets: {listed}{', ...' * (len(unknown) > 30)}",
        extra=summarised("Some symbols of the transcripts are unknown, and are left out of the targets."),
    )
