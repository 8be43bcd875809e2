"""The form of a manifest's `text`: lower case, in the language's own letters, without punctuation or tags."""

import re
import unicodedata
from functools import cache

from fedvox.text.characters import DOTLESS_I_LANGUAGES, LOOSE, PLAIN, Characters, tidy
from fedvox.text.language import language_code

NUMBER_MARKS = ".,:/"  # These stay between digits.

# <unk>, [background noise], {breath} and (( )). A longer aside in brackets was probably read aloud.
_NAME = r"[^\s<>\[\]{}]++(?: [^\s<>\[\]{}]++){0,3}"
_TAG = re.compile(rf"<{_NAME}>|\[ ?{_NAME} ?\]|\{{{_NAME}\}}|\(\(\s*\)\)")
# Most transcripts in a-z: words with one space between them, and punctuation only beside that space.
_PLAIN_SENTENCE = re.compile(r'"?[A-Za-z]+(?:(?:[\'-]|[,.?!;:"]* "?)[A-Za-z]+)*[,.?!;:"]*')
# Lower-case letters of the Latin and Cyrillic scripts that need no work in any language but English.
_LETTER = "[a-zß-öø-ÿāăąćčďđēėęěğīįıķĺļľłńņňőœŕřśşšţťūůűųźżžșțа-џґ]"
_PLAIN_LETTERS = re.compile(f"{_LETTER}++(?:[ '-]{_LETTER}++)*")
# Punctuation is part of a word in 3.5, in Catalan's l·l and in Hebrew's acronyms, and of no other.
_INNER_MARKS = {
    **{mark: mark for mark in NUMBER_MARKS + "·״"},
    **{"٫": ".", "٬": ",", "ŀ": "l·", "Ŀ": "L·", "‧": "·", "∙": "·", "׳": "'", '"': "״", "”": "״"},
    "，": " ",  # It parts clauses, even between digits.
    **dict.fromkeys("ـ՚՛՜՞՟", ""),  # Arabic's tatweel, and the marks that Armenian puts inside a word
}
_STRAY_MARK = re.compile(
    rf"[{NUMBER_MARKS}](?:(?<!\d.)|(?!\d))|·(?:(?<![lL].)|(?![lL]))|״(?:(?<![\u0591-\u05ea].)|(?![א-ת]))"
)
# Unicode's compatibility forms that are only another shape of the same characters.
_SHAPES = ("<wide>", "<narrow>", "<isolated>", "<initial>", "<medial>", "<final>")
_LIGATURES = "ﬀﬁﬂﬃﬄﬅﬆĳĲ"
# An elided word belongs to the next, even where the typist left a space.
_ELIDED = {
    "fr": "[cdjlmnst]|(?:jus|lors|puis|quoi)?qu",
    "it": "[cdlmstv]|(?:a|da|de|ne|su|que)ll|un|quest|anch|com|dov",
    "ca": "[dlmnst]",
}
_ELISIONS = {
    code: re.compile(rf"(?<![^ -])({words})(?:' +| +' *)(?=[aeiouyhàâèéêìíîòóôùúœ])", re.IGNORECASE)
    for code, words in _ELIDED.items()
}
# An apostrophe may also end a word: as Hebrew's geresh, and in Italian's po'.
_LOOSE = re.compile(rf"(?=\W)(?!(?<=[גזחצץת])'(?![^ ])){LOOSE.pattern}")
_LOOSE_IN_ITALIAN = re.compile(rf"(?=\W)(?!(?<=\b(?i:po|mo|be))'(?![^ ])){LOOSE.pattern}")


def normalise(text: str, language: str | None = "en") -> str:
    """Lower case and NFC, with no tags, and no punctuation but that inside words and numbers. Idempotent.

    English is transliterated to a-z. Any other language, and None, keeps its letters and marks.
    """
    if PLAIN.fullmatch(text):  # Opening a prepared manifest passes every row through here.
        return text
    code = language_code(language)
    if _PLAIN_SENTENCE.fullmatch(text) and code not in DOTLESS_I_LANGUAGES:
        return text.encode().translate(None, b',.?!;:"').lower().decode()
    if code != "en" and _PLAIN_LETTERS.fullmatch(text):
        return text
    text = unicodedata.normalize("NFC", _TAG.sub(" ", text)).translate(_characters(code))
    text = _STRAY_MARK.sub(" ", text)
    if code in _ELISIONS:
        text = _ELISIONS[code].sub(r"\1'", text)
    if code in DOTLESS_I_LANGUAGES:  # Some tools lower İ to an i with a second dot.
        text = re.sub("i\u0307+", "i", text)
    return tidy(text, _LOOSE_IN_ITALIAN if code == "it" else _LOOSE)


def without_tags(text: str) -> str:
    """A transcript less what marks noises and unknown words, which nobody said."""
    if "<" in text or "[" in text or "{" in text or "((" in text:
        text = _TAG.sub(" ", text)
    is_tidy = text.isprintable() and "  " not in text  # Of all spaces, only the plain one is printable.
    return text.strip() if is_tidy else " ".join(text.split())


def written_form(text: str, written: str | None, language: str | None) -> str:
    """A row's transcript with its capitals and punctuation. If someone has corrected `text`, that wins."""
    return written if written and normalise(written, language) == normalise(text, language) else text


class _Characters(Characters):
    def __init__(self, code: str) -> None:
        super().__init__(code == "en", code in DOTLESS_I_LANGUAGES)
        marks = {mark: mark for mark in NUMBER_MARKS} if code == "en" else _INNER_MARKS
        self.update(str.maketrans(marks))

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if character in _LIGATURES or unicodedata.decomposition(character).startswith(_SHAPES):
            self[code] = unicodedata.normalize("NFKC", character).translate(self)
            return self[code]
        return super().__missing__(code)


_characters = cache(_Characters)
