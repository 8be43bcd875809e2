"""Keeping speakers, their files and their words off the console, which is often logged or shared."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fedvox.errors import SUMMARY, log
from fedvox.files import OWNER_ONLY
from fedvox.runs.folder import RunFolder


@contextmanager
def details_kept_private(folder: RunFolder) -> Iterator[None]:
    """While this lasts, a message that has a `summary` is written to private/log.txt and shown as that."""
    waiting: list[str] = []  # until the run has a folder

    def flush() -> None:
        with suppress(OSError):  # A full disk is reported by the next checkpoint.
            if waiting and folder.private.is_dir():
                descriptor = os.open(folder.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, OWNER_ONLY)
                with os.fdopen(descriptor, "w", encoding="utf-8", errors="replace") as file:
                    file.writelines(waiting)
                waiting.clear()

    def divert(record: logging.LogRecord) -> bool:
        if summary := getattr(record, SUMMARY, None):
            waiting.append(record.getMessage() + "\n")
            record.msg, record.args = f"{summary} Details go to {folder.log}.", ()
        flush()
        return True

    log.addFilter(divert)
    try:
        yield
    finally:
        log.removeFilter(divert)
        flush()
