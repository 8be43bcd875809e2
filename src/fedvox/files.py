"""Writing files so that a crash leaves either the old content or the new."""

import errno
import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedvox.errors import FedvoxError

OWNER_ONLY = 0o600
FREE_SPACE = "Free some space and run the same command again."
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a scratch path to write. On success it durably becomes `path`; on failure it is removed.

    A `private` file can be read by its owner alone, from its first byte.
    """
    scratch = path.with_name(f".{path.name}.partial")
    try:
        if private:
            scratch.unlink(missing_ok=True)  # What a crash left would keep its mode.
            scratch.touch(OWNER_ONLY)
        yield scratch
        sync(scratch)
        scratch.replace(path)
        sync(path.parent)
    except OSError as error:
        if is_disk_full(error):
            raise disk_full(path) from None
        raise
    finally:
        scratch.unlink(missing_ok=True)


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedvox"
    return Path(os.environ.get("FEDVOX_CACHE") or default)


def is_disk_full(error: BaseException | None) -> bool:
    """Libraries wrap the system's error in their own, and those written in Rust keep only its text."""
    while error is not None:
        if getattr(error, "errno", None) in _NO_ROOM or any(os.strerror(n) in str(error) for n in _NO_ROOM):
            return True
        error = error.__cause__ or error.__context__
    return False


def disk_full(path: object) -> FedvoxError:
    return FedvoxError(f"There is no room on the disk to write {path}. {FREE_SPACE}")


def remove_scratch(folder: Path) -> None:
    """Delete what killed writers have left in `folder`: ours, and safetensors' own temporary files."""
    for pattern in (".*.partial", ".tmp??????"):
        for path in folder.glob(pattern):
            if path.is_file():
                path.unlink()


def make_folder(path: Path, mode: int = 0o777) -> None:
    """Create a folder durably: a file synced inside it would otherwise be lost with it."""
    path.mkdir(mode, parents=True, exist_ok=True)
    sync(path.parent)


def write_text(path: Path, text: str, *, private: bool = False) -> None:
    with replacing(path, private=private) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any, *, private: bool = False) -> None:
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n", private=private)


def read_json(path: Path, newest: int) -> dict[str, Any]:
    """Read a stored object whose `format` version is at most `newest`."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise FedvoxError(f"{path} is not valid JSON ({error}). Restore it from a copy.") from None
    check_format(path, content, newest)
    return content


def check_format(path: Path, content: Any, newest: int) -> None:
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise FedvoxError(f"{path} was not written by fedvox: it has no format version.")
    if content["format"] > newest:
        raise FedvoxError(
            f"{path} has format {content['format']}, and this fedvox reads up to {newest}. Upgrade fedvox."
        )


def sync(path: Path) -> None:
    """Return once the file, or the folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # On macOS fsync leaves the data in the drive's own cache. Not every file system has the full sync.
        if hasattr(fcntl, "F_FULLFSYNC"):
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                return
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def exclusive(folder: Path, if_taken: str) -> AbstractContextManager[object]:
    """Take the folder's lock now, and hold it until the `with` block ends."""
    try:
        return FileLock(folder / "lock", timeout=0, mode=OWNER_ONLY).acquire()
    except Timeout:
        raise FedvoxError(f"{if_taken}. Stop it, or wait for it.") from None
