"""What commit 44156c9 stored opens whole."""

import json
import runpy
import shutil
from contextlib import nullcontext
from dataclasses import asdict

import pytest
import torch
import transformers
import yaml

import fedvox
from fedvox.deploy.node.resident import resident_node
from fedvox.deploy.node.state import NodeState
from fedvox.federated.client import Client
from fedvox.models.core import hardware
from fedvox.recipe.loading import load_recipe
from fedvox.runs.checkpoint import section
from fedvox.runs.folder import RunFolder
from fedvox.tensor_files import read_tensors, write_tensors
from tests.builders import read_rows
from tests.deploy.helpers import Calls
from tests.running import contents, weights

RELEASE = "44156c9"
MODELS = ["transformer", "pretrained"]


@pytest.fixture(autouse=True)
def _hardware_with_bfloat16(monkeypatch):
    """There `precision: auto` would pick something else than the release's float32."""
    monkeypatch.setattr(hardware, "has_bfloat16", lambda device: True)


def assert_same_weights(run, released):
    # Other processors round differently. A round moves these weights by 1e-3 or more.
    torch.testing.assert_close(weights(run), weights(released), rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", MODELS)
def test_an_unfinished_run_ends_with_the_weights_and_the_epsilon_of_the_release(stored, name):
    run, released = fedvox.train(f"{name}.yaml", out=f"{name}-unfinished"), stored / f"{name}-finished"
    assert_same_weights(run.path, released)
    before = json.loads((released / "privacy.json").read_text())
    assert run.epsilon == pytest.approx(before.pop("epsilon"), rel=1e-9)
    assert [entry.pop("kind") for entry in run.privacy["ledger"]["own"]] == ["poisson"]
    for key in ("ledger", "lineage", "rounds", "noise_multiplier", "secure", "canaries", "parameters"):
        assert run.privacy[key] == before[key]
    assert before.keys() <= run.privacy.keys()
    assert [row["cer"] for row in run.metrics] == [
        row["cer"] for row in read_rows(released / "metrics.jsonl")
    ]
    assert run.verdict.startswith("Not judged: dev WER is") and run.evaluation["against"] is None
    assert yaml.safe_load((run.path / "recipe.yaml").read_text())["precision"] == "float32"


@pytest.mark.parametrize("name", MODELS)
def test_a_finished_run_is_left_alone_and_scores_transcribes_and_reports_as_it_did(stored, expected, name):
    folder = stored / f"{name}-finished"
    before, moved = contents(folder), {"data.train": "train.jsonl", "data.dev": "dev.jsonl"}
    moved |= {"init": "seed"} if name == "pretrained" else {}
    run = fedvox.train(folder / "recipe.yaml", moved, out=folder)
    assert contents(folder) == before and run.normaliser == "basic"
    assert expected[name]["score"].items() <= asdict(fedvox.evaluate(folder, "dev.jsonl")).items()
    assert fedvox.transcribe(folder, "clip.wav") == expected[name]["transcripts"]
    page = fedvox.report(folder, out="page.html").read_text()
    assert f"{run.wer:.1f}%" in page and "--against" in run.verdict and run.verdict in page


@pytest.mark.parametrize("name", MODELS)
def test_a_finished_run_can_be_extended_and_its_budget_counts_in_a_run_that_starts_from_it(stored, name):
    before = json.loads((stored / f"{name}-finished/privacy.json").read_text())["epsilon"]
    fedvox.budget.set("train.jsonl", public=True)
    child = fedvox.train(f"{name}.yaml", {"init": f"{name}-finished", "rounds": 1}, out="child")
    longer = fedvox.train(f"{name}.yaml", {"rounds": 5}, out=f"{name}-finished")
    assert child.epsilon == pytest.approx(longer.epsilon) and longer.epsilon > before


def test_a_finished_run_can_be_planned_from(stored):
    before = json.loads((stored / "transformer-finished/privacy.json").read_text())["epsilon"]
    plan = fedvox.plan(epsilon=8, run="transformer-finished", cohorts=[8], accountant="rdp")
    assert plan.trained.epsilon == pytest.approx(before)


def test_a_run_with_a_secret_key_goes_on_with_noise_that_depends_on_the_sum(stored, monkeypatch):
    """The release keyed noise on the round alone, so two copies with other sums would have shared it."""
    changes, folder = {"privacy.noise_seed": None, "rounds": 5}, RunFolder("transformer-finished")
    tensors = read_tensors(folder.checkpoint)
    state = json.loads(tensors["state"].numpy().tobytes())
    state["recipe"]["privacy"]["noise_seed"] = None  # Nothing else tells a secret key from a seeded one.
    write_tensors(
        folder.checkpoint, tensors | {"state": torch.tensor(list(json.dumps(state).encode())).byte()}
    )
    fedvox.budget.set("train.jsonl", public=True)
    copies = [shutil.copytree(folder.path, stored / name) for name in ("same", "other")]

    def last_weights(out):
        assert fedvox.train("transformer.yaml", changes, out=out).privacy["ledger"]["own"][0]["rounds"] == 5
        model = section("model", read_tensors(RunFolder(out).checkpoint))
        return torch.cat([each.flatten() for each in model.values()])

    first, update = last_weights(folder.path), Client.update
    assert last_weights(copies[0]).equal(first)
    monkeypatch.setattr(  # Each user trains on the same speaker's clips, which changes the sum.
        Client, "update", lambda self, user, *rest, **more: update(self, "users-0", *rest, **more)
    )
    two_independent_releases = 2**0.5 * 0.25 * 0.01
    assert (last_weights(copies[1]) - first).std() == pytest.approx(two_independent_releases, rel=0.05)


def test_a_finished_run_exports_to_a_folder_that_transformers_loads(stored):
    network = transformers.AutoModelForCTC.from_pretrained(fedvox.export("pretrained-finished", out="out"))
    assert network.config.num_hidden_layers == 2


def test_an_unfinished_audit_is_still_an_audit_and_ends_with_the_releases_verdict(stored, expected):
    with pytest.raises(fedvox.FedvoxError, match="holds an audit"):
        fedvox.train("transformer.yaml", {"data.dev": None}, out="audit-unfinished")
    audit = fedvox.audit("transformer.yaml", {"data.dev": None}, out="audit-unfinished", canaries=20)
    now = {"format": 1, **asdict(audit)}
    assert {key: now[key] for key in expected["audit"]} == pytest.approx(expected["audit"])


@pytest.mark.slow
def test_a_sweep_keeps_its_finished_runs_when_its_grid_grows(stored):
    before = {run.name: contents(run) for run in (stored / "sweep").glob("lr-*")}
    fedvox.budget.set("train.jsonl", public=True)
    sweep = fedvox.sweep(
        "transformer.yaml", {"rounds": 1, "server.lr": [0.01, 0.02, 0.03]}, out="sweep", jobs=1
    )
    assert len(before) == 2 and len(sweep.runs) == 3 and not sweep.failures
    assert {run.name: contents(run) for run in sweep.runs[:2]} == before


def test_a_deployments_app_loads_and_its_recipe_trains_the_model_of_the_release(stored):
    app = runpy.run_path(str(stored / "deployment/app/app.py"))
    assert {type(app[name]).__name__ for name in ("server", "client")} == {"ServerApp", "ClientApp"}
    calls = Calls(stored / "transformer.yaml", nodes=2)
    calls.recipe = load_recipe(app["RECIPE"])
    assert_same_weights(calls.train(stored / "run", node_speakers=8).path, stored / "transformer-finished")


def test_deploying_again_over_a_deployment_changes_only_its_paths(stored):
    names = ["app/app.py", "app/pyproject.toml", "server/config.toml"]
    before = [(stored / "deployment" / name).read_text() for name in names]
    fedvox.deploy("transformer.yaml", {"privacy.population": 8, "data.dev": None}, out="deployment", nodes=2)
    now = [(stored / "deployment" / name).read_text() for name in names]
    assert now == [text.replace("/tmp/fedvox-stored", str(stored)) for text in before]


def test_deploying_the_stored_recipe_again_gives_its_nodes_what_they_need_to_start(stored):
    folder, home = stored / "deployment/node", NodeState(stored / "home")
    with (
        pytest.raises(fedvox.FedvoxError, match="Run `fedvox deploy` again"),
        resident_node(folder, "train.jsonl", home, nullcontext),
    ):
        pass
    fedvox.deploy("deployment/app/recipe.yaml", out="deployment", nodes=2)
    calls = Calls(stored / "transformer.yaml", nodes=1)
    calls.recipe = load_recipe("deployment/app/recipe.yaml")
    with resident_node(folder, "train.jsonl", home, nullcontext) as answer:
        calls.answer = lambda node, request, sent: answer(request, sent)
        run = calls.train(stored / "deployment/run", node_speakers=8)
    assert_same_weights(run.path, stored / "transformer-finished")


def test_nodes_resume_a_stored_run_in_the_precision_that_it_was_trained_in(stored):
    calls = Calls(stored / "pretrained.yaml", nodes=2)
    calls.recipe = calls.recipe.model_copy(update={"precision": "auto"})
    with pytest.MonkeyPatch.context() as server:  # The run begins as the release's did, in float32.
        server.setattr("fedvox.training.setup.specification.precision_of", lambda *_: "float32")
        assert_same_weights(calls.train(stored / "run", node_speakers=8).path, stored / "pretrained-finished")
