"""Spelling numbers out with the rules of Unicode's CLDR, where the digits tell what was said."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import regex
from unicode_rbnf import RbnfEngine
from unicode_rbnf.engine import RbnfError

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
_FORMS_OF_A_PART = 4
_DECIMAL_LINKS = {
    **dict.fromkeys(("da", "de", "nl", "no", "sv"), "komma"),
    **dict.fromkeys(("id", "ms"), "koma"),
    **dict.fromkeys(("yue", "zh", "ja"), "点"),
    **{"ca": "coma", "en": "point", "es": "coma punto con", "fr": "virgule", "it": "virgola", "ko": "점"},
    **{"pl": "przecinek", "pt": "vírgula", "ru": "и запятая", "th": "จุด", "tr": "virgül", "vi": "phẩy"},
}
_TIME_LINKS = {
    "de": "uhr",
    "en": "o'clock",
    "es": "y",
    "fr": "heures",
    "it": "e",
    "nl": "uur",
    "pt": "e",
    "zh": "点",
}
_LEADING_ONE = {
    **dict.fromkeys(("be", "ru", "uk"), (r"^[ао]д[ин]\w+ (?=т[ыи]сяч|м[иі]л)", "")),
    "de": ("^ein(?=hundert|tausend)", ""),
    "en": ("^one (?=hundred|thousand|[mb]illion)", "a "),
    "sv": ("^et(?:t(?=hundra)|(?=tusen))", ""),
    "th": ("^หนึ่ง\u200b", ""),
}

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


def readings(number: str, language: str | None) -> list[str]:
    """The ways to say or write a number such as 12, 1.000, 3,5 or 10:30, the commonest first.

    They are its forms in every gender and case, as an ordinal, as a year, and a digit at a time.
    """
    code, parts = language_code(language), regex.split("[.,: ]", number)
    code = {"nb": "no", "tl": "fil"}.get(code, code)
    digits = "".join(parts)
    if len(digits) > 2 * _MOST_DIGITS or not digits.isascii():
        return []
    spoken: list[str] = []
    written: list[str] = []
    if (len(parts[0]) <= 3 and all(len(part) == 3 for part in parts[1:])) or len(parts) == 1:
        spoken += _every_form(int(digits), code)
        written += [digits, *(f"{int(digits):,}".replace(",", mark) for mark in ",. ")]
    if len(parts) == 2:
        wholes, fractions = (list(_every_form(int(part), code))[:_FORMS_OF_A_PART] for part in parts)
        fractions = [*_digit_by_digit(parts[1], code), *fractions * (parts[1][0] != "0" or ":" in number)]
        links = _TIME_LINKS if ":" in number else _DECIMAL_LINKS
        between = ["", *links.get(code, "").split()]
        spoken += [
            f"{whole} {link} {part}" for link in between[::-1] for whole in wholes for part in fractions
        ]
        spoken += [f"{whole} {link}" for link in between for whole in wholes if not int(parts[1])]
        written += [mark.join(parts) for mark in ".,:"]
    if len(parts) == 1 and len(digits) > 1:
        spoken += _digit_by_digit(digits, code)
    # "hundert" for einhundert, and "a thousand"
    if code in _LEADING_ONE:
        spoken += [regex.sub(*_LEADING_ONE[code], form) for form in spoken]
    return list(dict.fromkeys(spoken + written))


def _every_form(number: int, code: str) -> Iterator[str]:
    if code not in _languages():
        return
    names = [
        name for name, rules in _engine(code).rulesets.items() if "spellout" in name and not rules.is_private
    ]
    for name in sorted(names, key=lambda name: (name != "spellout-numbering", "cardinal" not in name)):
        # The library drops the zeros of a year that is read a digit at a time.
        if not (name.endswith(("-year", "-latn", "-days")) and code in ("ja", "yue", "zh")):
            with suppress(RbnfError):  # Some rules end at a size.
                yield _by_rules(number, code, name.removeprefix("spellout-"))


def _digit_by_digit(digits: str, code: str) -> list[str]:
    """With each of the first two forms of zero, because Chinese has both 〇 and 零."""
    zeros = list(dict.fromkeys(_every_form(0, code)))[:2]
    return [
        " ".join(next(_every_form(int(digit), code)) if int(digit) else zero for digit in digits)
        for zero in zeros
    ]


@cache
def _languages() -> list[str]:
    return RbnfEngine.get_supported_languages()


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
