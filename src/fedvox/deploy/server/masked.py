"""The server's side of a run whose nodes add the noise. It sees their total, and nothing of any one node."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fedvox.deploy.activity import Activity
from fedvox.deploy.payload import pack
from fedvox.deploy.policy import PrivacyPolicy
from fedvox.deploy.protocol import FAULTS, Readiness, RoundRequest, Status, computation_digest, frozen_digest
from fedvox.deploy.server.connection import NO_ANSWER, Nodes, Traffic, listed
from fedvox.deploy.server.members import Members
from fedvox.deploy.settings import RunOptions
from fedvox.errors import FedvoxError, log
from fedvox.evaluation.held_out import ENTRIES, estimate
from fedvox.federated.aggregators import Aggregator, AttemptVoidedError, SumsNoisedAtNodes, masked_total
from fedvox.federated.failures import UpdatesFailedError
from fedvox.federated.weights import FlatWeights
from fedvox.files import write_text
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger, Spend
from fedvox.privacy.mechanism.clipped_sum import RoundTerms
from fedvox.privacy.secure_sum.encoding import share_deviation
from fedvox.runs.checkpoint import HeldOutRelease, Spending
from fedvox.training.federated import FederatedTrainer
from fedvox.training.held_out import release_of
from fedvox.training.trainer import Start

_MOST_VOIDED = 3  # attempts in a row, after which the run stops spending


class MaskedServerTrainer(FederatedTrainer):
    """A round is an attempt. A voided one takes no step, and counts like any other: nodes have spent it."""

    def __init__(self, start: Start, nodes: Nodes, options: RunOptions, activity: Activity) -> None:
        spec, spent = start.spec, start.state.spent
        assert spec.plan  # Only a central run has none.
        self._policy, self._nodes, self._activity = PrivacyPolicy.of(spec, options), nodes, activity
        self._request = RoundRequest(
            0,
            0.0,
            frozen_digest(start.model, start.inputs.teacher.digest),
            spec.recipe.precision,
            computation_digest(spec.recipe, start.model),
            run=spec.plan.run,
            policy=self._policy.digest,
            rounds=spec.plan.rounds,
        )
        self._members = Members(nodes, self._policy, self._request, options, spent, activity)
        self._voided, self._voided_in_a_row = spent.voided_attempts, 0
        super().__init__(start)

    def connect(self, start: Start, key: Key) -> tuple[FlatWeights, Aggregator]:
        return FlatWeights(self.model), SumsNoisedAtNodes(self._train, self._policy.encoding())

    def spent(self) -> Spending:
        own = {
            "node_ledgers": dict(self._members.ledgers),
            "late_nodes": tuple(sorted(self._members.late)),
            "voided_attempts": self._voided,
        }
        return super().spent().model_copy(update=own)

    def run_round(self, number: int, diagnose: bool) -> dict[str, Any]:
        try:
            if self._voided_in_a_row >= _MOST_VOIDED:
                raise UpdatesFailedError(
                    f"The last {_MOST_VOIDED} attempts were voided. The nodes' logs have the cause."
                )
            diagnostics = super().run_round(number, diagnose)
        except UpdatesFailedError as error:
            if self._voided_in_a_row > 1:
                write_text(self._activity.halt_file, f"{error}\n")
            raise
        except AttemptVoidedError as reason:
            self._report(f"Attempt {number + 1} is voided, and stays spent: {reason}.")
            self.mechanism.count_round()
            self._voided += 1
            return {}
        self._voided_in_a_row = 0
        self._activity.update(faulty=False)
        return diagnostics

    def conclude(self) -> None:
        if self._voided == self.spec.recipe.rounds:
            raise FedvoxError(
                "Every attempt was voided, so no model was trained, and the nodes have spent their budget "
                "on it. The nodes' logs have the cause."
            )
        super().conclude()
        # A reply that came after the timeout has not told this server that it was late.
        self._members.ask(self._nodes.online(0))

    def score_held_out(self) -> HeldOutRelease:
        """There is budget for one attempt. If that fails, the model is published without a score."""
        number, spend = self.spec.recipe.rounds, self._policy.spend(scoring=True, run=self._request.run)
        ready: dict[int, Readiness] = {}
        log.info("The nodes are scoring their held-out speakers.")
        self._activity.expect_end(self._policy.times(scoring=True)[0])
        try:
            ready = self._members.ready_for(number, scoring=True)
            with self.averaged():
                replies = self._attempt(ready, replace(self._request, round=number, scoring=True), ENTRIES)
                total = masked_total(replies, self._policy.encoding(scoring=True), spend, ENTRIES)
            score = estimate(total, math.sqrt(len(ready)) * share_deviation(spend, len(ready)))
        except (AttemptVoidedError, UpdatesFailedError) as reason:
            self._report(f"The held-out speakers were not scored: {str(reason).rstrip('.')}.")
            score = {"failure": "a node failed while they were being scored"}
        histories = [
            self._held_out_history(node) + [spend] * (node in ready.values())
            for node in self._members.reports.values()
        ]
        return release_of(self.spec, score, *histories)

    def _held_out_history(self, node: Readiness) -> list[Spend]:
        """Its ledger for its held-out speakers, and the seed model's rounds that were run elsewhere."""
        runs = {spend.run for spend in (*node.ledger, *node.held_out_ledger)}
        elsewhere = (spend for spend in self.spec.lineage.inherited if spend.run not in runs)
        return [*elsewhere, *node.held_out_ledger]

    def _train(self, round_terms: RoundTerms, weights: FlatWeights) -> Iterator[np.ndarray]:
        ready, spend = self._members.ready_for(round_terms.number), self._policy.spend(run=self._request.run)
        for node in ready.values():  # One that gives no answer in time may still have spent the attempt.
            self._members.ledgers[node.member.identity] = Ledger(own=node.ledger).record(spend).own
        self._voided_in_a_row += 1  # until this one has succeeded
        request = replace(
            self._request, round=round_terms.number, clip=round_terms.clipper.clip or 0, scales=self.scales
        )
        return self._attempt(ready, request, len(weights.flat) + 1)

    def _attempt(
        self, ready: dict[int, Readiness], request: RoundRequest, words: int
    ) -> Iterator[np.ndarray]:
        """Send the model's present weights, and yield each member's masked words."""
        members = tuple(sorted(node.member for node in ready.values()))
        request = replace(request, members=members, connected=self._members.connected, ready=len(ready))
        sent = pack(self._weights.named(self._weights.flat))
        word = self._policy.encoding(request.scoring).word
        seconds = self._policy.times(request.scoring)[0] + self._members.transfer_seconds
        faults, traffic = dict.fromkeys(ready, NO_ANSWER), Traffic(len(ready), len(sent))
        for reply in self._nodes.ask(list(ready), request, sent, seconds):
            traffic.bytes_received += len(reply.payload)
            self._members.note_if_late(reply)
            if reply.status != Status.READY:
                faults[reply.node] = FAULTS[reply.status]
            elif len(reply.payload) != words * word.itemsize:
                faults[reply.node] = f"sent {len(reply.payload):,} bytes"
            else:
                del faults[reply.node]
                yield np.frombuffer(reply.payload, word)
        if not request.scoring:
            traffic.write(self.folder, request.round, counted=0 if faults else len(ready))
        if faults:
            self._members.missed(ready[node].member for node in faults)
            raise AttemptVoidedError(listed(faults))

    def _report(self, fault: str) -> None:
        log.warning(fault)
        self._activity.fault(fault)
