"""What a server or a node last did, in a file that `status` reads whether or not it still runs."""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedvox.errors import FedvoxError
from fedvox.files import OWNER_ONLY, write_json

FORMAT = 1


class Activity:
    """No guarantee rests on it, so a file that is lost or cannot be written stops nothing."""

    def __init__(self, folder: Path) -> None:
        self._file, self._lock = folder / "activity.json", folder / "running"
        # While it exists, `fedvox serve` does not resume: a service would otherwise spend all of the budget.
        self.halt_file = folder / "halted"

    def read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            if isinstance(content := json.loads(self._file.read_bytes()), dict):
                return content
        return {}

    def update(self, **changes: Any) -> None:
        with suppress(OSError, FedvoxError):
            write_json(self._file, self.read() | changes | {"format": FORMAT}, private=True)

    def expect_end(self, seconds_left: float | None) -> None:
        self.update(ends_at=None if seconds_left is None else time.time() + seconds_left)

    def fault(self, message: object) -> None:
        """The last fault is kept for good, and `faulty` until the next round succeeds."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        self.update(last_fault={"time": now, "message": str(message)}, faulty=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Hold a lock, which the kernel gives up even after `kill -9`, and record an error that ends it."""
        self._lock.touch(OWNER_ONLY)
        with self._lock.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            try:
                yield
            except Exception as error:
                self.fault(error)
                raise

    def is_running(self) -> bool:
        try:
            with self._lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False
