"""Gathering a round from the workers of a simulation, who share its cohort."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedvox.federated.client import Client, Update
from fedvox.federated.diagnostics import DiagnosticSums
from fedvox.federated.failures import (
    FEWEST_JUDGED,
    NOT_FINITE,
    UpdatesFailedError,
    describe,
    evenly_spaced,
    most_fail,
)
from fedvox.federated.scaffold import Scaffold
from fedvox.federated.weights import FlatWeights
from fedvox.federated.workers import Workers
from fedvox.privacy.mechanism.clipped_sum import ClippedSum, RoundTerms, layer_norms
from fedvox.privacy.plan import Sampler

USERS_TRAINED_TWICE = 8  # in a round with diagnostics, to measure the variance within a user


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
        summed, diagnostics = self.sum_cohort(terms, weights, diagnose)
        if most_fail(diagnostics["failed"], diagnostics["cohort"]):
            self.check_updates(terms, weights, diagnostics)
        if self.scaffold:
            self.scaffold.mean += summed.spare[-len(weights.flat) :]
            self.scaffold.controls.commit(self.sampler.cohort(terms.plan, terms.number), terms.number)
        return summed, diagnostics

    def sum_cohort(
        self, terms: RoundTerms, weights: FlatWeights, diagnose: bool
    ) -> tuple[ClippedSum, dict[str, Any]]:
        """The clipped sum and its diagnostics. Unlike `gather`, it accepts any number of failures."""
        server_weights, scaffold, sizes = weights.flat.clone(), self.scaffold, list(weights.sizes.values())
        sums, last_error = DiagnosticSums(len(sizes)), ""
        summed = ClippedSum(
            terms, server_weights.device, len(sums.vector) + (len(server_weights) if scaffold else 0)
        )
        shared_sums, control_change = summed.spare.tensor_split([len(sums.vector)])
        cohort = self.sampler.cohort(terms.plan, terms.number)
        for user in self.workers.share(cohort, self.client.cost):
            correction = scaffold.correction(user) if scaffold else None
            repeated_norms = None
            if diagnose and user in cohort[:USERS_TRAINED_TWICE]:
                repeated_norms = layer_norms(
                    self._train(user, server_weights, terms, correction, 1).delta.split(sizes)
                )
            update = self._train(user, server_weights, terms, correction, 0)
            if scaffold and correction is not None:
                control_change += scaffold.record(user, terms.number, correction, update)
            clipped = summed.add_user(update.delta)
            sums.add(cohort=1, failed=clipped is None)
            last_error = update.error or last_error
            if diagnose and clipped:
                sums.add_user(update, *clipped, terms.clipper.bounds(clipped[0]), repeated_norms)
        self.client.load(server_weights)

        shared_sums.copy_(torch.from_numpy(sums.vector))
        self.workers.sum(summed.message)
        sums.vector[:] = shared_sums.cpu().numpy()
        diagnostics: dict[str, Any] = sums.summary() | {"failure": last_error}
        if not diagnose:
            return summed, {key: diagnostics[key] for key in ("cohort", "failed", "failure")}
        diagnostics["layers"]["signal_norm"] = layer_norms(summed.layers) / terms.plan.spend.cohort
        return summed, diagnostics

    def check_updates(self, terms: RoundTerms, weights: FlatWeights, diagnostics: dict[str, Any]) -> None:
        """Raise UpdatesFailedError if most updates fail. A small cohort is judged with extra users."""
        cohort, server_weights = set(self.sampler.cohort(terms.plan, terms.number)), weights.flat.clone()
        outside = [user for user in self.sampler.users if user not in cohort]
        extra_users = evenly_spaced(outside, max(0, FEWEST_JUDGED - len(cohort)))
        failures, cause = server_weights.new_zeros(1), diagnostics["failure"]
        for user in self.workers.share(extra_users, self.client.cost):
            update = self._train(user, server_weights, terms, None, 0)
            failures += not update.delta.isfinite().all()
            cause = cause or update.error
        self.client.load(server_weights)
        self.workers.sum(failures)
        failed, tried = diagnostics["failed"] + int(failures), len(cohort) + len(extra_users)
        if most_fail(failed, tried):
            raise UpdatesFailedError(
                f"{failed:,} of {tried:,} updates failed: {(cause or NOT_FINITE).rstrip('.')}."
            )

    def _train(
        self, user: str, server_weights: Tensor, terms: RoundTerms, correction: Tensor | None, draw: int
    ) -> Update:
        try:
            return self.client.update(user, server_weights, terms.number, correction=correction, draw=draw)
        except Exception as error:
            if not self.tolerates_errors:
                raise
            return Update(self.client.weights.flat.fill_(np.nan), [], [], describe(error))
