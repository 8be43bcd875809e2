"""The server's side of a deployed run: simulation's loop, mechanism and optimizer over the nodes' sums."""

import json
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from fedvox.deploy.payload import BadPayloadError, pack, unpack
from fedvox.deploy.protocol import FAULTS, VERSION, VOTES, Order, Status, by_name, fixed_digest, reply_tensors
from fedvox.errors import FedvoxError
from fedvox.federated.weights import FlatWeights
from fedvox.federated.workers import Workers
from fedvox.files import OWNER_ONLY
from fedvox.privacy.collector import layer_norms
from fedvox.privacy.mechanism import Mechanism
from fedvox.runs.beginning import read_key
from fedvox.runs.folder import FORMAT, RunFolder
from fedvox.runs.state import RunState
from fedvox.runs.trainer import Trainer

log = logging.getLogger("fedvox")


@dataclass(frozen=True)
class Reply:
    node: int
    status: Status
    payload: bytes


class Nodes(Protocol):
    def online(self, everyone: bool) -> list[int]:
        """Wait for all expected nodes, or for at least one, and return those that are connected."""

    def ask(self, nodes: list[int], order: Order, weights: bytes | None) -> Iterator[Reply]:
        """The replies that come in time, at most one from a node. Without `weights` this is the check."""


class DeployedTrainer(Trainer):
    """`run_rounds` checkpoints each round, ledger included, before the next one sends its weights out."""

    def __init__(
        self,
        folder: RunFolder,
        state: RunState,
        tensors: Mapping[str, Tensor],
        workers: Workers,
        train: None,
        *,
        nodes: Nodes,
        node_speakers: int,
    ) -> None:
        super().__init__(folder, state, tensors, workers)
        assert state.plan and state.recipe.checkpoint_seconds == 0  # See `deployable`.
        self._nodes, self._node_speakers = nodes, node_speakers
        self._weights, self._fixed = FlatWeights(self.model), fixed_digest(self.model)
        self._mechanism = Mechanism(
            state.recipe.privacy,
            state.plan,
            [],
            self.layers,
            read_key(folder, state),
            state.ledger,
            state.clip,
        )
        self._counted = 0  # nodes, in the last round

    def run_round(self, diagnose: bool) -> dict[str, Any]:
        weights, mechanism = self._weights, self._mechanism
        if not self._counted:
            self._check_nodes()
        mean = mechanism.release(self._collect)
        self.optimizer.step(weights.layers(weights.flat), weights.layers(mean), self.state.round)
        self.state.ledger, self.state.clip = mechanism.ledger, mechanism.clip
        return {}

    def _check_nodes(self) -> None:
        """At each start, and after a round that nobody gave to, so that no budget is spent on nothing.

        A new run needs every node, and a run that goes on needs one.
        """
        new = self.state.round == 0
        nodes = self._nodes.online(everyone=new)
        log.info(f"Checking {len(nodes)} nodes, which fill their caches.")
        found = {each.node: each.status for each in self._nodes.ask(nodes, self._order(0, None), None)}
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

    def _collect(self, round_number: int, clip: float | None) -> tuple[Tensor, Tensor]:
        nodes, started = self._nodes.online(everyone=False), time.monotonic()
        current = by_name(self.layers, self._weights.layers(self._weights.flat))
        sent, like = pack(current), reply_tensors(current)
        total, votes = torch.zeros_like(self._weights.flat), torch.zeros(1)
        counted, received = [], 0
        for reply in self._nodes.ask(nodes, self._order(round_number, clip), sent):
            received += len(reply.payload)
            try:
                if reply.status != Status.READY:
                    raise BadPayloadError(f"it {FAULTS[reply.status]}")
                tensors = unpack(reply.payload, like)
            except BadPayloadError as error:
                log.warning(f"The reply of node {reply.node} is refused: {error}.")
                continue
            votes += tensors.pop(VOTES).clamp(-self._node_speakers / 2, self._node_speakers / 2)
            factor = self._shrink(reply.node, list(tensors.values()), clip)
            for layer, part in zip(self._weights.layers(total), tensors.values(), strict=True):
                layer.add_(part, alpha=factor)
            counted.append(reply.node)
        self._counted = len(counted)
        if missing := sorted(set(nodes) - set(counted)):
            log.warning(f"In round {round_number + 1} these nodes count as zero: {missing}.")
        row = {"round": round_number + 1, "asked": len(nodes), "counted": len(counted)}
        row |= {"bytes_sent": len(sent) * len(nodes), "bytes_received": received}
        self.folder.traffic.touch(OWNER_ONLY)
        with self.folder.traffic.open("a") as file:
            print(json.dumps({"format": FORMAT, **row, "seconds": time.monotonic() - started}), file=file)
        return total, votes

    def _shrink(self, node: int, layers: list[Tensor], clip: float | None) -> float:
        """What brings a sum within the norm that a node's speakers could give it.

        Dropping a long sum would let one speaker decide whether all the others count. Projecting it onto
        the ball moves no two sums further apart, so one speaker still changes the total by at most C.
        """
        norm = float(np.linalg.norm(layer_norms(layers)))
        if clip is None or norm <= clip * self._node_speakers:
            return 1.0
        log.warning(f"The sum of node {node} is longer than {self._node_speakers} speakers' and is cut down.")
        return clip * self._node_speakers / norm

    def _order(self, round_number: int, clip: float | None) -> Order:
        return Order(VERSION, round_number, clip or 0.0, self._fixed)
