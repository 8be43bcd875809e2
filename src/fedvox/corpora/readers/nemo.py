"""A NeMo manifest. One that fedvox wrote keeps its marks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field

from fedvox.corpora.readers.listing import Entry, Keep, Listing, pick_kept, split_name
from fedvox.corpora.readers.records import OpenRecord, read_records, starts_with_key
from fedvox.corpora.readers.request import Request
from fedvox.manifest.paths import search_in
from fedvox.manifest.rows import FORMAT, OWN_KEYS, common_marks, written_by_fedvox
from fedvox.text import written_form


class _Line(OpenRecord):
    audio_filepath: str = Field(validation_alias=AliasChoices("audio_filepath", "audio_filename"))
    text: str | None = Field(None, validation_alias=AliasChoices("text", "normalized_text"))
    written: str | None = None
    speaker: str | None = Field(None, validation_alias=AliasChoices("speaker", "speaker_id"))
    offset: float | None = None
    duration: float | None = None
    channel: Any = Field(None, validation_alias=AliasChoices("channel", "channel_selector", "channel_id"))
    fedvox: int = Field(FORMAT, le=FORMAT)
    corpus: str | None = None
    lang: str | None = None
    iid: bool = False
    true_speaker: str | None = None


def read(path: Path, request: Request) -> list[Listing]:
    if not starts_with_key(path, "audio_filepath", "audio_filename"):
        return []
    if request.columns.roles and not written_by_fedvox(path):  # It is read as a table.
        return []
    marks = {(line.corpus, line.lang, line.iid) for _, line in read_records(path, _Line)}
    return [Listing(split_name(path), path, _entries(path, request.keep), *common_marks(marks))]


def _entries(path: Path, keep: Keep) -> Iterator[Entry]:
    search = search_in(path.parent, Path.cwd())
    for origin, line in read_records(path, _Line):
        speaker = line.speaker or None
        duration = None if line.offset is None else line.duration  # A whole file is measured.
        audio = search(line.audio_filepath)
        others = line.model_extra or {}
        text = written_form(line.text or "", line.written, line.lang)
        kept = pick_kept(others, keep) if others else {}
        if "fedvox" in line.model_fields_set:  # Whatever it holds was kept on purpose.
            kept |= {key: value for key, value in others.items() if key not in OWN_KEYS}
        clip = speaker, line.offset, duration, line.channel
        models = others.get("label_by"), others.get("aligned_by")
        yield Entry(origin, audio, text, *clip, kept, line.true_speaker, None, *models)
