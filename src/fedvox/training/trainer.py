"""What central, federated and deployed training share."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from fedvox.errors import FedvoxError, log
from fedvox.federated.workers import Workers
from fedvox.models.core.hardware import has_bfloat16
from fedvox.models.core.model import SpeechModel
from fedvox.models.probe import Probe
from fedvox.models.task import SpeechTask
from fedvox.optim.average import swapped, update_average
from fedvox.optim.calibrated import CalibratedOptimizer, calibrated_rate
from fedvox.optim.optimizers import Optimizer, ServerOptimizer
from fedvox.privacy.mechanism.clipped_sum import layer_norms
from fedvox.privacy.plan import plan_of
from fedvox.runs.checkpoint import (
    Checkpoint,
    RunState,
    Spending,
    decode_run,
    encode_run,
    load_checkpoint,
    prefixed,
    section,
    stored_weights,
)
from fedvox.runs.folder import RunFolder
from fedvox.runs.specification import Purpose, RunSpec
from fedvox.training.setup.check import check_training
from fedvox.training.setup.inputs import Inputs
from fedvox.training.setup.resume import check_resume, continued
from fedvox.training.setup.task import open_cache, open_task


@dataclass(frozen=True)
class Start:
    """What one worker's trainer is made from."""

    folder: RunFolder
    inputs: Inputs
    spec: RunSpec
    state: RunState
    tensors: dict[str, Tensor]  # the checkpoint's; none in a new run
    model: SpeechModel  # on the worker's device, with the weights of round `state.round`
    workers: Workers


def share_start(
    leaders: Checkpoint | None,
    inputs: Inputs,
    folder: RunFolder,
    workers: Workers,
    purpose: Purpose | None = None,
) -> Start:
    """Called by every worker. The leading one has the checkpoint, which is known to fit its `inputs`.

    A worker that read its own recipe and data, as torchrun's do, gives its `purpose` and is checked.
    """
    spec, state = decode_run(
        workers.broadcast_text(encode_run(leaders.spec, leaders.state) if leaders else "")
    )
    new = bool(workers.broadcast_text("new" if leaders and not leaders.tensors else ""))
    tensors = leaders.tensors if leaders else {} if new else load_checkpoint(folder).tensors
    if purpose and not leaders:
        check_resume(inputs, folder, spec, state, purpose)
    spec = continued(spec, inputs.recipe)  # A worker's paths may differ from the leading one's.
    model = inputs.round_zero_model.to(workers.device)
    model.prepare_to_run(spec.recipe.precision)
    weights = stored_weights(model, spec.recipe)
    if new:
        for tensor in weights.values():  # Only the leading worker has trained the baseline.
            workers.broadcast(tensor)
    elif weights.keys() <= section("model", tensors).keys():
        model.load_state_dict(section("model", tensors), strict=False)
    else:
        raise FedvoxError(f"{folder.checkpoint} does not fit the model's class. Undo the change to it.")
    workers.meet()  # No checkpoint is replaced until all have read this one.
    return Start(folder, inputs, spec, state, tensors, model, workers)


class Trainer:
    """One worker's model and optimizer, restored from a checkpoint."""

    def __init__(self, start: Start) -> None:
        self.folder, self.spec, self.first_state = start.folder, start.spec, start.state
        self.workers, self.model = start.workers, start.model
        self.position = dict(start.state.trainer)  # what it needs to go on, beyond tensors
        recipe, inputs, device = start.spec.recipe, start.inputs, start.workers.device
        if self.workers.leads and recipe.precision == "bfloat16" and not has_bfloat16(device):
            log.warning("This run is in bfloat16, which this hardware only emulates. It will be slow.")
        self.task: SpeechTask | None = None  # The server of a deployed run has no recordings.
        if inputs.train:
            train = inputs.teacher.labelled(inputs.users(start.spec.left_out), self.folder.labelled)
            self.task = open_task(recipe, inputs.teacher, self.model, train, inputs.dev)
            check_training(self.model, self.task, recipe)
        self.cache = (
            self.task.cache if self.task else open_cache(recipe, inputs.teacher, self.model, None, inputs.dev)
        )
        named = {name: layer for name, layer in self.model.named_parameters() if layer.requires_grad}
        self.parameters: list[Tensor] = list(named.values())
        self.layers = {name: layer.numel() for name, layer in named.items()}
        # Under `server.lr: auto`, each layer's. Deltas and gradients are then in calibrated coordinates.
        calibration = start.spec.calibration if recipe.server.calibrated else None
        self.scales = tuple(calibration.scales.values()) if calibration else ()
        self.optimizer: ServerOptimizer = (
            self._calibrated_optimizer(start) if calibration else Optimizer(recipe.server, self.layers)
        )
        stored = section("optimizer", start.tensors)
        self.optimizer.load_state_dict({name: tensor.to(device) for name, tensor in stored.items()})
        self._average = {
            name: start.tensors.get(f"average/{name}", layer).detach().to(device, copy=True)
            for name, layer in (named if recipe.server.average else {}).items()
        }

    def run_round(self, number: int, diagnose: bool) -> dict[str, Any]:
        """Train a round, counted from 0. Leave the new weights in `model`, and return private diagnostics."""
        raise NotImplementedError

    def conclude(self) -> None:
        """Called by every worker after the last round. What it releases must show in `spent`."""

    def spent(self) -> Spending:
        return self.first_state.spent

    def update_average(self, number: int) -> None:
        if average := list(self._average.values()):
            update_average(average, self.parameters, self.spec.recipe.server.average, number)

    def averaged(self) -> AbstractContextManager[None]:
        """While this lasts, `model` has the weights that are scored and saved."""
        return swapped(self.parameters, list(self._average.values())) if self._average else nullcontext()

    def is_finite(self) -> bool:
        return bool(np.isfinite(layer_norms([layer.detach() for layer in self.parameters])).all())

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint keeps."""
        tensors = prefixed("model", stored_weights(self.model, self.spec.recipe))
        return (
            tensors | prefixed("optimizer", self.optimizer.state_dict()) | prefixed("average", self._average)
        )

    def checkpointed(self, rounds: int) -> None:
        """Called in the leading worker once a checkpoint after so many rounds is durable."""

    def _calibrated_optimizer(self, start: Start) -> ServerOptimizer:
        recipe, plan, probe = self.spec.recipe, self.spec.plan, start.inputs.probe
        assert self.spec.calibration and probe  # Both come with `server.lr: auto`.
        deviation = plan_of(plan).delta_and_vote_noise_std(1)[0] / plan.cohort if plan else 0.0
        coordinates = sum(
            size for size, scale in zip(self.layers.values(), self.scales, strict=True) if scale
        )
        return CalibratedOptimizer(
            self.spec.calibration,
            Probe(self.model, probe, self.cache),
            calibrated_rate(self.spec.calibration, recipe.server, deviation, coordinates, recipe.rounds),
            recipe.server.step_bound,
            lambda: self.spent().clip or recipe.privacy.clip,
            self.workers.broadcast,
        )
