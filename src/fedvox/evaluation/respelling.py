"""Writing a transcript as its reference does, wherever the two say the same.

No one form will do for these: 2 is said as два, две or двух, and dividing peut-être would change the number
of words. The reference is never changed, so every model is scored on the same words.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import regex
from rapidfuzz.distance import Levenshtein

from fedvox.text.levelling import levelled
from fedvox.text.normalising import normalise
from fedvox.text.numbers import readings
from fedvox.text.words import UNSPACED, as_words

_SPACED_LETTER = rf"(?:(?!{UNSPACED.pattern})[\p{{L}}\p{{M}}])"
_START, _END = rf"(?<!{_SPACED_LETTER}|\d)", rf"(?!{_SPACED_LETTER}|\d)"
_GAP = "[ \u200c-]"
# Such as 12, 1.000, 1 000, 3,5 and 10:30, with the ending of an ordinal: 1er, 21st, 5-го.
_NUMBER = regex.compile(
    rf"{_START}(?P<digits>\d{{1,3}}(?: \d00)(?: \d{{3}})*(?!\d)|\d++(?:[.,:]\d++)*+)"
    rf"(?P<ending>-?{_SPACED_LETTER}{{1,3}}{_END})?"
)
_COMPOUND = regex.compile(r"(?<![^ ])[^ ]*[-\u200cß][^ ]*")
_MOST_RESPELT = 200  # of each kind in one utterance. Each costs a pass over it.

# The words that a sign stands for. Chinese and Turkish say the last two before the number.
_SIGNS = {
    sign: regex.compile(rf"{_START}(?:{words}){_END}")
    for sign, words in {
        "%": r"p[eo]r ?ci?ent[oi]?|pour ?cent|pro[czs]ent\w*|процент\w*|відсот\w+|persen|peratus|százalék\w*"
        r"|la sută|posto|odsto|phần trăm|τοις εκατό|퍼센트|パーセント|เปอร์เซ็นต์|प्रतिशत|بالما?ئه|درصد|אחוז\w*"
        r"|百分之|yüzde",
        "€": r"eur(?:os?|i|a|ot?|oa)?|евро|євро|ευρώ|欧元|ユーロ|유로|يورو",
        "$": r"d[oó]l{1,2}[aá]r\w{0,3}|дол{1,2}ар\w*|δολάρι\w+|美元|ドル|달러|دولار\w*|डॉलर|pesos?",
        "£": r"pounds?|libras?|livres?|pfund|sterlin[ae]|фунт\w*|英镑|ポンド",
        "°": r"degrees?|grad(?:os?|[oi]|en|er)?|degrés?|graus?|градус\w*|stopni\w*|derece|度",
        "&": r"and|und|et|en|[yeiи]|och|og",
        "+": r"plus|más|mais|più|плюс|artı|加|プラス",
    }.items()
}
_BEFORE_NUMBER = ("百分之", "yüzde")
_SIGNED_NUMBER = regex.compile(r"(?:(?P<sign>[%€$£]) ?(?P<digits>\d+(?:[.,]\d+)*))")


def word_distance(reference: str, transcript: str) -> int:
    return Levenshtein.distance(as_words(reference).split(), as_words(transcript).split())


def with_signs_as_in(reference: str, written: str, transcript: str, normalised: Callable[[str], str]) -> str:
    """The transcript `normalised`, which drops signs such as %, and with them the words that they stand for.

    `reference` is normalised, and `written` is what it was before.
    """
    for sign, words in _SIGNS.items():
        if sign in transcript and (said := words.search(reference)):
            transcript = _SIGNED_NUMBER.sub(r"\g<digits>\g<sign>", transcript)
            if said[0] in _BEFORE_NUMBER:
                transcript = regex.sub(r"(\d+(?:[.,]\d+)*) ?%", rf" {said[0]} \1 ", transcript)
            transcript = transcript.replace(sign, f" {said[0]} ")
    text = normalised(transcript)
    for sign, words in _SIGNS.items():
        if sign in written:
            text = _improved(reference, text, words, lambda _: [""], most=written.count(sign))
    return text


def with_numbers_as_in(reference: str, transcript: str, language: str | None) -> str:
    """Digits become the reference's words, and words its digits, where they are the same number."""

    def as_in_reference(number: regex.Match[str]) -> Iterator[str]:
        forms, ending = _forms(number["digits"], language), number["ending"] or ""
        for form in forms:
            if said := _pattern(form).search(reference):
                yield from (said[0] + ending, f"{said[0]} {ending.lstrip('-')}")
                if ending and said[0].endswith((ending[-1], *"oa")):
                    yield said[0]
        yield from forms[:1] * (not ending)  # In a wrong number, some of the words may still be right.

    transcript = _improved(reference, transcript, _NUMBER, as_in_reference)
    numbers = dict.fromkeys(number.group(0, "digits", "ending") for number in _NUMBER.finditer(reference))
    for written, digits, ending in list(numbers)[:_MOST_RESPELT]:
        forms = [form + after for form in _forms(digits, language) for after in {ending or "", ""}]
        for form in sorted(forms, key=len, reverse=True):
            spellings = [written, digits]
            transcript = _improved(reference, transcript, _pattern(form), lambda _: spellings)  # noqa: B023
    return transcript


def with_compounds_as_in(reference: str, transcript: str) -> str:
    """A hyphen, a space, Persian's half space and nothing all join words alike, and ss may stand for ß."""
    for word in dict.fromkeys(_COMPOUND.findall(reference)[:_MOST_RESPELT]):
        transcript = _improved(reference, transcript, _compound_pattern(word), lambda _: [word])  # noqa: B023
    return _improved(
        reference, transcript, _COMPOUND, lambda word: _compound_pattern(word[0]).findall(reference)
    )


def _improved(
    reference: str,
    transcript: str,
    pattern: regex.Pattern[str],
    spellings: Callable[[regex.Match[str]], Iterable[str]],
    most: int = _MOST_RESPELT,
) -> str:
    """Give each match of `pattern` whichever of its `spellings` leaves the fewest errors, or leave it."""
    for match in reversed(list(pattern.finditer(transcript))[:_MOST_RESPELT]):
        before, after = transcript[: match.start()], transcript[match.end() :]
        choices = dict.fromkeys([transcript, *(before + spelling + after for spelling in spellings(match))])
        best = min(choices, key=lambda choice: word_distance(reference, choice))
        most -= best != transcript
        transcript = best
        if not most:
            break
    return " ".join(transcript.split())


@lru_cache(maxsize=4096)
def _forms(digits: str, language: str | None) -> list[str]:
    forms = (levelled(normalise(reading, language), language) for reading in readings(digits, language))
    return list(filter(None, dict.fromkeys(forms)))


@lru_cache(maxsize=4096)
def _pattern(form: str) -> regex.Pattern[str]:
    """Numbers in words are written with and without gaps. Korean joins them to the next word."""
    if form[0].isdigit():
        return regex.compile(rf"(?<![\d.,:]){regex.escape(form)}(?![.,:]?\d)")
    letters = f"{_GAP}?".join(map(regex.escape, regex.sub(_GAP, "", form)))
    return regex.compile(_START + letters + ("" if regex.match(r"\p{Hangul}", form) else _END))


@lru_cache(maxsize=4096)
def _compound_pattern(word: str) -> regex.Pattern[str]:
    parts = (regex.escape(part).replace("ß", "(?:ß|ss)") for part in regex.split(_GAP, word))
    return regex.compile(f"(?<![^ ]){f'{_GAP}?'.join(parts)}(?![^ ])")
