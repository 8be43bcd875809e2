"""The file of `eval --out`: a JSON object for each utterance, in the manifest's order."""

import json
from typing import Any

from fedvox.evaluation.scoring import EDITS, Scored
from fedvox.manifest.index import Manifest
from fedvox.outputs import Output

FORMAT = 1


def write_utterance_scores(out: Output, manifest: Manifest, scored: Scored, other: Scored | None) -> None:
    with out.file(private=True) as scratch, scratch.open("w", encoding="utf-8") as file:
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
