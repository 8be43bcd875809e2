"""A federated round, on one worker or many."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedvox.federated.client import Client, Update
from fedvox.federated.diagnostics import Tally
from fedvox.federated.scaffold import Scaffold
from fedvox.federated.workers import Workers
from fedvox.optim.optimizers import Optimizer
from fedvox.privacy.collector import layer_norms
from fedvox.privacy.mechanism import Mechanism

REPEATS = 8  # users whom a diagnosed round trains twice, to measure the variance within a user


class Federation:
    """Every worker holds the server's weights and takes the same server step, so only the sum travels."""

    def __init__(
        self,
        client: Client,
        mechanism: Mechanism,
        optimizer: Optimizer,
        workers: Workers,
        scaffold: Scaffold | None = None,
    ) -> None:
        self.client, self.mechanism, self.optimizer = client, mechanism, optimizer
        self.workers, self.scaffold = workers, scaffold
        self.server = client.weights.flat.clone()

    def run_round(self, diagnose: bool = False) -> dict[str, Any]:
        """Train one round and leave the new weights in the model. Returns private diagnostics."""
        number, layers = self.mechanism.ledger.rounds, self.client.weights.layers
        contributions = _Contributions(self, number, diagnose)
        # Draw the cohort, train each user, clip, sum, add noise and divide: see Mechanism.
        mean = self.mechanism.private_mean(contributions)
        trust = self.optimizer.step(layers(self.server), layers(mean), number)
        self.client.load(self.server)
        return contributions.diagnostics(trust)


class _Contributions:
    """This worker's part of one round. Memory does not grow with the cohort."""

    def __init__(self, federation: Federation, number: int, diagnose: bool) -> None:
        self._federation, self._number, self._diagnose = federation, number, diagnose
        self._sizes = list(federation.client.weights.sizes.values())
        self._tally = Tally(len(self._sizes))
        self._failure = ""
        size = len(federation.server)
        parts = [size, 1, size if federation.scaffold else 0, len(self._tally.vector)]
        self._message = federation.server.new_zeros(sum(parts))
        self.total, self.votes, self._control_change, self._tallies = self._message.split(parts)

    def share(self, cohort: list[str]) -> list[str]:
        self._cohort = cohort
        return self._federation.workers.share(cohort, self._federation.client.cost)

    def delta(self, user: str) -> Tensor:
        scaffold = self._federation.scaffold
        correction = scaffold.correction(user) if scaffold else None
        self._other_norms = None
        if self._diagnose and user in self._cohort[:REPEATS]:
            self._other_norms = layer_norms(self._train(user, correction, draw=1).delta.split(self._sizes))
        self._update = self._train(user, correction, draw=0)
        if scaffold and correction is not None:
            self._control_change += scaffold.record(user, self._number, correction, self._update)
        self._tally.add(cohort=1, failed=1)  # The failure is taken back if the delta proves finite.
        return self._update.delta

    def observe(self, norms: np.ndarray, factors: np.ndarray) -> None:
        self._tally.add(failed=-1)
        if self._diagnose:
            bounds = np.nan_to_num(self._federation.mechanism.collector.clipper.bounds(norms), posinf=0)
            self._tally.add(deltas=1, norm=norms, norm_squared=norms**2, clipped=factors < 1, bound=bounds)
            self._tally.add_steps(self._update)
            if self._other_norms is not None and np.isfinite(self._other_norms).all():
                self._tally.add(repeats=1, within=(norms - self._other_norms) ** 2 / 2)

    def reduce(self) -> None:
        self._tallies.copy_(torch.from_numpy(self._tally.vector))
        self._federation.workers.sum(self._message)
        self._tally.vector[:] = self._tallies.cpu().numpy()
        if self._diagnose:
            self._signal = layer_norms(self.total.split(self._sizes))
        if scaffold := self._federation.scaffold:
            scaffold.mean += self._control_change
            scaffold.controls.commit(self._cohort, self._number)

    def diagnostics(self, trust: Tensor) -> dict[str, Any]:
        summary, mechanism = self._tally.summary(), self._federation.mechanism
        if not self._diagnose:
            return {"failed": summary["failed"], "failure": self._failure}
        summary["layers"] |= {
            "signal_norm": self._signal / mechanism.plan.cohort,
            "noise_norm": mechanism.deviations * np.sqrt(self._sizes) / mechanism.plan.cohort,
            "trust_ratio": trust.cpu().numpy(),
        }
        return summary | {"failure": self._failure}

    def _train(self, user: str, correction: Tensor | None, draw: int) -> Update:
        federation = self._federation
        try:
            return federation.client.update(
                user, federation.server, self._number, correction=correction, draw=draw
            )
        except Exception as error:
            if not federation.mechanism.plan.noise_multiplier:
                raise
            # Whether a private round ends must not depend on one user's data: the delta counts as zero.
            self._failure = f"{type(error).__name__}: {error}"
            return Update(federation.client.weights.flat.fill_(torch.nan), [], [])
