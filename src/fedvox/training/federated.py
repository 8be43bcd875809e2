"""Federated training as a run: the parts of a round, set up from a checkpoint."""

from typing import Any

import numpy as np
from torch import Tensor

from fedvox.errors import FedvoxError
from fedvox.federated.aggregators import Aggregator, WorkerAllReduce
from fedvox.federated.client import Client
from fedvox.federated.round import RoundResult, run_round
from fedvox.federated.scaffold import Scaffold
from fedvox.federated.weights import FlatWeights
from fedvox.privacy.key import Key
from fedvox.privacy.mechanism import Mechanism
from fedvox.privacy.plan import plan_of
from fedvox.privacy.sampling import Sampler
from fedvox.speech.model import SpeechModel
from fedvox.speech.task import SpeechTask
from fedvox.storage.checkpoint import read_key
from fedvox.storage.scaffold_controls import ControlFiles
from fedvox.training.start import Start
from fedvox.training.trainer import Trainer, speech_task


class FederatedTrainer(Trainer):
    """Simulates the manifest's speakers. A subclass may bring other users or another aggregator."""

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        state, key = start.state, read_key(start.folder, start.state)
        assert state.plan  # Only a central run has none.
        self._mechanism = Mechanism(
            state.recipe.privacy, plan_of(state.plan), self.layers, key, state.ledger, state.clip
        )
        self._train = start.train
        self._controls: ControlFiles | None = None
        self._scaffold: Scaffold | None = None
        self._weights, self._aggregator = self.connect(start, key)

    def connect(self, start: Start, key: Key) -> tuple[FlatWeights, Aggregator]:
        """The server's weights, and the way to the users."""
        assert start.train  # A server without recordings overrides this.
        recipe = self.state.recipe
        task = speech_task(recipe, start.train, self.model, self.cache)
        client, users = self.users(task, key)
        if recipe.client.scaffold:
            self._controls = ControlFiles(self.folder.controls, self.state.trainer.setdefault("controls", {}))
            self._scaffold = Scaffold(self._controls, client.weights.flat, recipe.client.lr, len(users))
            self._scaffold.mean.copy_(start.tensors.get("scaffold", self._scaffold.mean))
        if noisy := recipe.privacy.noisy:
            rehearse(self.model, client, task)
        return client.weights, WorkerAllReduce(
            client, Sampler(users, key), self.workers, self._scaffold, noisy
        )

    def users(self, task: SpeechTask, key: Key) -> tuple[Client, list[str]]:
        """The client that trains the users, and their ids."""
        recipe = self.state.recipe
        return Client(self.model, task, recipe.client, recipe.seed), task.manifest.speakers

    def run_round(self, diagnose: bool) -> dict[str, Any]:
        return self.federated_round(diagnose).diagnostics

    def federated_round(self, diagnose: bool) -> RoundResult:
        result = run_round(self._weights, self._aggregator, self._mechanism, self.optimizer, diagnose)
        if self._train:
            self._train.check_unedited()  # before the round can be checkpointed
        self.state.ledger, self.state.clip = self._mechanism.ledger, self._mechanism.clip
        return result

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | ({"scaffold": self._scaffold.mean} if self._scaffold else {})

    def checkpointed(self) -> None:
        if self._controls:
            self._controls.prune(self.state.round)


def rehearse(model: SpeechModel, client: Client, task: SpeechTask) -> None:
    """One step on made-up speech, with its errors raised.

    In a private round a user's error counts as a zero delta, so a model that cannot train at all, or
    that writes its input into a frozen parameter, would otherwise spend the budget unnoticed.
    """
    server = client.weights.flat.clone()
    frozen = {name: each.clone() for name, each in model.named_parameters() if not each.requires_grad}
    two_clips = 2 * float(model.extractor.padded_seconds(np.array(1)))
    batch = model.objective.largest_batch(model.extractor, two_clips, clip_seconds=1)
    task.loss(model.train(), batch, np.random.default_rng(0)).backward()
    client.load(server)
    for name, before in frozen.items():
        if not before.equal(model.get_parameter(name)):
            raise FedvoxError(
                f"The model changes its frozen parameter {name} as it runs, which no noise would hide. "
                "Make it a buffer."
            )
