"""Turning what a corpus lists into utterances, and noting what has to be skipped."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter

from fedvox.audio.reading import MAX_CLIP_SECONDS, NotFinite, Recording, measure, read_mono
from fedvox.corpora.channel_choice import ChannelChoice
from fedvox.corpora.long_cues import LONGEST_CUE, cut_cue
from fedvox.corpora.people import LEFT_OUT, NOBODY, People
from fedvox.corpora.readers.listing import Entry
from fedvox.corpora.readers.transcripts.roles import is_role
from fedvox.corpora.readers.transcripts.turns import Passage, paragraphs
from fedvox.errors import FedvoxError, Unusable
from fedvox.manifest.index import Utterance
from fedvox.manifest.segments import WINDOW_SECONDS, segments
from fedvox.progress import ProgressLines
from fedvox.text import normalise, without_tags
from fedvox.text.repairs import repaired

_OVERSHOOT = 0.5  # Seconds by which a segment may pass the end of its recording, as in Kaldi.
_ROWS_A_LOOK = 64  # at the clock, where durations are listed and a row takes microseconds
BLANK = "blank transcript"
OUTSIDE = "segment outside its recording"
_TOO_LONG = f"longer than {MAX_CLIP_SECONDS} s"
_TURNS, _LONG_CUE = "several speakers and no times", f"cue longer than {LONGEST_CUE} s"
CURED_BY_ALIGNING = (_TOO_LONG, _TURNS, _LONG_CUE)


class Screen:
    """Screens the entries of one split."""

    def __init__(
        self, language: str | None, verify: bool, untranscribed: bool, people: People, leaves_long: bool
    ) -> None:
        """With `untranscribed`, entries without text are kept.

        With `leaves_long`, a recording that has to be cut gives an utterance for each passage of its text.
        """
        self.leaves_long, self._people = leaves_long, people
        self.too_long = self.cut_by_pace = 0  # recordings that are kept whole, and cues that are not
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
                self.skip(entry.origin, str(reason), entry.audio)
            if not number % _ROWS_A_LOOK or entry.duration is None:
                progress.update(f"Checked {number:,} utterances")
        self._channels.check_counted_from_zero()

    def skip(self, origin: str, reason: str, detail: str) -> None:
        self.reasons[reason] += 1
        self.skipped.append(f"{origin}: {reason}: {detail}\n")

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
        seconds, channel = self._clip(entry, math.inf if self.leaves_long else MAX_CLIP_SECONDS)
        if seconds > WINDOW_SECONDS or entry.from_transcript:
            return self._passages(entry, seconds, channel)
        return [self._utterance(entry, written, text, seconds, channel)]

    def _utterance(
        self, entry: Entry, written: str, text: str, seconds: float, channel: int | None
    ) -> Utterance:
        if entry.from_transcript or entry.label or self._people.table:
            entry = self._people.identified(entry)
        styled = None if written == text else written
        clip = seconds, entry.speaker, entry.offset, entry.true_speaker, styled, channel, entry.kept
        return Utterance(entry.audio, text, *clip, None, entry.label_by, False, entry.aligned_by)

    def _passages(self, entry: Entry, seconds: float, channel: int | None) -> list[Utterance]:
        """For a text that may hold several turns, or audio that may have to be cut."""
        is_cue, is_long = entry.from_transcript and entry.offset is not None, seconds > WINDOW_SECONDS
        passages = [(entry.label, entry.text)] if is_cue else paragraphs(entry.text)
        labels = {label and label.casefold() for label, _ in passages}
        if len(labels) > 1 and not self.leaves_long:
            raise Unusable(_TURNS)
        if len(labels) == 1 and not (is_long and self.leaves_long):
            passages = [(passages[0][0], " ".join(words for _, words in passages))]
        # Whoever has the only role in a known speaker's recording is that speaker.
        if len(labels) == 1 and entry.speaker and not is_cue and is_role(passages[0][0] or ""):
            passages = [(None, words) for _, words in passages]
        utterances = list(self._turns(entry, passages, seconds, channel))
        if all(utterance.speaker == NOBODY for utterance in utterances):
            raise Unusable(LEFT_OUT if utterances else BLANK)
        if self.leaves_long or not is_long:
            return utterances
        if not is_cue:
            self.too_long += 1
            return utterances
        if seconds > LONGEST_CUE:
            raise Unusable(_LONG_CUE)
        self.cut_by_pace += 1
        with _unusable_if_unreadable():
            return cut_cue(utterances[0], self._language)

    def _turns(
        self, entry: Entry, passages: list[Passage], seconds: float, channel: int | None
    ) -> Iterator[Utterance]:
        """A turn that is not kept is `NOBODY`'s. Without it, its speech could pass for its neighbours'."""
        for label, turn in groupby(passages, itemgetter(0)):
            lines = [without_tags(repaired(words, self._language)) for _, words in turn]
            worded = [(line, text) for line in lines if (text := normalise(line, self._language))]
            for written, text in worded:
                try:
                    yield self._utterance(entry._replace(label=label), written, text, seconds, channel)
                except Unusable:
                    yield Utterance(entry.audio, text, seconds, NOBODY, entry.offset, channel=channel)
            if not worded and len(passages) > len(lines):
                yield Utterance(entry.audio, "inaudible", seconds, NOBODY, entry.offset, channel=channel)

    def _untranscribed(self, entry: Entry) -> list[Utterance]:
        seconds, channel = self._clip(entry, math.inf)
        entry = self._people.identified(entry)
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
        is_plain = entry.channel is None and recording.channels == 1
        channel = None if is_plain else self._channels.choose(entry, recording.channels)
        part = None if offset is None and channel is None else (audio, channel, offset, entry.duration)
        if part in self._parts if part else audio in self.recordings:
            raise Unusable("duplicate")
        if seconds > longest:
            raise Unusable(_TOO_LONG)
        if (self._verify or recording.floats) and seconds <= MAX_CLIP_SECONDS:  # Cutting reads a longer one.
            with _unusable_if_unreadable():
                read_mono(audio, offset, seconds, channel)  # as training would, with the same warnings
        self.recordings.add(audio)
        if part:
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
