"""Choosing the nodes of each attempt, where one missing reply voids it for all."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from fedvox.deploy.activity import Activity
from fedvox.deploy.policy import PrivacyPolicy
from fedvox.deploy.protocol import FAULTS, Readiness, RoundRequest, Status
from fedvox.deploy.server.connection import NO_ANSWER, Nodes, Reply, listed
from fedvox.deploy.settings import RunOptions
from fedvox.errors import FedvoxError, log
from fedvox.federated.aggregators import AttemptVoidedError
from fedvox.federated.failures import UpdatesFailedError, most_fail
from fedvox.privacy.accounting.epsilon import rounded_up
from fedvox.privacy.ledger import Spend, union
from fedvox.privacy.secure_sum.masks import Member
from fedvox.runs.checkpoint import Spending

_MOST_MISSES = 2  # attempts that one start of a node may void before it is left out


class Members:
    """What the server knows of its nodes. Asking them costs no budget."""

    def __init__(
        self,
        nodes: Nodes,
        policy: PrivacyPolicy,
        request: RoundRequest,
        options: RunOptions,
        spent: Spending,
        activity: Activity,
    ) -> None:
        assert options.timeout  # `deploy` has written it.
        self._nodes, self._policy, self._request, self._activity = nodes, policy, request, activity
        self._expected, self._timeout = options.nodes, options.timeout
        self.transfer_seconds = options.timeout - policy.deadline  # for the weights and the sum together
        self.ledgers: dict[str, tuple[Spend, ...]] = dict(spent.node_ledgers)  # by identity
        self.reports: dict[str, Readiness] = {}  # the latest of each identity
        self.late = set(spent.late_nodes)  # identities
        self.connected = 0
        self._awaited = options.nodes  # A node that has gone gets one timeout in which to come back.
        self._good_lines: set[Member] = set()
        self._misses: Counter[Member] = Counter()
        self._left_out: dict[Member, str] = {}  # and why. A restart gives a node a new key, and a new chance.

    def ready_for(self, number: int, scoring: bool = False) -> dict[int, Readiness]:
        """Those that will answer attempt `number`, with their current keys."""
        new, fewest = number == 0, max(self._policy.fewest_nodes, -(-self._expected // 2))
        ready, faults = self.ask(self._nodes.online(self._awaited, patient=new))
        if len(ready) < self._awaited and NO_ANSWER in faults.values():  # It may be restarting.
            ready, faults = self.ask(self._nodes.online(self._awaited, patient=new))
        if any(node.last_attempt >= number for node in ready.values()):
            raise AttemptVoidedError("nodes answered it before this server was restarted")
        faults |= {node: fault for node in ready if (fault := self._over_budget(ready[node], new, scoring))}
        ready = {node: ready[node] for node in ready if node not in faults}
        _check_agreement(list(ready.values()))
        all_in_order = not faults
        faults |= self._unreliable(ready)
        ready = {node: ready[node] for node in ready if node not in faults}
        self._awaited = max(fewest, len(ready))
        self._activity.update(ready=len(ready))
        if (new and not all_in_order) or len(ready) < fewest or most_fail(len(faults), self.connected):
            needed = self._expected if new and not all_in_order else fewest
            raise UpdatesFailedError(
                f"{len(ready)} of {self._expected} nodes are ready, and {needed} are needed: "
                f"{listed(faults) or 'the others are not connected'}. A node's own log has the cause."
            )
        if faults:
            log.warning(message := f"Going on, although {listed(faults)}.")
            self._activity.fault(message)
        return ready

    def ask(self, online: list[int]) -> tuple[dict[int, Readiness], dict[int, str]]:
        """Those that are ready and the faults of the others. Updates what is known of them."""
        self.connected = len(online)
        ready, faults = {}, dict.fromkeys(online, NO_ANSWER)
        for reply in self._nodes.ask(online, self._request, None, self._timeout):
            faults[reply.node] = FAULTS.get(reply.status, "did not say whether it is ready")
            self.note_if_late(reply)
            if reply.status == Status.READY and (readiness := self._readiness(reply)):
                ready[reply.node] = self.reports[readiness.member.identity] = readiness
                self.ledgers[readiness.member.identity] = readiness.ledger
                del faults[reply.node]
        return ready, faults

    def note_if_late(self, reply: Reply) -> None:
        """A node that was late in an earlier run has no part in this one."""
        readiness = self._readiness(reply) if reply.status == Status.LATE else None
        if readiness and readiness.member.identity in self.ledgers:
            self.late.add(readiness.member.identity)

    def missed(self, members: Iterable[Member]) -> None:
        """These have voided an attempt, so their lines are tested again."""
        for member in members:
            self._good_lines.discard(member)
            self._misses[member] += 1
            if self._misses[member] >= _MOST_MISSES:
                self._left_out[member] = (
                    f"has voided {_MOST_MISSES} attempts, and is left out until restarted"
                )

    def _readiness(self, reply: Reply) -> Readiness | None:
        """None if it is forged, or if its ledgers would keep this server from stating an epsilon."""
        with suppress(ValueError, KeyError, TypeError, FedvoxError):
            readiness = Readiness.read(reply.payload)
            ledgers = readiness.ledger, readiness.held_out_ledger
            if all(
                math.isfinite(self._policy.epsilon_of(union(own, [self._policy.spend()]))) for own in ledgers
            ):
                return readiness
        return None

    def _over_budget(self, node: Readiness, new: bool, scoring: bool) -> str | None:
        """A new run does not begin what it cannot finish."""
        policy, records = self._policy, []
        if not scoring:
            records.append([*node.ledger, replace(policy.spend(), rounds=policy.rounds if new else 1)])
        if policy.held_out and (new or scoring):
            records.append([*node.held_out_ledger, policy.spend(scoring=True)])
        if (spent := max(map(policy.epsilon_of, records))) > node.epsilon:
            return f"would reach epsilon {rounded_up(spent)}, and has pinned {node.epsilon:g}"
        return None

    def _unreliable(self, ready: dict[int, Readiness]) -> dict[int, str]:
        """Before its first attempt, a node uploads as many bytes as a sum has, in half of the spare time."""
        known, seconds = self._good_lines | self._left_out.keys(), self.transfer_seconds / 2
        if untested := [node for node in ready if ready[node].member not in known]:
            replies = self._nodes.ask(untested, replace(self._request, line_test=True), None, seconds)
            passed = {reply.node for reply in replies if reply.status == Status.READY}
            for node in untested:
                if node in passed:
                    self._good_lines.add(ready[node].member)
                else:
                    self._left_out[ready[node].member] = (
                        f"cannot upload a sum in {seconds:g} s, and is left out until restarted (a longer "
                        "--timeout gives it more)"
                    )
        return {node: why for node in ready if (why := self._left_out.get(ready[node].member))}


def _check_agreement(ready: list[Readiness]) -> None:
    if len({node.fingerprint for node in ready}) > 1:
        raise UpdatesFailedError(
            "The nodes have pinned different rosters. Compare `fedvox node terms` on each."
        )
    if len({node.member.identity for node in ready}) < len(ready):
        raise UpdatesFailedError("Two nodes have the same identity. Give each its own --home.")
