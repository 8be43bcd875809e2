"""What central, federated and deployed training share."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from torch import Tensor

from fedvox.data.manifest import Manifest
from fedvox.errors import log
from fedvox.optim.average import swapped, update_average
from fedvox.optim.calibrated import CalibratedOptimizer, noise_limited_rate
from fedvox.optim.optimizers import Optimizer, ServerOptimizer
from fedvox.privacy.clipped_sum import layer_norms
from fedvox.privacy.plan import plan_of
from fedvox.recipe.schema import Recipe
from fedvox.speech.features.cache import FeatureCache
from fedvox.speech.hardware import has_bfloat16
from fedvox.speech.model import SpeechModel
from fedvox.speech.probe import Probe
from fedvox.speech.self_training import SelfTrainingTask
from fedvox.speech.task import SpeechTask, example_durations
from fedvox.storage.checkpoint import prefixed, save_checkpoint, section, stored_weights
from fedvox.storage.publishing import publish_progress
from fedvox.training.check import check_training
from fedvox.training.start import Start


class Trainer:
    """One worker's model and optimizer, restored from a checkpoint. It keeps `state` up to date."""

    def __init__(self, start: Start) -> None:
        self.folder, self.state = start.folder, start.state
        self.workers, self.model = start.workers, start.model
        recipe, device, tensors = start.state.recipe, start.workers.device, start.tensors
        if self.workers.leads and recipe.precision == "bfloat16" and not has_bfloat16(device):
            log.warning("This run is in bfloat16, which this hardware only emulates. It will be slow.")
        self.cache = open_cache(recipe, self.model, start.train, start.dev)
        self.task = speech_task(recipe, start.train, self.model, self.cache) if start.train else None
        if self.task:
            check_training(self.model, self.task, recipe)
        named = {name: each for name, each in self.model.named_parameters() if each.requires_grad}
        self.parameters: list[Tensor] = list(named.values())
        self.layers = {name: each.numel() for name, each in named.items()}
        self.optimizer = self._calibrated_optimizer(start) if self.scales else self._optimizer(start)
        self._average = {
            name: tensors.get(f"average/{name}", each).detach().to(device, copy=True)
            for name, each in (named if recipe.server.average else {}).items()
        }

    @property
    def scales(self) -> tuple[float, ...]:
        """Under `server.lr: auto`, each layer's. Deltas and gradients are then in calibrated coordinates."""
        calibration = self.state.calibration
        return (
            tuple(calibration.scales.values()) if calibration and self.state.recipe.server.calibrated else ()
        )

    def _optimizer(self, start: Start) -> ServerOptimizer:
        optimizer = Optimizer(self.state.recipe.server, self.layers)
        stored = section("optimizer", start.tensors)
        optimizer.load_state_dict({name: each.to(self.workers.device) for name, each in stored.items()})
        return optimizer

    def _calibrated_optimizer(self, start: Start) -> ServerOptimizer:
        state, server, plan = self.state, self.state.recipe.server, self.state.plan
        assert state.calibration and start.probe  # Both come with the scales.
        deviation = plan_of(plan).noise_deviations(1)[0] / plan.cohort if plan else 0.0
        coordinates = sum(
            size for size, scale in zip(self.layers.values(), self.scales, strict=True) if scale
        )
        return CalibratedOptimizer(
            state.calibration,
            Probe(self.model, start.probe, self.cache),
            noise_limited_rate(server.noise_cost, deviation, coordinates, state.recipe.rounds),
            server.step_bound,
            lambda: state.clip or state.recipe.privacy.clip,
            self.workers.broadcast,
        )

    def run_round(self, diagnose: bool) -> dict[str, Any]:
        """Train round `state.round`, leave the new weights in `model`, and return private diagnostics."""
        raise NotImplementedError

    def end_round(self) -> None:
        if average := list(self._average.values()):
            update_average(average, self.parameters, self.state.recipe.server.average, self.state.round)
        self.state.round += 1

    def is_finite(self) -> bool:
        return bool(np.isfinite(layer_norms([each.detach() for each in self.parameters])).all())

    def averaged(self) -> AbstractContextManager[None]:
        """While this lasts, `model` has the weights that are scored and saved."""
        return swapped(self.parameters, list(self._average.values())) if self._average else nullcontext()

    def tensors(self) -> dict[str, Tensor]:
        tensors = prefixed("model", stored_weights(self.model, self.state.recipe))
        return (
            tensors | prefixed("optimizer", self.optimizer.state_dict()) | prefixed("average", self._average)
        )

    def checkpoint_and_publish(self) -> None:
        """In this order: a round that anyone has seen is never run again."""
        if self.workers.leads:
            save_checkpoint(self.folder, self.state, self.tensors())
            self.checkpointed()
            publish_progress(self.folder, self.state, self.layers)

    def checkpointed(self) -> None:
        """Called in the leading worker once `state` and `tensors` are durable."""


def open_cache(
    recipe: Recipe, model: SpeechModel, train: Manifest | None, dev: Manifest | None = None
) -> FeatureCache:
    needed, gigabytes = cache_bytes(recipe, model, train, dev), recipe.cache.gigabytes
    if needed > gigabytes * 1e9 > 0:
        log.warning(
            f"The features take {needed / 1e9:.3g} GB and cache.gigabytes is {gigabytes:g}, so clips will be "
            "computed again and again. Raise it."
        )
    return FeatureCache(gigabytes, model.extractor, needed)


def cache_bytes(recipe: Recipe, model: SpeechModel, train: Manifest | None, dev: Manifest | None) -> int:
    return model.extractor.cache_bytes(cached_durations(recipe, model, train, dev))


def cached_durations(
    recipe: Recipe, model: SpeechModel, train: Manifest | None, dev: Manifest | None
) -> np.ndarray:
    """Of every copy of the examples that are short enough to be used in one piece."""
    copies, parts = recipe.augment.perturbed_copies, [dev.durations if dev else np.zeros(0)]
    if train:
        examples = example_durations(train, model.objective, recipe.augment)
        parts += [examples] * max(1, copies)
        # Labels are made from the clean audio of single clips.
        if recipe.data.self_training and (copies or len(examples) < len(train)):
            parts.append(train.durations[train.blank])
    durations = np.concatenate(parts)
    return durations[durations <= model.objective.whole_seconds]


def speech_task(recipe: Recipe, train: Manifest, model: SpeechModel, cache: FeatureCache) -> SpeechTask:
    parts = train, model, cache, recipe.augment, recipe.client.batch_seconds
    if recipe.data.self_training:
        return SelfTrainingTask(*parts, recipe.data.min_confidence)
    return SpeechTask(*parts)
