"""One language of Common Voice, of any release: clips/ and a table for each split."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import islice
from pathlib import Path

from fedvox.corpora.readers.listing import Entry, Keep, Listing
from fedvox.corpora.readers.request import Request
from fedvox.corpora.readers.tables.columns import AUDIO, SPEAKER, TEXT, kept_in, position
from fedvox.corpora.readers.tables.delimited import EXTRA_CELLS_SKIP_REASON, Header, find_header
from fedvox.errors import FedvoxError
from fedvox.manifest.paths import absolute_from
from fedvox.text.language import LANGUAGE_CODE
from fedvox.text.lines import read_lines

# `other` and `invalidated` hold clips that nobody confirmed, so they are read only when named.
_SPLITS = ("train", "dev", "test", "validated")
_MILLISECONDS = ("durationms",)


def read(path: Path, request: Request) -> list[Listing]:
    folder = path if path.is_dir() else path.parent
    tables = [folder / f"{split}.tsv" for split in _SPLITS] if path.is_dir() else [path]
    # Other people's tables have a client_id too, but no clips/ beside them.
    sign = ("upvotes", "clientid") if (folder / "clips").is_dir() else ("upvotes",)
    required = AUDIO, request.beside_audio, sign
    headers = {
        table: find_header(table, *required, columns=request.columns) for table in tables if table.is_file()
    }
    if not any(headers.values()):
        return []
    durations = cache(partial(_durations, folder / "clip_durations.tsv"))
    listings = []
    for table, header in headers.items():
        if header:
            kept = kept_in(header, request.keep)
            entries = _entries(header, durations, kept)
            listings.append(
                Listing(table.stem, table, entries, "common-voice", _language(header), columns=kept)
            )
        elif table.stat().st_size:
            raise FedvoxError(f"{table} has no header with client_id, path and sentence. Restore the file.")
    return listings


def _entries(header: Header, durations: Callable[[], dict[str, float]], kept: Keep) -> Iterator[Entry]:
    absolute, seconds = absolute_from(header.path.parent), durations()
    clips = absolute("clips/")

    @lru_cache(maxsize=4096)  # A speaker's rows all have the same values.
    def described(*values: str) -> dict[str, str]:
        return {key: value for key, value in zip(kept, values, strict=True) if value}

    for origin, cells in header.rows(AUDIO, TEXT, SPEAKER, *kept.values()):
        if cells is None:
            yield Entry(origin, problem=EXTRA_CELLS_SKIP_REASON)
            continue
        clip, text, speaker, *values = cells
        if "." not in clip:  # Common Voice 1 leaves the suffix out.
            clip += ".mp3"
        audio = absolute(clip) if "/" in clip else clips + clip
        columns = described(*values)
        yield Entry(origin, audio, text, speaker or None, None, seconds.get(clip), None, columns)


def _durations(path: Path) -> dict[str, float]:
    """Seconds by clip. A clip that is not listed with a whole number is measured instead."""
    if not (header := find_header(path, AUDIO, _MILLISECONDS)):
        return {}
    # Neither a clip's name nor a number holds a delimiter, so the table's slower reader is not needed.
    clip, length, padding = position(header, AUDIO), position(header, _MILLISECONDS), '" \t\n'
    return {
        cells[clip].strip(padding): float(listed) / 1000
        for line in read_lines(path)
        if len(cells := line.split(header.delimiter)) > max(clip, length)
        and (listed := cells[length].strip(padding)).isdecimal()
    }


def _language(header: Header) -> str | None:
    """From the first rows: a locale, or, in releases without that column, the name of a clip."""
    for clip, locale in islice((cells for _, cells in header.rows(AUDIO, ("locale",)) if cells), 20):
        if LANGUAGE_CODE.fullmatch(locale):
            return locale
        if named := re.match(r"common_voice_([A-Za-z-]+)_", clip):
            return named[1]
    return None
