"""How much speech a manifest holds, and how it is spread over speakers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedvox.data.manifest import Utterance

_PERCENTILES = {"min": 0, "p10": 10, "median": 50, "p90": 90, "max": 100}


@dataclass(frozen=True)
class Summary:
    path: Path
    utterances: int
    speakers: int
    unattributed: int  # Utterances with no speaker.
    hours: float
    minutes_per_speaker: dict[str, float]  # min, p10, median, p90 and max; empty without speakers.
    untranscribed: int = 0  # Utterances that have no text yet.


class Tally:
    """Counts utterances on their way into a manifest, so that none has to be kept."""

    def __init__(self) -> None:
        self._utterances = self._unattributed = self._untranscribed = 0
        self._seconds: defaultdict[str | None, float] = defaultdict(float)

    def count(self, utterances: Iterable[Utterance]) -> Iterator[Utterance]:
        for utterance in utterances:
            self._utterances += 1
            self._unattributed += utterance.speaker is None
            self._untranscribed += utterance.untranscribed
            self._seconds[utterance.speaker] += utterance.duration
            yield utterance

    def summary(self, path: Path) -> Summary:
        minutes = [seconds / 60 for speaker, seconds in self._seconds.items() if speaker is not None]
        spread = {name: float(np.percentile(minutes, at)) for name, at in _PERCENTILES.items() if minutes}
        hours = sum(self._seconds.values()) / 3600
        return Summary(
            path, self._utterances, len(minutes), self._unattributed, hours, spread, self._untranscribed
        )
