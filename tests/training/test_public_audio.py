"""data.public, server.lr=auto and cohort=all, through the public interface and for every model family."""

import json

import pytest
import torch
from scipy.stats import norm

import fedvox
from fedvox import FedvoxError
from fedvox.runs.checkpoint import load_checkpoint
from fedvox.runs.folder import RunFolder
from tests.builders import CENTRAL, NOISELESS, read_rows, small_manifest, tiny_recipe, write_rows
from tests.deploy.helpers import Calls
from tests.pretrained import SEED_SHAPE, SEEDS
from tests.running import contents, train_until, weights

pytestmark = pytest.mark.slow

AUTO = {"server.lr": "auto", "cohort": "all", "rounds": 2, "evaluate_every": 1, "privacy.noise_seed": 1}
AUTO |= {"client.steps": 1, "client.lr": 1, "client.batch_seconds": 9, "privacy.sigma": 0.05}
AUTO |= {"augment.packing": 0.7, "baseline.epochs": 1}


def recipe_with_public(folder, **changes):
    public = small_manifest(folder / "public.jsonl", speakers=3, first=20)
    return tiny_recipe(folder, **AUTO | {"data.public": public} | changes)


@pytest.fixture(scope="module", params=SEEDS)
def trained(request, tmp_path_factory):
    """A recipe and its finished run. The pretrained models have LoRA."""
    folder, changes = tmp_path_factory.mktemp("public"), {}
    if request.param != "transformer":
        seed = SEEDS[request.param](folder / "seed")
        changes = SEED_SHAPE | {"init": seed, "model.train": "lora:1,encoder:50%"}
    recipe = recipe_with_public(folder, **changes)
    return recipe, fedvox.train(recipe, out=folder / "run")


def calibration(run):
    return load_checkpoint(RunFolder(run.path)).spec.calibration


def test_the_baseline_is_a_model_like_any_other_and_the_run_is_compared_with_it(trained):
    recipe, run = trained
    dev, evaluation = recipe.with_name("dev.jsonl"), run.evaluation
    baseline = fedvox.evaluate(run.path / "baseline", dev)
    assert (baseline.wer, baseline.cer) == (evaluation["public_wer"], run.metrics[0]["cer"])
    assert evaluation["against_public"]["difference"] == pytest.approx(run.wer - baseline.wer)
    assert "the baseline" in run.verdict and "Baseline's dev WER" in (run.path / "report.html").read_text()
    assert json.loads((run.path / "baseline/privacy.json").read_text())["epsilon"] is None
    assert any("data.public" in each for each in run.privacy["not_covered"])
    if (seed := recipe.with_name("seed")).exists():
        assert evaluation["against"]["wer"] == fedvox.evaluate(seed, dev).wer


def test_no_user_reaches_the_calibration_or_the_baseline(trained, tmp_path):
    recipe, run = trained
    others = {
        "data.train": small_manifest(tmp_path / "others.jsonl", first=40),
        "data.dev": None,
        "rounds": 1,
    }
    other = fedvox.train(recipe, others, out=tmp_path / "run")
    assert calibration(other) == calibration(run)
    ours, theirs = (contents(each.path / "baseline")["model.safetensors"] for each in (run, other))
    assert ours == theirs != contents(run.path / "model")["model.safetensors"]


def test_a_resume_gives_the_same_model_and_refuses_other_public_speakers(trained, tmp_path):
    recipe, run = trained
    train_until(1, recipe, out=tmp_path / "run")
    other = {"data.public": small_manifest(tmp_path / "other.jsonl", speakers=3, first=30)}
    with pytest.raises(FedvoxError, match=r"of data\.public changed"):
        fedvox.train(recipe, other, out=tmp_path / "run")
    assert weights(fedvox.train(recipe, out=tmp_path / "run").path).equal(weights(run.path))


def test_nodes_get_the_scales_and_give_the_model_of_simulation(trained, tmp_path):
    recipe, run = trained
    deployed = Calls(recipe, {"privacy.population": 12}, nodes=2).train(tmp_path / "deployed")
    torch.testing.assert_close(weights(deployed.path), weights(run.path), rtol=1e-3, atol=1e-4)


def test_whispers_decoder_is_damped_in_the_rounds_and_not_in_the_baseline(tmp_path, monkeypatch):
    seed = SEED_SHAPE | {"init": SEEDS["whisper"](tmp_path / "seed"), "model.train": "lora:1,encoder:50%"}
    recipe = recipe_with_public(tmp_path, rounds=1, **seed)
    damped = calibration(fedvox.train(recipe, out=tmp_path / "damped")).scales
    monkeypatch.setattr("fedvox.models.whisper.model._DECODER_DAMPING", 1)
    plain = calibration(fedvox.train(recipe, out=tmp_path / "plain")).scales
    ratios = {("decoder" in name, round(damped[name] / scale, 6)) for name, scale in plain.items() if scale}
    assert ratios == {(True, 0.4), (False, 1)}


def test_two_workers_begin_at_the_baseline_too(tmp_path):
    recipe = recipe_with_public(tmp_path)
    one, two = (fedvox.train(recipe, {"workers": n}, out=tmp_path / str(n)) for n in (1, 2))
    torch.testing.assert_close(weights(two.path), weights(one.path), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("changes", [NOISELESS, CENTRAL, {"privacy.sigma": 0.001}])
def test_without_public_speakers_synthetic_speech_gives_a_rate_that_learns(tmp_path, changes):
    still = dict.fromkeys(
        ["model.dropout", "model.layer_drop", "augment.time_masks", "augment.frequency_masks"], 0
    )
    recipe = tiny_recipe(tmp_path, **AUTO | still | {"rounds": 4, "data.dev": None} | changes)
    run = fedvox.train(recipe, out=tmp_path / "run")
    losses = [each["loss"] for each in json.loads(RunFolder(run.path).diagnostics.read_text())["rounds"]]
    assert losses[-1] < 0.7 * losses[0] and not (run.path / "baseline").exists()


@pytest.mark.parametrize("manifest", ["train.jsonl", "dev.jsonl"])
def test_a_public_speaker_may_be_neither_a_user_nor_in_dev(tmp_path, manifest):
    recipe = recipe_with_public(tmp_path)
    write_rows(
        tmp_path / "public.jsonl", read_rows(tmp_path / "public.jsonl") + read_rows(tmp_path / manifest)[:1]
    )
    with pytest.raises(FedvoxError, match="neither users nor dev"):
        fedvox.train(recipe, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_public_speaker_cannot_be_protected_later_and_a_protected_one_cannot_become_public(tmp_path):
    recipe = recipe_with_public(tmp_path, rounds=1)
    run = fedvox.train(recipe, out=tmp_path / "first")
    for init in (run.path, run.path / "baseline"):
        as_users = {"init": init, "data.train": tmp_path / "public.jsonl", "data.public": None}
        with pytest.raises(FedvoxError, match="epsilon would not cover them"):
            fedvox.train(recipe, as_users, out=tmp_path / "second")
    new_users = small_manifest(tmp_path / "new.jsonl", first=40)
    as_public = {"init": run.path, "data.train": new_users, "data.public": tmp_path / "train.jsonl"}
    with pytest.raises(FedvoxError, match="an earlier model's private data"):
        fedvox.train(recipe, as_public, out=tmp_path / "second")
    from_baseline = fedvox.train(recipe, {"init": run.path / "baseline"}, out=tmp_path / "third")
    assert from_baseline.epsilon == run.epsilon  # The baseline has spent nothing.


@pytest.mark.parametrize(("speakers", "population"), [(3, 5), (12, None)])
def test_with_cohort_all_everyone_trains_and_epsilon_is_that_of_one_gaussian(tmp_path, speakers, population):
    users = small_manifest(tmp_path / "users.jsonl", speakers=speakers)
    changes = {"cohort": "all", "data.train": users, "data.dev": None, "evaluate_every": 1}
    changes |= {"privacy.epsilon": 8, "privacy.accountant": "pld", "privacy.population": population}
    run = fedvox.train(tiny_recipe(tmp_path), changes, out=tmp_path / "run")
    rounds = json.loads(RunFolder(run.path).diagnostics.read_text())["rounds"]
    assert [each["cohort"] for each in rounds] == [speakers] * 4
    counted = sum(count["noise_multiplier"] ** -2 for count in run.privacy["ledger"].get("counts", ()))
    mu, epsilon = (4 / run.privacy["noise_multiplier"] ** 2 + counted) ** 0.5, run.epsilon
    assert run.privacy["sampling_rate"] == 1
    assert counted / mu**2 == pytest.approx(0 if population else 0.01, rel=0.02)
    delta = norm.cdf(mu / 2 - epsilon / mu) - torch.e**epsilon * norm.cdf(-mu / 2 - epsilon / mu)
    assert delta == pytest.approx(1e-3, rel=1e-6) and delta <= 1e-3 and 7.96 < epsilon <= 8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cohort": "every"}, r"cohort is 'every': it should be a valid integer[^.]*, or 'all'\.$"),
        ({"server.lr": "fast"}, r"server\.lr is 'fast': it should be a valid number[^.]*, or 'auto'\.$"),
        (CENTRAL | {"cohort": "all"}, "batches of a step"),
    ],
)
def test_a_wrong_word_for_a_number_is_explained(tmp_path, changes, message):
    with pytest.raises(FedvoxError, match=message):
        fedvox.dry_run(tiny_recipe(tmp_path), changes)
