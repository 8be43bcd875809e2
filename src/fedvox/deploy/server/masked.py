"""The server's side of a run whose nodes add the noise. It sees their total, and nothing of any one node."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from fedvox.deploy.payload import pack
from fedvox.deploy.policy import PrivacyPolicy
from fedvox.deploy.protocol import FAULTS, Readiness, RoundRequest, Status, computation_digest, frozen_digest
from fedvox.deploy.server.connection import Nodes, Traffic, listed
from fedvox.errors import FedvoxError, log
from fedvox.federated.aggregators import Aggregator, AttemptVoidedError, MaskedSums
from fedvox.federated.failures import UpdatesFailedError, most_fail
from fedvox.federated.weights import FlatWeights
from fedvox.privacy.accounting.epsilon import rounded_up
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger
from fedvox.privacy.mechanism.clipped_sum import RoundTerms
from fedvox.runs.checkpoint import Spending
from fedvox.training.federated import FederatedTrainer
from fedvox.training.trainer import Start

_MOST_VOIDED = 3  # attempts in a row, after which the run stops spending


class MaskedServerTrainer(FederatedTrainer):
    """A round is an attempt. A voided one takes no step, and counts like any other: nodes have spent it."""

    def __init__(self, start: Start, nodes: Nodes, fewest_nodes: int, deadline: float) -> None:
        spec, spent = start.spec, start.state.spent
        assert spec.plan  # Only a central run has none.
        self._policy = PrivacyPolicy.of(spec, fewest_nodes, deadline)
        self._spend, self._nodes = replace(spec.plan, rounds=1), nodes
        self._node_ledgers, self._voided = dict(spent.node_ledgers), spent.voided_attempts
        self._request = RoundRequest(
            0,
            0.0,
            frozen_digest(start.model, start.inputs.teacher.digest),
            spec.recipe.precision,
            computation_digest(spec.recipe, start.model),
            self._policy.digest,
            spec.plan.run,
        )
        self._started, self._voided_in_a_row = False, 0
        super().__init__(start)

    def connect(self, start: Start, key: Key) -> tuple[FlatWeights, Aggregator]:
        return FlatWeights(self.model), MaskedSums(self._attempt, self._policy.encoding)

    def spent(self) -> Spending:
        own = {"node_ledgers": dict(self._node_ledgers), "voided_attempts": self._voided}
        return super().spent().model_copy(update=own)

    def run_round(self, number: int, diagnose: bool) -> dict[str, Any]:
        if self._voided_in_a_row >= _MOST_VOIDED:
            raise UpdatesFailedError(
                f"The last {_MOST_VOIDED} attempts were voided. The nodes' logs have the cause."
            )
        try:
            diagnostics = super().run_round(number, diagnose)
        except AttemptVoidedError as reason:
            log.warning(f"Attempt {number + 1} is voided, and stays spent: {reason}.")
            self.mechanism.count_round()
            self._voided += 1
            return {}
        self._voided_in_a_row = 0
        return diagnostics

    def _attempt(self, terms: RoundTerms, weights: FlatWeights) -> Iterator[np.ndarray]:
        ready = self._ready_nodes(terms.number)
        members = tuple(sorted(each.member for each in ready.values()))
        clip = terms.clipper.clip or 0.0
        request = replace(self._request, round=terms.number, clip=clip, members=members, scales=self.scales)
        # A node that gives no answer in time may still have spent the attempt.
        for each in ready.values():
            self._node_ledgers[each.member.identity] = Ledger(own=each.ledger).record(self._spend).own
        self._voided_in_a_row += 1  # until this one has succeeded
        sent, word = pack(weights.named(weights.flat)), self._policy.encoding.word
        faults, traffic = dict.fromkeys(ready, "gave no answer"), Traffic(len(ready), len(sent))
        for reply in self._nodes.ask(list(ready), request, sent):
            traffic.bytes_received += len(reply.payload)
            if reply.status != Status.READY:
                faults[reply.node] = FAULTS[reply.status]
            elif len(reply.payload) != (len(weights.flat) + 1) * word.itemsize:
                faults[reply.node] = f"sent {len(reply.payload):,} bytes"
            else:
                del faults[reply.node]
                yield np.frombuffer(reply.payload, word)
        traffic.write(self.folder, terms.number, counted=0 if faults else len(ready))
        if faults:
            raise AttemptVoidedError(listed(faults))

    def _ready_nodes(self, number: int) -> dict[int, Readiness]:
        """Those that will answer attempt `number`. Asking costs nothing, and brings their current keys."""
        expected, new = self._nodes.expected, number == 0
        fewest = max(self._policy.fewest_nodes, -(-expected // 2))
        online = self._nodes.online(fewest if self._started else expected, patient=new)
        self._started = True
        ready, faults = self._ask_whether_ready(online)
        for each in ready.values():
            self._node_ledgers[each.member.identity] = each.ledger
        if any(each.last_attempt >= number for each in ready.values()):
            raise AttemptVoidedError("nodes answered it before this server was restarted")
        for node, each in list(ready.items()):
            # A new run does not begin what it cannot finish.
            wanted = replace(self._spend, rounds=self._policy.rounds if new else 1)
            if (spent := self._policy.epsilon_of([*each.ledger, wanted])) > each.epsilon:
                faults[node] = f"would reach epsilon {rounded_up(spent)}, and has pinned {each.epsilon:g}"
                del ready[node]
        if len({each.pin for each in ready.values()}) > 1:
            raise UpdatesFailedError(
                "The nodes have pinned different rosters. Compare `fedvox node terms` on each."
            )
        if len({each.member.identity for each in ready.values()}) < len(ready):
            raise UpdatesFailedError("Two nodes have the same identity. Give each its own --home.")
        if (new and faults) or len(ready) < fewest or most_fail(len(faults), len(online)):
            raise UpdatesFailedError(
                f"{len(ready)} of {expected} nodes are ready, and {expected if new else fewest} are needed: "
                f"{listed(faults) or 'the others are not connected'}. A node's own log has the cause."
            )
        if faults:
            log.warning(f"Going on, although {listed(faults)}.")
        return ready

    def _ask_whether_ready(self, online: list[int]) -> tuple[dict[int, Readiness], dict[int, str]]:
        ready, faults = {}, dict.fromkeys(online, "gave no answer")
        for reply in self._nodes.ask(online, self._request, None):
            faults[reply.node] = FAULTS.get(reply.status, "did not say whether it is ready")
            if reply.status == Status.READY:
                with suppress(ValidationError, TypeError, FedvoxError):
                    ready[reply.node] = Readiness.model_validate_json(reply.payload)
                    del faults[reply.node]
        return ready, faults
