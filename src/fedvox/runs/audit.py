"""Auditing a recipe in one run, with canary users (Steinke, Nasr and Jagielski, arXiv 2305.08846).

A secret coin decides whether each canary is among the users. One that is, and is drawn into a cohort, sends
the same random delta each time, far longer than C. The auditor knows those deltas, sees only the mechanism's
releases, and guesses that the canaries most like the releases were in. Too many right guesses refute epsilon.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedvox.errors import FedvoxError
from fedvox.federated.client import Client, Update
from fedvox.federated.randomness import keyed_rng
from fedvox.files import read_json, write_json
from fedvox.privacy.audit import epsilon_lower_bound
from fedvox.privacy.collector import Contributions
from fedvox.privacy.key import Key
from fedvox.privacy.mechanism import Mechanism
from fedvox.runs.beginning import read_key
from fedvox.runs.federated import FederatedTrainer
from fedvox.runs.folder import FORMAT, RunFolder
from fedvox.runs.loop import Progress
from fedvox.runs.recipe_files import load_recipe
from fedvox.runs.state import RunState, load_checkpoint
from fedvox.runs.statement import spent
from fedvox.runs.training import run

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
    highest_bound: float  # had every guess been right. No claim above it can be refuted.

    @classmethod
    def of(cls, epsilon: float, delta: float, canaries: int, correct: int, confidence: float) -> "Audit":
        guesses = canaries // CANARIES_PER_GUESS
        bound, highest = (
            epsilon_lower_bound(canaries, guesses, hits, delta, confidence) for hits in (correct, guesses)
        )
        return cls(epsilon, bound, bound > epsilon, confidence, delta, canaries, guesses, correct, highest)


def audit(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    canaries: int = CANARIES,
    confidence: float = CONFIDENCE,
    report: Callable[[Path], object] = lambda path: None,
    progress: Callable[[Progress], None] | None = None,
) -> Audit:
    """Train a private recipe with canaries in `out`, and bound its epsilon from below. It resumes."""
    if not CANARIES_PER_GUESS <= canaries <= _MOST_CANARIES:
        raise FedvoxError(
            f"canaries must be from {CANARIES_PER_GUESS} to {_MOST_CANARIES:,}, not {canaries}. "
            f"Try {CANARIES}."
        )
    if not 0 < confidence < 1:
        raise FedvoxError(f"confidence must be above 0 and below 1, not {confidence}. Try {CONFIDENCE}.")
    folder = RunFolder(out)

    def conclude(path: Path) -> None:
        write_json(folder.audit, {"format": FORMAT, **asdict(_judge(folder, confidence))})
        report(path)

    run(load_recipe(recipe, overrides), folder, conclude, progress, CanaryTrainer, canaries)
    if not folder.audit.exists():
        return _judge(folder, confidence)
    stored = read_json(folder.audit, FORMAT)
    return Audit.of(stored["epsilon"], stored["delta"], canaries, stored["correct"], confidence)


def _judge(folder: RunFolder, confidence: float) -> Audit:
    state, tensors = load_checkpoint(folder)
    epsilon, delta = spent(state), state.recipe.privacy.delta
    assert epsilon is not None and delta  # A run without a guarantee is not audited.
    guessed = _guess(tensors["released"], state.recipe.seed, state.canaries)
    key = read_key(folder, state)  # The coins are looked at only once the guesses are made.
    correct = sum(_included(key, number) for number in guessed)
    return Audit.of(epsilon, delta, state.canaries, correct, confidence)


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
    def __init__(self, trainer: FederatedTrainer) -> None:
        self._recipe = trainer.state.recipe
        super().__init__(trainer.model, trainer.task, self._recipe.client, self._recipe.seed)

    def cost(self, user: str) -> float:
        return 0.01 if user.startswith(_PREFIX) else super().cost(user)

    def update(self, user: str, server: Tensor, round_number: int, **options: Any) -> Update:
        if not user.startswith(_PREFIX):
            return super().update(user, server, round_number, **options)
        assert self._recipe.privacy.clip  # Noise needs one.
        direction = _direction(self._recipe.seed, int(user.removeprefix(_PREFIX)), len(server))
        return Update(direction.mul_(LENGTH * self._recipe.privacy.clip).to(server.device), [], [])


class _WatchedMechanism(Mechanism):
    released: Tensor  # the sum of every round's noised mean

    def private_mean(self, contributions: Contributions) -> Tensor:
        mean = super().private_mean(contributions)
        self.released += mean
        return mean


class CanaryTrainer(FederatedTrainer):
    """Canaries are drawn at the accounted rate like any user, and the planned population does not change."""

    mechanism_type = _WatchedMechanism

    def __init__(self, folder: RunFolder, state: RunState, tensors: Mapping[str, Tensor], *rest: Any) -> None:
        super().__init__(folder, state, tensors, *rest)
        server, mechanism = self.federation.server, self.federation.mechanism
        assert isinstance(mechanism, _WatchedMechanism)
        released = tensors["released"] if state.round else torch.zeros_like(server)
        self._released = mechanism.released = released.to(server.device)

    def client(self) -> Client:
        return _CanaryClient(self)

    def users(self) -> list[str]:
        key, numbers = read_key(self.folder, self.state), range(self.state.canaries)
        return [*super().users(), *(f"{_PREFIX}{number}" for number in numbers if _included(key, number))]

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {"released": self._released}
