"""Bringing a reference and a transcript to one form before they are compared."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

from fedvox.errors import FedvoxError, log
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.transcriber import Orthography
from fedvox.plugins import require
from fedvox.text.characters import to_paper_alphabet
from fedvox.text.language import language_code
from fedvox.text.spelling import levelled
from fedvox.text.words import UNSPACED

NORMALISERS = ("basic", "english")


@dataclass(frozen=True)
class Normaliser:
    """`basic` is the form of a manifest's `text`. `english` is Whisper's, in which 7 equals seven."""

    name: str
    reference: Callable[[Utterance], str]
    transcript: Callable[[str], str]
    ignores_accents: bool = False  # in a language that has them, which makes a score too good


def choose_normaliser(name: str | None, orthography: Orthography, manifest: Manifest) -> Normaliser:
    """The one of that name, or else the model's own."""
    in_english = all(language_code(each) == "en" for each in manifest.languages)
    name = name or (orthography.normaliser if in_english else "basic")
    if name not in NORMALISERS:
        raise FedvoxError(f"There is no normaliser {name!r}. Choose {' or '.join(NORMALISERS)}.")
    if name == "basic":
        return _basic(orthography, manifest)
    if not in_english:
        raise FedvoxError(
            f"{manifest.path} is not all in English, so the english normaliser would "
            "garble it. Use --normaliser basic."
        )
    return Normaliser(name, lambda each: english(each.written or each.text), english)


def _basic(orthography: Orthography, manifest: Manifest) -> Normaliser:
    # Both sides get the same treatment, so a manifest of several languages gets that of none.
    codes = set(map(language_code, manifest.languages))
    language = manifest.language or (codes.pop() if len(codes) == 1 else None)

    def compared(text: str) -> str:
        if manifest.lacks_accents and not text.isascii():
            text = to_paper_alphabet(text)
        return levelled(orthography.folded(text, language), language)

    transliterated = orthography.folded("é", language) == "e"
    if transliterated:
        _say_once(
            f"The model writes only a-z, so it is scored against {manifest.path} transliterated, as in the "
            "paper: accents do not count, and ß is ss."
        )
    if (
        2 * sum(n for each, n in manifest.characters.items() if UNSPACED.match(each))
        > manifest.characters.total()
    ):
        _say_once(
            f"{manifest.path} is written without spaces, so it is scored by characters: its WER counts each "
            "as a word, as the CER does."
        )
    return Normaliser(
        "basic",
        lambda each: compared(orthography.reference(each)),
        lambda text: compared(orthography.plain_text(text, language)),
        transliterated or manifest.lacks_accents,
    )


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
