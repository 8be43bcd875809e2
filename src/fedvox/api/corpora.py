"""`fedvox.prepare`: reading a corpus, and the one step of that which needs a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fedvox.corpora import prepare as corpora


def prepare(
    source: str | Path,
    out: str | Path,
    *,
    language: str | None = None,
    corpus: str | None = None,
    verify: bool = False,
    keep: Sequence[str] = (),
    untranscribed: bool = False,
    columns: Mapping[str, str] | None = None,
    speakers: str | Path | None = None,
    align: str | Path | None = None,
    overwrite: bool = False,
) -> corpora.Prepared:
    """Write `out/<split>.jsonl` for every split under `source`: all of them, or none.

    Args:
        source: A corpus folder, a folder above one, a table, or a NeMo or Lhotse manifest.
        out: The folder to write to. What is skipped is listed there in `<split>.skipped.txt`.
        language: A code such as "fr", in place of the one that the corpus states.
        corpus: The namespace of the speaker ids, in place of the one that the reader chooses.
        verify: Decode every clip, even where Common Voice lists its duration.
        keep: Columns to copy into the manifests, beside age, gender, accent and site.
        untranscribed: Keep audio that has no text, for a model to label, and cut it at pauses if it is long.
        columns: A table's headers by their roles, such as {"speaker": "Patient no."}.
        speakers: A table of people, whose columns are joined by id. It may also say who has which role.
        align: A model that cuts long recordings, and gives each segment its words. The same call resumes.
        overwrite: Replace a file that `prepare` did not write from these recordings, or that was edited.
    """
    aligner = None
    if align is not None:
        # These import torch.
        from fedvox.labelling.alignment.aligner import Aligner
        from fedvox.runs.earlier_models import name_for_labels

        aligner = Aligner(align, Path(out).expanduser() / "alignment.journal.sqlite", name_for_labels)
    prepared = corpora.prepare(
        source,
        out,
        language=language,
        corpus=corpus,
        verify=verify,
        keep=keep,
        untranscribed=untranscribed,
        columns=columns,
        speakers=speakers,
        cutter=aligner.segments if aligner else None,
        overwrite=overwrite,
    )
    return replace(prepared, aligned=aligner.shares()) if aligner else prepared
