"""Labelling the rows of a manifest that have no text, and writing it again with those labels."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from fedvox.audio.reading import TRUNCATED, Truncated, check_whole
from fedvox.errors import FedvoxError
from fedvox.labelling.journal import LabelJournal
from fedvox.labelling.rules import SILENCE, Label, label_clips
from fedvox.manifest.index import Manifest, Utterance
from fedvox.manifest.paths import relative_to
from fedvox.manifest.rows import text_rules_mark
from fedvox.manifest.segments import segments
from fedvox.models.core.model import SpeechModel
from fedvox.models.task import batch_by_duration
from fedvox.progress import ProgressLines
from fedvox.speech.cache import SLACK_SECONDS, listed_samples
from fedvox.text import normalise

UNREADABLE = "unreadable audio"

Labels = dict[int, list[tuple[Utterance, Label]]]  # by row: its clip, or the segments of a long one


def label_rows(manifest: Manifest, model: Callable[[], SpeechModel], journal: LabelJournal) -> Labels:
    """A label for each row without text. `model` is called only if the journal lacks one."""
    labels, progress, total = Labels(), ProgressLines(), int(manifest.blank.sum())
    for rows in _blank_rows_by_speaker(manifest):
        for row, clip, label in _label_speaker(manifest, rows, journal, model):
            labels.setdefault(row, []).append((clip, label))
            progress.update(f"Labelling {manifest.path.name}: {len(labels):,} of {total:,} rows.")
    return {row: sorted(clips, key=lambda pair: pair[0].offset or 0) for row, clips in sorted(labels.items())}


def reasons_to_drop(labels: Labels, min_confidence: float) -> Counter[str]:
    """How many labels are dropped for each reason. Those that are kept count under ""."""
    return Counter(label.reason_to_drop(min_confidence) for clips in labels.values() for _, label in clips)


def _blank_rows_by_speaker(manifest: Manifest) -> Iterator[np.ndarray]:
    """Speakers never share a pass, so that not even a label's rounding depends on another user."""
    unattributed = manifest.blank.copy()
    for rows in map(manifest.rows, manifest.speakers):
        unattributed[rows] = False
        yield rows[manifest.blank[rows]]
    yield np.flatnonzero(unattributed)


def _label_speaker(
    manifest: Manifest, rows: np.ndarray, journal: LabelJournal, model: Callable[[], SpeechModel]
) -> Iterator[tuple[int, Utterance, Label]]:
    missing: list[tuple[int, Utterance, bytes]] = []
    # Counting a long recording's samples is slow, so each is checked once, against its last row.
    ends: dict[str, float] = {}
    for clip in map(manifest.__getitem__, rows.tolist()):
        ends[clip.audio] = max(ends.get(clip.audio, 0), (clip.offset or 0) + clip.duration - SLACK_SECONDS)
    check = cache(lambda audio: check_whole(audio, ends[audio]))
    for row in rows.tolist():
        try:
            check(manifest.audio_path(row))
            keyed = [(clip, journal.key(clip)) for clip in segments(manifest[row])]
        except FedvoxError as error:
            yield row, manifest[row], _unreadable(error)
            continue
        if not keyed:
            yield row, manifest[row], Label(fault=SILENCE)
        for clip, key in keyed:
            if label := journal.get(key):
                yield row, clip, label
            else:
                missing.append((row, clip, key))
    if not missing:
        return
    language = missing[0][1].language  # The manifest's would depend on the other speakers' rows.
    seconds = model().extractor.padded_seconds(np.array([clip.duration for _, clip, _ in missing]))
    for part in batch_by_duration(seconds, model().transcriber.recognition_seconds):
        samples, found = {}, {}
        for _, clip, key in missing[part]:
            try:
                samples[key] = listed_samples(clip)
            except FedvoxError as error:
                found[key] = _unreadable(error)  # It stays out of the journal, and is tried again.
        made = dict(zip(samples, label_clips(model(), list(samples.values()), language), strict=True))
        journal.add_batch(made)
        found |= made
        yield from ((row, clip, found[key]) for row, clip, key in missing[part])


def _unreadable(error: FedvoxError) -> Label:
    """One user's broken file must not stop the others' training."""
    return Label(str(error), fault=TRUNCATED if isinstance(error, Truncated) else UNREADABLE)


Labelled = tuple[Utterance, str]  # a row's clip or one of its segments, and the text; "" if it has none


def write_labelled(path: Path, source: Manifest, labels: Mapping[int, Sequence[Labelled]], by: str) -> None:
    """Each row that `labels` has by number gives way to its clips. In the others only the path changes."""
    relative = relative_to(path.parent)
    with path.open("wb") as file:
        for number in range(len(source)):
            stored = source.as_stored(number) | {"audio_filepath": relative(source.audio_path(number))}
            rows = _rows(stored, labels[number], by) if number in labels else [stored]
            file.writelines(to_json(row, inf_nan_mode="null") + b"\n" for row in rows)
    source.check_unedited()


def _rows(stored: dict[str, Any], clips: Sequence[Labelled], by: str) -> Iterator[dict[str, Any]]:
    for clip, written in clips:
        text = normalise(written, clip.language)
        changes = {
            "text": text,
            "written": written if written != text else None,
            "duration": clip.duration,
            "offset": clip.offset,
            "label_by": by if text else None,
            "untranscribed": None if text else True,
            "text_rules": text_rules_mark(text, clip.language),
        }
        yield {key: value for key, value in (stored | changes).items() if value is not None}
