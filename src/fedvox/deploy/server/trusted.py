"""A server that is trusted: it sees each node's sum, and adds the noise."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedvox.deploy.activity import Activity
from fedvox.deploy.payload import BadPayloadError, pack, unpack
from fedvox.deploy.policy import SCORING_FACTOR
from fedvox.deploy.protocol import (
    FAULTS,
    SCORE,
    VOTES,
    RoundRequest,
    Status,
    computation_digest,
    frozen_digest,
    reply_tensors,
)
from fedvox.deploy.server.connection import NO_ANSWER, Nodes, Traffic, listed
from fedvox.deploy.settings import RunOptions
from fedvox.errors import FedvoxError, log
from fedvox.evaluation.held_out import ENTRIES
from fedvox.federated.aggregators import Aggregator, SumsNoisedAtServer
from fedvox.federated.failures import UpdatesFailedError, most_fail
from fedvox.federated.weights import FlatWeights
from fedvox.privacy.accounting.epsilon import epsilon_of
from fedvox.privacy.key import Key, OneTimeKey
from fedvox.privacy.ledger import Spend
from fedvox.privacy.mechanism.clipped_sum import RoundTerms
from fedvox.runs.checkpoint import HeldOutRelease
from fedvox.runs.entries import read_entry
from fedvox.runs.specification import RunSpec
from fedvox.training.federated import FederatedTrainer
from fedvox.training.held_out import planned_score, release_with_noise
from fedvox.training.trainer import Start

_CHECK_FACTOR = 100  # A check fills the nodes' caches, so it may take so many times as long as a round.


class TrustedServerTrainer(FederatedTrainer):
    def __init__(self, start: Start, nodes: Nodes, options: RunOptions, activity: Activity) -> None:
        assert options.timeout  # `deploy` has written it.
        self._nodes, self._activity, self._connected = nodes, activity, 0
        self._expected, self._timeout = options.nodes, options.timeout
        self._node_speakers = options.node_speakers or start.spec.recipe.privacy.population or 0
        self._checked: set[int] = set()  # the nodes that have passed the check, and missed no round since
        self._started = False
        self._frozen = frozen_digest(start.model, start.inputs.teacher.digest)
        self._computation = computation_digest(start.spec.recipe, start.model)
        self._spends, self._epsilon = _charges(start.spec)
        entry = read_entry(start.folder)
        assert entry  # The run has begun.
        self._run = entry.key[:16]  # Unlike the run's key, it is another for each run of a seeded recipe.
        super().__init__(start)

    def noise_key(self, key: Key) -> Key:
        return OneTimeKey(key.secret) if self.spec.recipe.privacy.secret else key

    def connect(self, start: Start, key: Key) -> tuple[FlatWeights, Aggregator]:
        return FlatWeights(self.model), SumsNoisedAtServer(self._ask_for_sums, self._node_speakers)

    def score_held_out(self) -> HeldOutRelease:
        """A node that sends no sum counts as zero. One that is too long is scaled down, as in a round."""
        self._check_new_nodes(new=False)
        request = replace(self._request(self.spec.recipe.rounds, None), scoring=True)
        with self.averaged():
            sent = pack(self._weights.named(self._weights.flat))
        total, like = np.zeros(ENTRIES), {SCORE: torch.zeros(ENTRIES, dtype=torch.float64)}
        for reply in self._nodes.ask(sorted(self._checked), request, sent, SCORING_FACTOR * self._timeout):
            with suppress(BadPayloadError):
                own = unpack(reply.payload, like)[SCORE].numpy()
                total += own / max(1, math.hypot(*own) / self._node_speakers)
        return release_with_noise(self.spec, total, self.key)

    def _ask_for_sums(
        self, round_terms: RoundTerms, weights: FlatWeights
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        faults = self._check_new_nodes(new=round_terms.number == 0)
        nodes = sorted(self._checked)
        faults |= dict.fromkeys(nodes, NO_ANSWER)
        request = replace(self._request(round_terms.number, round_terms.clipper.clip), scales=self.scales)
        current = weights.named(weights.flat)
        sent, like = pack(current), reply_tensors(current, weights.flat.new_zeros(1))
        counted, traffic = [], Traffic(len(nodes), len(sent))
        for reply in self._nodes.ask(nodes, request, sent, self._timeout):
            traffic.bytes_received += len(reply.payload)
            try:
                if reply.status not in (Status.READY, Status.FAILING):
                    raise BadPayloadError(f"it {FAULTS[reply.status]}")
                tensors = unpack(reply.payload, like)
            except BadPayloadError as error:
                log.warning(f"The reply of node {reply.node} is refused: {error}.")
                faults[reply.node] = f"sent no sum, for {error}"
                continue
            del faults[reply.node]
            if reply.status == Status.FAILING:
                faults[reply.node] = FAULTS[reply.status]
                log.warning(f"Node {reply.node} {faults[reply.node]}.")
            votes = tensors.pop(VOTES)
            counted.append(reply.node)
            yield reply.node, torch.cat([layer.flatten() for layer in tensors.values()]), votes
        self._checked = set(counted)
        self._stop_if_most_fail(faults)
        traffic.write(self.folder, round_terms.number, len(counted))
        if missing := sorted(set(nodes) - set(counted)):
            log.warning(f"In round {round_terms.number + 1} these nodes count as zero: {missing}.")
        if faults:
            self._activity.fault(f"In round {round_terms.number + 1}, {listed(faults)}.")
        else:
            self._activity.update(faulty=False)

    def _request(self, round_number: int, clip: float | None) -> RoundRequest:
        recipe = self.spec.recipe
        request = RoundRequest(round_number, clip or 0.0, self._frozen, recipe.precision, self._computation)
        request = replace(request, run=self._run, spends=self._spends, epsilon=self._epsilon)
        return replace(request, rounds=recipe.rounds, connected=self._connected, ready=len(self._checked))

    def _check_new_nodes(self, new: bool) -> dict[int, str]:
        """Check those that have joined or come back, which fill their caches. Returns the faults, by node.

        A new run waits for every node, and needs each in order, unless it has only one speaker.
        """
        expected = self._expected
        # After a restart the nodes reconnect one by one, so the first round gives all of them time to.
        online = self._nodes.online(-(-expected // 2) if self._started else expected, patient=new)
        self._started, self._connected = True, len(online)
        if unchecked := [node for node in online if node not in self._checked]:
            log.info(f"Checking {len(unchecked)} nodes.")
        seconds = _CHECK_FACTOR * self._timeout
        replies = self._nodes.ask(unchecked, self._request(0, None), None, seconds) if unchecked else ()
        statuses = {reply.node: reply.status for reply in replies}
        self._checked = {
            node for node in online if node in self._checked or statuses.get(node) == Status.READY
        }
        self._activity.update(ready=len(self._checked))
        failed = [node for node in online if node not in self._checked]
        faults = {node: FAULTS[statuses[node]] if node in statuses else NO_ANSWER for node in failed}
        if new and any(statuses.get(node) != Status.SPEAKER for node in failed):
            raise FedvoxError(
                f"Round 1 was not begun: {listed(faults)}. A node's own log has the cause. Correct it, or "
                "stop the node and deploy with fewer --nodes. Then start the run again."
            )
        self._stop_if_most_fail(faults)
        if faults:
            log.warning(f"Going on, although {listed(faults)}.")
        return faults

    def _stop_if_most_fail(self, faults: dict[int, str]) -> None:
        """The server does not know the nodes' sizes, so it counts nodes. One that is not connected fails."""
        total = max(self._expected, len(self._checked | faults.keys()))
        failed = total - len(self._checked - faults.keys())
        if most_fail(failed, total):
            absent = f"{failed - len(faults)} are not connected" * (failed > len(faults))
            causes = "; ".join(filter(None, [listed(faults), absent]))
            raise UpdatesFailedError(
                f"{failed} of {total} nodes failed: {causes}. A node's own log has the cause. If nodes have "
                "left for good, deploy with fewer --nodes."
            )


def _charges(spec: RunSpec) -> tuple[tuple[Spend, ...], float | None]:
    """What the nodes are to charge their speakers, and the run's guarantee."""
    privacy = spec.recipe.privacy
    assert spec.plan  # A deployed run is federated.
    spends = (spec.plan, planned_score(spec)) if spec.recipe.data.held_out else (spec.plan,)
    epsilon = None
    if privacy.delta and not spec.no_guarantee_reason:
        rounds = [*spec.lineage.inherited, *privacy.counts, spec.plan]
        epsilon = privacy.epsilon or epsilon_of(rounds, privacy.delta, privacy.accountant)
    return spends, epsilon
