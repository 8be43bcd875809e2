"""The program of one fedvox worker in a speed benchmark: the real round, on batches held in memory."""

import os
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
from phases import timed_phases
from teams import Setup, serve
from torch import Tensor, distributed
from workloads import (
    BATCH_SECONDS,
    CLIP,
    GRADIENT_CLIP,
    LOCAL_RATE,
    SEED,
    SERVER_RATE,
    SIGMA,
    WORKLOADS,
    KeptBlocks,
)

from fedvox.audio.log_mel import FRAMES_PER_SECOND
from fedvox.federated.all_reduce import WorkerAllReduce
from fedvox.federated.client import Client, Update
from fedvox.federated.round import run_round
from fedvox.federated.settings import ClientSettings
from fedvox.federated.workers import Workers
from fedvox.models.core.hardware import computing_in, device_of, leaves_cores_idle
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.objective import Batch
from fedvox.optim.optimizers import Optimizer
from fedvox.optim.settings import ServerSettings
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import MAX_ROUNDS, Ledger, Spend
from fedvox.privacy.mechanism.release import Mechanism
from fedvox.privacy.plan import Sampler, plan_of
from fedvox.privacy.settings import PrivacySettings


class MemoryTask:
    """Users are numbers. Those beyond the batches given share them."""

    def __init__(self, batches: list[Batch], precision: str) -> None:
        self._batches, self._precision = batches, precision

    def backward(self, model: SpeechModel, batch: Batch, rng: np.random.Generator) -> Tensor:
        with computing_in(self._precision, device_of(model)):
            loss = model.objective.loss(model, batch, rng)
        loss.backward()
        return loss.detach()

    def workload_in_batches(self, user: str) -> float:
        return len(self._batch(user).features) / FRAMES_PER_SECOND / BATCH_SECONDS

    def passes(self, user: str, *_: object) -> Iterator[list[Batch]]:
        return repeat([self._batch(user)])

    def _batch(self, user: str) -> Batch:
        return self._batches[int(user) % len(self._batches)]


class RecordingClient(Client):
    updates: dict[str, Update]

    def update(self, user: str, *arguments: Any, **options: Any) -> Update:
        self.updates[user] = super().update(user, *arguments, **options)
        return self.updates[user]


class FedvoxSide:
    def __init__(self, setup: Setup) -> None:
        workload, self._population = WORKLOADS[setup.workload], setup.population
        if setup.processes > 1:
            distributed.init_process_group("gloo")
        workers = self._workers = Workers(int(os.environ["RANK"]), setup.processes, workload.device())
        task = MemoryTask([workload.batch(user) for user in range(setup.users)], setup.precision)
        settings = ClientSettings(
            steps=workload.steps, lr=LOCAL_RATE, batch_seconds=BATCH_SECONDS, gradient_clip=GRADIENT_CLIP
        )
        self._client = RecordingClient(workload.build_model().to(workers.device), task, settings, SEED)
        self._set_cohort(setup.users, Ledger())
        self._optimizer = Optimizer(ServerSettings(optimizer="lamb", lr=SERVER_RATE))

    @property
    def losses(self) -> list[Tensor]:
        return [loss for update in self._client.updates.values() for loss in update.losses]

    def prepare(self, cohort: int, kept: KeptBlocks) -> None:
        self._client.updates = {}
        if cohort != self._mechanism.plan.spend.cohort:
            self._set_cohort(cohort, self._mechanism.ledger)

    def train(self) -> None:
        with timed_phases() as self._phases:
            run_round(self._client.weights, self._aggregator, self._mechanism, self._optimizer)

    def report(self) -> dict[str, Any]:
        names = [name.split(".") for name in self._client.weights.sizes]

        def blocks(layers: list[int]) -> list[int]:
            return sorted({int(names[layer][1]) for layer in layers if names[layer][0] == "blocks"})

        kept = {
            user: [blocks(layers) for layers, _ in update.gradient_norms]
            for user, update in self._client.updates.items()
        }
        return {"kept": kept, "phases": self._phases}

    def _set_cohort(self, cohort: int, ledger: Ledger) -> None:
        """Without a population, the cohort is all of it, and so the same users train in every round."""
        users = [str(user) for user in range(self._population or cohort)]
        settings = PrivacySettings(sigma=SIGMA, delta=1e-9, clip=CLIP, clipping="global")
        plan = Spend("poisson", cohort, len(users), SIGMA * cohort, MAX_ROUNDS)
        weights = self._client.weights
        ahead = leaves_cores_idle(weights.flat.device)
        self._mechanism = Mechanism(
            settings, plan_of(plan), weights.sizes, Key.from_seed(SEED), ledger, ahead=ahead
        )
        self._aggregator = WorkerAllReduce(self._client, Sampler(users, Key.from_seed(SEED)), self._workers)


if __name__ == "__main__":
    serve(FedvoxSide)
