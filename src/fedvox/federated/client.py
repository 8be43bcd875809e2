"""The client update: local SGD from the server's weights."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.federated.settings import ClientSettings
from fedvox.federated.weights import Buffers, FlatWeights, keyed_rng, seed_torch


class Task(Protocol):
    """All that federated training knows of the data and the loss."""

    def workload_in_batches(self, user: str) -> float:
        """The user's data, in full batches. It only serves to balance the workers."""

    def passes(
        self, user: str, round_number: int, steps: int | None, rng: np.random.Generator
    ) -> Iterator[Iterable[Any]]:
        """Endless passes over the user's batches, and over nobody else's. At most `steps` batches are used.

        The model has the server's weights during this call, and no longer while the batches are drawn.
        """

    def backward(self, model: nn.Module, batch: Any, rng: np.random.Generator) -> Tensor:
        """Add the gradient of the batch's loss to the parameters' own, and return the loss, detached."""


@dataclass(frozen=True)
class Update:
    delta: Tensor  # flat: weights before - weights after. The next update overwrites it.
    losses: list[Tensor]  # by step
    gradient_norms: list[tuple[list[int], Tensor]]  # by step: the layers that took part, and their norms
    error: str = ""  # why the user could not be trained, in which case the delta is not finite


class Client:
    """Trains one user after another on one model. No state carries over from one user to the next.

    With `scales`, a layer's weights are its scale times the coordinates in which the client descends, clips
    its gradient and gives its delta. A layer whose scale is 0 does not move.
    """

    def __init__(self, model: nn.Module, task: Task, settings: ClientSettings, seed: int) -> None:
        self.model = model
        self.weights = FlatWeights(model)
        self._task, self._settings, self._seed = task, settings, seed
        self._layers = self.weights.layers(self.weights.flat)
        self._buffers = Buffers(model)
        self.scales: Sequence[float] = ()

    def load(self, server: Tensor) -> None:
        """Reset the model to the server's weights and the initial buffers."""
        self.weights.flat.copy_(server)
        self._buffers.restore()

    def cost(self, user: str) -> float:
        """The work of the user's update, in full batches."""
        size, steps = self._task.workload_in_batches(user), self._settings.steps
        if steps:
            return min(size, 1) * steps
        return min(size * (self._settings.epochs or 1), self._settings.step_limit or math.inf)

    def update(
        self, user: str, server: Tensor, round_number: int, *, correction: Tensor | None = None, draw: int = 0
    ) -> Update:
        """`correction` is added to every step's gradient. Another `draw` gives other batches and dropout."""
        flat, settings = self.weights.flat, self._settings
        data_rng, rng = (keyed_rng(self._seed, round_number, user, draw, use) for use in ("data", "model"))
        seed_torch(rng, flat.device)
        self.load(server)
        if not self.model.training:
            self.model.train()
        batches = self._batches(user, round_number, data_rng)
        losses, norms = [], []
        for batch in _prefetched(batches) if flat.is_cuda else batches:
            for parameter in self.weights.parameters:
                parameter.grad = None
            losses.append(self._task.backward(self.model, batch, rng))
            norms.append(self._descend(server))
            if correction is not None:
                flat.sub_(correction, alpha=settings.lr)
        torch.sub(server, flat, out=flat)
        if self.scales:
            torch._foreach_mul_(self._layers, [scale and 1 / scale for scale in self.scales])
        return Update(flat, losses, norms)

    def _batches(self, user: str, round_number: int, rng: np.random.Generator) -> Iterator[Any]:
        settings = self._settings
        steps = settings.steps or settings.step_limit
        passes = self._task.passes(user, round_number, steps, rng)

        def batches() -> Iterator[Any]:
            for one_pass in islice(passes, None if settings.steps else settings.epochs or 1):
                batch = None
                for batch in one_pass:
                    yield batch
                if batch is None:
                    return

        return islice(batches(), steps)

    def _descend(self, server: Tensor) -> tuple[list[int], Tensor]:
        """Take one SGD step along the clipped gradient. Layers that layer drop skipped have no gradient."""
        settings = self._settings
        gradient_of_layer = {
            n: parameter.grad
            for n, parameter in enumerate(self.weights.parameters)
            if parameter.grad is not None
        }
        if settings.prox:
            proximal_terms = self.weights.layers((self.weights.flat - server).mul_(settings.prox))
            gradient_of_layer = {
                n: term.add_(gradient_of_layer[n]) if n in gradient_of_layer else term
                for n, term in enumerate(proximal_terms)
            }
        layers, gradients = (
            [self._layers[number] for number in gradient_of_layer],
            list(gradient_of_layer.values()),
        )
        scales = [self.scales[number] for number in gradient_of_layer] if self.scales else []
        if scales:  # This gives the gradient in calibrated coordinates, where it is clipped.
            torch._foreach_mul_(gradients, scales)
        norms = torch.stack(torch._foreach_norm(gradients))
        if scales:  # This turns a step in those coordinates into a change of the weights.
            torch._foreach_mul_(gradients, scales)
        rate = settings.lr
        if settings.gradient_clip is not None:
            clip_factor = (settings.gradient_clip / norms.norm()).clamp(max=1)
            if clip_factor.is_cpu:
                rate *= clip_factor.item()
            else:  # Reading the factor would make the host wait for the GPU.
                torch._foreach_mul_(gradients, clip_factor)
        torch._foreach_add_(layers, gradients, alpha=-rate)
        return list(gradient_of_layer), norms


def _prefetched(batches: Iterator[Any]) -> Iterator[Any]:
    """Prepare each batch in a thread while the one before it trains."""
    with ThreadPoolExecutor(1) as thread:
        next_batch = thread.submit(next, batches, None)
        while (batch := next_batch.result()) is not None:
            next_batch = thread.submit(next, batches, None)
            yield batch
