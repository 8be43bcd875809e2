"""What a model hears in a recording, a phrase at a time. A phrase is the speech between two pauses."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fedvox.allocator import return_freed_memory
from fedvox.audio.log_mel import FRAMES_PER_SECOND
from fedvox.audio.pauses import Cutting, Piece, cut_at_pauses
from fedvox.audio.reading import read_audio, stream_file
from fedvox.decoding.timing import timed_words
from fedvox.labelling.journal import LabelJournal
from fedvox.labelling.rules import Label
from fedvox.manifest.index import Utterance
from fedvox.models.core.model import SpeechModel
from fedvox.models.recognition import clip_of, decode_clips
from fedvox.text.words import join_words

# Short pieces, because a word's time may be off by a phrase, but no word leaves its piece.
_CUTTING = Cutting(longest=20, shortest=2, pause=0.6)
_PAUSE_FRAMES = 15
_BLOCK_SECONDS = 60
_PIECES_AT_ONCE = 8


class Phrase(NamedTuple):
    """Times are in seconds of the recording, or of the part of it that is aligned."""

    start: float
    end: float
    heard: str


def listen(recording: Utterance, model: Callable[[], SpeechModel], journal: LabelJournal) -> Iterator[Phrase]:
    """Only a few pieces are held at once, and `model` is called only for those that the journal lacks."""
    pieces = cut_at_pauses(_blocks(recording), _CUTTING.longest, _CUTTING)
    while batch := [piece for _, piece in zip(range(_PIECES_AT_ONCE), pieces, strict=False)]:
        offset = recording.offset or 0
        keys = [
            journal.key(replace(recording, offset=offset + piece.start, duration=piece.seconds, speaker=None))
            for piece in batch
        ]
        stored = {key: label for key in keys if (label := journal.get(key))}
        if missing := {key: piece for key, piece in zip(keys, batch, strict=True) if key not in stored}:
            made = dict(
                zip(missing, _decoded(model(), list(missing.values()), recording.language), strict=True)
            )
            journal.add_batch(made)
            stored |= made
        for key, piece in zip(keys, batch, strict=True):
            yield from _phrases(piece, json.loads(stored[key].text))


def _blocks(recording: Utterance) -> Iterator[np.ndarray]:
    if recording.offset is None and recording.channel is None:
        return stream_file(recording.audio)
    start, seconds = recording.offset or 0, recording.duration
    edges = pairwise([*range(0, max(1, int(seconds)), _BLOCK_SECONDS), seconds])
    return (
        read_audio(recording.audio, start + first, end - first, recording.channel) for first, end in edges
    )


def _decoded(model: SpeechModel, pieces: list[Piece], language: str | None) -> Iterator[Label]:
    """The text of each label is JSON: the piece's words, with their times in it."""
    for piece, hypothesis in zip(
        pieces, decode_clips(model, [clip_of(model, piece) for piece in pieces], language), strict=True
    ):
        words = timed_words(hypothesis.text, hypothesis.spans, piece.speech, 0)
        yield Label(json.dumps([(word.text, word.start, word.end) for word in words]), hypothesis.confidence)
    return_freed_memory()


def _phrases(piece: Piece, words: list[tuple[str, float, float]]) -> Iterator[Phrase]:
    spoken = np.flatnonzero(piece.speech)
    breaks = np.flatnonzero(np.diff(spoken) > _PAUSE_FRAMES)
    starts = np.append(spoken[0], spoken[breaks + 1]) / FRAMES_PER_SECOND
    ends = np.append(spoken[breaks] + 1, spoken[-1] + 1) / FRAMES_PER_SECOND
    heard: list[list[str]] = [[] for _ in starts]
    place = 0
    for text, start, end in words:  # Each goes to the phrase that it overlaps most, or lies nearest to.
        place += int((np.minimum(ends, end) - np.maximum(starts, start))[place:].argmax())
        heard[place].append(text)
    # Speech that got no word probably lost it to its neighbour, so the two are one phrase.
    worded = [number for number, own in enumerate(heard) if own] or [0]
    cuts = [
        first + 1 + int((starts[first + 1 : second + 1] - ends[first:second]).argmax())
        for first, second in pairwise(worded)
    ]
    for number, (first, end) in zip(worded, pairwise([0, *cuts, len(starts)]), strict=True):
        yield Phrase(
            piece.start + float(starts[first]), piece.start + float(ends[end - 1]), join_words(heard[number])
        )
