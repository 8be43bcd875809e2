"""A server that is trusted: it sees each node's sum, and adds the noise."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from fedvox.deploy.payload import BadPayloadError, pack, unpack
from fedvox.deploy.protocol import (
    FAULTS,
    VOTES,
    RoundRequest,
    Status,
    computation_digest,
    frozen_digest,
    reply_tensors,
)
from fedvox.deploy.server.connection import Nodes, Traffic, listed
from fedvox.errors import FedvoxError, log
from fedvox.federated.aggregators import Aggregator, NodeSums
from fedvox.federated.failures import UpdatesFailedError, most_fail
from fedvox.federated.weights import FlatWeights
from fedvox.privacy.key import Key, OneTimeKey
from fedvox.privacy.mechanism.clipped_sum import RoundTerms
from fedvox.training.federated import FederatedTrainer
from fedvox.training.trainer import Start


class TrustedServerTrainer(FederatedTrainer):
    def __init__(self, start: Start, nodes: Nodes, node_speakers: int | None) -> None:
        self._nodes = nodes
        self._node_speakers = node_speakers or start.spec.recipe.privacy.population or 0
        self._checked: set[int] = set()  # the nodes that have passed the check, and missed no round since
        self._started = False
        self._frozen = frozen_digest(start.model, start.inputs.teacher.digest)
        self._computation = computation_digest(start.spec.recipe, start.model)
        super().__init__(start)

    def noise_key(self, key: Key) -> Key:
        return OneTimeKey(key.secret) if self.spec.recipe.privacy.secret else key

    def connect(self, start: Start, key: Key) -> tuple[FlatWeights, Aggregator]:
        return FlatWeights(self.model), NodeSums(self._ask_for_sums, self._node_speakers)

    def _ask_for_sums(self, terms: RoundTerms, weights: FlatWeights) -> Iterator[tuple[int, Tensor, Tensor]]:
        faults = self._check_new_nodes(new=terms.number == 0)
        nodes = sorted(self._checked)
        faults |= dict.fromkeys(nodes, "gave no answer")
        request = replace(self._request(terms.number, terms.clipper.clip), scales=self.scales)
        current = weights.named(weights.flat)
        sent, like = pack(current), reply_tensors(current, weights.flat.new_zeros(1))
        counted, traffic = [], Traffic(len(nodes), len(sent))
        for reply in self._nodes.ask(nodes, request, sent):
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
            yield reply.node, torch.cat([each.flatten() for each in tensors.values()]), votes
        self._checked = set(counted)
        self._stop_if_most_fail(faults)
        traffic.write(self.folder, terms.number, len(counted))
        if missing := sorted(set(nodes) - set(counted)):
            log.warning(f"In round {terms.number + 1} these nodes count as zero: {missing}.")

    def _request(self, round_number: int, clip: float | None) -> RoundRequest:
        precision = self.spec.recipe.precision
        return RoundRequest(round_number, clip or 0.0, self._frozen, precision, self._computation)

    def _check_new_nodes(self, new: bool) -> dict[int, str]:
        """Check those that have joined or come back, which fill their caches. Returns the faults, by node.

        A new run waits for every node, and needs each in order, unless it has only one speaker.
        """
        expected = self._nodes.expected
        # After a restart the nodes reconnect one by one, so the first round gives all of them time to.
        online = self._nodes.online(-(-expected // 2) if self._started else expected, patient=new)
        self._started = True
        if unchecked := [node for node in online if node not in self._checked]:
            log.info(f"Checking {len(unchecked)} nodes.")
        replies = self._nodes.ask(unchecked, self._request(0, None), None) if unchecked else ()
        found = {each.node: each.status for each in replies}
        self._checked = {node for node in online if node in self._checked or found.get(node) == Status.READY}
        failed = [node for node in online if node not in self._checked]
        faults = {node: FAULTS[found[node]] if node in found else "gave no answer" for node in failed}
        if new and any(found.get(node) != Status.SPEAKER for node in failed):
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
        total = max(self._nodes.expected, len(self._checked | faults.keys()))
        failed = total - len(self._checked - faults.keys())
        if most_fail(failed, total):
            absent = f"{failed - len(faults)} are not connected" * (failed > len(faults))
            causes = "; ".join(filter(None, [listed(faults), absent]))
            raise UpdatesFailedError(
                f"{failed} of {total} nodes failed: {causes}. A node's own log has the cause. If nodes have "
                "left for good, deploy with fewer --nodes."
            )
