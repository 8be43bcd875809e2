"""The list of files that `fedvox download` leaves with a corpus. The speakers of those files are public."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

LISTING = ".fetched-by-fedvox"


def list_fetched(folder: Path) -> None:
    """A file that is put in the folder later is not on the list."""
    names = sorted(os.fsencode(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    (folder / LISTING).write_bytes(b"\n".join(names))


def fetched_files() -> Callable[[str], bool]:
    """A function that tells whether a download fetched the file at an absolute path."""

    @cache
    def download_of(folder: str) -> tuple[str, frozenset[str]]:
        if (listing := Path(folder, LISTING)).is_file():
            return folder + "/", frozenset(os.fsdecode(listing.read_bytes()).split("\n"))
        return download_of(folder.rpartition("/")[0]) if "/" in folder[1:] else ("", frozenset())

    def was_fetched(path: str) -> bool:
        root, names = download_of(path.rpartition("/")[0])
        return path.removeprefix(root) in names

    return was_fetched
