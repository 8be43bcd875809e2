"""What a node keeps across runs: its keys, the policy and roster that it has accepted, and its attempts."""

import hashlib
import os
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import ValidationError

from fedvox.deploy.activity import Activity
from fedvox.deploy.node import attempts
from fedvox.deploy.node.attempts import Attempts
from fedvox.deploy.policy import FORMAT, PrivacyPolicy
from fedvox.deploy.setup.certificates import write_node_key
from fedvox.deploy.setup.defaults import NODE_FOLDER
from fedvox.errors import FedvoxError, log
from fedvox.files import exclusive, make_folder, read_json, replacing, write_json
from fedvox.privacy.secure_sum.masks import identity_of
from fedvox.runs.migrations import upgrade_attempts
from fedvox.text.lines import read_lines

_HEXADECIMAL = re.compile("[0-9a-fA-F]{20,}")


@dataclass(frozen=True)
class AcceptedPolicy:
    policy: PrivacyPolicy
    roster: tuple[str, ...]  # sorted
    epsilon: float  # at which this node stops answering

    @property
    def fingerprint(self) -> bytes:
        """Operators compare it with each other, and every signed key and every mask depends on it."""
        return hashlib.sha256(" ".join([self.policy.digest, *self.roster]).encode()).digest()

    def check_roster(self, own_identity: str) -> None:
        """One identity too many would let a colluder count twice, and shrink the others' noise."""
        if own_identity not in self.roster:
            raise FedvoxError(
                f"This node's identity, {own_identity}, is not on the roster. Add it, for every operator."
            )
        if len(self.roster) != (nodes := self.policy.privacy.nodes):
            raise FedvoxError(
                f"The roster has {len(self.roster)} identities, and these terms are for {nodes} nodes. Pin a "
                "roster with one line from each node's operator, or have the terms written for another "
                "--nodes."
            )


class NodeState:
    """An owner-only folder. Rolling it back, or running two copies of it, voids the guarantee."""

    def __init__(self, path: str | Path | None = None) -> None:
        shared = os.environ.get("FEDVOX_HOME")
        self.path = Path(path or (Path(shared) / "node" if shared else NODE_FOLDER)).expanduser()
        self.activity = Activity(self.path)
        self.connection_key, self.public_key = self.path / "node.key", self.path / "node.key.pub"
        self._identity_file, self._accepted_file = self.path / "identity", self.path / "pin.json"
        self._attempts_file = self.path / "ledger.json"

    def locked(self) -> AbstractContextManager[object]:
        return exclusive(self.path, f"A node is running with {self.path}")

    def ensure_identity(self) -> str:
        """The public identity. The node's keys are made first, if it has none."""
        if not self._identity_file.exists():
            make_folder(self.path, 0o700)
            with self.locked():
                if not self._attempts_file.exists():  # first, so that an identity without one has lost it
                    self.write_attempts(Attempts(entries=(), last_attempts={}, overruns=0))
                with replacing(self._identity_file, private=True) as scratch:
                    scratch.write_bytes(Ed25519PrivateKey.generate().private_bytes_raw())
        if not self.public_key.exists():
            write_node_key(self.connection_key)
        return identity_of(self.identity())

    def identity(self) -> Ed25519PrivateKey:
        if not self._identity_file.is_file():
            raise FedvoxError(f"{self.path} has no identity. Make one with `fedvox node identity`.")
        try:
            return Ed25519PrivateKey.from_private_bytes(self._identity_file.read_bytes())
        except ValueError:
            raise FedvoxError(
                f"{self._identity_file} is damaged. Restore that file alone from a copy."
            ) from None

    def has_accepted(self) -> bool:
        return self._accepted_file.exists()

    def accepted(self) -> AcceptedPolicy:
        if not self.has_accepted():
            raise FedvoxError(f"{self.path} has pinned no terms. Pin them with `fedvox node pin`.")
        stored = read_json(self._accepted_file, FORMAT)
        try:
            policy = PrivacyPolicy.parse(stored["terms"], self._accepted_file)
            return AcceptedPolicy(policy, tuple(stored["roster"]), float(stored["epsilon"]))
        except (KeyError, TypeError, ValueError):
            raise FedvoxError(f"{self._accepted_file} is damaged. Pin the terms again.") from None

    def accept(self, policy: PrivacyPolicy, roster: tuple[str, ...], epsilon: float | None) -> AcceptedPolicy:
        """`epsilon` is the operator's own limit. Without one, a policy can only lower the limit."""
        identity = identity_of(self.identity())
        with self.locked():
            accepted = AcceptedPolicy(policy, roster, epsilon or self._limit_under(policy))
            accepted.check_roster(identity)
            content = {"terms": policy.model_dump(), "roster": roster, "epsilon": accepted.epsilon}
            write_json(self._accepted_file, {"format": FORMAT, **content}, private=True)
        return accepted

    def attempts(self) -> Attempts:
        self.identity()
        try:
            return Attempts.model_validate(upgrade_attempts(read_json(self._attempts_file, attempts.FORMAT)))
        except (FileNotFoundError, KeyError, TypeError, ValidationError):
            raise FedvoxError(
                f"{self._attempts_file} is missing or damaged, so what this node has spent is unknown. "
                "Restore the latest copy. An older one would void the guarantee."
            ) from None

    def write_attempts(self, answered: Attempts) -> None:
        write_json(self._attempts_file, {"format": attempts.FORMAT, **answered.model_dump()}, private=True)

    def _limit_under(self, policy: PrivacyPolicy) -> float:
        if not self.has_accepted() and not self.attempts().entries:
            return policy.epsilon
        try:
            earlier = self.accepted()
        except FedvoxError:
            raise FedvoxError(
                f"{self._accepted_file} is missing or damaged, so this node's limit is unknown. State it "
                "with --epsilon."
            ) from None
        if policy.delta > earlier.policy.delta:
            raise FedvoxError(
                f"These terms would raise this node's delta from {earlier.policy.delta:g} to "
                f"{policy.delta:g}. If you agree to that, state the limit at the new delta with --epsilon."
            )
        if policy.epsilon > earlier.epsilon:
            log.warning(
                f"These terms ask for epsilon {policy.epsilon:g}. This node's limit stays at "
                f"{earlier.epsilon:g}, so it will refuse a run that needs more. Only --epsilon raises it."
            )
        return min(policy.epsilon, earlier.epsilon)


def read_roster(path: Path) -> tuple[str, ...]:
    """An identity a line, with any name around it. A # at the start or after an identity begins a comment."""
    roster: set[str] = set()
    for number, line in enumerate(read_lines(path), 1):
        head = line.partition("#")[0]
        words = _HEXADECIMAL.findall(head) or _HEXADECIMAL.findall(line if head.strip() else "")  # Site #2
        if lengths := [len(word) for word in words if len(word) != 64]:
            raise FedvoxError(
                f"{path}, line {number}: an identity has 64 digits, and this has {lengths[0]}. Copy it "
                "again from `fedvox node identity`."
            )
        if len(identities := set(map(str.lower, words))) > 1:
            raise FedvoxError(
                f"{path}, line {number} has {len(identities)} identities, which would let one operator "
                "count as several. Keep the one that `fedvox node identity` printed."
            )
        roster |= identities
    return tuple(sorted(roster))
