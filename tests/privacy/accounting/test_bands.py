"""Correlated noise. The figures were computed apart from fedvox, with NumPy and dp-accounting 0.6.0."""

import json
import shutil

import numpy as np
import pytest
import torch
from scipy.linalg import toeplitz

import fedvox
from fedvox import FedvoxError
from fedvox.federated.client import Client
from fedvox.privacy.accounting.bands import best_coefficients, error
from fedvox.privacy.mechanism import release as mechanism
from tests.builders import small_manifest, tiny_recipe
from tests.deploy.helpers import ResidentCalls
from tests.running import contents, public, train_until, weights

SETTING = {"population": 1500, "delta": 1e-4}
BANDED = {"privacy.bands": 3, "cohort": 2, "rounds": 7, "data.dev": None, "privacy.population": 12}


@pytest.mark.parametrize(
    ("bands", "rounds", "expected"),
    [(2, 40, (1, 0.6901)), (4, 40, (1, 0.6303, 0.5127, 0.4296)), (2, 200, (1, 0.8057))],
)
def test_the_best_coefficients(bands, rounds, expected):
    assert best_coefficients(bands, rounds) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(
    ("rounds", "cohort", "epsilon", "bands", "errors", "if_cohorts_are_known"),
    [
        (40, 100, 8, 10, (2.76, 1.98, 1.96), 91.8),
        (40, 100, 2, 2, (5.13, 4.83, 6.26), 35.5),
        (40, 700, 8, 2, (7.99, 7.76, None), 19.1),
    ],
)
def test_the_errors_at_equal_epsilon(rounds, cohort, epsilon, bands, errors, if_cohorts_are_known):
    def planned(count, size=cohort):
        budget = fedvox.privacy.noise(epsilon=epsilon, cohort=size, rounds=rounds, bands=count, **SETTING)
        return budget, budget.noise_multiplier * error(best_coefficients(count, rounds), rounds)

    independent, banded = planned(1), planned(bands)
    assert (independent[1], banded[1]) == pytest.approx(errors[:2], rel=0.007)
    assert independent[0].epsilon_without_sampling == pytest.approx(if_cohorts_are_known, rel=0.015)
    if errors[2]:
        unsampled, its_error = planned(1500 // cohort)
        # The reference counts that a user's third round has only 10 of its 15 bands left. The ledger does
        # not.
        c = np.array(best_coefficients(15, 40))
        exact = ((2 * c @ c + c[:10] @ c[:10]) / (3 * c @ c)) ** 0.5
        assert exact * its_error == pytest.approx(errors[2], rel=0.007)
        assert unsampled.epsilon_without_sampling == unsampled.epsilon


def test_as_many_bands_as_rounds_without_sampling_are_one_gaussian_release():
    budget = fedvox.privacy.epsilon(noise_multiplier=0.543075, cohort=100, rounds=15, bands=15, **SETTING)
    assert budget.epsilon == pytest.approx(8, rel=2e-3)
    one_more = fedvox.privacy.epsilon(
        noise_multiplier=0.543075 * 2**0.5, cohort=100, rounds=16, bands=15, **SETTING
    )
    assert one_more.epsilon == pytest.approx(8, rel=2e-3)


def test_auto_picks_the_least_error():
    assert fedvox.privacy.noise(epsilon=8, cohort=700, rounds=40, bands="auto", **SETTING).bands == 2
    assert fedvox.privacy.noise(epsilon=8, cohort=800, rounds=40, bands="auto", **SETTING).bands == 1


@pytest.mark.parametrize(
    "changes", [{}, {"privacy.quantile": 0.9, "privacy.quantile_rate": 0.5}], ids=["fixed", "adaptive"]
)
def test_the_noise_that_a_resumed_run_adds_has_the_covariance_of_its_coefficients(
    tmp_path, monkeypatch, changes
):
    noise, release = {}, mechanism.Mechanism.release

    def watched(self, summed):
        before, clip = summed.total.clone(), self.clip
        mean = release(self, summed)
        noise[summed.terms.number] = ((2 * mean - before) / clip).numpy()
        return mean

    monkeypatch.setattr(mechanism.Mechanism, "release", watched)
    recipe = tiny_recipe(tmp_path, **BANDED, **changes)
    train_until(4, recipe, out=tmp_path / "run")
    (entry,) = fedvox.train(recipe, out=tmp_path / "run").privacy["ledger"]["own"]
    c = np.array(entry["coefficients"])
    assert entry["kind"] == "cyclic" and c.tolist() == list(best_coefficients(3, 7))
    deviation = 0.25 * 2 * np.linalg.norm(c) / (1 - entry["quantile_share"]) ** 0.5
    inverse = np.linalg.inv(np.tril(toeplitz(np.pad(c, (0, 4)))))
    measured = np.cov(np.stack([noise[number] for number in range(7)]) / deviation)
    np.testing.assert_allclose(measured, inverse @ inverse.T, atol=0.07)


def test_a_run_resumes_exactly_from_private_state_and_a_users_rounds_are_a_band_apart(tmp_path, monkeypatch):
    rounds, update = {}, Client.update

    def noted(self, user, server, number, **options):
        rounds.setdefault(user, set()).add(number)
        return update(self, user, server, number, **options)

    monkeypatch.setattr(Client, "update", noted)
    recipe, whole = tiny_recipe(tmp_path, **BANDED | {"cohort": 4}), tmp_path / "whole"
    train_until(0, recipe, out=whole)
    broken = shutil.copytree(whole, tmp_path / "broken")
    for number in (3, 4):
        train_until(number, recipe, out=broken)
    run = fedvox.train(recipe, out=broken)
    assert public(fedvox.train(recipe, out=whole).path) == public(broken)
    assert [name for name, content in contents(broken).items() if b"past_noise" in content] == [
        "private/checkpoint.safetensors"
    ]
    # Nothing is sampled at this cohort, so each user is in every third round.
    assert len(rounds) == 12 and all(each == set(range(min(each), 7, 3)) for each in rounds.values())
    gaussian = fedvox.privacy.epsilon(
        noise_multiplier=1, cohort=1, population=1, rounds=3, delta=1e-3, accountant="rdp"
    )
    assert run.epsilon == run.privacy["epsilon_without_sampling"] == gaussian.epsilon
    plan = fedvox.plan(epsilon=run.epsilon, run=broken, cohorts=[4])
    assert plan.bands == 3 and plan.rows[0].pld_population == 12 and "Epsilon without sampling" in str(plan)


@pytest.mark.slow
def test_resident_nodes_take_turns_as_simulation_does_and_learn_what_auto_chose(tmp_path):
    users = small_manifest(tmp_path / "users.jsonl")
    changes = {"data.train": users, "privacy.noise_seed": 1, "privacy.sigma": None, "privacy.epsilon": 30}
    recipe = tiny_recipe(
        tmp_path,
        **BANDED
        | changes
        | {"privacy.bands": "auto", "cohort": 4, "server.optimizer": "sgd", "server.lr": 1},
    )
    simulated = fedvox.train(recipe, out=tmp_path / "simulated")
    with ResidentCalls(recipe) as calls:
        deployed = calls.train(tmp_path / "deployed")
    assert json.dumps(deployed.privacy["ledger"]) == json.dumps(simulated.privacy["ledger"])
    assert calls.recipe.privacy.bands == simulated.privacy["bands"] > 1
    torch.testing.assert_close(weights(deployed.path), weights(simulated.path), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cohort": 5}, "at most 2 bands"),
        ({"privacy.sampling": "fixed"}, "privacy.sampling=poisson"),
        ({"privacy.sigma": 0}, "needs noise"),
        ({"privacy.bands": "auto"}, "needs privacy.epsilon"),
        ({"privacy.bands": 0}, "privacy.bands"),
    ],
)
def test_what_the_accounting_does_not_cover_is_refused(tmp_path, changes, message):
    with pytest.raises(FedvoxError, match=message):
        fedvox.train(tiny_recipe(tmp_path, **BANDED), changes, out=tmp_path / "run")
