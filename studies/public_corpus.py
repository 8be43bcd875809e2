"""The studies train the speakers of published corpora many times, which no privacy budget would allow."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import fedvox
from fedvox.corpora.prepare import Prepared
from fedvox.manifest.index import Manifest, Utterance
from fedvox.manifest.writing import write_manifest


def prepare_public(source: Path, out: Path, language: str | None = None) -> Prepared:
    prepared = fedvox.prepare(source, out, language=language)
    for part in prepared.splits.values():
        fedvox.budget.set(part.path, public=True)
    return prepared


def prepare_adults(speechocean: Path, out: Path) -> None:
    """Write train.jsonl, dev.jsonl and test.jsonl. Dev is an eighth of the corpus's training speakers."""
    parts = prepare_public(speechocean, out / "whole", language="en").splits
    train, test = Manifest(parts["train"].path), Manifest(parts["test"].path)
    speakers = shuffled_speakers(train)
    dev = speakers[-round(len(speakers) / 8) :]
    write_part(out / "dev.jsonl", train, (clip for clip in train if clip.speaker in dev))
    write_part(out / "train.jsonl", train, (clip for clip in train if clip.speaker not in dev))
    write_part(out / "test.jsonl", test, test)


def shuffled_speakers(manifest: Manifest) -> list[str]:
    return sorted(manifest.speakers, key=lambda speaker: hashlib.sha256(f"0/{speaker}".encode()).digest())


def write_part(path: Path, whole: Manifest, clips: Iterable[Utterance]) -> None:
    write_manifest(path, clips, corpus=whole.corpus, language=whole.language)
    fedvox.budget.set(path, public=True)
