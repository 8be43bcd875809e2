"""Gathering a round from nodes, each of which draws, trains and clips its own users."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from fedvox.errors import log
from fedvox.federated.weights import FlatWeights
from fedvox.privacy.clipped_sum import ClippedSum, RoundTerms


@dataclass(frozen=True)
class NodeSums:
    # Sends a round out, and gives the id, the flat sum and the votes of each node that replies.
    ask: Callable[[RoundTerms, FlatWeights], Iterable[tuple[int, Tensor, Tensor]]]
    node_users: int  # the most users on one node

    def gather(
        self, terms: RoundTerms, weights: FlatWeights, diagnose: bool
    ) -> tuple[ClippedSum, dict[str, Any]]:
        """There are no diagnostics: no loss or norm leaves a node."""
        summed = ClippedSum(terms, weights.flat.device)
        for node, total, votes in self.ask(terms, weights):
            if summed.add_sum(total, votes, self.node_users):
                log.warning(
                    f"Node {node}'s sum is too large for {self.node_users} speakers, and is scaled down."
                )
        return summed, {}
