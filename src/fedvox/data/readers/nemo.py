"""A NeMo manifest. One that fedvox wrote keeps its marks."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import AliasChoices, Field

from fedvox.data.paths import search_in
from fedvox.data.readers.listing import Entry, Listing, split_name
from fedvox.data.readers.records import Record, read_records, starts_with_key
from fedvox.data.rows import FORMAT, common_marks
from fedvox.data.text import written_form


class _Line(Record):
    audio_filepath: str = Field(validation_alias=AliasChoices("audio_filepath", "audio_filename"))
    text: str | None = Field(None, validation_alias=AliasChoices("text", "normalized_text"))
    written: str | None = None
    speaker: str | None = Field(None, validation_alias=AliasChoices("speaker", "speaker_id"))
    offset: float | None = None
    duration: float | None = None
    fedvox: int = Field(FORMAT, le=FORMAT)
    corpus: str | None = None
    lang: str | None = None
    iid: bool = False
    true_speaker: str | None = None


def read(path: Path) -> list[Listing]:
    if not starts_with_key(path, "audio_filepath", "audio_filename"):
        return []
    marks = {(line.corpus, line.lang, line.iid) for _, line in read_records(path, _Line)}
    return [Listing(split_name(path), path, _entries(path), *common_marks(marks))]


def _entries(path: Path) -> Iterator[Entry]:
    search = search_in(path.parent, Path.cwd())
    for origin, line in read_records(path, _Line):
        speaker = line.speaker or None
        duration = None if line.offset is None else line.duration  # A whole file is measured.
        audio = search(line.audio_filepath)
        text = written_form(line.text or "", line.written, line.lang)
        yield Entry(origin, audio, text, speaker, line.offset, duration, line.true_speaker)
