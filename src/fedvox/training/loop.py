"""The loop over rounds that every worker runs. It owns the run's state, and alone checkpoints it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from fedvox.errors import FedvoxError, log, summarised
from fedvox.federated.failures import NOT_FINITE, UpdatesFailedError
from fedvox.manifest.index import Manifest
from fedvox.privacy.accounting.epsilon import rounded_up
from fedvox.runs.checkpoint import Checkpoint, RunState, load_checkpoint, save_checkpoint
from fedvox.runs.publishing import publish_progress
from fedvox.training.reservation import note_checkpoint
from fedvox.training.scores import scores_after_round
from fedvox.training.trainer import Trainer

_OF_WEIGHTS = ("model/", "optimizer/", "average/")  # the sections of a checkpoint that divergence spoils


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
) -> RunState:
    recipe, state = trainer.spec.recipe, trainer.first_state
    if not state.scores.metrics or state.scores.metrics[-1]["round"] < state.round == recipe.rounds:
        state = _evaluated(state, trainer, dev, {})
    _save(state, trainer)
    first, started, saved = state.round, time.monotonic(), time.monotonic()
    failed, failure = 0, ""  # since the last evaluation
    while True:
        if progress:
            latest, done = state.scores.metrics[-1], state.round - first
            left = (time.monotonic() - started) / done * (recipe.rounds - state.round) if done else None
            progress(
                Progress(state.round, recipe.rounds, latest["round"], latest["wer"], latest["epsilon"], left)
            )
        if state.round == recipe.rounds:
            return _concluded(state, trainer)
        due = (state.round + 1) % recipe.evaluate_every == 0 or state.round + 1 == recipe.rounds
        try:
            diagnostics = trainer.run_round(state.round, diagnose=due)
        except UpdatesFailedError as error:
            raise _stop_for_failures(state, trainer, error) from None
        trainer.update_average(state.round)
        state = _caught_up(state, trainer, round=state.round + 1)
        if not trainer.is_finite():
            raise _stop_for_divergence(state, trainer)
        failed, failure = failed + diagnostics.get("failed", 0), diagnostics.get("failure") or failure
        if due:
            state = _evaluated(state, trainer, dev, diagnostics | {"failed": failed})
        if due or time.monotonic() - saved >= recipe.checkpoint_seconds:
            _save(state, trainer)
            saved = time.monotonic()
        if due and failed and trainer.workers.leads:
            cause = failure or f"a clip could not be read, or {NOT_FINITE}"
            log.warning(
                f"{failed:,} updates counted as zero ({cause}).",
                extra=summarised("Some updates counted as zero."),
            )
        if due:
            failed, failure = 0, ""


def _caught_up(state: RunState, trainer: Trainer, **changes: Any) -> RunState:
    return state.model_copy(update={"spent": trainer.spent(), "trainer": trainer.position, **changes})


def _concluded(state: RunState, trainer: Trainer) -> RunState:
    trainer.conclude()
    if trainer.spent() != state.spent:
        _save(state := _caught_up(state, trainer), trainer)
    return state


def _evaluated(
    state: RunState, trainer: Trainer, dev: Manifest | None, diagnostics: dict[str, Any]
) -> RunState:
    return state.model_copy(update={"scores": scores_after_round(state, trainer, dev, diagnostics)})


def _save(state: RunState, trainer: Trainer) -> None:
    """The checkpoint comes first, so that a round which anyone has seen is never run again."""
    if trainer.workers.leads:
        save_checkpoint(trainer.folder, Checkpoint(trainer.spec, state, trainer.tensors()))
        note_checkpoint(trainer.folder, trainer.spec, state.round)
        trainer.checkpointed(state.round)
        publish_progress(trainer.folder, trainer.spec, state, trainer.layers)


def _stop_for_failures(state: RunState, trainer: Trainer, error: UpdatesFailedError) -> FedvoxError:
    """Keep every round before the one whose updates failed, and return the error to raise."""
    _save(_caught_up(state, trainer, stopped="failures"), trainer)
    return FedvoxError(
        f"Round {state.round + 1} was not released, and nothing was spent on it. {error} Cure that, "
        "and the same command resumes. The speakers' data may be mended, and client.batch_seconds and the "
        "learning rates may change."
    )


def _stop_for_divergence(now: RunState, trainer: Trainer) -> FedvoxError:
    """Keep the last checkpoint's weights with the budget that is spent now, and return the error to raise."""
    message = f"Training diverged: after round {now.round} the weights are not finite, so there is no model."
    if not trainer.workers.leads:
        return FedvoxError(message)
    spec, state, tensors = load_checkpoint(trainer.folder)
    message += f" Lower server.lr, and the same command goes on from the weights of round {state.round}."
    state = state.model_copy(update={"stopped": "divergence"})
    if spec.recipe.privacy.noisy:
        message += f" The budget of all {now.round} rounds stays spent."
        state = state.model_copy(update={"round": now.round, "spent": now.spent})
        tensors |= {
            name: tensor for name, tensor in trainer.tensors().items() if not name.startswith(_OF_WEIGHTS)
        }
    save_checkpoint(trainer.folder, Checkpoint(spec, state, tensors))
    note_checkpoint(trainer.folder, spec, state.round)
    publish_progress(trainer.folder, spec, state, trainer.layers)
    return FedvoxError(message)
