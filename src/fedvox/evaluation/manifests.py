"""Scoring a model on a manifest, shared among workers."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from fedvox.evaluation.evidence import Evidence, sum_by_speaker
from fedvox.evaluation.normalisers import Normaliser
from fedvox.evaluation.scoring import COUNTS, Scored, commonest_confusions, count_errors
from fedvox.federated.workers import Workers
from fedvox.manifest.grouping import publishable_groups, speakers_by_row
from fedvox.manifest.index import Manifest
from fedvox.models.core.model import SpeechModel
from fedvox.models.recognition import recognise_rows
from fedvox.progress import ProgressLines
from fedvox.speech.cache import FeatureCache

CONFUSIONS = 10  # of each kind of edit


def score_manifest(
    model: SpeechModel,
    manifest: Manifest,
    cache: FeatureCache,
    workers: Workers,
    normaliser: Normaliser,
    model_name: str = "the model",
) -> Scored:
    """Every row, however short or long its clip. All workers get the whole result."""
    mine, done, progress = np.arange(workers.rank, len(manifest), workers.count), [], ProgressLines()
    for row, hypothesis in recognise_rows(model, manifest, mine, cache):
        utterance = manifest[row]
        texts = normaliser.reference(utterance), normaliser.transcript(hypothesis, utterance)
        done.append((row, *texts, count_errors(*texts)))
        if workers.leads:  # The others go at about its pace.
            share = len(done) / len(mine)
            progress.update(
                f"Scoring {model_name} on {manifest.path.name}: "
                f"{round(share * len(manifest)):,} of {len(manifest):,} utterances."
            )
    everyones = sorted(row for part in workers.gather_text(json.dumps(done)) for row in json.loads(part))
    _, references, transcripts, counts = zip(*everyones, strict=True)
    return Scored(references, transcripts, np.array(counts), normaliser.name, normaliser.ignores_accents)


def details(dev: Manifest, scored: Scored, before: np.ndarray | None, examples: int) -> dict[str, Any]:
    """What evaluation.json holds beside the score. It names no speaker and no file.

    `before` is the `word_errors` of round 0.
    """
    speakers = speakers_by_row(dev)
    evidence = Evidence(speakers, scored.word_errors, before)
    overall = evidence.of_all_rows()
    groups = {
        key: {label: asdict(evidence.of_rows(rows)) for label, rows in members.items()}
        for key, members in publishable_groups(dev, speakers).items()
    }
    wrong = scored.word_errors[:, 0] > 0
    mistakes = ((scored.references[row], scored.transcripts[row]) for row in np.flatnonzero(wrong).tolist())
    return {
        "speaker_count": len(by_speaker := sum_by_speaker(speakers, scored.counts)),
        "interval": overall.interval and list(overall.interval),
        "against": overall.against and asdict(overall.against),
        "groups": groups,
        "columns": COUNTS,
        "speakers": sorted(by_speaker.tolist()),
        "examples": [
            {"reference": scored.references[row], "hypothesis": scored.transcripts[row]}
            for row in _example_rows(wrong, examples)
        ],
        "confusions": commonest_confusions(mistakes, CONFUSIONS),
    }


def against_baseline(dev: Manifest, scored: Scored, baseline_errors: np.ndarray) -> dict[str, Any]:
    """What evaluation.json says of the model that was trained on `data.public` alone."""
    against = Evidence(speakers_by_row(dev), scored.word_errors, baseline_errors).of_all_rows().against
    assert against  # It was given errors to compare with.
    return {"public_wer": against.wer, "against_public": asdict(against)}


def _example_rows(wrong: np.ndarray, most: int) -> list[int]:
    """Half are evenly spaced among the utterances with errors, and half among the others."""
    kinds = [(np.flatnonzero(wrong), most - most // 2), (np.flatnonzero(~wrong), most // 2)]
    rows = np.concatenate([kind[:: max(1, len(kind) // max(1, count))][:count] for kind, count in kinds])
    return sorted(rows.tolist())
