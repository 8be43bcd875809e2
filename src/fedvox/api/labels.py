"""Labelling audio that nobody has transcribed."""

from dataclasses import dataclass, replace
from pathlib import Path

from fedvox.audio.reading import TRUNCATED
from fedvox.errors import FedvoxError, counts_by_reason, log
from fedvox.files import make_folder
from fedvox.labelling.manifests import UNREADABLE, Labels, reasons_to_drop, write_labelled
from fedvox.labelling.teachers import ModelTeacher
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path
from fedvox.outputs import Output
from fedvox.runs.earlier_models import name_for_labels
from fedvox.speech.settings import MIN_CONFIDENCE


@dataclass(frozen=True)
class Labelling:
    path: Path
    label_by: str
    labelled: int  # clips that now have the model's text
    transcribed: int  # rows that had text already, which is kept
    dropped: dict[str, int]  # clips that are left out, by reason


def label(
    model: str | Path,
    manifest: str | Path,
    *,
    out: str | Path,
    min_confidence: float = MIN_CONFIDENCE,
    language: str | None = None,
    precision: str = "float32",
    overwrite: bool = False,
) -> Labelling:
    """Write the manifest to `out`, with the model's transcripts in the rows that have no text.

    A label is dropped if it is repetitive, made of silence, or less sure than `min_confidence`, which is from
    0 to 1. The same call again resumes. `language` is for a multilingual model; by default the manifest's.
    """
    if not 0 <= min_confidence <= 1:
        raise FedvoxError(f"--min-confidence is {min_confidence}. It is a probability, from 0 to 1.")
    source, out = Manifest(manifest_path(manifest), to_label=True), Path(out).expanduser()
    journal = out.with_name(f"{out.stem}.journal.sqlite")
    if out.suffix.lower() != ".jsonl":
        raise FedvoxError(f"Cannot write a manifest to {out}. Name a file that ends in .jsonl as --out.")
    output = Output(out, ("label", source.path.resolve()), [model, source.path], overwrite).check()
    skipped = replace(output, path=out.with_name(f"{out.stem}.skipped.txt")).check()
    teacher = ModelTeacher(model, language, source.languages, min_confidence, precision)
    label_by = name_for_labels(teacher.folder, teacher.label_by)
    make_folder(out.parent)
    labels = teacher.labels(source, journal)
    reasons, transcribed = reasons_to_drop(labels, min_confidence), len(source) - len(labels)
    if labels and not reasons[""]:
        _list_dropped(skipped, labels, min_confidence)
        cure = "Choose a model that knows this speech and its language, or lower --min-confidence"
        if reasons.keys() <= {TRUNCATED, UNREADABLE}:
            cure = "Restore those recordings"
        raise FedvoxError(f"Every label is dropped: {counts_by_reason(reasons)}; see {skipped.path}. {cure}.")
    kept = {
        row: [(clip, each.text) for clip, each in clips if not each.reason_to_drop(min_confidence)]
        for row, clips in labels.items()
    }
    with output.file(private=True) as scratch:
        write_labelled(scratch, source, kept, label_by)
    _list_dropped(skipped, labels, min_confidence)
    if reasons[TRUNCATED]:
        raise FedvoxError(
            f"{reasons[TRUNCATED]:,} rows have truncated audio, and are left out of {out}; see "
            f"{skipped.path}. Restore those recordings, or take their rows out, and run this again."
        )
    if not labels:
        log.warning(
            f"Every row of {source.path} has text. `prepare --untranscribed` keeps those that have none."
        )
    labelled = reasons.pop("", 0)
    return Labelling(out, label_by, labelled, transcribed, dict(reasons))


def _list_dropped(output: Output, labels: Labels, min_confidence: float) -> None:
    lines = [
        f"{clip.audio}{f' from {clip.offset:g} s' if clip.offset is not None else ''}: {reason}, "
        f"confidence {each.confidence:.2f}: {each.text}\n"
        for clips in labels.values()
        for clip, each in clips
        if (reason := each.reason_to_drop(min_confidence))
    ]
    if not lines:
        output.remove()
        return
    output.write_text("".join(lines), private=True)
    log.info(f"The clips whose labels are dropped are listed in {output.path}.")
