"""Joining one speaker's clips into windows, for a model that pads every example to the same length.

The windows depend on that speaker's clips alone. They are the same in every round, so they can be cached.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedvox.manifest.index import Utterance

_SPARE_SECONDS = 0.2  # of a window, because decoders and manifests disagree a little on a clip's length
_OPEN_WINDOWS = 8  # A clip joins the first of the latest windows that has room.


@dataclass(frozen=True)
class JoinedClips:
    """Two or more clips of one speaker, end to end."""

    clips: tuple[Utterance, ...]
    window_seconds: float

    @property
    def duration(self) -> float:
        return sum(clip.duration for clip in self.clips)


Example = Utterance | JoinedClips


@dataclass(frozen=True)
class Window:
    """What a model that pads its input says about packing."""

    seconds: float
    tokens: int  # the most that the transcripts of one window may have
    count_tokens: Callable[[Utterance], int]
    target: Callable[[Sequence[Utterance], bool], Any]  # of clips, with timestamps or without

    def pack(self, clips: Iterable[Utterance], share: float) -> list[Example]:
        """Pack that share of each speaker's clips. The others stay alone, as they will be in use."""
        speakers: dict[str | int, list[Utterance]] = {}
        for number, clip in enumerate(clips):
            speakers.setdefault(clip.speaker or number, []).append(clip)
        return [
            JoinedClips(tuple(own[at] for at in group), self.seconds) if len(group) > 1 else own[group[0]]
            for own in speakers.values()
            for group in self._groups([(clip.duration, self.count_tokens(clip)) for clip in own], share)
        ]

    def durations(self, seconds: np.ndarray, share: float) -> np.ndarray:
        """Those of the examples that one speaker's clips make, unless their transcripts are very long."""
        groups = self._groups([(each, 0) for each in seconds.tolist()], share)
        return np.array([seconds[group].sum() for group in groups])

    def _groups(self, sizes: Sequence[tuple[float, int]], share: float) -> list[list[int]]:
        """The numbers of the clips of each example, from each clip's seconds and tokens."""
        alone = round((1 - share) * len(sizes))
        groups: list[list[int]] = []
        room: list[tuple[float, int]] = []
        for number, (seconds, tokens) in enumerate(sizes[alone:], alone):
            latest = range(max(0, len(groups) - _OPEN_WINDOWS), len(groups))
            at = next((at for at in latest if seconds <= room[at][0] and tokens <= room[at][1]), len(groups))
            if at == len(groups):
                groups.append([])
                room.append((self.seconds - _SPARE_SECONDS, self.tokens))
            groups[at].append(number)
            room[at] = room[at][0] - seconds, room[at][1] - tokens
        return [[number] for number in range(alone)] + groups
