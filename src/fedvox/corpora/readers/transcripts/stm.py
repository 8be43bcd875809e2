"""NIST's segment time marks: recording, channel, speaker, start, end and words on each line."""

import math
import re
from collections import defaultdict
from pathlib import Path

from fedvox.corpora.readers.transcripts.cues import Cue
from fedvox.errors import FedvoxError
from fedvox.manifest.rows import channel_number
from fedvox.text.lines import read_lines

_CATEGORIES = re.compile(r"^<[^<>\s]*>")  # such as <o,f0,male>
_ALTERNATIVES = re.compile(r"\{ *([^{}/]*?) */[^{}]*\}")  # { um / uh / @ }
_NOBODY = ("inter_segment_gap", "intersegment_gap", "excluded_region")
_NO_WORDS = ("@", "ignore_time_segment_in_scoring")


def read_stm(path: Path) -> dict[str, list[Cue]]:
    """The cues of each recording, by its name."""
    rows = []
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip() or line.lstrip().startswith((";;", "#")):
            continue
        try:
            recording, channel, speaker, start, end, *words = line.split(maxsplit=5)
            times = float(start), float(end)
            if not all(map(math.isfinite, times)):
                raise ValueError
        except ValueError:
            raise FedvoxError(
                f"{path}, line {number} is no segment. Give the recording, the channel, the speaker, the "
                "start and end in seconds, such as 1.5, and the words."
            ) from None
        text = _ALTERNATIVES.sub(r"\1", _CATEGORIES.sub("", "".join(words))).strip()
        text = " ".join(word for word in text.split() if word.lower() not in _NO_WORDS)
        if speaker.lower() not in _NOBODY:
            rows.append((recording, channel, speaker, times, text))
    first = int(all(channel != "0" for _, channel, *_ in rows))  # NIST counts channels from 1.
    cues = defaultdict(list)
    for recording, channel, speaker, times, text in rows:
        side = channel_number(int(channel) - first if channel.isdecimal() else channel)
        cues[recording].append(Cue(*times, text, speaker, side))
    return cues
