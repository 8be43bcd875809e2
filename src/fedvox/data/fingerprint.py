"""A digest of audio files that takes seconds, however many hours they hold."""

import hashlib
import math
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedvox.errors import FedvoxError

BUDGET_ROWS = 100_000  # A million look-ups take minutes on a cold or a network file system.
BUDGET_BYTES = 256 * 2**20
BUDGET_FILES = 20_000


def audio_digest(rows: int, path_of: Callable[[int], str]) -> str:
    """SHA-256 of the audio files' sizes and contents. Past each budget it takes every n-th file."""
    # A recording counts once, however many segments are cut from it.
    paths = list(dict.fromkeys(map(path_of, range(0, rows, math.ceil(rows / BUDGET_ROWS)))))
    sizes = np.array(list(map(_size, paths)), "<i8")
    digest = hashlib.sha256(sizes.tobytes())
    for path in paths[:: math.ceil(max(sizes.sum() / BUDGET_BYTES, len(paths) / BUDGET_FILES))]:
        with Path(path).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size  # noqa: PTH116 - a Path costs more than the call itself.
    except OSError as error:
        raise FedvoxError(
            f"Cannot find the audio file {path} ({error.strerror}). Move a corpus and its manifests "
            "together, or run `fedvox prepare` again."
        ) from None
