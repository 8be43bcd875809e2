"""A stand-in for a teacher's labels, so that a run can be checked and timed without waiting for them."""

import time
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedvox.errors import FedvoxError, log
from fedvox.federated.failures import evenly_spaced
from fedvox.labelling.manifests import write_labelled
from fedvox.labelling.rules import label_clips
from fedvox.manifest.index import Manifest, Utterance
from fedvox.manifest.segments import LONGEST_SEGMENT, segments
from fedvox.models.core.model import SpeechModel
from fedvox.speech.cache import listed_samples

_CLIPS = 4  # that the teacher really labels
_IF_NO_LABEL = "a made up text"


def with_made_up_labels(
    train: Manifest, model: SpeechModel, label_by: str, min_confidence: float
) -> tuple[Manifest, float]:
    """The manifest with labels, and the seconds that its real labels would take.

    Each row without text gets as much of a few real labels as its duration has room for.
    """
    rows, tried, samples = np.flatnonzero(train.blank), [], []
    for row in evenly_spaced(rows.tolist(), _CLIPS):
        with suppress(FedvoxError):  # A run drops such a clip.
            for clip in segments(train[row])[:1]:
                samples.append(listed_samples(clip))
                tried.append(clip.duration)
    if not samples:
        raise FedvoxError(f"None of the clips of {train.path} that were tried can be read. Check its paths.")
    started = time.perf_counter()
    real = label_clips(model, samples, train.language)
    seconds, padded = time.perf_counter() - started, model.extractor.padded_seconds
    if all(each.reason_to_drop(min_confidence) for each in real):
        log.warning(
            f"The labels of the {len(real)} clips that were tried would be dropped. Check that they hold "
            "speech, and that data.teacher knows its language."
        )
    text = " ".join(each.text for each in real if not each.fault) or _IF_NO_LABEL

    def made_up(row: Utterance) -> list[tuple[Utterance, str]]:
        count = int(row.duration // LONGEST_SEGMENT) + 1
        each = row.duration / count
        words = "".join(islice(cycle(text + " "), 1 + int(each * len(text) / sum(tried))))
        cuts = [replace(row, offset=(row.offset or 0) + at * each, duration=each) for at in range(count)]
        return [(clip, words) for clip in (cuts if count > 1 else [row])]

    labels = {row: made_up(train[row]) for row in rows.tolist()}
    with TemporaryDirectory() as folder:  # A manifest stays readable once it is open.
        write_labelled(path := Path(folder, train.path.name), train, labels, label_by)
        labelled = Manifest(path)
    audio = padded(np.array([clip.duration for clips in labels.values() for clip, _ in clips])).sum()
    return labelled, float(seconds * audio / padded(np.array(tried)).sum())
