"""The loop over rounds that every worker runs."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np

from fedvox.data.manifest import Manifest
from fedvox.federated.workers import Workers
from fedvox.privacy.accounting import rounded_up
from fedvox.runs.central import CentralTrainer
from fedvox.runs.evaluation import count_manifest, details
from fedvox.runs.federated import FederatedTrainer
from fedvox.runs.folder import RunFolder
from fedvox.runs.inputs import Data
from fedvox.runs.publishing import publish
from fedvox.runs.recipe import Recipe
from fedvox.runs.state import load_checkpoint, save_checkpoint
from fedvox.runs.statement import spent
from fedvox.runs.trainer import Trainer
from fedvox.speech.normalisers import choose_normaliser
from fedvox.speech.scoring import Score

log = logging.getLogger("fedvox")


@dataclass(frozen=True)
class Progress:
    """`wer` and `epsilon` are those of round `scored`, the latest that was evaluated and checkpointed."""

    round: int
    rounds: int
    scored: int
    wer: float | None
    epsilon: float | None
    seconds_left: float | None

    def __str__(self) -> str:
        parts = [f"round {self.round}/{self.rounds}"]
        if self.wer is not None:
            parts.append(f"dev WER {self.wer:.1f}")
        parts.append(
            "no privacy guarantee" if self.epsilon is None else f"epsilon {rounded_up(self.epsilon)}"
        )
        if self.seconds_left:
            parts.append(f"{timedelta(seconds=round(self.seconds_left))} left")
        return "  ".join(parts)


def take_up(
    recipe: Recipe,
    data: Data,
    folder: RunFolder,
    workers: Workers,
    kind: Callable[..., Trainer] | None = None,
) -> Trainer:
    """The trainer of the folder's checkpoint, under a resolved recipe that is known to continue it."""
    workers.meet()  # The leader has written the first checkpoint, or checked the last.
    state, tensors = load_checkpoint(folder)
    state.recipe = recipe.model_copy(update={"precision": state.recipe.precision})
    state.plan = state.plan and replace(state.plan, rounds=recipe.rounds)
    make: Callable[..., Trainer] = kind or (CentralTrainer if recipe.mode == "central" else FederatedTrainer)
    trainer = make(folder, state, tensors, workers, data.train)
    workers.meet()  # No checkpoint is replaced until all have read this one.
    return trainer


def run_rounds(
    trainer: Trainer, dev: Manifest | None, progress: Callable[[Progress], None] | None = None
) -> None:
    state, recipe = trainer.state, trainer.state.recipe
    if not state.metrics:
        _evaluate(trainer, dev, {})
    _commit(trainer)
    first, started, saved = state.round, time.monotonic(), time.monotonic()
    failed, failure = 0, ""  # since the last evaluation
    while True:
        if progress:
            latest, done = state.metrics[-1], state.round - first
            left = (time.monotonic() - started) / done * (recipe.rounds - state.round) if done else None
            progress(
                Progress(state.round, recipe.rounds, latest["round"], latest["wer"], latest["epsilon"], left)
            )
        if state.round == recipe.rounds:
            return
        due = (state.round + 1) % recipe.evaluate_every == 0 or state.round + 1 == recipe.rounds
        diagnostics = trainer.run_round(diagnose=due)
        trainer.end_round()
        failed += diagnostics.get("failed", 0)
        failure = diagnostics.get("failure") or failure
        if due:
            _evaluate(trainer, dev, diagnostics | {"failed": failed})
        if due or time.monotonic() - saved >= recipe.checkpoint_seconds:
            _commit(trainer)
            saved = time.monotonic()
        if due and failed and trainer.workers.leads:
            cause = failure or "a clip could not be read, or the delta was not finite"
            log.warning(f"{failed:,} updates counted as zero ({cause}). Keep this message private.")
        if due:
            failed, failure = 0, ""


def _evaluate(trainer: Trainer, dev: Manifest | None, diagnostics: dict[str, Any]) -> None:
    """Add this round's rows to the state. They are published only with its checkpoint."""
    state, workers = trainer.state, trainer.workers
    row: dict[str, Any] = {"round": state.round, "wer": None, "cer": None}
    if dev:
        with trainer.averaged():
            normaliser = choose_normaliser(None, trainer.model.objective, dev)
            counts = count_manifest(trainer.model, dev, trainer.cache, workers, normaliser)
            score = Score.of(counts, normaliser.name)
            row |= {"wer": score.wer, "cer": score.cer, "normaliser": score.normaliser}
            if workers.leads:
                state.evaluation = {"round": state.round, **asdict(score)}
                state.evaluation |= details(trainer.model, dev, trainer.cache, counts, normaliser)
    row["epsilon"] = spent(state) if workers.leads else None
    if "layers" in diagnostics:
        layers = {name: np.asarray(values, float).tolist() for name, values in diagnostics["layers"].items()}
        state.diagnostics.append({"round": state.round, **diagnostics, "layers": layers})
        if "loss" in diagnostics and not state.recipe.privacy.noisy:
            row["loss"] = diagnostics["loss"]
    state.metrics.append(row)


def _commit(trainer: Trainer) -> None:
    """Checkpoint, and only then publish: a round that anyone has seen is never run again."""
    if trainer.workers.leads:
        save_checkpoint(trainer.folder, trainer.state, trainer.tensors())
        trainer.checkpointed()
        publish(trainer.folder, trainer.state, trainer.layers)
