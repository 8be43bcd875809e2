"""A bounded store of features on disk, so that a clip is decoded once and memory stays flat."""

import hashlib
import os
import socket
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.audio.voice import DETECTOR, grade_speech
from fedvox.errors import FedvoxError, log
from fedvox.files import cache_folder, is_disk_full
from fedvox.manifest.index import Utterance
from fedvox.progress import ProgressLines
from fedvox.speech.extractor import Extractor
from fedvox.speech.packing import JoinedClips
from fedvox.speech.perturb import Clip, Perturbed

_PAGE, _CHECKSUM = 4096, 4  # bytes
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
SLACK_SECONDS = 1  # Listed durations are rounded, and MP3 decoders disagree by a few frames.

Reader = Callable[[Any], np.ndarray]  # from a clip to its samples


class FeatureCache:
    """An extractor's features by clip, in a file that all runs share. With 0 `gigabytes` nothing is stored.

    The file does not grow past `gigabytes`, and a small setting never shrinks what other runs have stored.
    The oldest clips make room for new ones only if all `needed_bytes` of the run's features fit: otherwise
    each clip would be gone before its next use, and would take another run's clip with it.

    An entry's key holds its file's size and change times, so an edited file is decoded again, as is an entry
    whose checksum fails. Features are rounded alike whether they are stored or not, so a cache that fails is
    simply left out.
    """

    def __init__(self, gigabytes: float, extractor: Extractor | None = None, needed_bytes: int = 0) -> None:
        self.extractor = extractor or Extractor()
        self._database: sqlite3.Connection | None = None
        # One file a host: SQLite's write-ahead log cannot be shared over a network file system.
        self._path = cache_folder() / f"features-{socket.gethostname()}.sqlite"
        if gigabytes:
            try:
                self._open()
            except (OSError, sqlite3.Error) as error:
                self._give_up(error)
        self._needed, self._evicts = needed_bytes, needed_bytes <= gigabytes * 1e9
        self._limit = max(gigabytes * 1e9, self._used_bytes())
        self._found_damage = False
        self._progress, self._added_bytes = ProgressLines(), 0

    def features(self, clips: Sequence[Clip], read: Reader | None = None) -> list[np.ndarray]:
        """Float32 [frames, channels] of each. Those not yet stored are extracted together."""
        extractor = self.extractor
        keys = [_key(extractor.key, clip) for clip in clips]
        found = {number: frames for number, key in enumerate(keys) if (frames := self._read(key)) is not None}
        if missing := [number for number in range(len(keys)) if number not in found]:
            samples = [(read or _samples)(clips[number]) for number in missing]
            for number, features in zip(missing, extractor.extract(samples), strict=True):
                found[number] = bytearray(features.tobytes())
                self._store(keys[number], found[number])
        # PyTorch widens float16 many times faster than NumPy.
        stored = (torch.from_numpy(np.frombuffer(found[number], extractor.dtype)) for number in sorted(found))
        return [each.float().view(-1, extractor.shape[1]).numpy() for each in stored]

    def speech_grades(self, clips: Sequence[Utterance], read: Reader) -> list[np.ndarray]:
        """What `grade_speech` gives for each clip."""
        grades = []
        for clip in clips:
            if (stored := self._read(key := _key(DETECTOR, clip))) is None:
                self._store(key, stored := bytearray(grade_speech(read(clip)).tobytes()))
            grades.append(np.frombuffer(stored, np.uint8))
        return grades

    def uncached_share(self, sample: Sequence[Clip]) -> float:
        """The share of the run's clips that will be extracted at every use, judged by a sample of them."""
        if self._database is None or self._evicts:
            return float(self._database is None)
        held, room = sum(map(self.holds, sample)) / len(sample), max(0, self._limit - self._used_bytes())
        return max(0.0, 1 - held - room / self._needed)

    @property
    def stores(self) -> bool:
        """Whether the features that were just asked for are in the cache now."""
        return self._database is not None and self._evicts

    def holds(self, clip: Clip) -> bool:
        with suppress(FedvoxError):
            return bool(self._ask("SELECT 1 FROM features WHERE key = ?", _key(self.extractor.key, clip)))
        return False

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _open(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Workers start together, and SQLite does not wait for the lock that a change of journal needs.
        with FileLock(self._path.with_suffix(".lock")):
            if not self._path.exists():
                self._path.touch(mode=0o600)  # Features are as private as the recordings.
            self._database = sqlite3.connect(
                self._path, timeout=60, isolation_level=None, check_same_thread=False
            )
            self._database.executescript(
                f"PRAGMA page_size = {_PAGE}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS features (key BLOB UNIQUE, frames BLOB)"
            )

    def _read(self, key: bytes) -> bytearray | None:
        entry = self._ask("SELECT CAST(frames AS BLOB) FROM features WHERE key = ?", key)
        if entry is None:
            return None
        frames = bytearray(memoryview(entry)[:-_CHECKSUM])
        if entry[-_CHECKSUM:] == _checksum(key, frames):
            return frames
        if not self._found_damage:
            log.warning(f"The feature cache {self._path} has damaged entries, which are extracted again.")
        self._found_damage = True
        self._ask("DELETE FROM features WHERE key = ?", key)
        return None

    def _store(self, key: bytes, frames: bytearray) -> None:
        if not self._evicts and self._used_bytes() + len(frames) > self._limit:
            return
        self._ask(
            "INSERT OR REPLACE INTO features VALUES (?, ?)", key, bytes(frames) + _checksum(key, frames)
        )
        self._count_added(len(frames))
        oldest = "DELETE FROM features WHERE rowid = (SELECT min(rowid) FROM features) RETURNING 1"
        while self._evicts and self._used_bytes() > self._limit and self._ask(oldest):
            pass

    def _count_added(self, size: int) -> None:
        """Only a run knows its needs; other commands show their own progress.

        Small cohorts fill the cache over many rounds, so there is at most a line for each percent.
        """
        before, self._added_bytes = self._added_bytes, self._added_bytes + size
        percent = min(self._needed, self._limit) / 100
        if self._database and percent and self._added_bytes // percent > before // percent:
            self._progress.update(
                f"Filling the feature cache: this process has added {self._added_bytes / 1e6:,.1f} MB, and "
                f"all of the run's features take {self._needed / 1e6:,.1f} MB."
            )

    def _used_bytes(self) -> int:
        pages = self._ask("SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count")
        return _PAGE * (pages or 0)

    def _ask(self, query: str, *values: bytes) -> Any:
        """The first value that the query gives, or None."""
        if self._database is None:
            return None
        try:
            rows = self._database.execute(query, values).fetchall()
        except sqlite3.Error as error:
            self._give_up(error)
            return None
        return rows[0][0] if rows else None

    def _give_up(self, error: Exception) -> None:
        full = is_disk_full(error) or getattr(error, "sqlite_errorname", "").startswith(_NO_ROOM)
        cure = "Free some space, or move it with FEDVOX_CACHE" if full else "It is safe to delete"
        log.warning(f"Going on without the feature cache {self._path} ({error}). {cure}.")
        self.close()


def _checksum(key: bytes, frames: bytearray) -> bytes:
    """It covers the key, because a damaged index could lead to another clip's entry."""
    return zlib.crc32(frames, zlib.crc32(key)).to_bytes(_CHECKSUM)


def listed_samples(utterance: Utterance) -> np.ndarray:
    """The clip's samples, unless it is longer than its manifest lists."""
    samples = utterance.samples()
    if len(samples) > (utterance.duration + SLACK_SECONDS) * SAMPLE_RATE:
        # Batches are sized by listed durations. Past them, one clip could exhaust the memory.
        raise FedvoxError(
            f"{utterance.audio} lasts {len(samples) / SAMPLE_RATE:.1f} s, and its manifest lists "
            f"{utterance.duration:g} s. Let `fedvox prepare` measure it."
        )
    return samples


def _samples(clip: Clip) -> np.ndarray:
    if isinstance(clip, Perturbed):
        return clip.perturbation(_samples(clip.example))
    if isinstance(clip, JoinedClips):
        return np.concatenate(list(map(listed_samples, clip.clips)))[: int(clip.window_seconds * SAMPLE_RATE)]
    return listed_samples(clip)


def _key(extractor: str, clip: Clip) -> bytes:
    if isinstance(clip, Perturbed):
        return _key(f"{extractor} {clip.perturbation}", clip.example)
    if isinstance(clip, JoinedClips):
        return hashlib.blake2b(
            b"".join(_key(extractor, each) for each in clip.clips), digest_size=16
        ).digest()
    try:
        file = os.stat(clip.audio)  # noqa: PTH116 - this runs for every clip of every step
    except OSError as error:
        raise FedvoxError(f"Cannot read {clip.audio}: {error.strerror}.") from None
    place = (clip.audio, clip.offset, clip.duration, clip.channel)
    state = (file.st_size, file.st_mtime_ns, file.st_ctime_ns)
    return hashlib.blake2b(repr((extractor, place, state)).encode(), digest_size=16).digest()
