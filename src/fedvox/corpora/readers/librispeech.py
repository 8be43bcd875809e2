"""A part of LibriSpeech: SPEAKER/CHAPTER/ holds the clips and one file of their transcripts."""

import re
from collections.abc import Iterator
from pathlib import Path

from fedvox.corpora.readers.listing import AUDIO_SUFFIXES, Entry, Listing
from fedvox.corpora.readers.request import Request
from fedvox.manifest.paths import absolute_from
from fedvox.text.lines import keyed_lines


def read(path: Path, request: Request) -> list[Listing]:
    chapters = sorted(path.glob("[0-9]*/[0-9]*/"))
    if not any(_transcripts(chapter).is_file() for chapter in chapters):
        return []
    kept = genders(path.parent / "SPEAKERS.TXT")
    entries = (
        entry for chapter in chapters for entry in _entries(chapter, kept.get(chapter.parent.name, {}))
    )
    return [Listing(path.name, path, entries, "librispeech", "en")]


def genders(path: Path) -> dict[str, dict[str, str]]:
    """Each reader's kept columns, from lines like `19 | F | ...`."""
    # Readers' names follow, in any encoding.
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    return {reader: {"gender": sex} for reader, sex in re.findall(r"(?m)^ *(\d+) *\| *(\w+)", text)}


def _transcripts(chapter: Path) -> Path:
    return chapter / f"{chapter.parent.name}-{chapter.name}.trans.txt"


def _entries(chapter: Path, kept: dict[str, str]) -> Iterator[Entry]:
    absolute = absolute_from(chapter)
    clips = {clip.stem: clip.name for clip in sorted(chapter.iterdir()) if clip.suffix in AUDIO_SUFFIXES}
    untranscribed = dict(clips)
    if _transcripts(chapter).is_file():
        for origin, key, text in keyed_lines(_transcripts(chapter)):
            untranscribed.pop(key, None)
            yield Entry(origin, absolute(clips.get(key, f"{key}.flac")), text, chapter.parent.name, kept=kept)
    for name in untranscribed.values():
        yield Entry(str(chapter), absolute(name), "", chapter.parent.name, kept=kept)
