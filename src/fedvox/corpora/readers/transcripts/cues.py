"""From a transcript's timed cues to the segments that a model trains on."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from fedvox.corpora.readers.transcripts.annotations import with_remarks_as_tags
from fedvox.manifest.segments import LONGEST_SEGMENT
from fedvox.text import without_tags
from fedvox.text.repairs import repaired
from fedvox.text.style import SENTENCE_ENDS
from fedvox.text.words import join_words

OVERLAP = "two people talk at once"

_UNCLEAR = re.compile(r"inaudible|unintelligible|indistinct|cross-?talk|overlap|<unk>|\(\(", re.IGNORECASE)
_TOLERANCE = 0.2  # Seconds. Times that are set by hand overlap by this much where nobody interrupts.
_LONGEST_GAP = 0.5  # seconds between cues that are joined. A longer one may hold speech that has no cue.
_LONG_ENOUGH = 12  # Seconds. From here on, a segment ends with its sentence.


@dataclass(frozen=True)
class Cue:
    """Times are in seconds of the recording."""

    start: float
    end: float
    text: str
    label: str | None = None  # what the transcript calls the speaker
    channel: int | None = None
    problem: str | None = None  # why it is left out


def joined(cues: Iterable[Cue]) -> Iterator[Cue]:
    """One speaker's adjacent cues become one, of at most `LONGEST_SEGMENT`. Overlapping speech is marked."""
    channels: defaultdict[int | None, list[Cue]] = defaultdict(list)
    cues = (replace(cue, text=with_remarks_as_tags(cue.text)) for cue in cues)
    for cue in sorted(dict.fromkeys(cues), key=lambda cue: (cue.start, cue.end)):
        if cue.problem or any(map(str.isalnum, without_tags(repaired(cue.text, None)))):
            channels[cue.channel].append(cue)
        elif _UNCLEAR.search(cue.text):  # It has no words, but someone speaks, perhaps over another.
            channels[cue.channel].append(replace(cue, problem="unintelligible speech"))
    for on_channel in channels.values():
        segment, *others = _without_overlaps(on_channel)
        for cue in others:
            if _continues(segment, cue):
                segment = replace(segment, end=cue.end, text=join_words([segment.text, cue.text]))
            else:
                yield segment
                segment = cue
        yield segment


def _continues(segment: Cue, cue: Cue) -> bool:
    complete = segment.text.rstrip("\"'”»)").endswith(tuple(SENTENCE_ENDS))
    return (
        not (segment.problem or cue.problem)
        and segment.label == cue.label
        and cue.start - segment.end < _LONGEST_GAP
        and cue.end - segment.start <= LONGEST_SEGMENT
        and not (complete and segment.end - segment.start >= _LONG_ENOUGH)
    )


def _without_overlaps(cues: list[Cue]) -> list[Cue]:
    """No cue says which of its words fall in an overlap, so both are left out whole."""
    cues = [cue if cue.end > cue.start else replace(cue, problem="ends before it starts") for cue in cues]
    # In automatic captions, nearly every cue stays on the screen while the next is spoken.
    lingering = 2 * sum(first.end > second.start for first, second in pairwise(cues)) > max(len(cues), 4)
    sounding: list[int] = []
    for later in range(len(cues)):
        if cues[later].end <= cues[later].start:
            continue
        sounding = [number for number in sounding if cues[number].end > cues[later].start]
        for earlier in sounding:
            first, second = cues[earlier], cues[later]
            shared, follows = first.end - second.start, first.start < second.start and first.end < second.end
            if follows and shared <= _TOLERANCE:
                cues[earlier] = replace(first, end=second.start)
                if first.label != second.label:
                    cues[later] = replace(second, start=first.end)
            elif follows and first.label == second.label and (first.label or lingering):
                cues[earlier] = replace(first, end=second.start)
            else:
                cues[earlier], cues[later] = replace(first, problem=OVERLAP), replace(second, problem=OVERLAP)
        sounding = [*sounding[-20:], later]
    return cues
