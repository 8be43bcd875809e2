"""The ledger's file: an owner-only SQLite database in $FEDVOX_HOME."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import platformdirs

from fedvox.errors import FedvoxError

FORMAT = 1
_PATIENCE = 3600  # seconds. Another run holds the lock while it reads the recordings of new speakers.
_SCHEMA = f"""
CREATE TABLE people (id INTEGER PRIMARY KEY, same_as INTEGER, epsilon REAL, delta REAL, withdrawn TEXT);
CREATE INDEX merged ON people (same_as) WHERE same_as IS NOT NULL;
CREATE TABLE marks (mark INTEGER PRIMARY KEY, person INTEGER NOT NULL, public INTEGER NOT NULL DEFAULT 0);
CREATE TABLE listings (listing INTEGER PRIMARY KEY, person INTEGER NOT NULL, standing INTEGER NOT NULL);
CREATE TABLE charges (
    id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE NOT NULL, facts TEXT NOT NULL,
    spent REAL, curve BLOB
);
CREATE TABLE members (charge INTEGER PRIMARY KEY, people BLOB NOT NULL);
CREATE TABLE models (
    digest TEXT PRIMARY KEY, charges TEXT NOT NULL, place TEXT NOT NULL, facts TEXT NOT NULL
);
PRAGMA user_version = {FORMAT};
"""


def ledger_path() -> Path:
    home = os.environ.get("FEDVOX_HOME") or platformdirs.user_data_dir("fedvox", appauthor=False)
    return Path(home).expanduser().absolute() / "ledger.sqlite"


@contextmanager
def transaction(path: Path, commit: bool) -> Iterator[sqlite3.Connection]:
    """It holds the write lock from its start, so no two processes decide on the same totals."""
    try:
        if not path.exists():
            _create(path)
        with closing(sqlite3.connect(path, timeout=_PATIENCE, isolation_level=None)) as database:
            database.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; BEGIN IMMEDIATE")
            _check_format(path, database.execute("PRAGMA user_version").fetchone()[0])
            yield database
            database.execute("COMMIT" if commit else "ROLLBACK")
    except sqlite3.OperationalError as error:
        raise _unusable(path, error) from None
    except sqlite3.DatabaseError as error:
        raise _damaged(path, str(error)) from None


def _create(path: Path) -> None:
    """It appears whole, so an empty file is a damaged ledger and never passes for a new one."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".ledger.") as scratch:  # owner-only
            with closing(sqlite3.connect(scratch.name)) as database:
                database.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
            with suppress(FileExistsError):  # Another process was quicker.
                os.link(scratch.name, path)
    except OSError as error:
        raise _unusable(path, error) from None


def _check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise FedvoxError(
            f"{path} has format {version}, and this fedvox reads up to {FORMAT}. Upgrade fedvox."
        )
    if version < 1:
        raise _damaged(path, "it has no format version")


def _unusable(path: Path, error: Exception) -> FedvoxError:
    return FedvoxError(
        f"Cannot use the ledger of people, {path} ({error}). Free some space on its disk, or set FEDVOX_HOME "
        "to a folder that you can write to and that holds your ledger."
    )


def _damaged(path: Path, cause: str) -> FedvoxError:
    return FedvoxError(
        f"The ledger of people, {path}, is damaged ({cause}), so what each person has spent is unknown. "
        "Restore the latest copy."
    )
