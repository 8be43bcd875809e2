"""Gathering a round from the workers of a simulation, who share its cohort."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedvox.federated.client import Client, Update
from fedvox.federated.diagnostics import Tally
from fedvox.federated.scaffold import Scaffold
from fedvox.federated.weights import FlatWeights
from fedvox.federated.workers import Workers
from fedvox.privacy.clipped_sum import ClippedSum, RoundTerms, layer_norms
from fedvox.privacy.sampling import Sampler

REPEATS = 8  # users whom a diagnosed round trains twice, to measure the variance within a user


@dataclass(frozen=True)
class WorkerAllReduce:
    """Each worker trains its share of the cohort. Memory does not grow with the cohort.

    A node sums its own users in this way too, as a single worker.
    """

    client: Client
    sampler: Sampler
    workers: Workers = field(default_factory=Workers)
    scaffold: Scaffold | None = None
    # In a private round a user's error counts as a zero delta: one user's data must not stop the round.
    tolerates_errors: bool = False

    def gather(
        self, terms: RoundTerms, weights: FlatWeights, diagnose: bool
    ) -> tuple[ClippedSum, dict[str, Any]]:
        server, scaffold, sizes = weights.flat.clone(), self.scaffold, list(weights.sizes.values())
        tally, failure = Tally(len(sizes)), ""
        summed = ClippedSum(terms, server.device, len(tally.vector) + (len(server) if scaffold else 0))
        tallies, control_change = summed.spare.tensor_split([len(tally.vector)])
        cohort = self.sampler.cohort(terms.plan, terms.number)
        for user in self.workers.share(cohort, self.client.cost):
            correction = scaffold.correction(user) if scaffold else None
            repeat = None
            if diagnose and user in cohort[:REPEATS]:
                repeat = layer_norms(self._train(user, server, terms, correction, 1).delta.split(sizes))
            update = self._train(user, server, terms, correction, 0)
            if scaffold and correction is not None:
                control_change += scaffold.record(user, terms.number, correction, update)
            clipped = summed.add_user(update.delta)
            tally.add(cohort=1, failed=clipped is None)
            failure = update.error or failure
            if diagnose and clipped:
                tally.add_user(update, *clipped, terms.clipper.bounds(clipped[0]), repeat)
        self.client.load(server)

        tallies.copy_(torch.from_numpy(tally.vector))
        self.workers.sum(summed.message)
        tally.vector[:] = tallies.cpu().numpy()
        if scaffold:
            scaffold.mean += control_change
            scaffold.controls.commit(cohort, terms.number)
        diagnostics: dict[str, Any] = tally.summary() | {"failure": failure}
        if not diagnose:
            return summed, {key: diagnostics[key] for key in ("failed", "failure")}
        diagnostics["layers"]["signal_norm"] = layer_norms(summed.layers) / terms.plan.spend.cohort
        return summed, diagnostics

    def _train(
        self, user: str, server: Tensor, terms: RoundTerms, correction: Tensor | None, draw: int
    ) -> Update:
        try:
            return self.client.update(user, server, terms.number, correction=correction, draw=draw)
        except Exception as error:
            if not self.tolerates_errors:
                raise
            return Update(self.client.weights.flat.fill_(np.nan), [], [], f"{type(error).__name__}: {error}")
