"""The loop over rounds that every worker runs."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from fedvox.data.manifest import Manifest
from fedvox.errors import log
from fedvox.federated.failures import NOT_FINITE, UpdatesFailedError
from fedvox.privacy.accounting import rounded_up
from fedvox.speech.normalisers import choose_normaliser
from fedvox.speech.scoring import Scored
from fedvox.storage.checkpoint import RunState
from fedvox.storage.statement import epsilon_spent
from fedvox.training.evaluation import against_baseline, details, score_manifest
from fedvox.training.start import is_synthetic
from fedvox.training.stops import stop_for_divergence, stop_for_failures
from fedvox.training.trainer import Trainer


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
        wer = [] if self.wer is None else [f"dev WER {self.wer:.1f}"]
        privacy = "no privacy guarantee" if self.epsilon is None else f"epsilon {rounded_up(self.epsilon)}"
        return self._line(*wer, privacy)

    def between_scores(self) -> str:
        """Without the figures of an earlier round, which in a log would pass for this one's."""
        return self._line()

    def _line(self, *figures: str) -> str:
        left = [f"{as_duration(self.seconds_left)} left"] if self.seconds_left else []
        return "  ".join([f"round {self.round}/{self.rounds}", *figures, *left])


def as_duration(seconds: float) -> str:
    year = 365 * 24 * 3600
    return f"{seconds / year:,.0f} years" if seconds > 2 * year else str(timedelta(seconds=round(seconds)))


def run_rounds(
    trainer: Trainer, dev: Manifest | None, progress: Callable[[Progress], None] | None = None
) -> None:
    state, recipe = trainer.state, trainer.state.recipe
    if not state.metrics or state.metrics[-1]["round"] < state.round == recipe.rounds:
        _evaluate(trainer, dev, {})
    trainer.checkpoint_and_publish()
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
        try:
            diagnostics = trainer.run_round(diagnose=due)
        except UpdatesFailedError as error:
            raise stop_for_failures(trainer, error) from None
        trainer.end_round()
        if not trainer.is_finite():
            raise stop_for_divergence(trainer)
        failed += diagnostics.get("failed", 0)
        failure = diagnostics.get("failure") or failure
        if due:
            _evaluate(trainer, dev, diagnostics | {"failed": failed})
        if due or time.monotonic() - saved >= recipe.checkpoint_seconds:
            trainer.checkpoint_and_publish()
            saved = time.monotonic()
        if due and failed and trainer.workers.leads:
            cause = failure or f"a clip could not be read, or {NOT_FINITE}"
            log.warning(f"{failed:,} updates counted as zero ({cause}). Keep this message private.")
        if due:
            failed, failure = 0, ""


def _evaluate(trainer: Trainer, dev: Manifest | None, diagnostics: dict[str, Any]) -> None:
    """Add this round's rows to the state. They are published only with its checkpoint."""
    state, workers = trainer.state, trainer.workers
    row: dict[str, Any] = {"round": state.round, "wer": None, "cer": None}
    if dev:
        normaliser = choose_normaliser(None, trainer.model.objective, dev)
        with trainer.averaged():
            scored = score_manifest(
                trainer.model, dev, trainer.cache, workers, normaliser, f"round {state.round}"
            )
        score = scored.score
        row |= {"wer": score.wer, "cer": score.cer, "normaliser": score.normaliser}
        if workers.leads:
            _record_evaluation(state, dev, scored)
    row["epsilon"] = epsilon_spent(state) if workers.leads else None
    if "layers" in diagnostics:
        layers = {name: np.asarray(values, float).tolist() for name, values in diagnostics["layers"].items()}
        state.diagnostics.append({"round": state.round, **diagnostics, "layers": layers})
        if "loss" in diagnostics and not state.recipe.privacy.noisy:
            row["loss"] = diagnostics["loss"]
    state.metrics.append(row)


def _record_evaluation(state: RunState, dev: Manifest, scored: Scored) -> None:
    if state.round == 0 and state.recipe.data.public:  # The seed model was scored before the baseline.
        state.baseline_errors = scored.word_errors.tolist()
    elif state.round == 0:
        state.first_errors = scored.word_errors.tolist()
    before = np.array(state.first_errors) if state.first_errors and state.round else None
    state.evaluation = {
        "round": state.round,
        **asdict(scored.score),
        "synthetic": is_synthetic(dev),
        "starts_as_seed_model": state.starts_as_seed_model,
        **({} if state.teacher_wer is None else {"teacher_wer": state.teacher_wer}),
        **details(dev, scored, before, state.recipe.report.examples),
        **(against_baseline(dev, scored, np.array(state.baseline_errors)) if state.baseline_errors else {}),
    }
