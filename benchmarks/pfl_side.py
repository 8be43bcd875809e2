"""The program of one pfl process, in the peer's environment, which trains a workload from memory."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNTrainHyperParams
from pfl.model.pytorch import PyTorchModel
from pfl_parts import PrivateRounds
from plain_model import Padded, PlainTransformer
from teams import Setup, serve
from torch import Tensor, nn
from workloads import CLIP, GRADIENT_CLIP, LOCAL_RATE, SEED, SERVER_RATE, SIGMA, WORKLOADS, KeptBlocks

from fedvox.federated.weights import keyed_rng, seed_torch
from fedvox.federated.workers import Workers
from fedvox.models.core.ctc import ctc_loss, run_model
from fedvox.models.core.objective import Batch


class Lamb(torch.optim.Optimizer):
    """The LAMB optimizer, which neither pfl nor PyTorch provides."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})
        self._layers = self.param_groups[0]["params"]
        self._moments = [(torch.zeros_like(layer), torch.zeros_like(layer)) for layer in self._layers]
        self._steps = 0

    @torch.no_grad()
    def step(self) -> None:
        self._steps += 1
        for weights, (first, second) in zip(self._layers, self._moments, strict=True):
            first.lerp_(weights.grad, 0.1)
            second.mul_(0.999).addcmul_(weights.grad, weights.grad, value=0.001)
            root = second.div(1 - 0.999**self._steps).sqrt_().add_(1e-6)
            direction = first.div(1 - 0.9**self._steps).div_(root)
            size, length = weights.norm(), direction.norm()
            trust = torch.where((size > 0) & (length > 0), size / length, 1)
            weights.addcmul_(direction, trust, value=-self.defaults["lr"])


class PflModule(nn.Module):
    """The module that pfl asks for.

    A user's batch arrives ready, bound to `step`, so pfl spends nothing on slicing or converting it.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.losses: list[Tensor] = []

    def loss(self, placeholder: Tensor, step: Callable[[], Tensor]) -> Tensor:
        loss = step()
        self.losses.append(loss.detach())
        return loss

    def metrics(self, placeholder: Tensor) -> dict[str, Any]:
        """pfl always evaluates in its first round, which is the warm-up."""
        return {}


class PflSide:
    def __init__(self, setup: Setup) -> None:
        workload, self._plain = WORKLOADS[setup.workload], setup.plain
        device = workload.device()
        self._workers = Workers(int(os.environ["RANK"]), setup.processes)
        np.random.seed(SEED)  # pfl's processes draw the same noise only if they start from one seed.
        model, batches = workload.build_model(), map(workload.batch, range(setup.users))
        self._batches = [Padded.of(batch, device) if setup.plain else batch for batch in batches]
        self._placeholder = torch.zeros(1, device=device)
        self._module = PflModule(PlainTransformer(model) if setup.plain else model).to(device)
        self.losses = self._module.losses
        model = PyTorchModel(
            self._module,
            partial(torch.optim.SGD, foreach=True),  # not the default on a CPU, and faster
            Lamb(self._module.parameters(), SERVER_RATE),
            amp_dtype=getattr(torch, setup.precision),
        )
        local = NNTrainHyperParams(
            local_batch_size=None,
            local_num_epochs=workload.steps,
            local_learning_rate=LOCAL_RATE,
            local_max_grad_norm=GRADIENT_CLIP,
        )
        self._rounds = PrivateRounds(model, local)

    def prepare(self, cohort: int, kept: KeptBlocks) -> None:
        self.losses.clear()
        steps = [self._step(user, iter(kept[user])) for user in self._workers.share(list(kept), self._cost)]
        self._own_users = [Dataset((self._placeholder,), train_kwargs={"step": step}) for step in steps]
        self._cohort = cohort

    def train(self) -> None:
        self._rounds.run(self._own_users, self._cohort, CLIP, SIGMA * self._cohort)

    def report(self) -> dict[str, Any]:
        return {}

    def _cost(self, user: str) -> float:
        """The frames that the model computes, padding included."""
        batch = self._batches[int(user)]
        return batch.real.numel() if self._plain else len(batch.features)

    def _step(self, user: str, kept: Iterator[list[int]]) -> Callable[[], Tensor]:
        model, batch = self._module.model, self._batches[int(user)]
        if self._plain:
            return lambda: model.loss(batch, next(kept))
        # The generator of `Client.update`, so that the module drops what it dropped there.
        rng = keyed_rng(SEED, self._rounds.done, user, 0, "model")
        seed_torch(rng, self._placeholder.device)
        return partial(_packed_loss, model, batch, rng)


def _packed_loss(model: nn.Module, batch: Batch, rng: np.random.Generator) -> Tensor:
    return ctc_loss(*run_model(model, batch.features, batch.lengths, rng), batch.targets)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="pfl")  # pfl warns about its own use of PyTorch.
    serve(PflSide)
