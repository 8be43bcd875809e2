"""Whatever works with a pretrained seed works with a seed of each family."""

import sqlite3
from contextlib import closing

import pytest
import torch
import yaml
from safetensors.torch import load_file

import fedvox
from fedvox import FedvoxError
from fedvox.manifest.index import Manifest
from fedvox.models.core import hardware as precision
from fedvox.models.folder import find_model
from fedvox.runs.checkpoint import load_checkpoint
from fedvox.runs.folder import RunFolder
from tests.builders import CENTRAL, tiny_recipe
from tests.deploy.helpers import Calls
from tests.pretrained import SEED_SHAPE
from tests.running import train_until, weights

pytestmark = pytest.mark.slow

SETTINGS = {"privacy.noise_seed": 1, "rounds": 2, "evaluate_every": 1, "server.optimizer": "adam"}
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")  # of batch normalisation


@pytest.fixture
def recipe(tmp_path, pretrained_seed):
    changes = {"init": pretrained_seed, "model.train": "lora:2", "client.batch_seconds": 6}
    return tiny_recipe(tmp_path, **SEED_SHAPE, **SETTINGS, **changes)


@pytest.mark.parametrize("choice", ["all", "head", "top:1", "biases", "norms", "lora", "*encoder.*norm*"])
def test_what_was_chosen_is_trained_and_nothing_else_is_stored(recipe, pretrained_seed, tmp_path, choice):
    changes = {"model.train": choice, "data.dev": None, "rounds": 1, "privacy.sigma": None}
    run = fedvox.train(recipe, changes, out=tmp_path / "run")
    before, after = (load_file(each / "model.safetensors") for each in (pretrained_seed, run.path / "model"))
    changed = sum(each.numel() for name, each in after.items() if not each.equal(before[name]))
    stored = [
        tensor
        for name, tensor in load_checkpoint(RunFolder(run.path)).tensors.items()
        if name[:6] == "model/" and not name.endswith(STATISTICS)
    ]
    assert all(tensor.equal(before[name]) for name, tensor in after.items() if name.endswith(STATISTICS))
    assert changed > 0 and after.keys() <= before.keys()
    if choice != "lora":  # whose adapters change whole matrices
        assert 0.9 * run.privacy["parameters"] < changed <= run.privacy["parameters"]
    assert sum(each.numel() for each in stored) == run.privacy["parameters"]


@pytest.mark.parametrize("pretrained_seed", ["whisper"], indirect=True)  # Its output layer is tied.
def test_central_training_on_two_workers_equals_one(recipe, tmp_path):
    changes = CENTRAL | {"model.train": "top:1", "data.dev": None, "server.optimizer": "sgd"}
    one, two = (fedvox.train(recipe, changes | {"workers": n}, out=tmp_path / str(n)) for n in (1, 2))
    torch.testing.assert_close(weights(two.path), weights(one.path), rtol=0, atol=1e-5)


def test_a_resume_and_a_second_worker_give_the_same_model(recipe, tmp_path):
    changes = {"server.average": 0.5, "privacy.quantile": 0.5, "model.layer_drop": 0.3}
    changes |= {"model.train": "lora:2,head", "data.dev": None}
    whole = fedvox.train(recipe, changes, out=tmp_path / "whole")
    train_until(1, recipe, changes, out=tmp_path / "parts")
    parts = fedvox.train(recipe, changes | {"workers": 2}, out=tmp_path / "parts")
    torch.testing.assert_close(weights(parts.path), weights(whole.path), rtol=0, atol=1e-5)
    assert parts.privacy == whole.privacy


def test_nodes_give_the_model_of_simulation(recipe, tmp_path):
    changes = {
        "model.train": "head,biases",
        "privacy.population": 12,
        "server.optimizer": "sgd",
        "server.lr": 1,
    }
    simulated = fedvox.train(recipe, changes, out=tmp_path / "simulated")
    deployed = Calls(recipe, changes, nodes=2).train(tmp_path / "deployed")
    torch.testing.assert_close(weights(deployed.path), weights(simulated.path), rtol=0, atol=1e-6)


def test_an_export_scores_as_its_run_did_and_its_privacy_spend_counts_in_the_next_run(recipe, tmp_path):
    first = fedvox.train(recipe, out=tmp_path / "first")
    out = fedvox.export(first.path, out=tmp_path / "out")
    score = fedvox.evaluate(out, tmp_path / "dev.jsonl", cache=True)
    assert (score.wer, score.cer, score.normaliser) == (first.wer, first.metrics[-1]["cer"], first.normaliser)
    for page in (first.path / "report.html", out / "README.md"):
        assert f"{score.normaliser} normaliser" in page.read_text()
    assert f"A {find_model(out).family.title} model" in (out / "README.md").read_text()
    assert fedvox.train(recipe, {"init": out}, out=tmp_path / "second").epsilon > 1.2 * first.epsilon
    (out / "privacy.json").unlink()
    with pytest.raises(FedvoxError, match="spend is unknown"):
        fedvox.train(recipe, {"init": out}, out=tmp_path / "third")


def test_round_0_scores_the_seed_as_eval_does(recipe, pretrained_seed, tmp_path):
    run = fedvox.train(recipe, {"model.train": "head", "rounds": 1}, out=tmp_path / "run")
    assert fedvox.evaluate(pretrained_seed, tmp_path / "dev.jsonl").cer == run.metrics[0]["cer"]
    assert " the seed model: " in run.verdict


@pytest.mark.parametrize("pretrained_seed", ["whisper"], indirect=True)  # Its normaliser is not the default.
def test_a_sweep_names_the_normaliser(recipe, tmp_path):
    (row,) = fedvox.sweep(recipe, {"rounds": 1}, out=tmp_path / "sweep").rows
    assert (row["status"], row["normaliser"]) == ("finished", "english")
    assert "english normaliser" in (tmp_path / "sweep/report.html").read_text()


def test_an_audit_passes(recipe, tmp_path):
    claim = {"privacy.sigma": None, "privacy.epsilon": 1, "privacy.delta": 1e-6, "data.dev": None}
    audit = fedvox.audit(recipe, claim, out=tmp_path / "audit", canaries=200)
    assert audit.epsilon_lower_bound <= audit.epsilon < audit.highest_bound


def test_a_dry_run_states_the_disk_that_the_cache_takes(recipe, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FEDVOX_CACHE", str(tmp_path / "cache"))
    everyone = {"cohort": 12, "client.batch_seconds": 30, "model.train": "head"}
    estimate = fedvox.dry_run(recipe, everyone | {"cache.gigabytes": 1e-6})
    assert "Raise it" in caplog.text
    fedvox.train(recipe, everyone, out=tmp_path / "run")
    with closing(sqlite3.connect(next((tmp_path / "cache").glob("*.sqlite")))) as database:
        ((clips, stored),) = database.execute("SELECT count(*), sum(length(frames)) FROM features")
    # A dev clip has a second entry, for where its speech is.
    assert clips == len(Manifest(tmp_path / "train.jsonl")) + 2 * len(Manifest(tmp_path / "dev.jsonl"))
    assert estimate.cache_bytes == pytest.approx(stored, rel=0.1)  # These clips have few frames to round.


@pytest.mark.parametrize("pretrained_seed", ["whisper"], indirect=True)
def test_a_run_stores_the_precision_that_auto_picked_and_keeps_it_on_other_hardware(
    recipe, tmp_path, monkeypatch
):
    def train(name, hardware, stop=None, setting="auto"):
        monkeypatch.setattr(precision, "has_bfloat16", lambda device: hardware)
        changes = {"precision": setting, "data.dev": None, "server.optimizer": "sgd", "server.lr": 1}
        if stop:
            return train_until(stop, recipe, changes | {"checkpoint_seconds": 0}, out=tmp_path / name)
        fedvox.train(recipe, changes, out=tmp_path / name)
        return yaml.safe_load((tmp_path / name / "recipe.yaml").read_text())["precision"]

    assert train("full", hardware=False) == "float32" and train("half", hardware=True) == "bfloat16"
    train("moved", hardware=True, stop=1)
    with pytest.raises(FedvoxError, match="precision was 'bfloat16' and is 'float32'"):
        train("moved", hardware=False, setting="float32")
    assert train("moved", hardware=False) == "bfloat16"
    full, half, moved = (weights(tmp_path / name) for name in ("full", "half", "moved"))
    assert half.dtype == torch.float32 and moved.equal(half)
    assert 0 < (half - full).abs().max() < 0.01
