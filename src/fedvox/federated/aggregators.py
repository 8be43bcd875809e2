"""The ways of gathering a round's sum from the places where its users train."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from fedvox.errors import log
from fedvox.federated.all_reduce import WorkerAllReduce
from fedvox.federated.weights import FlatWeights
from fedvox.privacy.mechanism.clipped_sum import ClippedSum, RoundTerms
from fedvox.privacy.secure_sum.shares import Encoding, fill_from_total, share_deviation


class Aggregator(Protocol):
    def gather(
        self, terms: RoundTerms, weights: FlatWeights, diagnose: bool
    ) -> tuple[ClippedSum, dict[str, Any]]:
        """The sum of the clipped deltas of all who take part, and private diagnostics.

        Each user is counted at most once, and `weights` are left as they were. If most updates fail, it
        raises UpdatesFailedError.
        """


@dataclass(frozen=True)
class NodeSums:
    """Each node draws, trains and clips its own users, and the server adds the noise."""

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
                    f"Node {node}'s sum has a larger norm than {self.node_users} speakers can give, "
                    "so it is scaled down."
                )
        return summed, {}


class AttemptVoidedError(Exception):
    """The nodes that answered have spent a round's budget, but no sum came of it. The message says why."""


@dataclass(frozen=True)
class MaskedSums:
    """The nodes add the noise themselves, and mask their sums."""

    # Sends an attempt out, and gives each member's masked words. If one is missing it raises
    # AttemptVoidedError.
    ask: Callable[[RoundTerms, FlatWeights], Iterable[np.ndarray]]
    encoding: Encoding

    def gather(
        self, terms: RoundTerms, weights: FlatWeights, diagnose: bool
    ) -> tuple[ClippedSum, dict[str, Any]]:
        """The sum has its noise already. Failed updates cannot be seen here: no reply may depend on them."""
        words, members = np.zeros(len(weights.flat) + 1, self.encoding.word), 0
        for reply in self.ask(terms, weights):
            words += reply
            members += 1
        total, spend = self.encoding.decode(words), terms.plan.spend
        # Masks that do not cancel leave uniform random integers, whose norm is far larger than any that
        # users and noise can produce.
        noise_bound = math.sqrt(members) * share_deviation(spend, members) * (math.sqrt(len(total)) + 10)
        if np.linalg.norm(total) > 2 * spend.population + noise_bound:
            raise AttemptVoidedError(
                "the total's norm is too large, so some node has sent something other than its masked sum"
            )
        summed = ClippedSum(terms, weights.flat.device)
        fill_from_total(summed, total)
        return summed, {}


AGGREGATORS: dict[str, type[Aggregator]] = {
    "workers": WorkerAllReduce,
    "nodes": NodeSums,
    "masked": MaskedSums,
}
