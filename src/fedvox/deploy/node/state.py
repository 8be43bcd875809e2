"""What a node keeps across runs: its identity, its pinned terms and roster, and its ledger."""

import hashlib
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, ValidationError

from fedvox.deploy.policy import FORMAT, PrivacyPolicy
from fedvox.errors import FedvoxError
from fedvox.files import exclusive, make_folder, read_json, replacing, write_json
from fedvox.privacy.ledger import MAX_NODES, Ledger, Spend
from fedvox.privacy.secure_sum.masks import identity_of
from fedvox.runs.lineage import StoredSpend
from fedvox.text.lines import read_lines

_HEXADECIMAL = re.compile("[0-9a-fA-F]{20,}")


@dataclass(frozen=True)
class AcceptedPolicy:
    policy: PrivacyPolicy
    roster: tuple[str, ...]  # sorted
    epsilon: float  # at which this node stops answering; the terms' own, unless its operator chose another

    @property
    def digest(self) -> bytes:
        """Operators compare it with each other, and every signed key and every mask depends on it."""
        return hashlib.sha256(" ".join([self.policy.digest, *self.roster]).encode()).digest()


class NodeLedger(BaseModel):
    """Every attempt that the node has answered, in any run."""

    format: int = FORMAT
    spends: tuple[StoredSpend, ...] = ()
    last_attempts: dict[str, int] = {}  # by run
    overruns: int = 0  # attempts that were answered after their deadline

    def with_attempt(self, spend: Spend, number: int) -> "NodeLedger":
        spends, last = Ledger(own=self.spends).record(spend).own, self.last_attempts | {spend.run: number}
        return self.model_copy(update={"spends": spends, "last_attempts": last})


class NodeState:
    """An owner-only folder. Rolling it back, or running two copies of it, voids the guarantee."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._identity, self._pin = self.path / "identity", self.path / "pin.json"
        self._ledger = self.path / "ledger.json"

    def locked(self) -> AbstractContextManager[object]:
        return exclusive(self.path, f"A node is running with {self.path}")

    def make_identity(self) -> str:
        """The public identity. An existing one is kept."""
        if not self._identity.exists():
            make_folder(self.path, 0o700)
            with self.locked():
                if not self._ledger.exists():  # first, so that an identity without a ledger has lost it
                    self.write_ledger(NodeLedger())
                with replacing(self._identity, private=True) as scratch:
                    scratch.write_bytes(Ed25519PrivateKey.generate().private_bytes_raw())
        return identity_of(self.identity())

    def identity(self) -> Ed25519PrivateKey:
        if not self._identity.is_file():
            raise FedvoxError(f"{self.path} has no identity. Make one with `fedvox node identity`.")
        try:
            return Ed25519PrivateKey.from_private_bytes(self._identity.read_bytes())
        except ValueError:
            raise FedvoxError(f"{self._identity} is damaged. Restore that file alone from a copy.") from None

    def has_pin(self) -> bool:
        return self._pin.exists()

    def pin(self) -> AcceptedPolicy:
        if not self.has_pin():
            raise FedvoxError(f"{self.path} has pinned no terms. Pin them with `fedvox node pin`.")
        stored = read_json(self._pin, FORMAT)
        try:
            return AcceptedPolicy(
                PrivacyPolicy.parse(stored["terms"], self._pin),
                tuple(stored["roster"]),
                float(stored["epsilon"]),
            )
        except (KeyError, TypeError, ValueError):
            raise FedvoxError(f"{self._pin} is damaged. Pin the terms again.") from None

    def write_pin(self, pin: AcceptedPolicy) -> None:
        if (own := identity_of(self.identity())) not in pin.roster:
            raise FedvoxError(
                f"This node's identity, {own}, is not on the roster. Add it, for every operator."
            )
        if not pin.policy.fewest_nodes <= len(pin.roster) <= MAX_NODES:
            raise FedvoxError(
                f"The roster has {len(pin.roster)} identities, and these terms need from "
                f"{pin.policy.fewest_nodes} to {MAX_NODES}. Give each node's on a line of its own."
            )
        with self.locked():
            content = {"terms": pin.policy.model_dump(), "roster": pin.roster, "epsilon": pin.epsilon}
            write_json(self._pin, {"format": FORMAT, **content}, private=True)

    def ledger(self) -> NodeLedger:
        self.identity()
        try:
            stored = read_json(self._ledger, FORMAT)
            return NodeLedger(
                spends=stored["spends"], last_attempts=stored["last_attempts"], overruns=stored["overruns"]
            )
        except (FileNotFoundError, KeyError, TypeError, ValidationError):
            raise FedvoxError(
                f"{self._ledger} is missing or damaged, so what this node has spent is unknown. Restore the "
                "latest copy. An older one would void the guarantee."
            ) from None

    def write_ledger(self, ledger: NodeLedger) -> None:
        write_json(self._ledger, ledger.model_dump(), private=True)


def read_roster(path: Path) -> tuple[str, ...]:
    """An identity a line, with any name around it. A # at the start or after an identity begins a comment."""
    found: set[str] = set()
    for number, line in enumerate(read_lines(path), 1):
        head = line.partition("#")[0]
        words = _HEXADECIMAL.findall(head) or _HEXADECIMAL.findall(line if head.strip() else "")  # Site #2
        for word in words:
            if len(word) != 64:
                raise FedvoxError(
                    f"{path}, line {number}: an identity has 64 digits, and this has {len(word)}. Copy it "
                    "again from `fedvox node identity`."
                )
            found.add(word.lower())
    return tuple(sorted(found))
