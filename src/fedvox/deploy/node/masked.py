"""A node that trusts no server: it adds its share of the noise, masks its sum, and keeps its own ledger."""

import hashlib
import json
import re
import time
from dataclasses import asdict, replace

import numpy as np

from fedvox.deploy.node.local import Node, NodeError, report_as
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.protocol import Readiness, RoundRequest, Status
from fedvox.deploy.settings import node_settings
from fedvox.errors import FedvoxError, log
from fedvox.privacy.accounting.epsilon import rounded_up
from fedvox.privacy.plan import plan_of
from fedvox.privacy.secure_sum.masks import Masker
from fedvox.privacy.secure_sum.shares import noised_vector

_MARGIN = 1.5  # on the time that all of a node's speakers took, which the deadline must leave


class MaskedNode:
    """No refusal, and no reply's time or size, depends on the data. The caller holds the home's lock."""

    def __init__(self, node: Node, home: NodeState) -> None:
        self._node, self._home, self._pin, self._ledger = node, home, home.pin(), home.ledger()
        self._policy = self._pin.policy
        ours = node_settings(node.recipe)
        if differing := [
            key for key in ours | self._policy.recipe if ours.get(key) != self._policy.recipe.get(key)
        ]:
            raise FedvoxError(
                f"The recipe has another {differing[0]} than the terms that are pinned in {home.path}. "
                "Agree on the new terms with the other operators, and pin them."
            )
        self._masker = Masker(home.identity(), self._pin.roster, self._pin.digest)

    def check_deadline(self) -> None:
        """Train every speaker once, before joining. Nothing of it leaves the node."""
        spend, started = self._policy.spend(1), time.monotonic()
        everyone = plan_of(replace(spend, cohort=spend.population))
        summed, _ = self._node.sum_round(everyone, 0, self._policy.largest_clip)
        self._policy.encoding.encode(noised_vector(summed, self._policy.fewest_nodes))
        if (needed := _MARGIN * (time.monotonic() - started)) > self._policy.deadline:
            raise FedvoxError(
                f"The terms' deadline is {self._policy.deadline:g} s, and this node needs {needed:.1f} s to "
                "be sure of training all of its speakers. A late reply would tell of its cohort. Agree on "
                "a longer --deadline."
            )

    def answer(self, request: RoundRequest, weights: bytes | None) -> tuple[Status, bytes]:
        """The reply to an attempt, or with no `weights` to the question whether this node is ready."""
        if request.terms != self._policy.digest or not re.fullmatch("[0-9a-f]{16}", request.run):
            raise NodeError(Status.TERMS, "The server's terms are not the pinned ones.")
        self._node.check_request(request)
        with report_as(Status.MANIFEST):  # Found only after training, an edit would void every attempt.
            self._node.manifest.check_unedited()
        if weights is None:
            ledger, last = self._ledger.spends, self._ledger.last_attempts.get(request.run, -1)
            ready = Readiness(
                member=self._masker.member,
                pin=self._pin.digest.hex(),
                ledger=ledger,
                epsilon=self._pin.epsilon,
                last_attempt=last,
            )
            return Status.READY, ready.model_dump_json().encode()
        with report_as(Status.ATTEMPT):
            self._check_attempt(request)
            self._node.load_weights(weights, request.scales)
        self._record(request)
        words = self._masks(request, weights)
        # The time starts here: the accountant and the masks read no data, and `check_deadline` times neither.
        deadline = time.monotonic() + self._policy.deadline
        try:
            summed, _ = self._node.sum_round(plan_of(self._policy.spend(1)), request.round, request.clip)
            words += self._policy.encoding.encode(noised_vector(summed, len(request.members)))
            return Status.READY, words.tobytes()
        finally:
            self._wait_until(deadline)

    def _check_attempt(self, request: RoundRequest) -> None:
        terms = self._policy
        if len(request.members) < terms.fewest_nodes:
            raise FedvoxError(
                f"The attempt has {len(request.members)} nodes, and the fewest are {terms.fewest_nodes}."
            )
        self._masker.check(request.members)
        if not terms.smallest_clip <= request.clip <= terms.largest_clip:
            raise FedvoxError(f"The attempt's clipping bound, {request.clip:g}, is outside the pinned range.")
        if request.round <= self._ledger.last_attempts.get(request.run, -1):
            raise FedvoxError(
                f"Attempt {request.round + 1} of this run has been answered, or a later one has."
            )

    def _record(self, request: RoundRequest) -> None:
        """On disk before any data is touched."""
        ledger = self._ledger.with_attempt(self._policy.spend(1, request.run), request.round)
        if not (spent := self._policy.epsilon_of(list(ledger.spends))) <= self._pin.epsilon:
            raise NodeError(
                Status.BUDGET,
                f"Another attempt would bring this node to epsilon {rounded_up(spent, 4)}, past the pinned "
                f"{self._pin.epsilon:g}.",
            )
        self._ledger = ledger
        self._home.write_ledger(ledger)

    def _masks(self, request: RoundRequest, weights: bytes) -> np.ndarray:
        words = np.zeros(len(self._node.client.weights.flat) + 1, self._policy.encoding.word)
        # Nodes that were told different things get masks that do not cancel.
        digest = hashlib.sha256(json.dumps(asdict(request)).encode() + hashlib.sha256(weights).digest())
        self._masker.mask(words, request.members, digest.digest())
        return words

    def _wait_until(self, deadline: float) -> None:
        if (left := deadline - time.monotonic()) >= 0:
            time.sleep(left)
            return
        log.error(
            f"This reply is {-left:.1f} s late, which tells the server of its cohort. Agree on a longer "
            "deadline."
        )
        self._ledger = self._ledger.model_copy(update={"overruns": self._ledger.overruns + 1})
        self._home.write_ledger(self._ledger)
