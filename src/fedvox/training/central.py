"""Central training: pooled data, DistributedDataParallel, no privacy."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fedvox.federated.weights import keyed_rng, seed_torch
from fedvox.models.task import SpeechTask
from fedvox.privacy.mechanism.clipped_sum import layer_norms
from fedvox.speech.packing import Example
from fedvox.training.trainer import Start, Trainer


class _WithSpare(nn.Module):
    """The model and one parameter that is never used: DDP prints a warning if a step drops no layer."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.spare = nn.Parameter(next(model.parameters()).new_zeros(1))

    def forward(self, *inputs: Any) -> Any:
        return self.model(*inputs)


class CentralTrainer(Trainer):
    """A round is one step on the mean gradient of `cohort` batches, however many workers share them."""

    task: SpeechTask  # A central run cannot be deployed, so it has one.

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self._batches = self._stream(*self.position.get("next_batch", (0, 0)))
        self._parallel: DistributedDataParallel | None = None
        if self.workers.count > 1:
            # Layer drop leaves other parameters without a gradient in each worker and step.
            self._parallel = DistributedDataParallel(_WithSpare(self.model), find_unused_parameters=True)

    def run_round(self, number: int, diagnose: bool) -> dict[str, Any]:
        recipe = self.spec.recipe
        loss = self._backward(list(islice(self._batches, recipe.cohort_size)), number)
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in self.parameters]
        if self.scales:
            torch._foreach_mul_(gradients, self.scales)
        norms = layer_norms(gradients)
        length = float(np.linalg.norm(norms))
        if recipe.client.gradient_clip and length > recipe.client.gradient_clip:
            torch._foreach_mul_(gradients, recipe.client.gradient_clip / length)
        trust = self.optimizer.step(self.parameters, gradients, number)
        if not diagnose:
            return {}
        self.workers.sum(loss)
        layers = {"gradient_norm": norms, "trust_ratio": trust.cpu().numpy()}
        return {"loss": loss.item() / self.workers.count, "layers": layers}

    def _backward(self, batches: list[list[Example]], round_number: int) -> Tensor:
        """Leave the mean gradient in the parameters. Returns this worker's part of the mean loss, scaled."""
        workers = self.workers
        model: nn.Module = self._parallel or self.model
        model.train().zero_grad()
        mine = list(range(workers.rank, len(batches), workers.count))
        # DDP averages over workers. One that has no batch must still take part, with weight 0.
        weight = workers.count / len(batches) if mine else 0
        total = torch.zeros((), device=workers.device)
        for number in mine or [0]:
            rng = keyed_rng(self.spec.recipe.seed, round_number, number)
            seed_torch(rng, workers.device)
            with self._parallel.no_sync() if self._parallel and number in mine[:-1] else nullcontext():
                loss = weight * self.task.loss(
                    model, self.task.batch_of(batches[number], round_number, rng), rng
                )
                loss.backward()
            total += loss.detach()
        return total

    def _stream(self, first_epoch: int, skip: int) -> Iterator[list[Example]]:
        """The examples of each batch, from shuffled passes over the data."""
        task = self.task
        trainable = task.trainable(np.arange(len(task.manifest)))
        for epoch in count(first_epoch):
            examples = task.shuffled(trainable, keyed_rng(self.spec.recipe.seed, "epoch", epoch))
            for number, batch in islice(
                enumerate(task.batched(examples)), skip if epoch == first_epoch else 0, None
            ):
                self.position["next_batch"] = (epoch, number + 1)
                yield batch
