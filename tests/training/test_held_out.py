"""A private score from users who never train."""

import json
from itertools import product

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent
from dp_accounting.rdp import RdpAccountant

import fedvox
from fedvox import FedvoxError
from fedvox.evaluation.held_out import Counts, bounded_sum, estimate
from fedvox.privacy.held_out import split_users
from fedvox.training import held_out
from tests.builders import CENTRAL, read_rows, tiny_recipe, write_rows
from tests.running import weights

HALF = {"data.held_out": 0.5, "data.dev": None, "rounds": 2, "privacy.population": 12}


def rows_by_part(folder):
    rows = read_rows(folder / "train.jsonl")
    _, chosen = split_users([row["speaker"] for row in rows], 0.5)
    return ([row for row in rows if (row["speaker"] in chosen) == wanted] for wanted in (False, True))


def test_a_users_part_depends_on_their_id_alone():
    users = [f"speaker {number}" for number in range(4000)]
    _, chosen = split_users(users, 0.2)
    assert len(chosen) == pytest.approx(800, abs=80)
    assert split_users(users[1::2][::-1], 0.2)[1] == [user for user in users[1::2] if user in chosen][::-1]


def test_no_speaker_moves_the_sum_by_more_than_one():
    for words in (1, 7, 10, 11, 5000):
        for before, after in product({0, 1, words // 2, words, 9 * words}, repeat=2):
            seed, trained = ({"a": Counts(errors, errors, words)} for errors in (before, after))
            assert np.linalg.norm(bounded_sum(seed, trained)) <= 1


@pytest.mark.parametrize(("speakers", "deviation"), [(20, 0), (40, 0.6), (400, 0.6)])
def test_the_interval_allows_for_the_noise_and_for_the_sample(speakers, deviation):
    rng, held = np.random.default_rng(0), []
    for _ in range(200):
        rates = rng.beta(3, 6, speakers)  # The mean is a third, and the trained model's is a sixth.
        seed, trained = (
            {str(n): Counts(errors, errors, 12) for n, errors in enumerate(rng.binomial(12, gain * rates))}
            for gain in (1, 0.5)
        )
        low, high = estimate(bounded_sum(seed, trained) + rng.normal(0, deviation, 5), deviation)["interval"]
        held.append(low <= -100 / 6 <= high)
    assert 0.92 <= np.mean(held) < 1


def test_held_out_users_never_train_and_cost_the_others_nothing(tmp_path):
    recipe = tiny_recipe(tmp_path, **HALF, **{"privacy.noise_seed": 1})
    training, scored = rows_by_part(tmp_path)
    run = fedvox.train(recipe, out=tmp_path / "run")
    changes = {"data.held_out": 0, "data.train": write_rows(tmp_path / "training.jsonl", training)}
    without = fedvox.train(recipe, changes, out=tmp_path / "without")
    assert weights(run.path).equal(weights(without.path)) and run.epsilon == without.epsilon
    stated = run.privacy["held_out"]
    reference = RdpAccountant().compose(GaussianDpEvent(stated["noise_multiplier"])).get_epsilon(1e-3)
    assert 0.99 * run.epsilon < stated["epsilon"] == pytest.approx(reference, rel=1e-3)
    exact = json.loads((run.path / "private/held_out.json").read_text())
    assert exact["wer"] == fedvox.evaluate(run.path, write_rows(tmp_path / "scored.jsonl", scored)).wer
    assert "held-out speakers" in run.verdict and run.verdict in (run.path / "report.html").read_text()
    with pytest.raises(FedvoxError, match="cannot be extended"):
        fedvox.train(recipe, {"rounds": 3}, out=tmp_path / "run")


def test_the_seed_and_the_trained_model_are_compared_under_the_stated_noise(tmp_path, monkeypatch):
    recipe, noised, layers = tiny_recipe(tmp_path, **HALF | {"data.held_out": 0.8}), [], []
    add_noise = held_out.add_noise

    def count(model, *_):
        layers.append(model.output.bias.detach().clone())
        return Counts(*[9 if layers[-1].equal(layers[0]) else 1] * 2, 10)

    monkeypatch.setattr(held_out, "_count", count)
    monkeypatch.setattr(held_out, "add_noise", lambda *given: noised.append(given[1]) or add_noise(*given))
    run = fedvox.train(recipe, out=tmp_path / "private")
    assert noised == [run.privacy["held_out"]["noise_multiplier"]]
    exact = fedvox.train(recipe, {"privacy.sigma": 0}, out=tmp_path / "exact")
    assert exact.verdict.startswith("Better than the model before training")
    assert "bounded WER is 10.0 against 90.0" in exact.verdict


def test_what_cannot_be_scored_is_refused_before_training(tmp_path):
    recipe = tiny_recipe(tmp_path, **HALF)
    training, scored = rows_by_part(tmp_path)
    blank = training + [row | {"text": "", "untranscribed": True} for row in scored]
    for changes, message in [
        (CENTRAL, "needs a federated recipe"),
        ({"data.held_out": 0.9999}, "Every speaker"),
        ({"data.train": write_rows(tmp_path / "blank.jsonl", blank)}, "a transcript that a person wrote"),
    ]:
        with pytest.raises(FedvoxError, match=message):
            fedvox.train(recipe, changes, out=tmp_path / "run")
