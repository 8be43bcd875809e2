"""What the ledger of people knows speakers by, their names and recordings, and a model by: its weights."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from fedvox.corpora.fetched import fetched_files
from fedvox.manifest import synthetic
from fedvox.manifest.index import Manifest
from fedvox.privacy.people.register import Identity, Roster, Standing, mark_of
from fedvox.progress import ProgressLines

_HEAD, _MIDDLE = 48 * 1024, 16 * 1024  # bytes that are read of a file. Either part alone may be silence.
_WEIGHTS = (".safetensors", ".bin", ".onnx")


def roster_of(manifest: Manifest) -> Roster:
    """Its `true_speakers`. A speaker's files are read only if the ledger has not yet seen their very rows."""
    speakers, was_fetched, progress = manifest.true_speakers, fetched_files(), ProgressLines()
    content_of, synthetic_folder = lru_cache(4096)(_content_digest), f"{synthetic.FOLDER.resolve()}/"
    rows_of = _reshuffled_rows(manifest).__getitem__ if manifest.iid else manifest.rows

    @cache
    def identity(position: int) -> Identity:
        progress.update(
            f"Entering {manifest.path.name} in the ledger: {position:,} of {len(speakers):,} speakers."
        )
        sources = [manifest.source(row) for row in rows_of(speakers[position]).tolist()]
        standing = Standing.PROTECTED
        if all(row.corpus == synthetic.CORPUS and row.audio.startswith(synthetic_folder) for row in sources):
            standing = Standing.SYNTHETIC
        elif all(was_fetched(row.audio) for row in sources):
            standing = Standing.PUBLIC
        names = [_name_mark(corpus, speakers[position]) for corpus in {row.corpus for row in sources}]
        recordings = [
            mark_of(b"%s %d %d" % (content_of(row.audio), round(100 * row.offset), row.channel or 0))
            for row in sources
        ]
        return Identity(names, recordings, standing)

    if manifest.iid:
        checksums = [int(manifest.row_checksums[rows_of(speaker)].sum()) for speaker in speakers]
    else:
        checksums = manifest.sums_by_speaker(manifest.row_checksums).tolist()
    folder = os.fsencode(manifest.path.parent.resolve())  # Rows give their audio's path from here.
    listings = [
        mark_of(b"%s\0%s\0%d" % (folder, speaker.encode(), checksum))
        for speaker, checksum in zip(speakers, checksums, strict=True)
    ]
    return Roster(speakers, listings, identity)


def roster_of_names(corpus: str | None, speakers: Sequence[str]) -> Roster:
    """Speakers whose recordings are not at hand."""
    names = [_name_mark(corpus, speaker) for speaker in speakers]
    return Roster(speakers, names, lambda position: Identity([names[position]]))


def weights_digest(folder: Path) -> str:
    """The same for any copy of a model, whatever its other files say and however its tensors are named."""
    files = [path for path in folder.iterdir() if path.suffix in _WEIGHTS]
    return hashlib.sha256(b"".join(sorted(set().union(*map(_tensor_digests, files))))).hexdigest()


def _name_mark(corpus: str | None, speaker: str) -> int:
    return mark_of(f"name\0{corpus or ''}\0{speaker}".encode())


def _content_digest(path: str) -> bytes:
    """The same for any copy of a file. One that is empty or cannot be read is known by its path."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path costs more than the call itself.
            size, content = os.fstat(file.fileno()).st_size, file.read(_HEAD)
            if size > _HEAD:
                content += os.pread(file.fileno(), _MIDDLE, max(_HEAD, size // 2))
    except OSError:
        size, content = 0, b""
    return hashlib.sha256(b"%d %s" % (size, content or os.fsencode(path))).digest()


def _reshuffled_rows(manifest: Manifest) -> dict[str | None, np.ndarray]:
    rows: dict[str | None, list[int]] = {}
    for row in range(len(manifest)):
        rows.setdefault(manifest.source(row).speaker, []).append(row)
    return {speaker: np.array(numbers) for speaker, numbers in rows.items()}


def _tensor_digests(path: Path) -> set[bytes]:
    """Of each tensor's bytes in a safetensors file, or else of the whole file."""
    with path.open("rb") as file:
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            start = 8 + int.from_bytes(file.read(8), "little")
            if path.suffix == ".safetensors" and start <= path.stat().st_size:
                header = json.loads(file.read(start - 8))
                spans = [tensor["data_offsets"] for name, tensor in header.items() if name != "__metadata__"]
                return {
                    hashlib.sha256(os.pread(file.fileno(), end - begin, start + begin)).digest()
                    for begin, end in spans
                }
        file.seek(0)
        return {hashlib.file_digest(file, "sha256").digest()}
