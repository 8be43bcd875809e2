"""A Hugging Face audio folder: a metadata.csv, .jsonl or .parquet whose rows have a file_name."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from fedvox.corpora.readers import table
from fedvox.corpora.readers.listing import SPLIT_FOLDER, Entry, Listing, visible
from fedvox.corpora.readers.records import JsonTable, starts_with_key
from fedvox.corpora.readers.request import Request
from fedvox.corpora.readers.tables.columns import AUDIO, TEXT, Table, kept_in
from fedvox.corpora.readers.tables.finding import find_tables
from fedvox.errors import FedvoxError

_FILE_NAME = ("filename", "audiofilename")
_NO_SPLIT = "metadata"
_DEPTH = 3


def read(path: Path, request: Request) -> list[Listing]:
    """The splits of all metadata files in a folder and in those below it."""
    files = sorted(file for depth in range(_DEPTH + 1) for file in path.glob("*/" * depth + "metadata.*"))
    shown = [file for file in files if all(visible(Path(part)) for part in file.relative_to(path).parts)]
    return _listings(path, shown, request)


def read_file(path: Path, request: Request) -> list[Listing]:
    """The splits of one metadata file. With only one, it is named like any other table."""
    listings = _listings(path.parent, [path], request)
    return [replace(listings[0], name=_NO_SPLIT)] if len(listings) == 1 else listings


def _listings(root: Path, files: list[Path], request: Request) -> list[Listing]:
    splits: defaultdict[str, list[tuple[Table, _Splitter]]] = defaultdict(list)
    for metadata in filter(None, (_table(file, request) for file in files)):
        split_of = _Splitter(metadata.path.parent.relative_to(root))
        listed = (cells[0] for _, cells in metadata.rows(AUDIO, TEXT) if cells and cells[0])
        for folder in dict.fromkeys(map(split_of, listed)):
            splits[folder].append((metadata, split_of))
            split_of.garbled = folder
    return [
        Listing(
            Path(folder).name or _NO_SPLIT,
            parts[0][0].path,
            _entries(folder, parts, request),
            columns={key for metadata, _ in parts for key in kept_in(metadata, request.keep)},
        )
        for folder, parts in splits.items()
    ]


def _table(path: Path, request: Request) -> Table | None:
    required, columns = request.beside_audio, request.columns
    if path.name in ("metadata.csv", "metadata.parquet"):
        listed = AUDIO if "audio" in columns.roles else _FILE_NAME
        return next(iter(find_tables(path, columns, request.audio_folder, listed, required)), None)
    if path.name == "metadata.jsonl" and starts_with_key(path, "file_name", "audio_file_name"):
        metadata = JsonTable(path, columns)
        columns.header(metadata.titles)
        if "audio_filepath" in metadata.titles:  # NeMo's.
            return None
        if set(required).isdisjoint(metadata.names):
            raise FedvoxError(
                f"{path} has no transcripts. Give each line one of the keys {', '.join(TEXT)}, or give it a "
                "speaker and add --untranscribed."
            )
        return metadata
    return None


class _Splitter:
    """Gives a listed path's split: the first of its folders that is named like one, or ""."""

    def __init__(self, base: Path) -> None:
        self._base = base
        self._of_folder = lru_cache(maxsize=65536)(self._search)
        self.garbled = ""  # The split in which rows without a path are counted as skipped.

    def __call__(self, listed: str) -> str:
        return self._of_folder(listed.replace("\\", "/").rpartition("/")[0]) if listed else self.garbled

    def _search(self, folder: str) -> str:
        # What lies above the corpus says nothing of its splits.
        parts = self._base.parts if folder.startswith(("/", "..")) else (self._base / folder).parts
        ends = (end for end, part in enumerate(parts, 1) if SPLIT_FOLDER.fullmatch(part))
        end = next(ends, 0)
        # One metadata file has one `train`, wherever the recordings lie. Two files' may be two corpora's.
        return "/".join((*parts[: min(end - 1, len(self._base.parts))], parts[end - 1])) if end else ""


def _entries(folder: str, parts: list[tuple[Table, _Splitter]], request: Request) -> Iterator[Entry]:
    for metadata, split_of in parts:
        yield from table.entries(metadata, request, lambda listed: split_of(listed) == folder)  # noqa: B023
