"""Plug-in models that would carry data around the noise, or spend the budget on nothing."""

import pytest
import torch
from safetensors.torch import load_file

import fedvox
from tests.builders import tiny_recipe


class Plain(fedvox.SpeechModel):
    def __init__(self, settings):
        super().__init__(settings)
        self.linear = torch.nn.Linear(80, self.outputs)
        self.frozen = torch.nn.Parameter(torch.zeros(80), requires_grad=False)
        self.register_buffer("mean", torch.zeros(80))

    def forward(self, features, lengths, rng):
        if self.training:
            self.remember(features)
        return self.linear(features), list(lengths)


class ReplacesBuffer(Plain):
    def remember(self, features):
        self.mean = 0.9 * self.mean + 0.1 * features.mean(0)


class WritesFrozen(Plain):
    def remember(self, features):
        self.frozen += features.mean(0)


class Broken(Plain):
    def remember(self, features):
        raise NotImplementedError("a bug in the model")


def train(folder, model):
    return fedvox.train(
        tiny_recipe(folder), {"model.architecture": f"{__name__}:{model}"}, out=folder / "run"
    )


def test_a_replaced_buffer_is_not_published(tmp_path):
    assert not load_file(train(tmp_path, "ReplacesBuffer").path / "model/model.safetensors")["mean"].any()


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        ("WritesFrozen", fedvox.FedvoxError, "frozen parameter frozen"),
        ("Broken", NotImplementedError, "a bug"),
    ],
)
def test_such_a_model_is_stopped_before_any_privacy_is_spent(tmp_path, model, error, message):
    with pytest.raises(error, match=message):
        train(tmp_path, model)
    assert not (tmp_path / "run/privacy.json").exists()
