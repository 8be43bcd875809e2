"""The table of optimizers, and the loop that applies one to every layer of a model."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Protocol

import torch
from torch import Tensor

from fedvox.errors import FedvoxError
from fedvox.optim.rules import adagrad, adam, adamw, lamb, lars, sgd, yogi
from fedvox.optim.settings import ServerSettings
from fedvox.plugins import resolve

LayerUpdate = Callable[[Tensor, Tensor, dict[str, Tensor], int, float, ServerSettings], Tensor | None]
"""An optimizer, built in or a user's own: (weights, gradient, state, step, rate, settings) for one layer.

It updates `weights` in place, leaves `gradient` alone, and keeps what it must remember in `state`, which
starts empty and is checkpointed. `step` counts from 0 and `rate` already follows the schedule. It returns
the layer's trust ratio as a 0-d tensor, or None if it has none.
"""

OPTIMIZERS: dict[str, LayerUpdate] = {
    "lamb": lamb,
    "lars": lars,
    "adam": adam,
    "adamw": adamw,
    "adagrad": adagrad,
    "yogi": yogi,
    "sgd": sgd,
}


class ServerOptimizer(Protocol):
    def step(self, weights: Sequence[Tensor], gradients: Sequence[Tensor], step: int) -> Tensor:
        """Update `weights` in place and return each layer's trust ratio."""

    def state_dict(self) -> dict[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None: ...


class Optimizer:
    """Updates a model one layer at a time, so no temporary is larger than a layer."""

    def __init__(self, settings: ServerSettings, names: Iterable[str] = ()) -> None:
        """`names` are the layers', in order, for `layer_rates`. The last pattern that matches holds."""
        self._settings = settings
        self._factors = {
            index: factor
            for index, name in enumerate(names)
            for pattern, factor in settings.layer_rates.items()
            if fnmatchcase(name, pattern)
        }
        self._update = resolve("optimizer", settings.optimizer, OPTIMIZERS)
        if isinstance(self._update, type) or not callable(self._update):
            raise FedvoxError(
                f"The optimizer {settings.optimizer!r} is not a function. "
                "Name a function of (weights, gradient, state, step, rate, settings) that updates one layer."
            )
        self._states: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)

    @torch.no_grad()
    def step(self, weights: Sequence[Tensor], gradients: Sequence[Tensor], step: int) -> Tensor:
        """Update `weights` in place and return each layer's trust ratio, 1 where there is none."""
        scheduled = learning_rate(self._settings, step)
        ratios = []
        for index, (layer, gradient) in enumerate(zip(weights, gradients, strict=True)):
            rate = scheduled * self._factors.get(index, 1)
            ratio = self._update(layer, gradient, self._states[index], step, rate, self._settings)
            ratios.append(layer.new_ones(()) if ratio is None else ratio)
        return torch.stack(ratios)

    def state_dict(self) -> dict[str, Tensor]:
        """The live state tensors, named `<layer index>.<name>`."""
        return {
            f"{index}.{name}": tensor
            for index, state in self._states.items()
            for name, tensor in state.items()
        }

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Take over `tensors` without copying them. They must be on the weights' device."""
        self._states.clear()
        for key, tensor in tensors.items():
            index, name = key.split(".", 1)
            self._states[int(index)][name] = tensor


def learning_rate(settings: ServerSettings, step: int) -> float:
    """The rate at `step`, counted from 0.

    Warm-up multiplies by (step + 1) / warmup, so the first round already moves the weights.
    `step` decay multiplies by decay_rate at decay_start and again after each decay_period.
    `exponential` decay multiplies by decay_rate ^ ((step - decay_start) / decay_period), without stairs.
    """
    assert settings.lr != "auto"  # A calibrated rate has no schedule.
    rate = settings.lr * min(1.0, (step + 1) / max(1, settings.warmup))
    elapsed = step - settings.decay_start
    if settings.schedule == "constant" or elapsed < 0:
        return rate
    if settings.schedule == "step":
        return rate * (settings.decay_rate or 0.5) ** (1 + elapsed // settings.decay_period)
    return rate * (settings.decay_rate or 0.6) ** (elapsed / settings.decay_period)
