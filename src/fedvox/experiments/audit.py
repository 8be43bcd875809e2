"""Auditing a recipe in one run, with canary users (Steinke, Nasr and Jagielski, arXiv 2305.08846).

A secret coin decides whether each canary is among the users. One that is, and is drawn into a cohort, sends
the same random delta each time, far longer than C. The auditor knows those deltas, sees only the mechanism's
releases, and guesses that the canaries most like the releases were in. Too many right guesses refute epsilon.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedvox.errors import FedvoxError
from fedvox.federated.client import Client, Update
from fedvox.federated.weights import keyed_rng
from fedvox.files import read_json, write_json
from fedvox.models.core.model import SpeechModel
from fedvox.models.task import SpeechTask
from fedvox.privacy.accounting.audit import epsilon_lower_bound
from fedvox.privacy.key import Key, SumBoundKey
from fedvox.privacy.mechanism.noise_check import NoiseCheck, check_mechanism
from fedvox.recipe.schema import Recipe
from fedvox.reports.pages import write_run_reports
from fedvox.runs.checkpoint import load_checkpoint, read_key
from fedvox.runs.folder import FORMAT, RunFolder
from fedvox.runs.migrations import read_audit
from fedvox.runs.specification import Purpose
from fedvox.runs.statement import epsilon_spent
from fedvox.training.federated import FederatedTrainer
from fedvox.training.kind import RunKind
from fedvox.training.loop import Progress
from fedvox.training.run import run
from fedvox.training.setup.inputs import Inputs, no_guarantee_reason
from fedvox.training.trainer import Start

CANARIES, CONFIDENCE = 1000, 0.95
LENGTH = 1000  # of a canary's delta, in units of C: unclipped, it stands out from any noise in use
CANARIES_PER_GUESS = 10  # fixed in advance, as the bound requires
_MOST_CANARIES = 10**6
_PREFIX = "\0canary "  # begins no speaker's id


@dataclass(frozen=True)
class Audit:
    epsilon: float  # what the run claims
    epsilon_lower_bound: float  # above the true epsilon with probability at most 1 - confidence
    refuted: bool
    confidence: float
    delta: float
    canaries: int
    guesses: int
    correct: int
    highest_bound: float  # had every guess been right. The canaries can refute no claim above it.
    noise_ratio: float  # the mechanism's measured noise, over what was accounted
    mechanism_faults: list[str]  # Any of these refutes the claim too.

    @classmethod
    def of(
        cls, epsilon: float, delta: float, canaries: int, correct: int, confidence: float, check: NoiseCheck
    ) -> "Audit":
        guesses = canaries // CANARIES_PER_GUESS
        bound, highest = (
            epsilon_lower_bound(canaries, guesses, hits, delta, confidence) for hits in (correct, guesses)
        )
        refuted = bound > epsilon or bool(check.faults)
        counts = (canaries, guesses, correct)
        return cls(
            epsilon, bound, refuted, confidence, delta, *counts, highest, check.noise_ratio, check.faults
        )


def check_request(canaries: int, confidence: float) -> None:
    if not CANARIES_PER_GUESS <= canaries <= _MOST_CANARIES:
        raise FedvoxError(
            f"canaries must be from {CANARIES_PER_GUESS} to {_MOST_CANARIES:,}, not {canaries}. "
            f"Try {CANARIES}."
        )
    if not 0 < confidence < 1:
        raise FedvoxError(f"confidence must be above 0 and below 1, not {confidence}. Try {CONFIDENCE}.")


def audit(
    recipe: Recipe,
    folder: RunFolder,
    canaries: int,
    confidence: float,
    progress: Callable[[Progress], None] | None,
) -> Audit:
    """Train a private recipe with canaries in `folder`, or resume that, and bound its epsilon from below."""

    def conclude(path: Path) -> None:
        write_json(folder.audit, {"format": FORMAT, **asdict(_judge(folder, canaries, confidence))})
        write_run_reports(path)

    run(recipe, folder, conclude, progress, WithCanaries(canaries))
    stored = read_audit(folder.audit, FORMAT) if folder.audit.exists() else None
    if stored is None:
        return _judge(folder, canaries, confidence)
    check = NoiseCheck(stored["noise_ratio"], stored["mechanism_faults"])
    return Audit.of(stored["epsilon"], stored["delta"], canaries, stored["correct"], confidence, check)


def _judge(folder: RunFolder, canaries: int, confidence: float) -> Audit:
    spec, state, tensors = load_checkpoint(folder)
    epsilon, delta = epsilon_spent(spec, state.spent), spec.recipe.privacy.delta
    assert epsilon is not None and delta and spec.plan  # A run without a guarantee is not audited.
    guessed = _guess(tensors["released"], spec.recipe.seed, canaries)
    key = read_key(folder, spec)  # The coins are looked at only once the guesses are made.
    correct = sum(_included(key, number) for number in guessed)
    layers = read_json(folder.diagnostics, FORMAT)["layers"]
    # A key of its own: the check's result is published, and must tell nothing of the run's noise.
    own_key = SumBoundKey(key.derive("mechanism check", 0))
    check = check_mechanism(spec.recipe.privacy, spec.plan, layers, own_key)
    return Audit.of(epsilon, delta, canaries, correct, confidence, check)


def _guess(released: Tensor, seed: int, canaries: int) -> list[int]:
    """The canaries guessed to be in. None is guessed to be out: it may be in, and never have been drawn."""
    scores = [torch.dot(released, _direction(seed, number, len(released))) for number in range(canaries)]
    return torch.stack(scores).topk(canaries // CANARIES_PER_GUESS).indices.tolist()


def _direction(seed: int, number: int, size: int) -> Tensor:
    """A canary's public unit vector."""
    vector = torch.from_numpy(keyed_rng(seed, "canary", number).standard_normal(size, np.float32))
    return vector.div_(vector.norm())


def _included(key: Key, number: int) -> bool:
    """A canary's fair coin, independent of the noise and the cohorts."""
    return bool(key.derive("canary", number)[0] & 1)


class _CanaryClient(Client):
    """Trains a speaker as usual, and gives a canary its fixed delta."""

    def __init__(self, model: SpeechModel, task: SpeechTask, recipe: Recipe) -> None:
        super().__init__(model, task, recipe.client, recipe.seed)
        self._recipe = recipe

    def cost(self, user: str) -> float:
        return 0.01 if user.startswith(_PREFIX) else super().cost(user)

    def update(self, user: str, server: Tensor, round_number: int, **options: Any) -> Update:
        if not user.startswith(_PREFIX):
            return super().update(user, server, round_number, **options)
        assert self._recipe.privacy.clip  # Noise needs one.
        direction = _direction(self._recipe.seed, int(user.removeprefix(_PREFIX)), len(server))
        return Update(direction.mul_(LENGTH * self._recipe.privacy.clip).to(server.device), [], [])


@dataclass(frozen=True)
class WithCanaries(RunKind):
    canaries: int

    def purpose(self) -> Purpose:
        return Purpose(
            command="audit",
            description="an audit",
            settings={"canaries": self.canaries},
            extensible=False,  # Going on until the guesses look good would break the bound's confidence.
            warning="AUDIT: this run was trained with canaries, and its model is not for use. ",
        )

    def check(self, inputs: Inputs) -> None:
        super().check(inputs)
        if reason := no_guarantee_reason(inputs):
            raise FedvoxError(
                f"This run would claim no epsilon ({reason}), so there is nothing to audit. "
                "Audit a private recipe, on real speakers and with noise on every layer."
            )
        if inputs.recipe.privacy.sampling != "poisson":
            raise FedvoxError(
                "An audit adds and removes users, and fixed-size cohorts only protect replacing one. "
                "Set privacy.sampling=poisson."
            )
        if inputs.recipe.privacy.bands != 1:
            raise FedvoxError("An audit measures independent noise. Set privacy.bands=1.")

    def trainer(self, start: Start) -> FederatedTrainer:
        return _CanaryTrainer(start, self.canaries)


class _CanaryTrainer(FederatedTrainer):
    """Canaries are drawn at the accounted rate like any user, and the planned population does not change."""

    def __init__(self, start: Start, canaries: int) -> None:
        self._canaries = canaries
        super().__init__(start)
        # The sum of every round's noised mean: all that the auditor sees.
        released = start.tensors["released"] if start.state.round else torch.zeros(start.spec.parameters)
        self._released = released.to(self.workers.device)

    def users(self, task: SpeechTask, key: Key) -> tuple[Client, list[str]]:
        canaries = [f"{_PREFIX}{number}" for number in range(self._canaries) if _included(key, number)]
        return _CanaryClient(self.model, task, self.spec.recipe), [*task.manifest.speakers, *canaries]

    def run_round(self, number: int, diagnose: bool) -> dict[str, Any]:
        result = self.federated_round(diagnose)
        self._released += result.mean
        return result.diagnostics

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {"released": self._released}
