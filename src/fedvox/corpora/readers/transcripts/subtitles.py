"""The cues of SubRip, WebVTT and SubStation subtitles."""

import html
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from fedvox.corpora.readers.transcripts.cues import Cue
from fedvox.corpora.readers.transcripts.turns import Passage, opening_name, speaker_labels, turns, with_colons
from fedvox.errors import FedvoxError, first_line
from fedvox.text import without_tags
from fedvox.text.lines import read_lines
from fedvox.text.words import join_words

_TIME = r"(?:(\d{1,2}):)?(\d{1,2}):(\d{1,2})(?:[.,:](\d{1,3}))?"
_TIMING = re.compile(rf"\s*{_TIME}\s*[-–]+>\s*{_TIME}(?!\S)")
_ARROW = re.compile(r"\d\s*[-–]+>|-->\s*-?\d")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]+)>")
_WORD_TIME = re.compile(r"<(?:\d+:)?\d\d:\d\d\.\d{3}>")
_MARKUP = re.compile(r"</?(?:[cvbiu]|lang|font|ruby)(?:[.\s][^>]*)?>|<rt>[^<]*(?:</rt>)?|\{\\[^{}]*\}")
_NEW_SPEAKER = re.compile(r"^[ \t]*(?:[-–—]|>>|&gt;&gt;)\s*(?=[^\d\s-])|\s(?:>>|&gt;&gt;)", re.MULTILINE)
_TWO_SPEAKERS = "two speakers in one cue"


def read_subtitles(path: Path) -> list[Cue]:
    import pysubs2

    lines = list(read_lines(path))
    try:
        if path.suffix.lower() in (".ass", ".ssa"):
            events = pysubs2.SSAFile.from_string("".join(lines)).get_text_events()
            texts = [f"<v {event.name}>" * bool(event.name) + event.plaintext for event in events]
        else:
            events = pysubs2.SSAFile.from_string(
                "".join(_as_subrip(path, lines)), "srt", keep_html_tags=True
            ).events
            texts = [event.text.replace("\\N", "\n") for event in events]
    except (pysubs2.exceptions.Pysubs2Error, ValueError, KeyError, IndexError) as error:
        raise FedvoxError(f"Cannot read {path} as subtitles: {first_line(error)}. Export it again.") from None
    if not events and len("".join(lines).split()) > 5:
        raise FedvoxError(
            f"{path} has no line of times, such as 00:00:01,000 --> 00:00:04,500. If it is plain text, name "
            "it .txt."
        )
    if any(map(_WORD_TIME.search, lines)) and any("<c>" in line for line in lines):
        texts = _without_rolled_lines(texts)
    spoken = zip(events, _attributed(texts), strict=True)
    return [
        Cue(event.start / 1000, event.end / 1000, text, label, None, problem)
        for event, (label, text, problem) in spoken
    ]


def _as_subrip(path: Path, lines: list[str]) -> Iterator[str]:
    """pysubs2 takes cue names, notes and a mistyped line of times for words of the cue before."""
    is_webvtt, in_cue = path.suffix.lower() == ".vtt", False
    for number, line in enumerate(lines, 1):
        if timing := _TIMING.match(line):
            hours, minutes, seconds, fraction = (timing.groups("0")[part::4] for part in range(4))
            ends = map("{}:{}:{},{:0<3}".format, hours, minutes, seconds, fraction)
            yield f"\n0\n{' --> '.join(ends)}\n"
            in_cue = True
        elif _ARROW.search(line) and ":" in line:
            raise FedvoxError(
                f"{path}, line {number}: cannot read the times {line.strip()[:80]!r}. Write them as in "
                "00:00:01,000 --> 00:00:04,500."
            )
        elif is_webvtt and not line.strip("\n"):
            in_cue = False
        elif in_cue and not _is_counter(lines, number - 1):
            yield _WORD_TIME.sub("", line)
    yield "\n\n0\n"


def _is_counter(lines: list[str], place: int) -> bool:
    """A number that stands before a line of times, and is not all that its cue says."""
    following = next((line for line in lines[place + 1 : place + 4] if line.strip()), "")
    return (
        lines[place].strip().isdecimal()
        and bool(_TIMING.match(following))
        and (following is lines[place + 1] or not lines[place - 1].strip())
    )


def _without_rolled_lines(texts: list[str]) -> list[str]:
    """Automatic captions roll up, so each cue starts with the last line of the one before."""
    shown = [[line for line in _MARKUP.sub("", text).splitlines() if line.strip()] for text in texts]
    return ["\n".join(now[before[-1:] == now[:1] :]) for before, now in pairwise([[], *shown])]


def _attributed(texts: list[str]) -> Iterator[tuple[str | None, str, str | None]]:
    """Each cue's label, words and problem. A speaker goes on until another is named, or a dash marks one."""
    plain = with_colons([_MARKUP.sub("", text) for text in texts])
    worded = [text for text in plain if without_tags(text)]
    labels = speaker_labels(worded) | opening_name(worded)
    has_voices, label = any(map(_VOICE.search, texts)), None
    for text, without_markup in zip(texts, plain, strict=True):
        passages = _voices(text) if has_voices else turns(without_markup, labels)
        parts = [(name, _NEW_SPEAKER.split(words)) for name, words in passages]
        said = [
            (name, words)
            for name, pieces in parts
            for words in pieces
            if any(map(str.isalnum, without_tags(words)))
        ]
        names = {name or label for name, _ in said}
        dashes = sum(len(pieces) - 1 for _, pieces in parts)
        if dashes or (passages and passages[-1][0]):
            label = None if len(parts[-1][1]) > 1 else passages[-1][0]
        words = join_words(line.strip() for _, piece in said for line in piece.splitlines())
        if len(names) > 1 or (dashes and len(said) > 1):
            yield None, words, _TWO_SPEAKERS
        else:
            yield label, words, "no speaker named" if words and (labels or has_voices) and not label else None


def _voices(text: str) -> list[Passage]:
    before, *rest = _VOICE.split(text)
    passages = [(None, before), *zip(map(html.unescape, map(str.strip, rest[::2])), rest[1::2], strict=True)]
    return [(name, _MARKUP.sub("", words)) for name, words in passages]
