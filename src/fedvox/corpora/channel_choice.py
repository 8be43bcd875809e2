"""Giving each row of a corpus its channel, so that no speaker's data holds another person's speech."""

from fedvox.corpora.readers.listing import Entry
from fedvox.errors import FedvoxError, Unusable, log
from fedvox.manifest.rows import channel_number

_NO_SUCH_CHANNEL = "no such channel"
_CURE = "If each speaker has a channel, give its number, counted from 0, as `channel`."


class ChannelChoice:
    """Chooses the channel of each row of one split, and notices rows that may mix two people's speech."""

    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._used: set[int] = set()  # Of recordings with several.
        self._one_past_last = ""  # Where the first row is that names the channel after the last.
        self._mono: dict[str, int] = {}  # The channel that rows give to a recording with only one.
        self._mixed: dict[str, str | None] = {}  # A speaker of each recording whose channels are averaged.

    def choose(self, entry: Entry, channels: int) -> int | None:
        """The channel to store for a recording with so many. None stands for all."""
        channel = None if entry.channel is None else channel_number(entry.channel)
        if channel is None:
            if channels > 1:
                self._note_mix(entry)
            return None
        if channels == 1:
            if self._mono.setdefault(entry.audio, channel) != channel:
                raise Unusable(_NO_SUCH_CHANNEL)  # Both sides of a call, already mixed.
            if channel:
                self._warn(entry, "has one channel, which is read although the row names another.")
            return None
        if channel >= channels:
            if channel == channels:
                self._one_past_last = self._one_past_last or entry.origin
            raise Unusable(_NO_SUCH_CHANNEL)
        self._used.add(channel)
        return channel

    def check_counted_from_zero(self) -> None:
        """With channels counted from 1, every row that is not skipped would get another person's speech."""
        if self._one_past_last and self._used and 0 not in self._used:
            raise FedvoxError(
                f"{self._one_past_last} names a channel past the last, and no row names channel 0. "
                "Channels are counted from 0: write 0 and 1, or A and B."
            )

    def _note_mix(self, entry: Entry) -> None:
        if entry.channel is not None:
            self._warn(entry, "has several channels, and the row's names none: all are averaged. " + _CURE)
        elif self._mixed.setdefault(entry.audio, entry.speaker) != entry.speaker:
            self._warn(entry, "has several speakers and several channels, which are averaged. " + _CURE)

    def _warn(self, entry: Entry, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            log.warning(f"{entry.origin}: {entry.audio} {problem} Other rows like it are not named.")
