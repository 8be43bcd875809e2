"""The file of `eval --out`: a JSON object for each utterance, in the manifest's order."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedvox.errors import FedvoxError
from fedvox.evaluation.scoring import EDITS, Scored
from fedvox.files import replacing
from fedvox.manifest.index import Manifest
from fedvox.manifest.rows import MAX_ROW_BYTES, parse_row_to_label

FORMAT = 1


def checked_destination(out: str | Path) -> Path:
    """Refuse, before the scoring, a path that cannot be written or whose file must not be lost."""
    out = Path(out).expanduser()
    if out.suffix.lower() != ".jsonl" or out.is_dir():
        raise FedvoxError(f"Cannot write the utterances to {out}. Name a file that ends in .jsonl as --out.")
    if out.exists() and (
        _is_manifest(out) or (out.name == "metrics.jsonl" and out.with_name("privacy.json").exists())
    ):
        raise FedvoxError(
            f"{out} is a manifest or a run's own file, and would be lost. Choose another --out."
        )
    nearest = next(folder for folder in out.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise FedvoxError(f"Cannot write {out}: {nearest} is no writable folder. Choose another --out.")
    return out


def write_utterance_scores(out: Path, manifest: Manifest, scored: Scored, other: Scored | None) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as scratch, scratch.open("w", encoding="utf-8") as file:
        for number, each in enumerate(manifest):
            row = {"format": FORMAT, "audio_filepath": each.audio, "offset": each.offset}
            row |= {"channel": each.channel, "speaker": each.true_speaker or each.speaker}
            row |= _result(scored, number) | {"against": other and _result(other, number)}
            present = {key: value for key, value in row.items() if value is not None}
            file.write(json.dumps(present, ensure_ascii=False) + "\n")


def _result(scored: Scored, number: int) -> dict[str, Any]:
    *edits, words = scored.counts[number, :4].tolist()
    texts = {"reference": scored.references[number], "transcript": scored.transcripts[number]}
    return {**texts, "words": words, "errors": sum(edits), **dict(zip(EDITS, edits, strict=True))}


def _is_manifest(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file, suppress(ValidationError):
        return bool(parse_row_to_label(file.read(MAX_ROW_BYTES).lstrip().partition("\n")[0]))
    return False
