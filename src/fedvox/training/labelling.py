"""Labelling the rows of a manifest that have no text: for `fedvox label`, for a run and for a node."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from fedvox.data.labelled import write_labelled
from fedvox.data.manifest import Manifest, Utterance
from fedvox.data.segments import segments
from fedvox.data.unusable import counts_by_reason
from fedvox.errors import FedvoxError, log
from fedvox.files import make_folder, replacing
from fedvox.progress import ProgressLines
from fedvox.recipe.schema import Recipe
from fedvox.speech.features.cache import listed_samples
from fedvox.speech.labels import SILENCE, Label, label_clips
from fedvox.speech.model import SpeechModel
from fedvox.speech.task import batch_by_duration
from fedvox.storage.label_journal import LabelJournal, open_journal
from fedvox.storage.teacher import Teacher

UNREADABLE = "unreadable audio"

Labels = dict[int, list[tuple[Utterance, Label]]]  # by row: its clip, or the segments of a long one


def label_rows(
    manifest: Manifest, teacher: Teacher, journal_path: Path, precision: str, device: str = "auto"
) -> Labels:
    """A label for each row without text. Those that the journal has are not made again."""
    model, labels, progress = cache(partial(teacher.load, precision, device)), Labels(), ProgressLines()
    total = int(manifest.blank.sum())
    with open_journal(journal_path, f"{teacher.digest} {teacher.language}") as journal:
        for rows in _blank_rows_by_speaker(manifest):
            for row, clip, label in _label_speaker(manifest, rows, journal, model):
                labels.setdefault(row, []).append((clip, label))
                progress.update(f"Labelling {manifest.path.name}: {len(labels):,} of {total:,} rows.")
    return {row: sorted(clips, key=lambda each: each[0].offset or 0) for row, clips in sorted(labels.items())}


def reasons_to_drop(labels: Labels, min_confidence: float) -> Counter[str]:
    """How many labels are dropped for each reason. Those that are kept count under ""."""
    return Counter(label.reason_to_drop(min_confidence) for clips in labels.values() for _, label in clips)


def label_for_training(manifest: Manifest, teacher: Teacher, recipe: Recipe, out: Path) -> None:
    """Write the manifest that a run or a node trains on. The folder of `out` keeps the journal too.

    A clip whose label is dropped stays, as untranscribed, so that the speakers are the same as before.
    """
    make_folder(out.parent, 0o700)
    labels = label_rows(manifest, teacher, out.with_name("journal.sqlite"), recipe.precision, recipe.device)
    least = recipe.data.min_confidence
    reasons = reasons_to_drop(labels, least)
    texts = {
        row: [(clip, "" if label.reason_to_drop(least) else label.text) for clip, label in clips]
        for row, clips in labels.items()
    }
    with replacing(out, private=True) as scratch:
        write_labelled(scratch, manifest, texts, teacher.name)
    dropped = counts_by_reason(reasons)
    log.info(f"Labels kept: {reasons['']:,}. Dropped: {dropped}. Keep these counts private.")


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
    for row in rows.tolist():
        try:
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
    for part in batch_by_duration(seconds, model().objective.recognition_seconds):
        samples, found = {}, {}
        for _, clip, key in missing[part]:
            try:
                samples[key] = listed_samples(clip)
            except FedvoxError as error:
                found[key] = _unreadable(error)  # It stays out of the journal, and is tried again.
        made = dict(zip(samples, label_clips(model(), list(samples.values()), language), strict=True))
        journal.add(made)
        found |= made
        yield from ((row, clip, found[key]) for row, clip, key in missing[part])


def _unreadable(error: FedvoxError) -> Label:
    """One user's broken file must not stop the others' training."""
    return Label(str(error), fault=UNREADABLE)
