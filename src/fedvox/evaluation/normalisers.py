"""Bringing a reference and a transcript to one form before they are compared."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Protocol

from fedvox.errors import FedvoxError, log
from fedvox.evaluation.respelling import (
    with_compounds_as_in,
    with_numbers_as_in,
    with_signs_as_in,
    word_distance,
)
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.transcriber import Orthography
from fedvox.plugins import require
from fedvox.text.characters import to_paper_alphabet
from fedvox.text.language import language_code
from fedvox.text.levelling import levelled
from fedvox.text.normalising import normalise, without_tags
from fedvox.text.repairs import repaired
from fedvox.text.words import UNSPACED, spaced

WITH_BRACKETS = "english-with-brackets"
NORMALISERS = ("basic", "english", WITH_BRACKETS)

_BRACKETED = re.compile(r"[<\[][^>\]]*[>\]]|\([^)]+\)")  # what Whisper's normaliser takes out
_BRACKETS = str.maketrans("()[]<>", " " * 6)


class Normaliser(Protocol):
    """`basic` is the form of a manifest's `text`, with spellings levelled. `english` is Whisper's."""

    @property
    def name(self) -> str: ...

    @property
    def ignores_accents(self) -> bool:
        """In a language that has them, which makes a score too good."""

    def reference(self, utterance: Utterance) -> str: ...

    def transcript(self, text: str, utterance: Utterance | None = None) -> str:
        """With the `utterance` that it transcribes, it is spelt as the reference where both say the same."""


def choose_normaliser(
    name: str | None, orthography: Orthography, manifest: Manifest, language: str | None = None
) -> Normaliser:
    """The one of that name, or else the model's own. `language` is that of the rows that name none."""
    in_english = all(language_code(tag) == "en" for tag in manifest.languages)
    if not name:
        name = orthography.normaliser if in_english else "basic"
        # A score that is called english can be compared with published ones, so this has another name.
        if name == "english" and any(_BRACKETED.search(_written(row, "en")) for row in manifest):
            name = WITH_BRACKETS
    if name not in NORMALISERS:
        raise FedvoxError(f"There is no normaliser {name!r}. Choose from {', '.join(NORMALISERS)}.")
    if name == "basic":
        return _basic(orthography, manifest, language)
    if not in_english:
        raise FedvoxError(
            f"{manifest.path} is not all in English, so the english normaliser would "
            "garble it. Use --normaliser basic."
        )
    return _English(name)


def normalised_terms(terms: Sequence[str], normaliser: Normaliser, language: str | None) -> dict[str, str]:
    """Each term as a reference would have it."""
    forms = {
        term: normaliser.reference(Utterance("", term, 0, written=term, language=language)) for term in terms
    }
    if lost := [term for term, form in forms.items() if not spaced(form).strip()]:
        problem = f"The {normaliser.name} normaliser leaves nothing of these terms: {', '.join(lost[:10])}."
        if len(lost) == len(forms):
            raise FedvoxError(f"{problem} Give --terms names and terms in words, one a line.")
        log.warning(f"{problem} They are not counted.")
    return {term: form for term, form in forms.items() if spaced(form).strip()}


def _written(utterance: Utterance, language: str | None) -> str:
    """A manifest that an earlier release prepared has not been repaired."""
    return without_tags(repaired(utterance.written or utterance.text, language))


@dataclass(frozen=True)
class _English:
    name: str
    ignores_accents: bool = False

    def reference(self, utterance: Utterance) -> str:
        written = _written(utterance, "en")
        return english(written.translate(_BRACKETS) if self.name == WITH_BRACKETS else written)

    def transcript(self, text: str, utterance: Utterance | None = None) -> str:
        """Models put noises in brackets too, so their words stay only where that matches the reference."""
        if self.name != WITH_BRACKETS or not utterance or not _BRACKETED.search(text):
            return english(text)
        reference = self.reference(utterance)
        forms = english(text), english(without_tags(repaired(text, "en")).translate(_BRACKETS))
        return min(forms, key=lambda form: word_distance(reference, form))


@dataclass(frozen=True)
class _Basic:
    orthography: Orthography
    language: str | None  # of the rows that name none
    lacks_accents: bool
    ignores_accents: bool
    name: str = "basic"

    def reference(self, utterance: Utterance) -> str:
        language = utterance.language or self.language
        written = _written(utterance, language)
        text = normalise(written, utterance.language)
        return self._compared(
            self.orthography.reference(replace(utterance, text=text, written=written)), language
        )

    def transcript(self, text: str, utterance: Utterance | None = None) -> str:
        language = (utterance and utterance.language) or self.language

        def normalised(transcript: str) -> str:
            return self._compared(self.orthography.plain_text(transcript, language), language)

        text = text if text.isascii() else repaired(text, language)  # A model learnt its corpora's joiners.
        if not utterance:
            return normalised(text)
        reference = self.reference(utterance)
        text = with_signs_as_in(reference, utterance.written or "", text, normalised)
        text = with_numbers_as_in(reference, text, language)
        # The paper's scores count a hyphen as a letter.
        as_in_paper = language_code(language) == "en" or self.ignores_accents
        return text if as_in_paper else with_compounds_as_in(reference, text)

    def _compared(self, text: str, language: str | None) -> str:
        if self.lacks_accents and not text.isascii():
            text = to_paper_alphabet(text)
        text = self.orthography.folded(text, language)
        return levelled(text, None if self.ignores_accents else language)


def _basic(orthography: Orthography, manifest: Manifest, language: str | None) -> Normaliser:
    codes = set(map(language_code, manifest.languages))
    language = manifest.language or (codes.pop() if len(codes) == 1 else language)
    transliterated = orthography.folded("é", language) == "e"
    if transliterated:
        _say_once(
            f"The model writes only a-z, so it is scored against {manifest.path} transliterated, as in the "
            "paper: accents do not count, and ß is ss."
        )
    if (
        2 * sum(count for character, count in manifest.characters.items() if UNSPACED.match(character))
        > manifest.characters.total()
    ):
        _say_once(
            f"{manifest.path} is written without spaces, so it is scored by characters: its WER counts each "
            "as a word, as the CER does."
        )
    return _Basic(orthography, language, manifest.lacks_accents, transliterated or manifest.lacks_accents)


@cache
def _say_once(message: str) -> None:
    """A run scores its dev set many times."""
    log.warning(message)


def english(text: str) -> str:
    # It would split a word at a curly apostrophe, and only one side of a comparison may have those.
    return " ".join(_whisper_normaliser()(text.replace("’", "'")).split())


@cache
def _whisper_normaliser() -> Callable[[str], str]:
    """With our own copy of the spellings, so that a score does not depend on the files of the model."""
    require("transformers", "hf", "The english normaliser")
    _credit, *pairs = Path(__file__).with_name("english_spellings.txt").read_text("utf-8").splitlines()
    module = import_module("transformers.models.whisper.english_normalizer")
    return module.EnglishTextNormalizer(dict(pair.split("\t") for pair in pairs))
