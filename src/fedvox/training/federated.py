"""Federated training as a run: the parts of a round, set up from a checkpoint."""

import secrets
from typing import Any

from torch import Tensor

from fedvox.federated.aggregators import Aggregator
from fedvox.federated.all_reduce import WorkerAllReduce
from fedvox.federated.client import Client
from fedvox.federated.round import RoundResult, run_round
from fedvox.federated.scaffold import Scaffold
from fedvox.federated.weights import FlatWeights
from fedvox.models.core.hardware import leaves_cores_idle
from fedvox.models.task import SpeechTask
from fedvox.privacy.held_out import split_users
from fedvox.privacy.key import Key, SumBoundKey
from fedvox.privacy.mechanism.release import Mechanism
from fedvox.privacy.plan import Sampler, plan_of
from fedvox.runs.checkpoint import HeldOutRelease, Spending, read_key
from fedvox.runs.scaffold_controls import ControlFiles
from fedvox.training.held_out import check_held_out, simulate_score
from fedvox.training.trainer import Start, Trainer


class FederatedTrainer(Trainer):
    """Simulates the manifest's speakers. A subclass may bring other users or another aggregator."""

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        spec, spent, key = start.spec, start.state.spent, read_key(start.folder, start.spec)
        assert spec.plan  # Only a central run has none.
        self._draws_ahead = bool(self.task) and leaves_cores_idle(self.workers.device)
        self.key = self.noise_key(key)
        self.mechanism = Mechanism(
            spec.recipe.privacy,
            plan_of(spec.plan),
            self.layers,
            self.key,
            spent.ledger,
            spent.clip,
            self._draws_ahead,
        )
        self.mechanism.past_noise = start.tensors.get("past_noise", self.mechanism.past_noise)
        self._inputs, self._held_out_release = start.inputs, spent.held_out
        self._held_out: list[str] = []
        self._controls: ControlFiles | None = None
        self._scaffold: Scaffold | None = None
        self._weights, self._aggregator = self.connect(start, key)

    def noise_key(self, key: Key) -> Key:
        if not self.spec.recipe.privacy.secret:
            return key
        if self._draws_ahead:  # A GPU does not repeat a sum exactly, so a resume loses nothing by this.
            return key.for_start(self.workers.broadcast_text(secrets.token_hex(16)))
        return SumBoundKey(key.secret)

    def connect(self, start: Start, key: Key) -> tuple[FlatWeights, Aggregator]:
        """The server's weights, and the way to the users."""
        assert self.task  # A server without recordings overrides this.
        recipe = self.spec.recipe
        client, users = self.users(self.task, key)
        client.scales = self.scales
        if recipe.data.held_out:
            assert start.inputs.train  # The task is made from it.
            speakers = set(self.task.manifest.speakers)  # An audit's canaries are users too, and all train.
            held_out = speakers.intersection(split_users(users, recipe.data.held_out)[1])
            users, self._held_out = [user for user in users if user not in held_out], sorted(held_out)
            check_held_out(start.inputs.train, self._held_out)
        if recipe.client.scaffold:
            self._controls = ControlFiles(self.folder.controls, self.position.setdefault("controls", {}))
            self._scaffold = Scaffold(self._controls, client.weights.flat, recipe.client.lr, len(users))
            self._scaffold.mean.copy_(start.tensors.get("scaffold", self._scaffold.mean))
        return client.weights, WorkerAllReduce(
            client, Sampler(users, key), self.workers, self._scaffold, recipe.privacy.noisy
        )

    def users(self, task: SpeechTask, key: Key) -> tuple[Client, list[str]]:
        """The client that trains the users, and their ids."""
        recipe = self.spec.recipe
        return Client(self.model, task, recipe.client, recipe.seed), task.manifest.speakers

    def run_round(self, number: int, diagnose: bool) -> dict[str, Any]:
        return self.federated_round(diagnose).diagnostics

    def federated_round(self, diagnose: bool) -> RoundResult:
        result = run_round(self._weights, self._aggregator, self.mechanism, self.optimizer, diagnose)
        if self.task:
            self.task.manifest.check_unedited()  # before the round can be checkpointed
        return result

    def conclude(self) -> None:
        if self.spec.recipe.data.held_out and not self._held_out_release:
            self._held_out_release = self.score_held_out()

    def score_held_out(self) -> HeldOutRelease:
        return simulate_score(self, self._inputs, self._held_out, self.key)

    def spent(self) -> Spending:
        mechanism = self.mechanism
        return Spending(ledger=mechanism.ledger, clip=mechanism.clip, held_out=self._held_out_release)

    def tensors(self) -> dict[str, Tensor]:
        past = {"past_noise": self.mechanism.past_noise} if len(self.mechanism.past_noise) else {}
        return super().tensors() | past | ({"scaffold": self._scaffold.mean} if self._scaffold else {})

    def checkpointed(self, rounds: int) -> None:
        if self._controls:
            self._controls.prune(rounds)
