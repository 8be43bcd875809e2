"""The checkpoint: all that a run has done, in one file that is replaced atomically."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import BaseModel, PlainSerializer, ValidationError
from torch import Tensor, nn

from fedvox.errors import FedvoxError
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger
from fedvox.recipe.schema import Recipe
from fedvox.runs.folder import RunFolder
from fedvox.runs.lineage import StoredSpend, read_with
from fedvox.runs.migrations import upgrade_state
from fedvox.runs.specification import RunSpec
from fedvox.tensor_files import read_tensors, write_tensors


class HeldOutRelease(BaseModel, frozen=True):
    """The noised score of the users who never trained. It is released once, after the last round."""

    epsilon: float | None  # of those users
    noise_multiplier: float
    score: dict[str, Any]  # see `evaluation.held_out.estimate`


class Spending(BaseModel, frozen=True):
    """What the rounds so far have released."""

    ledger: Annotated[Ledger, read_with(Ledger), PlainSerializer(Ledger.to_json)]
    clip: float | None = None  # where an adaptive bound has got to
    node_ledgers: dict[str, tuple[StoredSpend, ...]] = {}  # by identity, where the nodes add the noise
    voided_attempts: int = 0  # of the rounds, those in which such a node was missing
    late_nodes: tuple[str, ...] = ()  # the identities of those that have replied after the deadline
    held_out: HeldOutRelease | None = None


class Scores(BaseModel, frozen=True):
    """What the evaluations so far have measured."""

    metrics: list[dict[str, Any]] = []
    diagnostics: list[dict[str, Any]] = []
    evaluation: dict[str, Any] | None = None  # the latest
    first_errors: list[list[int]] | None = None  # each dev row's word errors and words in round 0


class RunState(BaseModel, frozen=True):
    """All that changes as a run trains, apart from tensors. Only the loop over rounds makes a new one."""

    spent: Spending
    scores: Scores = Scores()
    round: int = 0
    stopped: Literal["failures", "divergence"] | None = None  # why the run stopped itself, until it resumes
    trainer: dict[str, Any] = {}  # what the trainer needs to go on, beyond tensors


class Checkpoint(NamedTuple):
    """The run folder's other files are written from it, and after it."""

    spec: RunSpec
    state: RunState
    tensors: dict[str, Tensor]  # none in a run that has not been saved yet


def first_state(spec: RunSpec) -> RunState:
    return RunState(spent=Spending(ledger=Ledger(spec.lineage.inherited, counts=spec.recipe.privacy.counts)))


def encode_run(spec: RunSpec, state: RunState) -> str:
    """One flat JSON object."""
    own = state.model_dump()
    return json.dumps(spec.model_dump(by_alias=True) | own.pop("spent") | own.pop("scores") | own)


def decode_run(text: str | bytes) -> tuple[RunSpec, RunState]:
    stored = upgrade_state(json.loads(text))
    return RunSpec.model_validate(stored), RunState.model_validate(
        stored | {"spent": stored, "scores": stored}
    )


def save_checkpoint(folder: RunFolder, checkpoint: Checkpoint) -> None:
    # A tensor, because a long run's diagnostics would outgrow the 100 MB that safetensors allows a header.
    text = bytearray(encode_run(checkpoint.spec, checkpoint.state).encode())
    write_tensors(
        folder.checkpoint, {**checkpoint.tensors, "state": torch.frombuffer(text, dtype=torch.uint8)}
    )


def load_checkpoint(folder: RunFolder) -> Checkpoint:
    tensors = read_tensors(folder.checkpoint)
    text = tensors.pop("state").numpy().tobytes() if "state" in tensors else b"null"
    try:
        return Checkpoint(*decode_run(text), tensors)
    except ValidationError as error:
        problem = error.errors()[0]
        raise FedvoxError(
            f"{folder.checkpoint} is not a checkpoint of this version of fedvox ({problem['loc']} "
            f"{problem['msg']}). Resume with the version that wrote it, or train in a new folder."
        ) from None


def read_key(folder: RunFolder, spec: RunSpec) -> Key:
    secret = folder.key.read_bytes() if folder.key.is_file() else b""
    if hashlib.sha256(secret).hexdigest() != spec.key_digest:
        raise FedvoxError(
            f"{folder.key} is missing or is not this run's key. Restore it, or train in a new folder."
        )
    return Key(secret)


def stored_weights(model: nn.Module, recipe: Recipe) -> dict[str, Tensor]:
    """What a checkpoint keeps of a model. Frozen parameters are read from the seed, if there is one."""
    named = dict(model.named_parameters())  # A tied parameter is kept under the first of its names.
    left_out = dict(model.named_parameters(remove_duplicate=False)).keys() - named
    left_out |= {name for name, each in named.items() if recipe.init and not each.requires_grad}
    return {name: each for name, each in model.state_dict().items() if name not in left_out}


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Undoes `prefixed`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): each for name, each in tensors.items() if name.startswith(start)}
