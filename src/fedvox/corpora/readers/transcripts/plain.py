"""The text file beside a recording, less the times and the id that corpora put before its words."""

import re
from pathlib import Path

from fedvox.text.lines import read_lines

_TIMED_LINE = re.compile(r"\s*(\d+(?:[.,]\d+)?)\s+(\d+(?:[.,]\d+)?)\s+(.*)", re.DOTALL)
_SILENCES = ("sil", "sp", "pau", "h#")  # in label files
_FEWEST_SAMPLES = 4000  # between a start and an end. Two years that are spoken lie closer together.


def read_transcript(path: Path) -> str:
    """TIMIT, HTK and Audacity start each line with two times, and Kaldi with the recording's name."""
    lines = [line.strip() for line in read_lines(path) if line.strip()]
    timed = list(filter(None, map(_TIMED_LINE.fullmatch, lines)))
    if (
        lines
        and len(timed) == len(lines)
        and _are_times([time for line in timed for time in line.group(1, 2)])
    ):
        return "\n".join(line[3] for line in timed if line[3] not in _SILENCES)
    name = path.name.partition(".")[0]
    is_id = re.search(r"\d", name) and (len(name) > 4 or not name.isdecimal())
    text = "\n".join(lines)
    return re.sub(rf"^{re.escape(name)}(?:\.\w+)?[\s|]+(?=\S)", "", text) if is_id else text


def _are_times(numbers: list[str]) -> bool:
    """Whether the starts and ends of the lines are times, and not numbers that were spoken."""
    times = [float(number.replace(",", ".")) for number in numbers]
    if any(end < start for start, end in zip(times[::2], times[1::2], strict=True)):
        return False
    if all(map(str.isdecimal, numbers)):
        return times[-1] - times[0] >= _FEWEST_SAMPLES
    return len(numbers) > 2 or times[0] == 0 or bool(re.search(r"[.,]\d\d", numbers[1]))
