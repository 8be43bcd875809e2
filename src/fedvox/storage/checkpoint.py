"""The checkpoint: all that a run has done, in one file that is replaced atomically."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from pydantic import BaseModel, Field, PlainSerializer, ValidationError
from torch import Tensor, nn

from fedvox.errors import FedvoxError
from fedvox.optim.calibrated import Calibration
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger
from fedvox.recipe.schema import Recipe
from fedvox.storage.lineage import Lineage, StoredSpend, read_with
from fedvox.storage.migrations import upgrade_state
from fedvox.storage.run_folder import RunFolder
from fedvox.storage.tensor_files import read_tensors, write_tensors


class Purpose(BaseModel, frozen=True):
    """What a run is for. Only the same command with the same settings resumes it."""

    command: str = "train"
    description: str = "a training run"
    settings: dict[str, Any] = {}  # beyond the recipe; they are published in privacy.json
    extensible: bool = True  # whether more rounds may be added
    warning: str = ""  # stands before the run's privacy summary
    synthetic: bool = False  # whether the users' speech is


def audit_purpose(canaries: int) -> Purpose:
    return Purpose(
        command="audit",
        description="an audit",
        settings={"canaries": canaries},
        extensible=False,  # Going on until the guesses look good would break the bound's confidence.
        warning="AUDIT: this run was trained with canaries, and its model is not for use. ",
    )


class RunState(BaseModel, populate_by_name=True):
    """The checkpoint, apart from tensors. The run folder's other files are written from it, and after it."""

    recipe: Recipe
    fingerprints: dict[str, str]  # of the data and the seed model, by what a message should call them
    key_digest: str
    parameters: int
    plan: StoredSpend | None  # None in a central run
    no_guarantee_reason: Annotated[str | None, Field(alias="voided")]
    lineage: Lineage
    ledger: Annotated[Ledger, read_with(Ledger), PlainSerializer(Ledger.to_json)]
    purpose: Purpose = Purpose()
    labelled_by: list[str] = []  # the published names of the teachers
    teacher_wer: float | None = None  # that of data.teacher on dev
    calibration: Calibration | None = None  # if the run has public audio or `server.lr: auto`
    round: int = 0
    stopped: Literal["failures", "divergence"] | None = None  # why the run stopped itself, until it resumes
    clip: float | None = None  # where an adaptive bound has got to
    node_ledgers: dict[str, tuple[StoredSpend, ...]] = {}  # by identity, where the nodes add the noise
    voided_attempts: int = 0  # of the rounds, those in which such a node was missing
    trainer: dict[str, Any] = {}  # what the trainer needs beyond tensors
    metrics: list[dict[str, Any]] = []
    diagnostics: list[dict[str, Any]] = []
    evaluation: dict[str, Any] | None = None
    # Each dev row's word errors and words in round 0.
    first_errors: list[list[int]] | None = None
    baseline_errors: list[list[int]] | None = None  # the same after training on `data.public`
    starts_as_seed_model: bool = False  # whether round 0's model is known to be `init`, with its own head

    def to_json(self) -> str:
        return json.dumps(self.model_dump(by_alias=True))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        return cls.model_validate(upgrade_state(json.loads(text)))


class Checkpoint(NamedTuple):
    state: RunState
    tensors: dict[str, Tensor]


def save_checkpoint(folder: RunFolder, state: RunState, tensors: Mapping[str, Tensor]) -> None:
    # A tensor, because a long run's diagnostics would outgrow the 100 MB that safetensors allows a header.
    text = torch.frombuffer(bytearray(state.to_json().encode()), dtype=torch.uint8)
    write_tensors(folder.checkpoint, {**tensors, "state": text})


def load_checkpoint(folder: RunFolder) -> Checkpoint:
    tensors = read_tensors(folder.checkpoint)
    text = tensors.pop("state").numpy().tobytes() if "state" in tensors else b"null"
    try:
        return Checkpoint(RunState.from_json(text), tensors)
    except ValidationError as error:
        problem = error.errors()[0]
        raise FedvoxError(
            f"{folder.checkpoint} is not a checkpoint of this version of fedvox ({problem['loc']} "
            f"{problem['msg']}). Resume with the version that wrote it, or train in a new folder."
        ) from None


def read_key(folder: RunFolder, state: RunState) -> Key:
    secret = folder.key.read_bytes() if folder.key.is_file() else b""
    if hashlib.sha256(secret).hexdigest() != state.key_digest:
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
