"""The checkpoint: all that a run has done, in one file that is replaced atomically."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn

from fedvox.errors import FedvoxError
from fedvox.privacy.ledger import Ledger, Spend
from fedvox.runs.folder import RunFolder
from fedvox.runs.lineage import Lineage
from fedvox.runs.machine import precision_before_the_key
from fedvox.runs.recipe import Recipe
from fedvox.runs.tensor_files import read_tensors, write_tensors


class RunState(BaseModel):
    """The checkpoint, apart from tensors. The run folder's other files are written from it, and after it."""

    recipe: Recipe
    fingerprints: dict[str, str]  # of the data and the seed, by what a message should call them
    key_digest: str
    parameters: int
    plan: Spend | None  # None in a central run
    voided: str | None
    lineage: Lineage
    ledger: Ledger
    canaries: int = 0  # above 0 in an audit
    round: int = 0
    clip: float | None = None  # where an adaptive bound has got to
    trainer: dict[str, Any] = {}  # what the trainer needs beyond tensors
    metrics: list[dict[str, Any]] = []
    diagnostics: list[dict[str, Any]] = []
    evaluation: dict[str, Any] | None = None


def save_checkpoint(folder: RunFolder, state: RunState, tensors: Mapping[str, Tensor]) -> None:
    # A tensor, because a long run's diagnostics would outgrow the 100 MB that safetensors allows a header.
    text = torch.frombuffer(bytearray(json.dumps(state.model_dump()).encode()), dtype=torch.uint8)
    write_tensors(folder.checkpoint, {**tensors, "state": text})


def load_checkpoint(folder: RunFolder) -> tuple[RunState, dict[str, Tensor]]:
    tensors = read_tensors(folder.checkpoint)
    stored = json.loads(tensors.pop("state").numpy().tobytes()) if "state" in tensors else None
    try:
        state = RunState.model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        raise FedvoxError(
            f"{folder.checkpoint} is not a checkpoint of this version of fedvox ({problem['loc']} "
            f"{problem['msg']}). Resume with the version that wrote it, or train in a new folder."
        ) from None
    if state.recipe.precision == "auto":  # Any run that had the key has stored what it picked.
        state.recipe = state.recipe.model_copy(update={"precision": precision_before_the_key(state.recipe)})
    return state, tensors


def changing(model: nn.Module, recipe: Recipe) -> dict[str, Tensor]:
    """What a checkpoint keeps of a model. Frozen parameters are read from the seed, if there is one."""
    unique = dict(model.named_parameters())  # A tied parameter is kept under the first of its names.
    left_out = {
        name
        for name, each in model.named_parameters(remove_duplicate=False)
        if name not in unique or (recipe.init and not each.requires_grad)
    }
    return {name: each for name, each in model.state_dict().items() if name not in left_out}


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Undoes `prefixed`."""
    return {
        name.removeprefix(f"{prefix}/"): each
        for name, each in tensors.items()
        if name.startswith(f"{prefix}/")
    }
