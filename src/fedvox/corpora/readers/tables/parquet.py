"""A Parquet file, read a few rows at a time. Audio that it holds is written out, so that it can be opened."""

import hashlib
import io
import json
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from fedvox.corpora.readers.listing import AUDIO_SUFFIXES
from fedvox.corpora.readers.tables.columns import AUDIO, Columns, as_cell, position
from fedvox.errors import FedvoxError, first_line
from fedvox.files import disk_full, is_disk_full

_ROWS_AT_ONCE = 16  # Each may hold an hour of audio.
_BUFFER_BYTES = 2**20
_AUDIO_FIELDS = {"bytes", "array"}  # of the Audio feature of Hugging Face datasets, as stored and as decoded


class ParquetTable:
    """Attributes:
    embeds_audio: Whether its audio column holds the sound itself, and not a path.
    """

    def __init__(self, path: Path, columns: Columns, audio_folder: Path) -> None:
        import pyarrow as pa

        self.path, self._audio_folder = path, audio_folder
        with self._opened() as file:
            schema = file.schema_arrow
        self.titles, self.names = schema.names, columns.names(schema.names)
        embedded = [
            place
            for place, kind in enumerate(schema.types)
            if (pa.types.is_struct(kind) and _AUDIO_FIELDS & {field.name for field in kind})
            or (kind in (pa.binary(), pa.large_binary()) and self.names[place] in AUDIO)
        ]
        embedded = [place for place in embedded if self.names[place] in AUDIO] or embedded[:1]
        if "audio" in columns.roles:
            embedded = [place for place in embedded if self.names[place] == AUDIO[0]]
        self.embeds_audio = bool(embedded)
        if embedded:  # Such datasets also list a path, on their maker's machine.
            self.names = ["" if name == AUDIO[0] else name for name in self.names]
            self.names[embedded[0]] = AUDIO[0]
        features = (
            json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
        )
        # A ClassLabel, such as a gender or a speaker, is stored as its number.
        self._classes = {
            title: dict(enumerate(feature["names"]))
            for title, feature in (features or {}).items()
            if isinstance(feature, dict) and isinstance(feature.get("names"), list)
        }

    def rows(self, *columns: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
        titles = [[*self.titles, None][position(self, column)] for column in columns]
        with self._opened() as file:
            wanted = list(dict.fromkeys(filter(None, titles)))
            batches = file.iter_batches(_ROWS_AT_ONCE, columns=wanted, use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield (
                    f"{self.path}, row {number}",
                    tuple(self._cell(title, row.get(title)) for title in titles),
                )

    def _cell(self, title: str | None, value: Any) -> str:
        if title in self._classes:
            return as_cell(self._classes[title].get(value))
        if isinstance(value, bytes):
            return self._extracted(value, "")
        if not (isinstance(value, dict) and _AUDIO_FIELDS & value.keys()):
            return as_cell(value)
        if value.get("array") and value.get("sampling_rate"):
            return self._extracted(_as_wav(value["array"], value["sampling_rate"]), "a.wav")
        name = value.get("path") or ""
        return self._extracted(value["bytes"], name) if value.get("bytes") else name

    def _extracted(self, content: bytes, name: str) -> str:
        """Its digest names the file, so no row chooses a path, and none replaces another's audio."""
        digest, suffix = hashlib.sha256(content).hexdigest()[:32], PurePath(name).suffix.lower()
        path = self._audio_folder / digest[:2] / (digest + (suffix if suffix in AUDIO_SUFFIXES else ".audio"))
        try:
            if not (path.is_file() and path.stat().st_size == len(content)):
                self._audio_folder.mkdir(0o700, parents=True, exist_ok=True)
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)
        except OSError as error:
            raise (
                disk_full(path)
                if is_disk_full(error)
                else FedvoxError(f"Cannot write {path}: {error.strerror}. Choose another --out.")
            ) from None
        return str(path.absolute())

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            with pq.ParquetFile(self.path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise FedvoxError(
                f"Cannot read {self.path} as Parquet: {first_line(error)}. Download it again. A clone "
                "without Git LFS has only a pointer in its place: run `git lfs pull`."
            ) from None


def _as_wav(samples: list[float], rate: int) -> bytes:
    with io.BytesIO() as content:
        with wave.open(content, "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((np.nan_to_num(samples).clip(-1, 1) * 32767).round().astype("<i2").tobytes())
        return content.getvalue()
