"""The server's side of a deployed run: an ordinary federated run whose sums come from nodes."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from fedvox.deploy.payload import BadPayloadError, pack, unpack
from fedvox.deploy.protocol import FAULTS, VERSION, VOTES, RoundRequest, Status, frozen_digest, reply_tensors
from fedvox.errors import FedvoxError, log
from fedvox.federated.aggregators import Aggregator, NodeSums
from fedvox.federated.weights import FlatWeights
from fedvox.files import OWNER_ONLY
from fedvox.privacy.clipped_sum import RoundTerms
from fedvox.privacy.key import Key
from fedvox.storage.run_folder import FORMAT
from fedvox.training.federated import FederatedTrainer
from fedvox.training.inputs import Inputs
from fedvox.training.kind import RunKind
from fedvox.training.start import Start


@dataclass(frozen=True)
class Reply:
    node: int
    status: Status
    payload: bytes


class Nodes(Protocol):
    def online(self, everyone: bool) -> list[int]:
        """Wait for all expected nodes, or for at least one, and return those that are connected."""

    def ask(self, nodes: list[int], order: RoundRequest, weights: bytes | None) -> Iterator[Reply]:
        """The replies that come in time, at most one from a node. Without `weights` this is the check."""


@dataclass(frozen=True)
class Deployed(RunKind):
    """The kind of run whose users train on remote nodes."""

    nodes: Nodes
    node_speakers: int  # the most speakers on one node

    def check(self, inputs: Inputs) -> None:
        # Each round, with its ledger entry, must be checkpointed before the next one sends its weights out.
        assert inputs.recipe.deployed and inputs.recipe.checkpoint_seconds == 0  # See `deployable`.

    def trainer(self, start: Start) -> FederatedTrainer:
        return _ServerTrainer(start, self)


class _ServerTrainer(FederatedTrainer):
    def __init__(self, start: Start, deployed: Deployed) -> None:
        self._nodes, self._node_speakers = deployed.nodes, deployed.node_speakers
        self._counted = 0  # nodes, in the last round
        self._frozen = frozen_digest(start.model)
        super().__init__(start)

    def connect(self, start: Start, key: Key) -> tuple[FlatWeights, Aggregator]:
        return FlatWeights(self.model), NodeSums(self._ask_for_sums, self._node_speakers)

    def _ask_for_sums(self, terms: RoundTerms, weights: FlatWeights) -> Iterator[tuple[int, Tensor, Tensor]]:
        if not self._counted:
            self._check_nodes()
        nodes, started = self._nodes.online(everyone=False), time.monotonic()
        order = self._request(terms.number, terms.clipper.clip)
        current = weights.named(weights.flat)
        sent, like = pack(current), reply_tensors(current, weights.flat.new_zeros(1))
        counted, received = [], 0
        for reply in self._nodes.ask(nodes, order, sent):
            received += len(reply.payload)
            try:
                if reply.status != Status.READY:
                    raise BadPayloadError(f"it {FAULTS[reply.status]}")
                tensors = unpack(reply.payload, like)
            except BadPayloadError as error:
                log.warning(f"The reply of node {reply.node} is refused: {error}.")
                continue
            votes = tensors.pop(VOTES)
            counted.append(reply.node)
            yield reply.node, torch.cat([each.flatten() for each in tensors.values()]), votes
        self._counted = len(counted)
        if missing := sorted(set(nodes) - set(counted)):
            log.warning(f"In round {terms.number + 1} these nodes count as zero: {missing}.")
        row = {"round": terms.number + 1, "asked": len(nodes), "counted": len(counted)}
        row |= {"bytes_sent": len(sent) * len(nodes), "bytes_received": received}
        self.folder.traffic.touch(OWNER_ONLY)
        with self.folder.traffic.open("a") as file:
            print(json.dumps({"format": FORMAT, **row, "seconds": time.monotonic() - started}), file=file)

    def _request(self, round_number: int, clip: float | None) -> RoundRequest:
        return RoundRequest(VERSION, round_number, clip or 0.0, self._frozen, self.state.recipe.precision)

    def _check_nodes(self) -> None:
        """At each start, and after a round in which no node replied, so that no budget is wasted.

        A new run needs every node, and a resumed run needs one.
        """
        new = self.state.round == 0
        nodes = self._nodes.online(everyone=new)
        log.info(f"Checking {len(nodes)} nodes, which fill their caches.")
        found = {each.node: each.status for each in self._nodes.ask(nodes, self._request(0, None), None)}
        faults = [
            f"node {node} {FAULTS[found[node]] if node in found else 'gave no answer'}"
            for node in nodes
            if found.get(node) != Status.READY
        ]
        if faults and (new or len(faults) == len(nodes)):
            raise FedvoxError(
                f"Round {self.state.round + 1} was not begun: {'; '.join(faults)}. A node's own log has the "
                "cause. Correct it, or stop the node and deploy with fewer --nodes. Then start the run again."
            )
        for fault in faults:
            log.warning(f"Going on, although {fault}.")
