import numpy as np
import pytest
import torch

from fedvox import FedvoxError
from fedvox.models.core.ctc import run_model
from fedvox.models.core.trainable import lora_merged
from fedvox.speech.settings import ModelSettings
from fedvox.training.setup.seed_model import starting_model

FEATURES = np.random.default_rng(0).standard_normal((90, 80), np.float32)


def model(train, **changes):
    shape = {
        "width": 8,
        "blocks": 3,
        "heads": 2,
        "mlp": 16,
        "dropout": 0,
        "layer_drop": 0,
        "position_shift": 0,
    }
    torch.manual_seed(0)
    return starting_model(ModelSettings(**shape | changes, train=train, lora_rank=2), None)


def logits(model):
    return run_model(model, FEATURES, [40, 50], np.random.default_rng(0))[0]


@pytest.mark.parametrize(
    ("train", "count"),
    [
        ("head", 9 * 30),
        ("top:2", 2 * (4 * 8 * 8 + 2 * 8 * 16 + 4 * 8) + 9 * 30),
        ("biases", 3 * 2 * 8),
        ("norms:1, head", 4 * 8 + 9 * 30),
        ("lora:1", 2 * (32 + 16 + 24 + 24)),
        (["*.mlp_in.*", "input.gain"], 3 * 8 * 16 + 1),
    ],
)
def test_exactly_the_chosen_parameters_get_gradients(train, count):
    chosen = model(train)
    logits(chosen).square().sum().backward()
    assert sum(each.numel() for each in chosen.parameters() if each.requires_grad) == count
    assert sum(each.numel() for each in chosen.parameters() if each.grad is not None) == count


def test_merged_adapters_compute_the_same_in_a_model_of_the_seeds_shape():
    adapted, plain = model("lora"), model("all")
    with torch.no_grad():
        for parameter in adapted.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.3 * parameter.requires_grad)
    expected = logits(adapted)
    assert (expected - logits(plain)).abs().max() > 0.1
    with lora_merged(adapted):
        plain.load_state_dict(adapted.state_dict())
    torch.testing.assert_close(logits(plain), expected)
    assert logits(adapted).equal(expected)


@pytest.mark.parametrize(
    ("train", "changes", "message"),
    [
        ("lorra", {}, "matches no parameter"),
        ("top:4", {}, "3 blocks"),
        ("lora", {"layer_drop": 0.1}, "layer_drop"),
    ],
)
def test_a_choice_that_cannot_train_is_refused(train, changes, message):
    with pytest.raises(FedvoxError, match=message):
        model(train, **changes)
