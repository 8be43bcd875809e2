"""What a run counts, inherits and states."""

import json
import shutil

import pytest

import fedvox
from fedvox import FedvoxError
from fedvox.privacy.accounting.epsilon import epsilon_of, rounded_up
from fedvox.privacy.ledger import Spend
from tests.builders import CENTRAL, NOISELESS, small_manifest, tiny_recipe
from tests.running import contents


def epsilon(rounds, noise=1.0, sampling="poisson"):
    return epsilon_of([Spend(sampling, 4, 12, noise, rounds)], 1e-3, "rdp")


@pytest.fixture
def train(tmp_path):
    """Train one round of the tiny recipe, by default, in a folder of this name."""
    recipe = tiny_recipe(tmp_path, **{"rounds": 1, "data.dev": None, "privacy.population": 12})
    return lambda name, **overrides: fedvox.train(recipe, overrides, out=tmp_path / name)


@pytest.fixture
def others(tmp_path):
    return {"data.train": small_manifest(tmp_path / "others.jsonl", first=12)}


def test_the_statement_and_the_card_say_what_ran(train):
    run = train("run", rounds=4)
    stated = run.privacy
    assert [row["epsilon"] for row in run.metrics] == [0, epsilon(2), epsilon(4)]
    assert (stated["epsilon"], stated["delta"], stated["rounds"]) == (epsilon(4), 1e-3, 4)
    assert (stated["noise_multiplier"], stated["sampling_rate"], stated["secure"]) == (1, 1 / 3, True)
    assert (stated["sampling"], stated["adjacency"]) == ("poisson", "add or remove one speaker")
    spend = {"cohort": 4, "population": 12, "noise_multiplier": 1.0, "rounds": 4, "quantile_share": 0.0}
    assert stated["ledger"]["own"] == [{"kind": "poisson", "sampling": "poisson", **spend}]
    assert json.loads((run.path / "model/privacy.json").read_text()) == stated
    card = (run.path / "model/README.md").read_text()
    assert f"epsilon {rounded_up(epsilon(4))} at delta 0.001" in card
    for claim in (
        "one speaker, with all",
        "add or remove",
        "poisson",
        "RDP",
        "Trusted: The server",
        "dev set",
    ):
        assert claim in card


@pytest.mark.parametrize(("value", "shown"), [(7.991, "8"), (1.2301, "1.24"), (0.5, "0.5"), (0.0, "0")])
def test_epsilon_is_never_rounded_down(value, shown):
    assert rounded_up(value) == shown


def test_a_budget_is_met_and_never_passed(train):
    budget = {"privacy.epsilon": 2, "privacy.accountant": "pld"}
    run = train("run", rounds=2, **budget)
    assert 1.98 < run.epsilon <= 2
    before = contents(run.path)
    with pytest.raises(FedvoxError, match=r"8 rounds would spend \d.*needed a noise multiplier of \d"):
        train("run", rounds=8, **budget)
    assert contents(run.path) == before


def test_spend_is_carried_through_init_even_outside_its_run_folder(train, tmp_path):
    copied = shutil.copytree(train("first", rounds=2).path / "model", tmp_path / "copied")
    second = train("second", init=copied)
    assert [row["epsilon"] for row in second.metrics] == [epsilon(2), epsilon(3)]
    assert train("third", init=second.path).epsilon == epsilon(4)


def test_spend_is_carried_through_a_run_without_noise(train, others):
    tuned = train("tuned", init=train("first").path, **CENTRAL, **others)
    assert tuned.epsilon is None
    assert train("last", init=tuned.path).epsilon == epsilon(2)


def test_a_budget_includes_the_seeds_spend(train):
    seed = train("seed")
    with pytest.raises(FedvoxError, match="already spent epsilon"):
        train("over", init=seed.path, **{"privacy.epsilon": 0.9 * seed.epsilon})
    run = train("within", init=seed.path, **{"privacy.epsilon": 3})
    own = Spend("poisson", 4, 12, run.privacy["noise_multiplier"], 1)
    assert 2.97 < epsilon_of([Spend("poisson", 4, 12, 1.0, 1), own], 1e-3, "rdp") == run.epsilon <= 3


def test_disjoint_sets_the_seeds_spend_aside_for_one_run_only(train, others):
    seed = train("seed", **{"privacy.noise_seed": 1})
    disjoint = train("disjoint", init=seed.path, **{"privacy.disjoint": True}, **others)
    assert (disjoint.epsilon, disjoint.privacy["secure"]) == (epsilon(1), True)
    back = train("back", init=disjoint.path)
    assert (back.epsilon, back.privacy["secure"]) == (epsilon(3), False)


def test_disjoint_is_refused_where_it_is_known_to_be_false(train):
    with pytest.raises(FedvoxError, match=r"12 speakers .* not disjoint"):
        train("run", init=train("seed").path, **{"privacy.disjoint": True})


def test_repeatable_noise_is_not_secure_and_nor_is_what_builds_on_it(train):
    seed = train("seed", **{"privacy.noise_seed": 0})
    for run in (seed, train("run", init=seed.path)):
        assert not run.privacy["secure"]
        assert "NOT SECURE" in (run.path / "model/README.md").read_text()


def test_fixed_cohorts_are_accounted_as_replacing_a_speaker(train):
    run = train("fixed", **{"privacy.sampling": "fixed", "privacy.accountant": "pld"})
    assert run.epsilon == epsilon(1, sampling="fixed") > epsilon(1)
    assert (run.privacy["adjacency"], run.privacy["accountant"]) == ("replace one speaker", "rdp")
    assert json.loads((run.path / "private/diagnostics.json").read_text())["rounds"][0]["cohort"] == 4
    with pytest.raises(FedvoxError, match="no joint epsilon"):
        train("poisson", init=run.path)


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (CENTRAL, "no noise"),
        (NOISELESS, "no noise"),
        ({"privacy.sigma": 0}, "no noise"),
        ({"privacy.sigma": 1e-20}, "too small"),
        ({"privacy.noise_layers": ["blocks.0.*"]}, "chosen layers"),
    ],
)
def test_a_run_without_a_guarantee_says_so_and_cannot_seed_one_for_its_users(train, overrides, reason):
    run = train("run", **overrides)
    assert (run.epsilon, run.metrics[-1]["epsilon"], run.privacy["secure"]) == (None, None, False)
    assert "no privacy guarantee" in run.privacy["summary"] and reason in run.privacy["summary"]
    assert run.privacy["summary"] in (run.path / "model/README.md").read_text()
    with pytest.raises(FedvoxError, match="non-private seed"):
        train("next", init=run.path)


def test_a_seed_whose_spend_is_unknown_is_refused(train):
    seed = train("seed").path / "model"
    (seed / "privacy.json").write_text('{"format": 1}')
    with pytest.raises(FedvoxError, match=r"privacy\.json is damaged"):
        train("run", init=seed)
    (seed / "privacy.json").unlink()
    with pytest.raises(FedvoxError, match=r"privacy\.json is missing"):
        train("run", init=seed)
