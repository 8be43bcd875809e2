"""A node that trusts no server: it adds its share of the noise, masks its sum, and counts its attempts."""

import hashlib
import json
import math
import re
import secrets
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, replace

import numpy as np
import torch

from fedvox.deploy.node import clock
from fedvox.deploy.node.attempts import LATE, positions_of
from fedvox.deploy.node.budget import Part
from fedvox.deploy.node.clock import SpeakerClock
from fedvox.deploy.node.local import Node, NodeError, report_as
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.policy import DEADLINE_FACTOR
from fedvox.deploy.protocol import Readiness, RoundRequest, Status
from fedvox.deploy.settings import node_settings
from fedvox.errors import FedvoxError, log
from fedvox.evaluation.held_out import ENTRIES
from fedvox.federated.failures import most_fail
from fedvox.privacy.accounting.epsilon import rounded_up
from fedvox.privacy.ledger import Spend
from fedvox.privacy.people.ledger import open_ledger
from fedvox.privacy.plan import plan_of
from fedvox.privacy.secure_sum.masks import Masker
from fedvox.privacy.secure_sum.shares import noised_vector, with_share

_MARGIN = 2  # on the times that a node measures before it joins
_LEDGER_SECONDS = 1.0  # added to each deadline, for the ledger of people

# Keeps the node's connection from sending anything, for work that will last about so many seconds.
Silence = Callable[[float], AbstractContextManager[object]]


class MaskedNode:
    """No refusal, and no reply's time or size, depends on the data. The caller holds the state's lock."""

    def __init__(self, node: Node, state: NodeState, silence: Silence) -> None:
        self._node, self._state, self._silence, self._identity = node, state, silence, state.identity()
        self._accepted, self._attempts = state.accepted(), state.attempts()
        self._policy, own = self._accepted.policy, node_settings(node.recipe)
        if differing := [
            key for key in own | self._policy.recipe if own.get(key) != self._policy.recipe.get(key)
        ]:
            raise FedvoxError(
                f"The recipe has another {differing[0]} than the terms that are pinned in {state.path}. "
                "Agree on the new terms with the other operators, and pin them."
            )
        self._masker = Masker(self._identity, self._accepted.roster, self._accepted.fingerprint)
        self._accepted.check_roster(self._masker.member.identity)
        self._enter_attempts()
        self._check_size()
        self._noting_lateness = threading.Lock()

    def check_budget(self) -> None:
        """Before joining: refuse to finish the last run, or to begin the next, past a speaker's limit."""
        policy, attempts = self._policy, self._attempts
        run = attempts.entries[-1].spend.run if attempts.entries else ""
        answered = attempts.count(policy.spend(run=run), positions_of(policy.held_out, scoring=False))
        if not answered or attempts.last_attempts[run] + 1 >= policy.rounds + bool(policy.held_out):
            run = ""
            for part in self._parts(run):
                histories = attempts.histories(part.positions)
                if (
                    max(policy.epsilon_of([*spends, part.spend]) for spends in histories)
                    > self._accepted.epsilon
                ):
                    return  # No server can begin another, and the node stays up to say so.
        self._node.budget.check(self._parts(run))

    def check_speed(self) -> None:
        """Train or score every speaker once, before joining. Nothing of it leaves the node."""
        node, policy, spend = self._node, self._policy, self._policy.spend()
        trial, started = SpeakerClock(), clock.now()
        everyone = plan_of(replace(spend, cohort=spend.population))
        summed = node.sum_round(everyone, 0, policy.largest_clip, node.training, trial)
        policy.encoding().encode(noised_vector(summed, policy.fewest_nodes))
        self._check_trial(trial, clock.now() - started, scoring=False)
        trial, started = SpeakerClock(), clock.now()
        node.score_seed(trial)
        self._check_trial(trial, clock.now() - started, scoring=True)

    def answer(self, request: RoundRequest, weights: bytes | None) -> tuple[Status, bytes]:
        """The reply to an attempt, or with no `weights` to the question whether this node is ready."""
        if self._attempts.overruns:
            return Status.LATE, self._readiness(request.run)
        if request.policy != self._policy.digest or not re.fullmatch("[0-9a-f]{16}", request.run):
            raise NodeError(Status.POLICY, "The server's terms are not the pinned ones.")
        self._node.check_request(request)
        with report_as(Status.MANIFEST):  # Found only after training, an edit would void every attempt.
            self._node.manifest.check_unedited()
        if weights is None:
            # The padding is random, because Flower would not upload bytes that it has seen before.
            size = request.line_test * len(self._node.client.weights.flat) * self._policy.word_bits // 8
            return Status.READY, self._readiness(request.run) + secrets.token_bytes(size)
        with report_as(Status.ATTEMPT):
            self._check_attempt(request)
            self._node.load_weights(weights, request.scales)
        self._record(request)
        payload = self._masked_sum(request, self._masks(request, weights))
        if self._attempts.overruns:
            self._enter_attempts()
            return Status.LATE, self._readiness(request.run)
        return Status.READY, payload

    def _masked_sum(self, request: RoundRequest, words: np.ndarray) -> bytes:
        """All that reads the data. It ends at the deadline, and the server hears nothing until then."""
        seconds = _LEDGER_SECONDS + self._policy.times(request.scoring)[0]
        with self._silence(seconds), ExitStack() as timed:
            with open_ledger() as ledger:  # Another run may hold its lock, so the time starts only now.
                timed.enter_context(clock.lasting(seconds, self._note_lateness))
                speakers = self._node.admit(ledger, self._parts(request.run), request.scoring)
            words += self._policy.encoding(request.scoring).encode(self._noised_sum(request, speakers))
            return words.tobytes()

    def _noised_sum(self, request: RoundRequest, speakers: list[str]) -> np.ndarray:
        spend, members = self._policy.spend(request.scoring), len(request.members)
        own_times = SpeakerClock(self._policy.times(request.scoring)[1])
        if request.scoring:
            return with_share(torch.from_numpy(self._node.score(speakers, own_times)), spend, members)
        summed = self._node.sum_round(plan_of(spend), request.round, request.clip, speakers, own_times)
        return noised_vector(summed, members)

    def _readiness(self, run: str) -> bytes:
        def costliest(scoring: bool) -> tuple[Spend, ...]:
            histories = self._attempts.histories(positions_of(self._policy.held_out, scoring))
            return tuple(max(histories, key=self._policy.epsilon_of) if histories[1:] else histories[0])

        readiness = Readiness(
            member=self._masker.member,
            fingerprint=self._accepted.fingerprint.hex(),
            ledger=costliest(scoring=False),
            held_out_ledger=costliest(scoring=True),
            epsilon=self._accepted.epsilon,
            last_attempt=self._attempts.last_attempts.get(run, -1),
        )
        return readiness.signed(self._identity)

    def _check_size(self) -> None:
        node, policy = self._node, self._policy
        for count, most, kind in (
            (len(node.manifest.speakers), policy.most_speakers, "speakers"),
            (len(node.held_out), policy.most_held_out, "held-out speakers"),
        ):
            if count > most:
                raise FedvoxError(
                    f"This node has {count:,} {kind}, and the terms' deadline covers {most:,}. Ask for terms "
                    "with a larger --node-speakers."
                )

    def _check_trial(self, trial: SpeakerClock, seconds: float, scoring: bool) -> None:
        """Speakers who need more than their time only count as zero. Steps that are too long make it late."""
        if not trial.taken:
            return
        policy, (deadline, own_time) = self._policy, self._policy.times(scoring)
        besides = _MARGIN * (sum(trial.longest_steps) + seconds - sum(trial.taken))
        spare = deadline - len(trial.taken) * own_time
        factor = max(_MARGIN * max(trial.taken) / own_time, besides / spare)
        advice = f"A --deadline of {math.ceil(factor * policy.deadline):,} s would leave this node a margin."
        work, slow = "scored" if scoring else "trained", sum(taken > own_time for taken in trial.taken)
        facts = (
            f"The terms give a speaker {own_time:.3g} s to be {work}, and {slow:,} of this node's "
            f"{len(trial.taken):,} need more, up to {max(trial.taken):.3g} s. They would count as zero."
        )
        if most_fail(slow, len(trial.taken)):
            raise FedvoxError(f"{facts} {advice}")
        if besides > spare:
            raise FedvoxError(
                f"The deadline is {DEADLINE_FACTOR} times the speakers' own times, which leaves "
                f"{spare:.3g} s, and this node needs {besides:.3g} s to be sure of stopping each in time. "
                f"{advice}"
            )
        if slow:
            log.warning(f"{facts} {advice}")
        else:
            log.info(f"The slowest speaker is {work} in {max(trial.taken):.3g} s. {advice}")

    def _check_attempt(self, request: RoundRequest) -> None:
        policy = self._policy
        if len(request.members) < policy.fewest_nodes:
            raise FedvoxError(
                f"The attempt has {len(request.members)} nodes, and the fewest are {policy.fewest_nodes}."
            )
        self._masker.check(request.members)
        if request.scoring and not policy.held_out:
            raise FedvoxError("The attempt asks for a score, and the pinned terms hold nobody out.")
        if not (request.scoring or policy.smallest_clip <= request.clip <= policy.largest_clip):
            raise FedvoxError(f"The attempt's clipping bound, {request.clip:g}, is outside the pinned range.")
        if request.round <= self._attempts.last_attempts.get(request.run, -1):
            raise FedvoxError(
                f"Attempt {request.round + 1} of this run has been answered, or a later one has, and a node "
                "answers each once. Ask the server's operator to start the server again, which then skips "
                "the attempts that nodes have answered."
            )

    def _record(self, request: RoundRequest) -> None:
        """On disk before any data is touched."""
        policy, positions = self._policy, positions_of(self._policy.held_out, request.scoring)
        attempts = self._attempts.with_attempt(
            policy.spend(request.scoring, request.run), positions, request.round
        )
        if (
            not (spent := max(map(policy.epsilon_of, attempts.histories(positions))))
            <= self._accepted.epsilon
        ):
            raise NodeError(
                Status.BUDGET,
                f"Another attempt would bring this node to epsilon {rounded_up(spent, 4)}, past the pinned "
                f"{self._accepted.epsilon:g}.",
            )
        self._attempts = attempts
        self._state.write_attempts(attempts)

    def _parts(self, run: str) -> list[Part]:
        policy, identity = self._policy, self._masker.member.identity
        spends = {False: replace(policy.spend(run=run), rounds=policy.rounds)}
        spends |= {True: policy.spend(scoring=True, run=run)} if policy.held_out else {}
        return [
            Part(spend, positions_of(policy.held_out, scoring), self._accepted.epsilon, identity)
            for scoring, spend in spends.items()
        ]

    def _enter_attempts(self) -> None:
        self._node.budget.enter(self._attempts, self._accepted.epsilon, self._masker.member.identity)

    def _masks(self, request: RoundRequest, weights: bytes) -> np.ndarray:
        length = ENTRIES if request.scoring else len(self._node.client.weights.flat) + 1
        words = np.zeros(length, self._policy.encoding(request.scoring).word)
        # Nodes that were told different things get masks that do not cancel.
        digest = hashlib.sha256(json.dumps(asdict(request)).encode() + hashlib.sha256(weights).digest())
        self._masker.mask(words, request.members, digest.digest())
        return words

    def _note_lateness(self) -> None:
        with self._noting_lateness:
            if not self._attempts.overruns:
                self._attempts = self._attempts.model_copy(update={"overruns": 1})
                self._state.write_attempts(self._attempts)
                log.error(LATE)
                self._state.activity.fault(LATE)
