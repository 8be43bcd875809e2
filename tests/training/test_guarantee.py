"""What a run must not publish or reuse, and what it must say that its epsilon leaves out."""

import json
import shutil

import numpy as np
import pytest
import torch

import fedvox
from fedvox import FedvoxError
from fedvox.federated.client import Client
from fedvox.manifest.index import Manifest
from fedvox.privacy.accounting.epsilon import epsilon_of
from fedvox.privacy.ledger import Spend
from fedvox.recipe.loading import load_recipe
from fedvox.training.setup.population import with_population
from tests.builders import NOISELESS, small_manifest, tiny_recipe
from tests.deploy.helpers import Calls
from tests.pretrained import SEED_SHAPE
from tests.running import Stop, public, train_until, weights

# One round of plain SGD shows its release in the weights.
PLAIN = {"server.optimizer": "sgd", "server.momentum": 0, "server.lr": 1, "rounds": 1, "data.dev": None}


def noise_in_the_difference(one, other):
    """Its deviation over that of two independent releases of the tiny recipe."""
    return (weights(one) - weights(other)).std().item() / (2**0.5 * 0.25 * 0.01)


def test_a_restored_run_puts_new_noise_on_a_sum_that_differs(tmp_path, monkeypatch):
    recipe, update = tiny_recipe(tmp_path, **PLAIN, cohort=12), Client.update
    train_until(0, recipe, out=tmp_path / "run")
    same, other = (shutil.copytree(tmp_path / "run", tmp_path / name) for name in ("same", "other"))
    run = fedvox.train(recipe, out=tmp_path / "run")
    assert weights(fedvox.train(recipe, out=same).path).equal(weights(run.path))
    monkeypatch.setattr(  # One speaker's clip cannot be read this time.
        Client,
        "update",
        lambda self, user, *rest, **more: update(self, user.replace("s-11", "?"), *rest, **more),
    )
    assert noise_in_the_difference(fedvox.train(recipe, out=other).path, run.path) == pytest.approx(
        1, rel=0.05
    )


@pytest.mark.parametrize("cohort", [4, 12])
def test_a_restored_deployed_run_never_repeats_its_noise(tmp_path, cohort):
    def stop(reply, order):
        raise Stop

    recipe = tiny_recipe(tmp_path, **PLAIN, cohort=cohort)
    with pytest.raises(Stop):
        Calls(recipe, tamper=stop).train(tmp_path / "run")
    backup = shutil.copytree(tmp_path / "run", tmp_path / "backup")
    runs = [Calls(recipe).train(folder).path for folder in (tmp_path / "run", backup)]
    assert noise_in_the_difference(*runs) == pytest.approx(1, rel=0.05)


def test_dev_may_not_hold_users_of_a_private_seed_model(tmp_path, caplog):
    recipe = tiny_recipe(tmp_path, rounds=1)
    later = {
        "init": fedvox.train(recipe, out=tmp_path / "seed").path,
        "data.train": small_manifest(tmp_path / "others.jsonl", first=12),
        "data.dev": small_manifest(tmp_path / "earlier.jsonl", speakers=2),
    }
    message = r"2 speakers of .*earlier\.jsonl.* the private seed model's data, so epsilon would not cover"
    for changes in ({}, {"privacy.disjoint": True}):
        with pytest.raises(FedvoxError, match=message):
            fedvox.train(recipe, later | changes, out=tmp_path / "run")
    with pytest.raises(FedvoxError, match=message):
        changes = later | {"data.train": None, "privacy.population": 12}
        fedvox.deploy(recipe, changes, out=tmp_path / "deployment", nodes=2)
    fedvox.train(recipe, later | NOISELESS, out=tmp_path / "run")
    assert "the private seed model's data" in caplog.text


def test_the_default_population_is_a_noised_count_that_epsilon_pays_for(tmp_path):
    users = small_manifest(tmp_path / "users.jsonl", speakers=100)
    changes = PLAIN | {"data.train": users, "privacy.population": None}
    recipe = load_recipe(tiny_recipe(tmp_path), changes)
    manifest = Manifest(users)
    counts = [with_population(recipe, manifest).privacy.population for _ in range(2000)]
    assert (np.mean(counts), np.std(counts)) == pytest.approx((100, 10), abs=1.5)  # 7 standard errors
    stated = fedvox.train(tiny_recipe(tmp_path), changes, out=tmp_path / "run").privacy
    spends = [Spend("poisson", 1, 1, 10, 1), Spend("poisson", 4, stated["population"], 1, 1)]
    assert stated["epsilon"] == pytest.approx(epsilon_of(spends, 1e-3, "rdp"))
    plain = fedvox.train(tiny_recipe(tmp_path), changes | NOISELESS, out=tmp_path / "plain")
    assert plain.privacy["population"] == 100


def test_a_run_resumes_with_the_population_that_it_began_with(tmp_path):
    recipe = tiny_recipe(tmp_path, **{"privacy.population": None})
    train_until(2, recipe, out=tmp_path / "run")
    before, after = (
        json.loads((tmp_path / "run/privacy.json").read_text()),
        fedvox.train(recipe, out=tmp_path / "run").privacy,
    )
    assert (after["population"], after["ledger"]["counts"]) == (
        before["population"],
        before["ledger"]["counts"],
    )


def test_a_small_stated_population_does_not_get_past_the_guard_on_delta(tmp_path, caplog):
    recipe = tiny_recipe(tmp_path, **{"privacy.population": 5, "privacy.delta": 0.1})
    for start in (fedvox.dry_run, lambda path: fedvox.train(path, out=tmp_path / "run")):
        with pytest.raises(FedvoxError, match=r"below 1/population = 0\.0833 for 12 users"):
            start(recipe)
    with pytest.raises(FedvoxError, match="node 0 has no manifest that it can use"):
        Calls(recipe, nodes=1).train(tmp_path / "deployed")


def test_report_examples_bounds_the_dev_transcripts_in_every_public_file(tmp_path):
    recipe, run = tiny_recipe(tmp_path, rounds=1), tmp_path / "run"

    def quoted(folder):
        return json.loads((folder / "evaluation.json").read_text())["examples"]

    assert len(quoted(fedvox.train(recipe, {"report.examples": 1}, out=tmp_path / "one").path)) == 1
    words = {
        word for each in quoted(fedvox.train(recipe, out=run).path) for word in each["reference"].split()
    }
    before, marks = weights(run), [form.format(word).encode() for word in words for form in (">{}<", '"{}"')]
    assert any(mark in public(run)["report.html"] for mark in marks)
    assert b"Commonest confusions" in public(run)["report.html"]
    fedvox.train(recipe, {"report.examples": 0}, out=run)  # It also takes them out of a finished run.
    fresh = fedvox.train(recipe, {"report.examples": 0, "seed": 1}, out=tmp_path / "fresh").path
    pages = [*public(run).values(), *public(fresh).values()]
    pages.append(fedvox.report([run, fresh], out=tmp_path / "both.html").read_bytes())
    assert not any(mark in page for mark in [*marks, b"Example transcripts", b"Commonest"] for page in pages)
    assert torch.equal(weights(run), before)


def test_a_deployed_run_states_what_holds_against_its_nodes(tmp_path):
    run = Calls(tiny_recipe(tmp_path, rounds=1)).train(tmp_path / "run")
    stated = run.privacy["summary"].rpartition("only the epsilon without sampling holds: ")[2].rstrip(".")
    assert float(stated) == pytest.approx(run.privacy["epsilon_without_sampling"], rel=0.01)
    for name in ("report.html", "model/README.md"):
        text = (run.path / name).read_text().replace("&#39;", "'")
        assert f"holds: {stated}" in text
        for left_out in (
            "other people who can be heard",
            "the nodes' check",
            "most updates fail",
            "from a backup",
        ):
            assert left_out in text


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            "preprocessor_config.json",
            {"do_normalize": False, "dither": 0.5, "preemphasis": 0.5},
            "preprocessor setting (do_n|dither|preemphasis)",
        ),
        ("config.json", {"activation_function": "silu", "hidden_act": "silu"}, "configuration setting .*act"),
    ],
)
def test_a_seed_model_whose_settings_have_changed_is_refused(
    tmp_path, pretrained_seed, file, change, message
):
    seed = shutil.copytree(pretrained_seed, tmp_path / "seed")
    changes = SEED_SHAPE | {
        "init": seed,
        "model.train": "biases",
        "model.layer_drop": 0,
        "rounds": 1,
        "data.dev": None,
    }
    recipe = tiny_recipe(tmp_path, **changes)
    train_until(0, recipe, out=tmp_path / "run")
    stored = json.loads((seed / file).read_text())
    (seed / file).write_text(json.dumps(stored | {key: change[key] for key in change if key in stored}))
    with pytest.raises(FedvoxError, match=f"init's {message}"):
        fedvox.train(recipe, out=tmp_path / "run")
    if file.startswith("preprocessor"):
        calls = Calls(recipe, {"init": pretrained_seed}, nodes=1)
        calls.configs[0]["seed"] = str(seed)
        with pytest.raises(FedvoxError, match="does not have the server's seed"):
            calls.train(tmp_path / "deployed")
    (seed / file).write_text(json.dumps(stored | {"transformers_version": "9.0"}, indent=8))
    assert fedvox.train(recipe, out=tmp_path / "run").privacy["finished"]
