"""A digest of audio files that takes seconds, however many hours they hold."""

import hashlib
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedvox.errors import FedvoxError, log, summarised

BUDGET_ROWS = 100_000  # A million look-ups take minutes on a cold or a network file system.
BUDGET_BYTES = 256 * 2**20
BUDGET_FILES = 20_000


def audio_digest(rows: int, path_of: Callable[[int], str], missing_ok: bool = False) -> str:
    """SHA-256 of the audio files' sizes and contents. Past each budget it takes every n-th file."""
    # A recording counts once, however many segments are cut from it.
    paths = list(dict.fromkeys(map(path_of, range(0, rows, math.ceil(rows / BUDGET_ROWS)))))
    sizes = np.array(list(map(_size, paths)), "<i8")
    if len(missing := np.flatnonzero(sizes < 0)):
        found = f"Cannot find the audio file {paths[missing[0]]}"
        found += f", nor {len(missing) - 1:,} others" * (len(missing) > 1)
        if not missing_ok or len(missing) == len(paths):
            raise FedvoxError(
                f"{found}. Move a corpus and its manifests together, or run `fedvox prepare` again."
            )
        effect = "An update that needs a missing file counts as zero."
        log.warning(f"{found}. {effect}", extra=summarised(f"Some audio files are missing. {effect}"))
    digest = hashlib.sha256(sizes.tobytes())
    for path in paths[:: math.ceil(max(sizes.sum() / BUDGET_BYTES, len(paths) / BUDGET_FILES))]:
        with suppress(*[OSError] * missing_ok), Path(path).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size  # noqa: PTH116 - a Path costs more than the call itself.
    except OSError:
        return -1
