"""Federated training as a run: the parts of a federation, set up from a checkpoint."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from fedvox.data.manifest import Manifest
from fedvox.errors import FedvoxError
from fedvox.federated.client import Client
from fedvox.federated.federation import Federation
from fedvox.federated.scaffold import Scaffold
from fedvox.federated.workers import Workers
from fedvox.privacy.mechanism import Mechanism
from fedvox.runs.beginning import read_key
from fedvox.runs.controls import ControlFiles
from fedvox.runs.folder import RunFolder
from fedvox.runs.state import RunState
from fedvox.runs.trainer import Trainer, speech_task
from fedvox.speech.model import SpeechModel
from fedvox.speech.task import SpeechTask

_REHEARSAL_SECONDS = 2


class FederatedTrainer(Trainer):
    """An audit overrides `mechanism_type`, `client` and `users`, and leaves the round as it is."""

    mechanism_type = Mechanism

    def __init__(
        self,
        folder: RunFolder,
        state: RunState,
        tensors: Mapping[str, Tensor],
        workers: Workers,
        train: Manifest,
    ) -> None:
        super().__init__(folder, state, tensors, workers)
        self.task = speech_task(state.recipe, train, self.model, self.cache)
        recipe, client, users = state.recipe, self.client(), self.users()
        assert state.plan  # Only a central run has none.
        mechanism = self.mechanism_type(
            recipe.privacy, state.plan, users, self.layers, read_key(folder, state), state.ledger, state.clip
        )
        self._controls, scaffold = None, None
        if recipe.client.scaffold:
            self._controls = ControlFiles(folder.controls, state.trainer.setdefault("controls", {}))
            scaffold = Scaffold(self._controls, client.weights.flat, recipe.client.lr, len(users))
            scaffold.mean.copy_(tensors.get("scaffold", scaffold.mean))
        self.federation = Federation(client, mechanism, self.optimizer, workers, scaffold)
        if recipe.privacy.noisy:
            rehearse(self.model, client, self.task)

    def client(self) -> Client:
        return Client(self.model, self.task, self.state.recipe.client, self.state.recipe.seed)

    def users(self) -> list[str]:
        return self.task.manifest.speakers

    def run_round(self, diagnose: bool) -> dict[str, Any]:
        diagnostics = self.federation.run_round(diagnose)
        self.task.manifest.check_unedited()  # before the round can be checkpointed
        mechanism = self.federation.mechanism
        self.state.ledger, self.state.clip = mechanism.ledger, mechanism.clip
        return diagnostics

    def tensors(self) -> dict[str, Tensor]:
        scaffold = self.federation.scaffold
        return super().tensors() | ({"scaffold": scaffold.mean} if scaffold else {})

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
    batch = model.objective.largest_batch(model.extractor, _REHEARSAL_SECONDS)
    task.loss(model.train(), batch, np.random.default_rng(0)).backward()
    client.load(server)
    for name, before in frozen.items():
        if not before.equal(model.get_parameter(name)):
            raise FedvoxError(
                f"The model changes its frozen parameter {name} as it runs, which no noise would hide. "
                "Make it a buffer."
            )
