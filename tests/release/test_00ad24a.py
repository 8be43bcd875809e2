"""What commit 00ad24a stored opens whole. make_stored.py wrote the files.

Runs resume from their own recipe.yaml, so these tests hold whatever becomes of the built-in recipes.
"""

import json
import runpy
import shutil
from contextlib import ExitStack, nullcontext
from dataclasses import asdict

import pytest
import torch

import fedvox
from fedvox.audio.reading import read_mono
from fedvox.deploy.node.resident import resident_node
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.setup.layout import Deployment
from fedvox.manifest.index import Manifest
from fedvox.privacy.people.ledger import open_ledger
from fedvox.recipe.loading import load_recipe
from fedvox.runs.identities import roster_of
from tests.builders import read_rows
from tests.deploy.helpers import Calls, options_of, stop_the_clock
from tests.running import contents, weights

RELEASE = "00ad24a"
MODELS = ["transformer", "whisper"]


def resume(run):
    moved = {"data.train": "train.jsonl", "data.dev": "dev.jsonl"}
    moved |= {"init": "seed"} if run.name.startswith("whisper") else {}
    return fedvox.train(run / "recipe.yaml", moved, out=run)


def statement(run):
    return json.loads((run / "privacy.json").read_text())


def test_a_manifest_keeps_its_letters_its_written_form_and_its_columns(stored):
    (row,) = Manifest("german.jsonl")
    assert (row.text, row.written) == ("die straße ist schön", "Die Straße ist schön.")
    assert (row.speaker, row.language, row.kept) == ("anna", "de", {"age": "teens"})
    assert len(row.samples()) == 2 * 16000


@pytest.mark.parametrize("name", MODELS)
def test_an_unfinished_run_keeps_its_rounds_and_ends_with_the_budget_of_the_release(stored, name):
    folder, released = stored / f"{name}-unfinished", statement(stored / f"{name}-finished")
    scored = read_rows(folder / "metrics.jsonl")
    run = resume(folder)
    assert run.privacy["finished"] and run.epsilon == pytest.approx(released["epsilon"], rel=1e-6)
    for key in ("ledger", "lineage", "rounds", "noise_multiplier", "bands", "secure", "parameters"):
        assert run.privacy[key] == released[key]
    assert [row["round"] for row in run.metrics] == [0, 2, 4]
    assert all(before.items() <= now.items() for before, now in zip(scored, run.metrics, strict=False))
    assert run.evaluation["against"]["wer"] == scored[0]["wer"]
    if name == "whisper":  # Its noise is seeded. Other processors round differently.
        torch.testing.assert_close(weights(folder), weights(stored / "whisper-finished"), rtol=0, atol=1e-4)


def test_an_unfinished_run_also_finishes_with_the_present_decoder(stored, monkeypatch):
    monkeypatch.setattr("fedvox.audio.reading.read_mono", read_mono)
    run, released = resume(stored / "transformer-unfinished"), statement(stored / "transformer-finished")
    assert run.privacy["finished"] and run.privacy["ledger"] == released["ledger"]


@pytest.mark.parametrize("name", MODELS)
def test_a_finished_run_is_left_alone_and_is_reported(stored, name):
    folder = stored / f"{name}-finished"
    before = contents(folder)
    run = resume(folder)
    assert contents(folder) == before and run.epsilon == statement(folder)["epsilon"]
    assert f"{run.wer:.1f}%" in fedvox.report(folder, out="page.html").read_text()


@pytest.mark.parametrize("model", [f"{name}-{kind}" for name in MODELS for kind in ("finished", "export")])
def test_a_model_and_its_export_score_as_they_did(stored, expected, model):
    assert expected[model].items() <= asdict(fedvox.evaluate(model, "dev.jsonl", precision="float32")).items()


def test_a_runs_budget_counts_in_a_run_that_starts_from_it(stored):
    changes = {"init": "transformer-finished", "rounds": 1, "privacy.epsilon": 9}
    with pytest.raises(fedvox.FedvoxError, match=r"budget of 8 speakers.* epsilon 7\.98 of a limit of 8 "):
        fedvox.train("transformer.yaml", changes, out="child")
    fedvox.budget.set("train.jsonl", epsilon=10, delta=1e-3)
    child = fedvox.train("transformer.yaml", changes, out="child")
    assert child.privacy["ledger"]["inherited"] == statement(stored / "transformer-finished")["ledger"]["own"]


@pytest.mark.parametrize("command", ["report", "transcribe", "export"])
def test_a_run_enters_the_ledger_once_when_it_is_named(stored, command):
    commands = {
        "report": lambda run: fedvox.report(run, out="report.html"),
        "transcribe": lambda run: fedvox.transcribe(f"{run}/model", ["clip.wav"]),
        "export": lambda run: fedvox.export(run, out=f"{run}.out", format="huggingface"),
    }
    assert fedvox.budget.show("train.jsonl").epsilon == 0
    commands[command]("whisper-finished")
    commands[command]((stored / "whisper-finished").rename("moved"))
    spending = fedvox.budget.show("train.jsonl")
    assert spending.epsilon == pytest.approx(statement(stored / "moved")["epsilon"])
    assert len(spending.runs) == 1 and spending.models


def test_a_nodes_home_has_the_fingerprint_and_the_ledger_that_it_had(stored, expected):
    terms, spent = expected["node"]["terms"], expected["node"]["spent"]
    pinned = json.loads(json.dumps(asdict(fedvox.node.terms(home="home-0"))))
    assert pinned.pop("terms").items() >= terms.pop("terms").items() and pinned == terms
    assert fedvox.node.identity(home="home-0") in terms["roster"]
    now = asdict(fedvox.node.spent(home="home-0"))
    assert now.pop("attempts") == spent.pop("attempts")
    assert {key: now[key] for key in spent} == pytest.approx(spent)


def test_a_deployment_finishes_its_run_on_the_pinned_terms_and_then_its_nodes_are_spent(stored, monkeypatch):
    stop_the_clock(monkeypatch)
    deployment, homes = stored / "deployment", [NodeState(stored / f"home-{number}") for number in range(2)]
    calls = Calls(stored / "transformer.yaml", nodes=2)
    calls.options = options_of(Deployment.open(deployment))
    assert (fedvox.status(deployment).round, fedvox.node.status(home="home-0").state) == (2, "stopped")
    calls.recipe = load_recipe(runpy.run_path(str(deployment / "app/app.py"))["RECIPE"])
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(
                resident_node(deployment / "node", stored / f"node-{number}.jsonl", home, nullcontext)
            )
            for number, home in enumerate(homes, 1)
        ]
        with open_ledger() as ledger:  # The homes' attempts have moved into the ledger of people.
            people = ledger.identify(roster_of(Manifest("train.jsonl")))
            assert ledger.total(people, 1e-3) == fedvox.node.spent(home=homes[0].path).epsilon > 0
            assert sum(count for _, count in ledger.charges_of(people)) == len(people)
        calls.answer = lambda node, request, weights: nodes[node](request, weights)
        run = calls.train(deployment / "run")
        assert [request.round for request, weights in calls.sent if weights] == [2, 3]
        spent = fedvox.node.spent(home=homes[0].path)
        assert list(spent.attempts.values()) == [4] and run.epsilon == spent.epsilon <= 8
        shutil.rmtree(deployment / "run")
        with pytest.raises(fedvox.FedvoxError, match="has pinned 8"):
            calls.train(deployment / "run")
