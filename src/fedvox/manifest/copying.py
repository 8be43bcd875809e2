"""Copying rows to a manifest in another folder. Parsing a million of them would take most of the time."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from pydantic_core import to_json

from fedvox.manifest.index import Manifest
from fedvox.manifest.paths import absolute_from, relative_to

_START = b'{"audio_filepath":"'  # of every row as fedvox writes it


def copy_rows(source: Manifest, rows: Iterable[int], path: Path) -> None:
    """Only the path of each row's audio changes."""
    absolute, relative = absolute_from(source.path.parent), relative_to(path.parent)

    @lru_cache(maxsize=65536)
    def moved(folder: bytes) -> bytes:
        """A row's start, up to the name of its file."""
        return _START + to_json(relative(absolute(folder.decode())))[1:-1]

    with path.open("wb", 1 << 20) as file:
        for number in rows:
            line = source.line(number).rstrip()
            listed = line[len(_START) : line.find(b'"', len(_START))]
            if line.startswith(_START) and b"\\" not in listed:
                folder = listed[: listed.rfind(b"/") + 1]
                file.write(moved(folder) + line[len(_START) + len(folder) :] + b"\n")
            else:
                row = source.as_stored(number) | {"audio_filepath": relative(source.audio_path(number))}
                file.write(to_json(row, inf_nan_mode="null") + b"\n")
    source.check_unedited()
