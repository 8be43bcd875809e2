"""What the server asks of a node, and what a node may answer."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, ConfigDict, Field, with_config
from torch import Tensor

from fedvox.deploy.settings import node_settings
from fedvox.models.core.model import SpeechModel
from fedvox.privacy.ledger import MAX_ROUNDS
from fedvox.privacy.secure_sum.masks import Member
from fedvox.recipe.schema import Recipe
from fedvox.runs.lineage import StoredSpend
from fedvox.tensor_files import digest

# Raise it when a message changes, or when a node answers the same request with another sum beyond rounding.
PROTOCOL = 3
VOTES = "/votes"  # beside a sum's layers. No parameter's name has a slash.
SCORE = "/score"  # the only tensor of a reply to a trusted server that asks for the held-out score
_SIGNED, _SIGNATURE_BYTES = b"fedvox readiness 1\0", 64


@with_config(ConfigDict(extra="forbid"))  # A node that ignored a field would compute something else.
@dataclass(frozen=True)
class RoundRequest:
    """The public settings of a round. It holds nothing of the run's key."""

    round: Annotated[int, Field(ge=0, lt=MAX_ROUNDS)]
    clip: float  # 0 for none
    fixed: str  # see `frozen_digest`
    precision: str  # the one that the run has stored
    computation: str  # see `computation_digest`
    run: str = ""  # the run's name in the nodes' ledgers
    policy: str = ""  # Where the nodes add the noise: the digest of their policy,
    members: tuple[Member, ...] = ()  # and the nodes that take part in this attempt.
    # Under `server.lr: auto`, each layer's scale. Clipping comes after them, so no guarantee rests on them.
    scales: tuple[Annotated[float, Field(ge=0, allow_inf_nan=False)], ...] = ()
    scoring: bool = False  # whether the held-out speakers are to be scored, and nobody trained
    line_test: bool = False  # whether a node's `Readiness` is to be padded to the size of its sum
    # A trusted server tells the nodes what to charge: the run's rounds, any score, and the run's guarantee.
    spends: tuple[StoredSpend, ...] = ()
    epsilon: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    # These are only shown to the nodes' operators.
    rounds: Annotated[int, Field(ge=0, le=MAX_ROUNDS)] = 0
    connected: int = 0
    ready: int = 0


class Readiness(BaseModel):
    """What a node that adds its own noise says when it is ready. None of it depends on its data."""

    member: Member
    fingerprint: str  # of its policy and roster
    ledger: tuple[StoredSpend, ...]  # the attempts that may have reached a speaker who trains in this run
    held_out_ledger: tuple[StoredSpend, ...]  # the same for one who is held out
    epsilon: float  # at which it stops answering
    last_attempt: int  # that it has answered in this run, or -1

    def signed(self, identity: Ed25519PrivateKey) -> bytes:
        """Every node is sent the others' `Member`, so without this it could report a ledger in their name."""
        content = self.model_dump_json().encode()
        return identity.sign(_SIGNED + content) + content

    @classmethod
    def read(cls, signed: bytes) -> Self:
        """Raises ValueError unless the node that it names has signed it."""
        signature, content = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
        readiness = cls.model_validate_json(content)
        try:
            signer = Ed25519PublicKey.from_public_bytes(bytes.fromhex(readiness.member.identity))
            signer.verify(signature, _SIGNED + content)
        except InvalidSignature:
            raise ValueError("Another node has signed it.") from None
        return readiness


class Status(IntEnum):
    """A node's error code. An error's text is never sent: it could quote a path or a transcript."""

    READY = 0
    VERSION = 1
    MANIFEST = 2
    SEED = 3
    MODEL = 4
    SPEAKER = 5
    FAILING = 6  # This one comes with a sum.
    POLICY = 7
    ATTEMPT = 8
    BUDGET = 9
    SUPERNODE = 10
    LATE = 11  # This one comes with a `Readiness`.


FAULTS = {
    Status.VERSION: "runs a version of fedvox with another protocol",
    Status.MANIFEST: "has no manifest that it can use",
    Status.SEED: "does not have the server's seed model or teacher",
    Status.MODEL: "cannot train the model",
    Status.SPEAKER: "cannot train its only speaker",
    Status.FAILING: "reports that most of its updates fail",
    Status.POLICY: "has another recipe or other trainable layers, or has pinned other terms",
    Status.ATTEMPT: "refuses the attempt",
    Status.BUDGET: "has spent its budget, or that of some of its speakers",
    Status.SUPERNODE: "runs `flower-supernode` in place of `fedvox node start`",
    Status.LATE: "has replied after the deadline, and answers no more",
}


def frozen_digest(model: SpeechModel, teacher_digest: str | None) -> str:
    """Of the frozen parameters, the buffers, the preprocessor and the teacher. Each node needs the same."""
    trainable = {
        name for name, tensor in model.named_parameters(remove_duplicate=False) if tensor.requires_grad
    }
    weights = digest({name: tensor for name, tensor in model.state_dict().items() if name not in trainable})
    settings = sorted(
        item for item in model.fixed_settings().items() if item[0].startswith(("preprocessor", "vocabulary"))
    )
    return f"{weights} {hashlib.sha256(repr(settings).encode()).hexdigest()[:16]} {teacher_digest}"


def computation_digest(recipe: Recipe, model: SpeechModel) -> str:
    """Of the settings that nodes train with, and of the trainable layers in the order of a sum."""
    layers = [(name, list(tensor.shape)) for name, tensor in model.named_parameters() if tensor.requires_grad]
    return hashlib.sha256(json.dumps([node_settings(recipe), layers], sort_keys=True).encode()).hexdigest()


def reply_tensors(layers: Mapping[str, Tensor], votes: Tensor) -> dict[str, Tensor]:
    return {**layers, VOTES: votes}
