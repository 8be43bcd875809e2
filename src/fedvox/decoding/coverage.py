"""Finding the speech that a transcript leaves out, and where to cut a clip so that it is heard."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import regex

from fedvox.audio.log_mel import FRAMES_PER_SECOND
from fedvox.audio.pauses import Piece
from fedvox.decoding.timing import Span

# In frames of speech: what a word's token accounts for, what a mark's does, and what may be left over.
_TOKEN, _MARK, _LEFT_OVER = 80, 30, 60
_SPOKEN = regex.compile(r"[^\p{P}\s]")
_SLACK = FRAMES_PER_SECOND  # A token's time may be off by this much beside a gap.
_LEAST_PART = FRAMES_PER_SECOND // 3  # frames of speech


def uncovered(spans: Sequence[Span], speech: np.ndarray) -> slice | None:
    """The frames of the stretch that has the most speech beyond what its tokens account for, if any has.

    Attention gives every frame to some token, so speech that was passed over lies under a few long ones.
    """
    times = np.array([*(span.start for span in spans), spans[-1].end if spans else 0]) * FRAMES_PER_SECOND
    edges = np.r_[0, times.round().astype(int), len(speech)].clip(0, len(speech))
    accounted = np.cumsum([0, 0, *(_TOKEN if _SPOKEN.search(span.text) else _MARK for span in spans), 0])
    surplus = np.r_[0, speech.cumsum()][edges] - accounted  # up to each edge
    end = int((surplus - np.minimum.accumulate(surplus)).argmax())
    first = int(surplus[: end + 1].argmin())
    return slice(int(edges[first]), int(edges[end])) if surplus[end] - surplus[first] > _LEFT_OVER else None


def cut_around(piece: Piece, gap: slice, halve: bool) -> list[Piece]:
    """The piece in parts, cut at the pauses before and after the gap.

    The gap is cut in two as well if `halve` says so, or if it is the whole piece.
    """
    spoken = gap.start + np.flatnonzero(piece.speech[gap])
    first, last, third = int(spoken[0]), int(spoken[-1]), len(spoken) // 3
    cuts = [0]

    def cut_between(start: int, end: int) -> None:
        cut = piece.best_pause(max(0, start), end)
        if min(piece.speech[cuts[-1] : cut].sum(), piece.speech[cut:].sum()) >= _LEAST_PART:
            cuts.append(cut)

    speech_follows = piece.speech[last:].sum() >= _LEAST_PART
    if piece.speech[:first].sum() >= _LEAST_PART:
        cut_between(first - _SLACK, first + _SLACK)
    if halve or not (speech_follows or cuts[1:]):
        cut_between(int(spoken[third]), int(spoken[-third]))
    if speech_follows:
        cut_between(last - _SLACK, last + _SLACK)
    return [piece.part(start, end) for start, end in pairwise([*cuts, len(piece.speech)])]
