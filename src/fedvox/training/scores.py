"""Scoring a run on its dev set. The scores are published only with the checkpoint of their round."""

from dataclasses import asdict
from typing import Any

import numpy as np

from fedvox.evaluation.manifests import against_baseline, details, score_manifest
from fedvox.evaluation.normalisers import choose_normaliser
from fedvox.evaluation.scoring import Scored
from fedvox.manifest.index import Manifest
from fedvox.runs.checkpoint import RunState, Scores
from fedvox.runs.specification import RunSpec
from fedvox.runs.statement import epsilon_spent
from fedvox.training.setup.specification import is_synthetic
from fedvox.training.trainer import Trainer


def scores_after_round(
    state: RunState, trainer: Trainer, dev: Manifest | None, diagnostics: dict[str, Any]
) -> Scores:
    """The run's scores, with those of the round that it has reached."""
    spec, workers, scores = trainer.spec, trainer.workers, state.scores
    row: dict[str, Any] = {"round": state.round, "wer": None, "cer": None}
    if dev:
        normaliser = choose_normaliser(None, trainer.model.orthography, dev)
        with trainer.averaged():
            scored = score_manifest(
                trainer.model, dev, trainer.cache, workers, normaliser, f"round {state.round}"
            )
        score = scored.score
        row |= {"wer": score.wer, "cer": score.cer, "normaliser": score.normaliser}
        if workers.leads:
            first_errors = scores.first_errors if state.round else scored.word_errors.tolist()
            evaluation = _evaluation(spec, state.round, dev, scored, first_errors)
            scores = scores.model_copy(update={"first_errors": first_errors, "evaluation": evaluation})
    row["epsilon"] = epsilon_spent(spec, state.spent) if workers.leads else None
    diagnosed = []
    if "layers" in diagnostics:
        layers = {name: np.asarray(values, float).tolist() for name, values in diagnostics["layers"].items()}
        diagnosed = [{"round": state.round, **diagnostics, "layers": layers}]
        if "loss" in diagnostics and not spec.recipe.privacy.noisy:
            row["loss"] = diagnostics["loss"]
    return scores.model_copy(
        update={"metrics": [*scores.metrics, row], "diagnostics": scores.diagnostics + diagnosed}
    )


def _evaluation(
    spec: RunSpec, round_number: int, dev: Manifest, scored: Scored, first_errors: list[list[int]] | None
) -> dict[str, Any]:
    """The content of evaluation.json. With data.public, round 0 is the baseline and not the seed model."""
    seed_errors = spec.seed_errors or first_errors
    before = np.array(seed_errors) if seed_errors and round_number else None
    return {
        "round": round_number,
        **asdict(scored.score),
        "synthetic": is_synthetic(dev),
        "starts_as_seed_model": spec.starts_as_seed_model,
        **({} if spec.teacher_wer is None else {"teacher_wer": spec.teacher_wer}),
        **details(dev, scored, before, spec.recipe.report.examples),
        **(against_baseline(dev, scored, np.array(first_errors)) if spec.seed_errors else {}),
    }
