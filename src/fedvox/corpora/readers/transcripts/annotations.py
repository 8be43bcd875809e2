"""What typists add to the words that were spoken: times, line numbers and remarks on the sound."""

import re
from itertools import pairwise

CLOCK = r"[\[(]?\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?[\])]?"

# A time of day may be spoken, so only what no speaker says is taken for a time stamp.
_STAMP = re.compile(
    rf"^[ \t]*(?:{CLOCK}(?=[ \t]*$)|0\d?:\d\d(?![:\d]))"
    r"|#?\b\d{1,2}:\d\d:\d\d(?:[.,-]\d+)?#?|\(\d\d?:\d\d\)",
    re.MULTILINE,
)
_TIMES = re.compile(rf"^[ \t]*({CLOCK})(?:[ \t]*[-–]+>?[ \t]*{CLOCK})?(?!\d)[ \t–-]*", re.MULTILINE)
_LINE_NUMBER = re.compile(r"^[ \t]*(\d{1,5})[.)]?[ \t]+(.*)", re.MULTILINE)
_CUE_NUMBER = re.compile(r"^\d+\n(?=.*-->)", re.MULTILINE)
_FEWEST_IN_MARGIN, _LONGEST_SPOKEN_LIST = 3, 20  # lines
# Other words in round brackets may be spoken.
_REMARK = re.compile(
    r"[\[(] ?(?:long |short )?(inaudible|unintelligible|indistinct|unclear|cross-?talk|laugh(?:s|ter|ing)?"
    r"|cough(?:s|ing)?|sighs?|gasps|chuckles|clears throat|pause|silence|music|applause|noise)"
    r"(?:[\d\s:.,@]|at|s(?:ec(?:ond)?s?)?\b)*[\])]",
    re.IGNORECASE,
)


def is_remark(word: str) -> bool:
    return bool(_REMARK.fullmatch(f"[{word}]"))


def with_remarks_as_tags(text: str) -> str:
    """(inaudible 01:04) becomes [inaudible], which normalising removes."""
    return _REMARK.sub(r"[\1]", text)


def without_stamps(text: str) -> str:
    return _STAMP.sub(" ", with_remarks_as_tags(text))


def without_margin(text: str) -> str:
    """Less the numbers and the times that start its lines, if they rise as no spoken ones do."""
    lines = sum(map(bool, map(str.strip, text.splitlines())))
    numbered = _LINE_NUMBER.findall(text)
    counting = 1 + sum(int(second) == int(first) + 1 for (first, _), (second, _) in pairwise(numbered))
    fewest = _FEWEST_IN_MARGIN if all(":" in words for _, words in numbered) else _LONGEST_SPOKEN_LIST + 1
    if counting >= max(fewest, 0.8 * len(numbered), lines / 5):
        text = _LINE_NUMBER.sub(r"\2", text)
    times = [_seconds(clock) for clock in _TIMES.findall(text)]
    if "-->" in text or (len(times) >= max(_FEWEST_IN_MARGIN, lines / 10) and times == sorted(times)):
        text = _TIMES.sub("", _CUE_NUMBER.sub("", text))
    return text


def _seconds(clock: str) -> int:
    parts = re.findall(r"(?<![\d.,])\d+", clock)
    return sum(int(part) * 60**place for place, part in enumerate(reversed(parts)))
