"""A recording's transcript, and the formats that it is written in."""

import html
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from fedvox.decoding.timing import Word
from fedvox.errors import FedvoxError
from fedvox.text.style import SENTENCE_ENDS

# The usual limits of a subtitle: two lines of 42 characters, for 7 s at most.
_LINE, _LONGEST_SECONDS, _SHORTEST_SECONDS = 42, 7, 0.8
_PAUSE_SECONDS = 0.7  # A longer pause ends a segment.
_SHORTEST_SENTENCE = 15  # characters. A full stop before that more often belongs to a title, such as Mr.
# SubRip has no escapes, and players read tags and styles in it. These characters look the same.
_NO_MARKUP = str.maketrans("<>{}\\", "＜＞｛｝＼")


@dataclass(frozen=True)
class Segment:
    """A sentence, or as much of one as fits a subtitle. Times are in seconds of the recording."""

    text: str
    start: float
    end: float


class Transcript(str):
    """A string in the format that was asked for, which also has the plain `text`, `words` and `segments`."""

    text: str
    words: tuple[Word, ...]
    segments: tuple[Segment, ...]
    seconds: float  # the length of the recording

    @classmethod
    def of(cls, words: Sequence[Word], seconds: float, format: str = "txt") -> Self:
        transcript = cls(FORMATS[format](words, seconds))
        transcript.text, transcript.words = _joined(words), tuple(words)
        transcript.segments, transcript.seconds = tuple(_segments(words)), seconds
        return transcript

    def as_json(self) -> dict[str, Any]:
        return _as_json(self.words, self.seconds)


def check_format(format: str) -> None:
    if format not in FORMATS:
        raise FedvoxError(f"There is no format {format!r}. Choose one of {', '.join(FORMATS)}.")


def _joined(words: Sequence[Word]) -> str:
    return "".join(word.text if word.attached else " " + word.text for word in words).strip()


def _groups(words: Sequence[Word]) -> list[list[Word]]:
    """The words of each segment."""
    groups: list[list[Word]] = []
    for word in words:
        if groups and not _ends_before(groups[-1], word):
            groups[-1].append(word)
        else:
            groups.append([word])
    return groups


def _ends_before(group: list[Word], word: Word) -> bool:
    text = _joined(group)
    return (
        word.start - group[-1].end > _PAUSE_SECONDS
        or word.end - group[0].start > _LONGEST_SECONDS
        or (text.rstrip("\"'”’»)").endswith(tuple(SENTENCE_ENDS)) and len(text) >= _SHORTEST_SENTENCE)
        or max(map(len, _lines([*group, word]))) > _LINE
    )


def _lines(group: Sequence[Word]) -> list[str]:
    """One line, or two that are as even as can be."""
    if len(text := _joined(group)) <= _LINE or len(group) == 1:
        return [text]
    pairs = ([_joined(group[:at]), _joined(group[at:])] for at in range(1, len(group)))
    return min(pairs, key=lambda pair: max(map(len, pair)))


def _segments(words: Sequence[Word]) -> list[Segment]:
    return [Segment(_joined(group), group[0].start, group[-1].end) for group in _groups(words)]


def _as_json(words: Sequence[Word], seconds: float) -> dict[str, Any]:
    return {
        "text": _joined(words),
        "seconds": seconds,
        "segments": [vars(segment) for segment in _segments(words)],
        "words": [{"word": word.text, "start": word.start, "end": word.end} for word in words],
    }


def _cues(words: Sequence[Word], seconds: float, point: str, escape: Callable[[str], str]) -> list[str]:
    """Each segment's line of times, and its text. A short one stays up long enough to be read."""
    groups, cues, end = _groups(words), [], 0.0
    limits = [*(group[0].start for group in groups), seconds][1:]
    for group, limit in zip(groups, limits, strict=True):
        start = max(group[0].start, end)
        # Players drop a cue that takes no time.
        end = max(min(max(group[-1].end, start + _SHORTEST_SECONDS), limit), start + 0.001)
        text = "\n".join(map(escape, _lines(group)))
        cues.append(f"{_clock(start, point)} --> {_clock(end, point)}\n{text}\n")
    return cues


def _clock(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def _srt(words: Sequence[Word], seconds: float) -> str:
    cues = _cues(words, seconds, ",", lambda line: line.translate(_NO_MARKUP))
    return "".join(f"{number}\n{cue}\n" for number, cue in enumerate(cues, 1))


def _vtt(words: Sequence[Word], seconds: float) -> str:
    return "\n".join(["WEBVTT\n", *_cues(words, seconds, ".", lambda line: html.escape(line, quote=False))])


FORMATS: dict[str, Callable[[Sequence[Word], float], str]] = {
    "txt": lambda words, seconds: _joined(words),
    "json": lambda words, seconds: json.dumps(_as_json(words, seconds), ensure_ascii=False),
    "srt": _srt,
    "vtt": _vtt,
}
