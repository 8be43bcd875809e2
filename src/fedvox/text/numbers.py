"""Spelling numbers out with the rules of Unicode's CLDR, where the digits tell what was said."""

import unicodedata
from functools import cache

import regex
from unicode_rbnf import RbnfEngine

from fedvox.text.language import language_code

NUMERAL = regex.compile(r"[\p{Nd}\p{No}]")  # a digit of any script, or such as ½ and ²

# Languages in which the form that one counts with fits most sentences, as it does not where numerals decline.
# Some have their words for the decimal mark and for %.
_WORDS: dict[str, tuple[str, str] | None] = {
    "en": ("point", "percent"),
    "de": ("Komma", "Prozent"),
    "es": ("coma", "por ciento"),
    "fr": ("virgule", "pour cent"),
    "it": ("virgola", "per cento"),
    "nl": ("komma", "procent"),
    "pt": ("vírgula", "por cento"),
    **dict.fromkeys(("da", "fa", "hi", "id", "ms", "sv", "tr", "vi")),
}
_DECIMAL_POINT = ("en", "fa", "hi", "ms")  # The others write 1.000,5 or 1 000,5.
_ORDINAL_DOT = ("da", "de", "tr")  # These write "3." for third.
_YEARS = {"en": range(1100, 2100), "de": range(1100, 2000)}  # read in hundreds
_MOST_DIGITS = 9  # A longer number is a code, and is read in groups of the speaker's choice.

_SPACED_THOUSANDS = regex.compile(r"(?<![\d.,])\d{1,3}(?: \d{3})+(?!\d)")
_SPACED_SIGN = regex.compile(r"(?<=\d) (?=[%‰°\p{Sc}])|(?<=[\p{Sc}§#]) (?=\d)")
_TOKEN = regex.compile(
    r"(?P<before>[\p{Ps}\p{Pi}\p{Pf}\"'¿¡]*|\p{L}+-)(?P<whole>\d++(?:[.,]\d++)*+)"
    r"(?:(?P<ordinal>(?i:st|nd|rd|th))|(?P<percent>%))?(?P<after>(?:-\p{L}+)*+[\p{Pe}\p{Pi}\p{Pf}\p{Term}\"'…]*)"
)


def spell_numbers(written: str, language: str | None) -> str | None:
    """The transcript with its numbers in words, or None if any could have been said in several ways.

    Times, dates, ranges, prices, codes and digits joined to letters are of that kind.
    """
    code = language_code(language)
    if code not in _WORDS:
        return None
    text = _SPACED_SIGN.sub("", " ".join(written.split()))
    # Where spaces do not group thousands, the underscore stops "2 500" from being read at all.
    text = _SPACED_THOUSANDS.sub(
        lambda found: found[0].replace(" ", "_" if code in _DECIMAL_POINT else "."), text
    )
    tokens = text.split()
    for place, token in enumerate(tokens):
        if not NUMERAL.search(token):
            continue
        found = _TOKEN.fullmatch(unicodedata.normalize("NFKC", token) if "％" in token else token)
        if not found or (code in _ORDINAL_DOT and found["after"] == "." and place + 1 < len(tokens)):
            return None
        words = _in_words(found["whole"], bool(found["ordinal"]), bool(found["percent"]), code)
        if words is None:
            return None
        tokens[place] = found["before"] + words + found["after"]
    return " ".join(tokens)


def _in_words(number: str, ordinal: bool, percent: bool, code: str) -> str | None:
    point, group = ".," if code in _DECIMAL_POINT else ",."
    whole, _, fraction = "".join(str(unicodedata.decimal(each, each)) for each in number).partition(point)
    digits, words = whole.replace(group, ""), _WORDS[code]
    if (
        len(digits) > _MOST_DIGITS
        or not regex.fullmatch(rf"0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+", whole)
        or (fraction and not fraction.isdecimal())
        or (ordinal and (code != "en" or fraction))
        or ((fraction or percent) and not words)
    ):
        return None
    year = whole == digits and not (fraction or percent) and int(digits) in _YEARS.get(code, ())
    rules = "ordinal" if ordinal else "numbering-year" if year else "numbering"
    spoken = [_by_rules(int(digits), code, rules)]
    if words and fraction:
        spoken += [words[0], *(_by_rules(int(digit), code, "numbering") for digit in fraction)]
    if words and percent:
        spoken.append(words[1])
    return " ".join(spoken)


def _by_rules(number: int, code: str, rules: str) -> str:
    return _engine(code).format_number(number, ruleset_names=[f"spellout-{rules}"]).text


@cache
def _engine(code: str) -> RbnfEngine:
    return RbnfEngine.for_language(code)
