from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_, parameters_to_vector

from fedvox.federated.client import Client, _prefetched
from fedvox.federated.settings import ClientSettings
from fedvox.models.core.ctc import ctc_loss, run_model
from fedvox.models.core.hardware import computing_in, device_of
from fedvox.models.core.objective import Batch
from fedvox.models.transformer.model import Transformer
from fedvox.speech.settings import ModelSettings
from tests.federated.toy import LeastSquares, linear, unlike_users


def delta(client, server, user="user 0", round_number=0):
    return client.update(user, server, round_number).delta.clone()


@pytest.mark.parametrize("prox", [0, 0.5])
@pytest.mark.parametrize("clip", [None, 0.3])
def test_the_delta_is_that_of_pytorchs_sgd(prox, clip):
    task, model = LeastSquares(unlike_users(batches=3)), linear()
    start, optimizer = (
        parameters_to_vector(model.parameters()).detach(),
        torch.optim.SGD(model.parameters(), 0.1),
    )
    for batch in task.users["user 0"] * 2:
        optimizer.zero_grad()
        distance = (parameters_to_vector(model.parameters()) - start).square().sum()
        (task.loss(model, batch, None) + prox / 2 * distance).backward()
        clip_grad_norm_(model.parameters(), clip or torch.inf)
        optimizer.step()
    client = Client(linear(), task, ClientSettings(epochs=2, lr=0.1, prox=prox, gradient_clip=clip), 0)
    torch.testing.assert_close(delta(client, start), start - parameters_to_vector(model.parameters()))


@pytest.mark.parametrize(
    ("batches", "settings", "steps"),
    [(3, {"steps": 7}, 7), (3, {"steps": 2}, 2), (3, {"epochs": 2}, 6), (3, {}, 3), (0, {"steps": 7}, 0)],
)
def test_local_work_is_counted_in_steps_or_epochs(batches, settings, steps):
    task = LeastSquares(unlike_users(batches=batches))
    change = delta(Client(linear(), task, ClientSettings(**settings), 0), torch.ones(4))
    assert (task.steps, bool(change.any())) == (steps, steps > 0)


def test_nothing_of_one_user_reaches_the_next():
    users = unlike_users() | {"broken": [(torch.full((8, 3), torch.nan), torch.zeros(8))]}
    model = nn.Sequential(nn.Linear(3, 9), nn.BatchNorm1d(9), nn.Dropout(0.5), nn.Linear(9, 1))
    client = Client(model, LeastSquares(users), ClientSettings(steps=3), 0)
    server = client.weights.flat.clone()
    first = delta(client, server)
    delta(client, server, "user 1")
    assert delta(client, server, "broken").isnan().all()
    assert torch.equal(delta(client, server), first)
    assert not torch.equal(delta(client, server, round_number=1), first)
    client.load(server)
    assert not model[1].running_mean.any()


def test_frozen_parameters_are_not_part_of_the_delta():
    model = linear()
    bias = model.bias.requires_grad_(False).clone()
    client = Client(model, LeastSquares(unlike_users()), ClientSettings(), 0)
    assert delta(client, torch.ones(3)).shape == (3,)
    assert torch.equal(model.bias, bias)


def test_prefetching_keeps_the_order():
    assert list(_prefetched(iter(range(5)))) == [0, 1, 2, 3, 4]


class RandomSpeech:
    def passes(self, user, round_number, steps, rng):
        while True:
            yield [Batch(rng.standard_normal((150, 80), np.float32), [60, 90], [[0, 5, 0], [0, 7, 8, 0]])]

    def backward(self, model, batch, rng):
        on_gpu = device_of(model).type == "cuda"
        with computing_in("bfloat16", device_of(model)) if on_gpu else nullcontext():
            logits, frames = run_model(model, batch.features, batch.lengths, rng)
        # The meta device has no CTC loss.
        loss = logits.mean() if logits.is_meta else ctc_loss(logits, frames, batch.targets)
        loss.backward()
        return loss.detach()


def speech_delta(device, **settings):
    torch.manual_seed(0)
    model = Transformer(ModelSettings(width=32, blocks=3, mlp=64, **settings)).to(device)
    client = Client(model, RandomSpeech(), ClientSettings(steps=3), 0)
    return delta(client, client.weights.flat.clone())


def test_a_local_step_reads_nothing_back_from_an_accelerator():
    """Meta tensors hold no values, so any read by the host raises."""
    assert speech_delta("meta").shape == speech_delta("cpu").shape
