"""Turning what a corpus lists into utterances, and noting what has to be skipped."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from fedvox.data.audio import MAX_CLIP_SECONDS
from fedvox.data.clips import Unusable, clip_seconds
from fedvox.data.manifest import Utterance
from fedvox.data.readers.listing import Entry
from fedvox.data.text import normalise
from fedvox.errors import log

_OVERSHOOT = 0.5  # Seconds by which a segment may pass the end of its recording, as in Kaldi.
_PROGRESS_SECONDS = 10
_NON_SPEECH = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")  # <unk>, [noise]: not words that were said.


class Screen:
    """Screens the entries of one split."""

    def __init__(self, language: str | None, verify: bool) -> None:
        self.reasons: Counter[str] = Counter()
        self.skipped: list[str] = []  # One line each: where it is listed, the reason and the audio.
        self.recordings: set[str] = set()
        self.plain_letters = True  # whether all texts so far are ASCII
        self._segments: set[tuple[str, float, float | None]] = set()
        self._language, self._verify = language, verify
        self._recording_seconds = lru_cache(maxsize=4096)(clip_seconds)

    def usable(self, entries: Iterable[Entry]) -> Iterator[Utterance]:
        reported = time.monotonic()
        for number, entry in enumerate(entries, 1):
            try:
                yield self._utterance(entry)
            except Unusable as reason:
                self.reasons[str(reason)] += 1
                self.skipped.append(f"{entry.origin}: {reason}: {entry.audio}\n")
            if time.monotonic() > reported + _PROGRESS_SECONDS:
                log.info("Checked %s utterances", f"{number:,}")
                reported = time.monotonic()

    def _utterance(self, entry: Entry) -> Utterance:
        if entry.problem:
            raise Unusable(entry.problem)
        written = " ".join(_NON_SPEECH.sub(" ", entry.text).split())
        text = normalise(written, self._language)
        self.plain_letters &= text.isascii()
        if not text:
            raise Unusable("blank transcript")
        if not entry.audio:
            raise Unusable("missing audio")
        if entry.offset is None:
            if entry.audio in self.recordings:
                raise Unusable("duplicate")
            seconds = clip_seconds(entry.audio, entry.duration, self._verify)
        else:
            seconds = self._segment_seconds(entry.audio, entry.offset, entry.duration)
        if seconds > MAX_CLIP_SECONDS:
            raise Unusable(f"longer than {MAX_CLIP_SECONDS} s")
        self.recordings.add(entry.audio)
        seconds, styled = round(seconds, 6), None if written == text else written
        return Utterance(entry.audio, text, seconds, entry.speaker, entry.offset, entry.true_speaker, styled)

    def _segment_seconds(self, audio: str, offset: float, duration: float | None) -> float:
        if (audio, offset, duration) in self._segments:
            raise Unusable("duplicate")
        rest = self._recording_seconds(audio, None, True) - offset
        seconds = rest if duration is None else duration
        if not (offset >= 0 and rest > 0 and 0 < seconds <= rest + _OVERSHOOT):
            raise Unusable("segment outside its recording")
        self._segments.add((audio, offset, duration))
        return min(seconds, rest)
