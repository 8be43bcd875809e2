"""A model family that lives in this file alone. The rest of fedvox must not need to know of it."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import fedvox
from fedvox.models.core.family import Family
from fedvox.models.families import FAMILIES
from fedvox.speech.settings import ModelSettings
from tests.builders import tiny_recipe
from tests.pretrained import SEED_SHAPE
from tests.running import train_until, weights


class Toy(fedvox.SpeechModel):
    def __init__(self, settings):
        super().__init__(settings)
        self.output = torch.nn.Linear(80, self.outputs)

    def forward(self, features, lengths, rng):
        return self.output(features), list(lengths)


def load(source, settings):
    model = Toy(settings)
    model.load_state_dict(load_file(f"{source}/model.safetensors"))
    return model


def save(model, folder, trained):
    save_file(
        {name: tensor.clone() for name, tensor in model.state_dict().items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps({"model_type": "toy", "trained": trained}))


TOY = Family(
    title="toy",
    library="toys",
    recognises=lambda config: config.get("model_type") == "toy",
    is_trained=lambda config: config["trained"],
    read_settings=lambda source, language: ModelSettings(architecture="toy"),
    load=load,
    save=save,
)


def test_a_new_family_trains_scores_and_resumes_with_one_line_in_the_table(tmp_path, monkeypatch):
    (seed := tmp_path / "seed").mkdir()
    save(Toy(ModelSettings()), seed, trained=False)
    recipe = tiny_recipe(tmp_path, init=seed, **SEED_SHAPE, **{"privacy.noise_seed": 1})
    with pytest.raises(fedvox.FedvoxError, match="is a toy model"):
        fedvox.train(recipe, out=tmp_path / "refused")

    monkeypatch.setitem(FAMILIES, "toy", TOY)
    whole = fedvox.train(recipe, out=tmp_path / "whole")
    train_until(2, recipe, out=tmp_path / "resumed")
    resumed = fedvox.train(recipe, out=tmp_path / "resumed")

    assert torch.equal(weights(whole.path), weights(resumed.path))
    trained, before = (load_file(folder / "model.safetensors") for folder in (whole.path / "model", seed))
    assert not torch.equal(trained["output.weight"], before["output.weight"])
    assert fedvox.evaluate(whole.path, tmp_path / "dev.jsonl").wer == whole.wer
    assert "A toy model" in (whole.path / "model" / "README.md").read_text()
    chained = fedvox.train(recipe, {"init": whole.path}, out=tmp_path / "chained")
    assert chained.epsilon > whole.epsilon
