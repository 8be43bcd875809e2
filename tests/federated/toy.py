"""Least squares as a federated task: the federation needs no speech."""

from itertools import repeat

import numpy as np
import torch
from torch import nn

from fedvox.federated.all_reduce import WorkerAllReduce
from fedvox.federated.client import Client
from fedvox.federated.round import run_round
from fedvox.federated.settings import ClientSettings
from fedvox.optim.optimizers import Optimizer
from fedvox.optim.settings import ServerSettings
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger, Spend
from fedvox.privacy.mechanism.release import Mechanism
from fedvox.privacy.plan import Sampler, plan_of
from fedvox.privacy.settings import PrivacySettings


class LeastSquares:
    def __init__(self, users):
        self.users, self.steps = users, 0

    def workload_in_batches(self, user):
        return len(self.users[user])

    def passes(self, user, round_number, steps, rng):
        return repeat(self.users[user])

    def backward(self, model, batch, rng):
        loss = self.loss(model, batch, rng)
        loss.backward()
        return loss.detach()

    def loss(self, model, batch, rng):
        self.steps += 1
        inputs, targets = batch
        return (model(inputs).squeeze(1) - targets).square().mean()


def unlike_users(count=4, batches=1):
    """Users whose inputs and best weights differ."""
    rng, users = np.random.default_rng(0), {}
    for number in range(count):
        inputs = torch.from_numpy(rng.normal(size=(batches, 8, 3)) * rng.uniform(0.3, 1.5, 3)).float()
        users[f"user {number}"] = [
            (each, each @ torch.from_numpy(rng.normal(size=3)).float()) for each in inputs
        ]
    return users


def linear():
    torch.manual_seed(0)
    return nn.Linear(3, 1)


class Simulation:
    """Everyone in every round, and plain averaging on the server."""

    def __init__(self, users, model=None, z=0.0, privacy=None, **client):
        self.client = Client(model or linear(), LeastSquares(users), ClientSettings(**client), seed=0)
        self.weights, key = self.client.weights.flat, Key.from_seed(0)
        plan, settings = plan_of(Spend("poisson", 4, 4, z, 1000)), PrivacySettings(**privacy or {})
        self.mechanism = Mechanism(settings, plan, self.client.weights.sizes, key, Ledger())
        self.aggregator = WorkerAllReduce(self.client, Sampler(list(users), key), tolerates_errors=z > 0)
        self._optimizer = Optimizer(ServerSettings(optimizer="sgd", lr=1, momentum=0))

    def run_round(self, diagnose=False):
        return run_round(
            self.client.weights, self.aggregator, self.mechanism, self._optimizer, diagnose
        ).diagnostics

    def deltas(self):
        """Each user's, before clipping."""
        server = self.weights.clone()
        found = [self.client.update(user, server, 0).delta.clone() for user in self.aggregator.sampler.users]
        self.client.load(server)
        return torch.stack(found)
