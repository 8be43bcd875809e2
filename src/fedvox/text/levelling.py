"""Levelling the right spellings of one word, so that a score counts only what was heard wrongly."""

import unicodedata
from collections.abc import Callable
from functools import cache

import regex

from fedvox.text.language import language_code
from fedvox.text.spelling import VOWEL_MARK

_ALWAYS_VOWELLED = ("yi", "ks")
_CHINESE = ("zh", "yue", "wuu", "nan", "hak", "gan", "lzh")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_HAN = regex.compile(r"\p{Han}")
_OTHER_DIGIT = regex.compile(r"[\p{Nd}--[0-9]]", regex.VERSION1)

Rule = tuple[str, str]  # a pattern and its replacement


def _letters(variants: str, standard: str | list[str]) -> list[Rule]:
    return list(zip(variants, standard, strict=True))


_ANY_LANGUAGE: list[Rule] = [
    (r"σ\b", "ς"),
    ("ե[ւվ]", "և"),
    *_letters("ﬓﬔﬕﬖﬗ", ["մն", "մե", "մի", "վն", "մխ"]),
    *_letters("װױײ", ["וו", "וי", "יי"]),
    # A joiner in these scripts chooses a glyph. Those that make a letter have been replaced by now.
    ("र्\u200d", "ऱ्"),
    ("(?<=[\u0900-\u0dff])[\u200c\u200d]+", ""),
    ("ൻ്?റ", "ന്റ"),
    ("ൌ", "ൗ"),
    ("ஶ்ரீ", "ஸ்ரீ"),
    # Thai and Lao vowels that were typed as their parts
    ("\u0e4d([\u0e48-\u0e4b]?)\u0e32", "\\1\u0e33"),
    ("\u0ecd([\u0ec8-\u0ecb]?)\u0eb2", "\\1\u0eb3"),
    ("เเ", "แ"),
    ("ເເ", "ແ"),
]
_STRESS: list[Rule] = [("(?<=[аеёиоуыэюяіїєъ])[\u0300\u0301]", ""), *_letters("ѐѝ", "еи")]
_SERBIAN = _letters("абвгдђежзијклмнопрстћуфхцчшљњџ", [*"abvgdđežzijklmnoprstćufhcčš", "lj", "nj", "dž"])
_NASALS: list[Rule] = [("ँ|ङ्(?=[क-घ])|ञ्(?=[च-झ])|ण्(?=[ट-ढ])|न्(?=[च-झट-ढत-ध])|म्(?=[प-भ])", "ं")]
_PERSIAN: list[Rule] = [*_letters("يىكأإ", "ییکاا"), ("ۀ|ه\u0654", "ه")]
# Amharic has up to three rows of letters for one sound.
_AMHARIC: list[Rule] = [
    (chr(ord(variant) + vowel), chr(ord(standard) + vowel))
    for variant, standard in ("ሐሀ", "ኀሀ", "ሠሰ", "ዐአ", "ፀጸ")
    for vowel in range(7)
]
# Vietnamese puts the tone of a final oa, oe or uy on either vowel.
_TONES: list[Rule] = [
    (unicodedata.normalize("NFC", f"{first}{tone}{second}") + r"\b", f"{first}{second}{tone}")
    for first, second in ("oa", "oe", "uy")
    for tone in "\u0300\u0301\u0303\u0309\u0323"
]
_BY_LANGUAGE: dict[str, list[Rule]] = {
    "am": [*_AMHARIC, *_letters("ሃኣ", "ሀአ")],
    "ar": _letters("أإآٱىیةک", "ااااييهك"),  # as in the MGB challenges
    "de": [(r"\b(da|mu|bi)ß(?=\b|t|chen)", r"\1ss")],
    "fr": [("oe(?=u|il)", "œ")],
    "hi": [
        *_NASALS,
        ("(?<=[कखगजफ])\u093c", ""),
        ("(?<=[ािु\u0907\u0908]|\\bग)ये", "ए"),
        ("(?<=ा|\\b[गन])यी", "ई"),
    ],
    "ro": _letters("şţ", "șț"),
    "ru": [*_STRESS, ("ё", "е")],
    "tr": _letters("âîû", "aiu"),
    "ur": [*_PERSIAN, ("ه", "ہ")],
    "uz": [("ʼ", "'")],
    "vi": _TONES,
    **dict.fromkeys(("be", "bg", "mk", "uk"), _STRESS),
    **dict.fromkeys(("bs", "cnr", "sh", "sr"), _SERBIAN),
    **dict.fromkeys(("mr", "ne"), _NASALS),
    "fa": _PERSIAN,
    **dict.fromkeys(("ckb", "ku", "ps"), _letters("ك", "ک")),
}


def levelled(text: str, language: str | None) -> str:
    """A normalised text, less what differs between two right spellings of a word."""
    code = language_code(language)
    if text.isascii() and code != "fr":
        return text
    if code not in _ALWAYS_VOWELLED:
        text = " ".join(VOWEL_MARK.sub("", text).split())
    text = _OTHER_DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0], digit[0])), text)
    for pattern, replacement in _rules(code):
        text = pattern.sub(replacement, text)
    if _HAN.search(text) and (code in _CHINESE or not (code or _KANA.search(text))):
        text = _simplifier()(text)
    return unicodedata.normalize("NFC", text)


@cache
def _rules(code: str) -> list[tuple[regex.Pattern[str], str]]:
    rules = _ANY_LANGUAGE + _BY_LANGUAGE.get(code, [])
    return [(regex.compile(pattern), replacement) for pattern, replacement in rules]


@cache
def _simplifier() -> Callable[[str], str]:
    """By way of Traditional, so that Taiwan's own variants, such as 著 for 着, come out alike too."""
    from opencc import OpenCC

    traditional, simplified = OpenCC("s2t"), OpenCC("tw2s")
    return lambda text: simplified.convert(traditional.convert(text))
