"""Cutting a long recording that has no transcript into clips that a model can label and train on."""

from dataclasses import replace
from itertools import pairwise

from fedvox.audio.reading import MAX_CLIP_SECONDS, read_audio
from fedvox.manifest.index import Utterance

WINDOW_SECONDS = 30  # Whisper trains on no longer clip.
LONGEST_SEGMENT = 28  # Seconds. A decoder may give a few frames more than are listed.
_BLOCK_SECONDS = MAX_CLIP_SECONDS // 2


def segments(utterance: Utterance) -> list[Utterance]:
    """A short utterance as it is. A long one is cut at pauses, and its long silences are left out."""
    if utterance.duration <= LONGEST_SEGMENT:
        return [utterance]
    from fedvox.audio.pauses import cut_at_pauses

    start, seconds = utterance.offset or 0, utterance.duration
    # A listed duration is rounded, so no block starts within its last second.
    edges = pairwise([*range(0, int(seconds), _BLOCK_SECONDS), seconds])
    blocks = (read_audio(utterance.audio, start + at, end - at, utterance.channel) for at, end in edges)
    return [
        replace(utterance, offset=round(start + piece.start, 6), duration=round(piece.seconds, 6))
        for piece in cut_at_pauses(blocks, LONGEST_SEGMENT)
    ]
