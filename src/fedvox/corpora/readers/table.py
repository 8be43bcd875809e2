"""A table of path, text and speaker, and optionally a segment's times and channel."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from fedvox.corpora.readers.listing import Entry, Listing, split_name
from fedvox.corpora.readers.records import JsonTable
from fedvox.corpora.readers.request import Request
from fedvox.corpora.readers.tables.columns import AUDIO, CHANNEL, SPEAKER, TEXT, Table, kept_in
from fedvox.corpora.readers.tables.delimited import EXTRA_CELLS_SKIP_REASON
from fedvox.corpora.readers.tables.finding import find_tables
from fedvox.corpora.readers.tables.times import Times
from fedvox.corpora.readers.tables.workbooks import Sheet
from fedvox.corpora.readers.transcripts.files import SUFFIXES, transcript_beside, transcript_entries
from fedvox.manifest.paths import search_in

SPEAKER_HELP = "Give each row a `speaker`, or name that column with --column speaker=NAME."


def read(path: Path, request: Request) -> list[Listing]:
    return _listings(path, _tables(path, request, request.beside_audio), request)


def read_beside_transcripts(path: Path, request: Request) -> list[Listing]:
    """A table of recordings and their speakers, where each recording has its transcript beside it."""
    search, tables = search_in(path.parent, Path.cwd()), []
    for table in _tables(path, request, SPEAKER):
        listed = (search(cells[0]) for _, cells in islice(table.rows(AUDIO, SPEAKER), 100) if cells)
        if any(transcript_beside(Path(audio), request.language) for audio in listed if audio):
            tables.append(table)
    return _listings(path, tables, request)


def _tables(path: Path, request: Request, required: tuple[str, ...]) -> list[Table]:
    if request.columns.roles and path.suffix.lower() == ".jsonl" and path.is_file():
        lines = JsonTable(path, request.columns)
        return [lines] if request.columns.header(lines.titles, AUDIO, required) else []
    return find_tables(path, request.columns, request.audio_folder, AUDIO, required)


def _listings(path: Path, tables: list[Table], request: Request) -> list[Listing]:
    return [
        Listing(
            re.sub(r"[^\w.-]", "_", table.title)
            if isinstance(table, Sheet) and tables[1:]
            else split_name(path),
            path,
            entries(table, request),
            columns=kept_in(table, request.keep),
            speaker_help=SPEAKER_HELP,
        )
        for table in tables
    ]


def entries(
    table: Table, request: Request, wanted: Callable[[str], bool] | None = None, whole_clips: bool = False
) -> Iterator[Entry]:
    """The table's rows, or those whose listed path is `wanted`. A garbled row's path is ""."""
    search, kept = search_in(table.path.parent, Path.cwd()), kept_in(table, request.keep)
    times = Times([] if whole_clips else table.names, str(table.path))
    text_is_beside = set(TEXT).isdisjoint(table.names)
    for origin, cells in table.rows(AUDIO, TEXT, SPEAKER, CHANNEL, *times.columns, *kept.values()):
        if wanted and not wanted(cells[0] if cells else ""):
            continue
        if cells is None:
            yield Entry(origin, problem=EXTRA_CELLS_SKIP_REASON)
            continue
        audio, text, speaker, channel, start, end, length, *values = cells
        offset, duration = times.span(origin, start, end, length)
        columns = {key: value for key, value in zip(kept, values, strict=True) if value}
        entry = Entry(
            origin, search(audio), text, speaker or None, offset, duration, channel or None, columns
        )
        if text_is_beside and audio and offset is None:
            transcript = transcript_beside(Path(entry.audio), request.language)
            yield from transcript_entries(transcript, entry) if transcript else [entry]
        elif text.lower().endswith(SUFFIXES) and (Path(file := search(text)).is_file() or " " not in text):
            found = Path(file).is_file()
            yield from (
                transcript_entries(Path(file), entry)
                if found
                else [entry._replace(problem="missing transcript")]
            )
        else:
            yield entry
