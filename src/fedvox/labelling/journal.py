"""Every label that a teacher has made, kept or not, so that no clip is labelled twice."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import astuple
from functools import lru_cache
from pathlib import Path

from fedvox.errors import FedvoxError
from fedvox.files import OWNER_ONLY, check_format, disk_full
from fedvox.labelling.rules import Label
from fedvox.manifest.index import Utterance

FORMAT = 1


class LabelJournal:
    """An SQLite file that only its owner can read: labels are as private as the audio."""

    def __init__(self, database: sqlite3.Connection, teacher: str) -> None:
        self._database, self._teacher = database, teacher
        self._file_digest = lru_cache(maxsize=4096)(file_digest)  # A long recording has many clips.

    def key(self, clip: Utterance) -> bytes:
        """It stays the same when the corpus moves. Two speakers never share one, even for the same file."""
        parts = self._file_digest(clip.audio), clip.offset, clip.duration, clip.channel, clip.speaker
        return hashlib.blake2b(repr((self._teacher, *parts)).encode(), digest_size=16).digest()

    def get(self, key: bytes) -> Label | None:
        row = self._database.execute("SELECT text, confidence, fault FROM labels WHERE key = ?", [key])
        return next((Label(*each) for each in row.fetchall()), None)

    def add_batch(self, labels: Mapping[bytes, Label]) -> None:
        """All of them are stored durably, or none."""
        with self._database:
            rows = [(key, *astuple(label)) for key, label in labels.items()]
            self._database.executemany("INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?)", rows)


@contextmanager
def open_journal(path: Path, teacher: str) -> Iterator[LabelJournal]:
    """`teacher` tells one model in one language from any other."""
    if not path.exists():
        path.touch(OWNER_ONLY)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            check_format(path, {"format": database.execute("PRAGMA user_version").fetchone()[0]}, FORMAT)
            database.executescript(
                f"PRAGMA user_version = {FORMAT}; CREATE TABLE IF NOT EXISTS labels "
                "(key BLOB PRIMARY KEY, text TEXT, confidence REAL, fault TEXT) WITHOUT ROWID"
            )
            yield LabelJournal(database, teacher)
    except sqlite3.Error as error:
        if error.sqlite_errorname == "SQLITE_FULL":
            raise disk_full(path) from None
        raise FedvoxError(
            f"Cannot keep labels in {path}: {error}. If it is damaged, delete it to label the clips again."
        ) from None


def file_digest(path: str | Path) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise FedvoxError(f"Cannot read {path}: {error.strerror}.") from None
