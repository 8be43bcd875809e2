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
from fedvox.privacy.ledger import Spend
from fedvox.privacy.mechanism.clipped_sum import ClippedSum, RoundTerms
from fedvox.privacy.secure_sum.encoding import Encoding, share_deviation
from fedvox.privacy.secure_sum.shares import fill_from_total


class Aggregator(Protocol):
    def gather(
        self, terms: RoundTerms, weights: FlatWeights, diagnose: bool
    ) -> tuple[ClippedSum, dict[str, Any]]:
        """The sum of the clipped deltas of all who take part, and private diagnostics.

        Each user is counted at most once, and `weights` are left as they were. If most updates fail, it
        raises UpdatesFailedError.
        """


@dataclass(frozen=True)
class SumsNoisedAtServer:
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
class SumsNoisedAtNodes:
    """The nodes add the noise themselves, and mask their sums."""

    # Sends an attempt out, and gives each member's masked words. If one is missing it raises
    # AttemptVoidedError.
    ask: Callable[[RoundTerms, FlatWeights], Iterable[np.ndarray]]
    encoding: Encoding

    def gather(
        self, terms: RoundTerms, weights: FlatWeights, diagnose: bool
    ) -> tuple[ClippedSum, dict[str, Any]]:
        """The sum has its noise already. Failed updates cannot be seen here: no reply may depend on them."""
        total = masked_total(self.ask(terms, weights), self.encoding, terms.plan.spend, len(weights.flat) + 1)
        summed = ClippedSum(terms, weights.flat.device)
        fill_from_total(summed, total)
        return summed, {}


def masked_total(replies: Iterable[np.ndarray], encoding: Encoding, spend: Spend, length: int) -> np.ndarray:
    """The members' noised total, in the units in which one user moves it by at most 1."""
    words, members = np.zeros(length, encoding.word), 0
    for reply in replies:
        words += reply
        members += 1
    total = encoding.decode(words)
    # Masks that do not cancel leave uniform words, which are far longer than any users and noise can make.
    noise = math.sqrt(members) * share_deviation(spend, members) * (math.sqrt(length) + 10)
    if np.linalg.norm(total) > 2 * spend.population + noise:
        raise AttemptVoidedError(
            "the total's norm is too large, so a node has sent something other than its masked sum"
        )
    return total


AGGREGATORS: dict[str, type[Aggregator]] = {
    "workers": WorkerAllReduce,
    "nodes": SumsNoisedAtServer,
    "masked": SumsNoisedAtNodes,
}
