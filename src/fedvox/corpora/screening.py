"""Turning what a corpus lists into utterances, and noting what has to be skipped."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from fedvox.audio.reading import MAX_CLIP_SECONDS, NotFinite, Recording, measure, read_mono
from fedvox.corpora.channel_choice import ChannelChoice
from fedvox.corpora.readers.listing import Entry
from fedvox.errors import FedvoxError, Unusable
from fedvox.manifest.index import Utterance
from fedvox.manifest.segments import segments
from fedvox.progress import ProgressLines
from fedvox.text import normalise, without_tags
from fedvox.text.repairs import repaired

_OVERSHOOT = 0.5  # Seconds by which a segment may pass the end of its recording, as in Kaldi.
BLANK = "blank transcript"
OUTSIDE = "segment outside its recording"


class Screen:
    """Screens the entries of one split."""

    def __init__(self, language: str | None, verify: bool, untranscribed: bool) -> None:
        """With `untranscribed`, entries without text are kept."""
        self.reasons: Counter[str] = Counter()
        self.skipped: list[str] = []  # One line each: where it is listed, the reason and the audio.
        self.recordings: set[str] = set()
        self.plain_letters = True  # whether all texts so far are ASCII
        self.columns: set[str] = set()  # The kept columns that some row has.
        self._parts: set[tuple[str, int | None, float | None, float | None]] = set()
        self._channels = ChannelChoice()
        self._language, self._verify, self._keeps_untranscribed = language, verify, untranscribed
        self._measured: dict[str, Recording | str] = {}  # Recordings with segments, or why they are unusable.

    def usable(self, entries: Iterable[Entry]) -> Iterator[Utterance]:
        progress = ProgressLines()
        for number, entry in enumerate(entries, 1):
            try:
                yield from self._utterances(entry)
            except Unusable as reason:
                self.reasons[str(reason)] += 1
                self.skipped.append(f"{entry.origin}: {reason}: {entry.audio}\n")
            progress.update(f"Checked {number:,} utterances")
        self._channels.check_counted_from_zero()

    def _utterances(self, entry: Entry) -> list[Utterance]:
        self.columns.update(entry.kept)
        if entry.problem:
            raise Unusable(entry.problem)
        if "\ufffd" in entry.text:  # A conversion lost a letter, and its word would be split in two.
            raise Unusable("text with lost characters")
        written = without_tags(repaired(entry.text, self._language))
        text = normalise(written, self._language)
        self.plain_letters &= text.isascii()
        if not text:
            # A dash or a question mark stands for no transcript. A tag such as [noise] is one.
            if self._keeps_untranscribed and entry.audio and not any(map(str.isalnum, entry.text)):
                return self._untranscribed(entry)
            raise Unusable(BLANK)
        if not entry.audio:
            raise Unusable("missing audio")
        seconds, channel = self._clip(entry, MAX_CLIP_SECONDS)
        styled = None if written == text else written
        utterance = Utterance(
            entry.audio,
            text,
            seconds,
            entry.speaker,
            entry.offset,
            entry.true_speaker,
            styled,
            channel,
            entry.kept,
            label_by=entry.label_by,
        )
        return [utterance]

    def _untranscribed(self, entry: Entry) -> list[Utterance]:
        seconds, channel = self._clip(entry, math.inf)
        clip = seconds, entry.speaker, entry.offset, entry.true_speaker, None, channel
        with _unusable_if_unreadable():
            found = segments(Utterance(entry.audio, "", *clip, entry.kept, untranscribed=True))
        if not found:
            raise Unusable("silent audio")
        return found

    def _clip(self, entry: Entry, longest: float) -> tuple[float, int | None]:
        """The length and the channel of an entry's audio."""
        audio, offset = entry.audio, entry.offset
        if offset is None:
            recording = measure(audio, entry.duration, self._verify)
            seconds = recording.seconds
        else:
            recording = self._recording(audio)
            rest = recording.seconds - offset
            seconds = rest if entry.duration is None else entry.duration
            if not (offset >= 0 and rest > 0 and 0 < seconds <= rest + _OVERSHOOT):
                raise Unusable(OUTSIDE)
            seconds = min(seconds, rest)
        channel = self._channels.choose(entry, recording.channels)
        whole, part = offset is None and channel is None, (audio, channel, offset, entry.duration)
        if audio in self.recordings if whole else part in self._parts:
            raise Unusable("duplicate")
        if seconds > longest:
            raise Unusable(f"longer than {longest} s")
        if (self._verify or recording.floats) and seconds <= MAX_CLIP_SECONDS:  # Cutting reads a longer one.
            with _unusable_if_unreadable():
                read_mono(audio, offset, seconds, channel)  # as training would, with the same warnings
        self.recordings.add(audio)
        if not whole:
            self._parts.add(part)
        return round(seconds, 6), channel

    def _recording(self, audio: str) -> Recording:
        if audio not in self._measured:
            try:
                self._measured[audio] = measure(audio)
            except Unusable as reason:
                self._measured[audio] = str(reason)
        if isinstance(measured := self._measured[audio], str):
            raise Unusable(measured)
        return measured


@contextmanager
def _unusable_if_unreadable() -> Iterator[None]:
    """Turn an error in reading samples into the reason for skipping them."""
    try:
        yield
    except NotFinite:
        raise Unusable("samples that are not finite") from None
    except FedvoxError:
        raise Unusable("unreadable audio") from None
