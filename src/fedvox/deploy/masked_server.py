"""The server's side of a run whose nodes add the noise. It sees their total, and nothing of any one node."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from fedvox.deploy.connection import Nodes, Traffic, listed
from fedvox.deploy.payload import pack
from fedvox.deploy.protocol import FAULTS, Readiness, RoundRequest, Status, computation_digest, frozen_digest
from fedvox.deploy.terms import Terms
from fedvox.errors import FedvoxError, log
from fedvox.federated.aggregators import Aggregator, MaskedSums
from fedvox.federated.aggregators.masked_sums import AttemptVoidedError
from fedvox.federated.failures import UpdatesFailedError, most_fail
from fedvox.federated.weights import FlatWeights
from fedvox.privacy.accounting import rounded_up
from fedvox.privacy.clipped_sum import RoundTerms
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger
from fedvox.training.federated import FederatedTrainer
from fedvox.training.resume import TEACHER
from fedvox.training.start import Start

_MOST_VOIDED = 3  # attempts in a row, after which the run stops spending


class MaskedServerTrainer(FederatedTrainer):
    """A round is an attempt. A voided one takes no step, and counts like any other: nodes have spent it."""

    def __init__(self, start: Start, nodes: Nodes, fewest_nodes: int, deadline: float) -> None:
        state = start.state
        assert state.plan  # Only a central run has none.
        self._terms = Terms.of(state, fewest_nodes, deadline)
        state.plan = replace(state.plan, run=state.key_digest[:16])
        self._spend, self._nodes = replace(state.plan, rounds=1), nodes
        self._order = RoundRequest(
            0,
            0.0,
            frozen_digest(start.model, start.state.fingerprints.get(TEACHER)),
            state.recipe.precision,
            computation_digest(state.recipe, start.model),
            self._terms.digest,
            state.plan.run,
        )
        self._started, self._voided_in_a_row = False, 0
        super().__init__(start)

    def connect(self, start: Start, key: Key) -> tuple[FlatWeights, Aggregator]:
        return FlatWeights(self.model), MaskedSums(self._attempt, self._terms.encoding)

    def run_round(self, diagnose: bool) -> dict[str, Any]:
        if self._voided_in_a_row >= _MOST_VOIDED:
            raise UpdatesFailedError(
                f"The last {_MOST_VOIDED} attempts were voided. The nodes' logs have the cause."
            )
        try:
            diagnostics = super().run_round(diagnose)
        except AttemptVoidedError as reason:
            log.warning(f"Attempt {self.state.round + 1} is voided, and stays spent: {reason}.")
            self.mechanism.count_round()
            self.state.ledger = self.mechanism.ledger
            self.state.voided_attempts += 1
            return {}
        self._voided_in_a_row = 0
        return diagnostics

    def _attempt(self, terms: RoundTerms, weights: FlatWeights) -> Iterator[np.ndarray]:
        ready = self._ready_nodes(terms.number)
        members = tuple(sorted(each.member for each in ready.values()))
        clip = terms.clipper.clip or 0.0
        order = replace(self._order, round=terms.number, clip=clip, members=members, scales=self.scales)
        # A node that gives no answer in time may still have spent the attempt.
        for each in ready.values():
            self.state.node_ledgers[each.member.identity] = Ledger(own=each.ledger).record(self._spend).own
        self._voided_in_a_row += 1  # until this one has succeeded
        sent, word = pack(weights.named(weights.flat)), self._terms.encoding.word
        faults, traffic = dict.fromkeys(ready, "gave no answer"), Traffic(len(ready), len(sent))
        for reply in self._nodes.ask(list(ready), order, sent):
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
        fewest = max(self._terms.fewest_nodes, -(-expected // 2))
        online = self._nodes.online(fewest if self._started else expected, patient=new)
        self._started = True
        ready, faults = self._ask_whether_ready(online)
        for each in ready.values():
            self.state.node_ledgers[each.member.identity] = each.ledger
        if any(each.last_attempt >= number for each in ready.values()):
            raise AttemptVoidedError("nodes answered it before this server was restarted")
        for node, each in list(ready.items()):
            # A new run does not begin what it cannot finish.
            wanted = replace(self._spend, rounds=self._terms.rounds if new else 1)
            if (spent := self._terms.epsilon_of([*each.ledger, wanted])) > each.epsilon:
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
        for reply in self._nodes.ask(online, self._order, None):
            faults[reply.node] = FAULTS.get(reply.status, "did not say whether it is ready")
            if reply.status == Status.READY:
                with suppress(ValidationError, TypeError, FedvoxError):
                    ready[reply.node] = Readiness.model_validate_json(reply.payload)
                    del faults[reply.node]
        return ready, faults
