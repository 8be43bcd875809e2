"""A CSV or TSV table of path, text and speaker, and optionally a segment's times and channel."""

from collections.abc import Callable, Iterator
from pathlib import Path

from fedvox.corpora.readers.columns import (
    AUDIO,
    EXTRA_CELLS,
    SPEAKER,
    TEXT,
    Table,
    beside_audio,
    find_header,
    kept_in,
)
from fedvox.corpora.readers.listing import Entry, Keep, Listing, split_name
from fedvox.corpora.readers.times import Times
from fedvox.manifest.paths import search_in

_CHANNEL = ("channel", "channelid", "channelindex", "channelnumber", "audiochannel", "chan")


def read(path: Path, keep: Keep, untranscribed: bool = False) -> list[Listing]:
    header = find_header(path, AUDIO, beside_audio(untranscribed))
    if not header:
        return []
    return [Listing(split_name(path), path, entries(header, keep), columns=kept_in(header, keep))]


def entries(table: Table, keep: Keep, wanted: Callable[[str], bool] | None = None) -> Iterator[Entry]:
    """The table's rows, or those whose listed path is `wanted`. A garbled row's path is ""."""
    search, kept = search_in(table.path.parent, Path.cwd()), kept_in(table, keep)
    times = Times(table.names, str(table.path))
    for origin, cells in table.rows(AUDIO, TEXT, SPEAKER, _CHANNEL, *times.columns, *kept.values()):
        if wanted and not wanted(cells[0] if cells else ""):
            continue
        if cells is None:
            yield Entry(origin, problem=EXTRA_CELLS)
            continue
        audio, text, speaker, channel, start, end, length, *values = cells
        offset, duration = times.span(origin, start, end, length)
        columns = {key: value for key, value in zip(kept, values, strict=True) if value}
        yield Entry(origin, search(audio), text, speaker or None, offset, duration, channel or None, columns)
