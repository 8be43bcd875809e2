import json
import math
import pkgutil

import pytest

from fedvox import privacy
from fedvox.errors import FedvoxError
from fedvox.privacy.ledger import Ledger, Spend
from fedvox.reports.planning import plan

WORDS = {"cohort": 200, "population": 1450, "rounds": 100, "delta": 1e-4}
SPEND = Spend("poisson", 200, 1450, 1.03, 100)


def finished_run(folder, **changes):
    record = WORDS | {
        "format": 1,
        "epsilon": 7.995,
        "noise_multiplier": 1.03,
        "sigma": 1.03 / 200,
        "sampling": "poisson",
        "sampling_rate": 200 / 1450,
        "clip": 0.01,
        "accountant": "pld",
        "secure": True,
        "parameters": 222_000,
        "finished": True,
        "ledger": Ledger(own=(SPEND,)).to_json(),
    }
    (folder / "privacy.json").write_text(json.dumps(record | changes))
    return folder


def test_no_module_hides_the_functions_of_the_same_name():
    assert not {module.name for module in pkgutil.iter_modules(privacy.__path__)} & set(privacy.__all__)


@pytest.mark.parametrize(
    ("epsilon", "sigma", "cohort", "rounds", "users"),
    [
        (7.2, 3e-6, 204_800, 2034, 69.5e6),
        (4.5, 1e-5, 204_800, 2006, 6.95e6),
        (6.5, 3e-5, 51_200, 2006, 1.74e6),
    ],
)
def test_a_plan_reproduces_the_papers_extrapolations(epsilon, sigma, cohort, rounds, users):
    result = plan(
        epsilon=epsilon,
        sigma=sigma,
        cohort=1024,
        population=34_753,
        rounds=rounds,
        delta=1e-9,
        cohorts=[1024, cohort],
    )
    trained, extrapolated = result.rows
    assert result.trained.epsilon > 1e6
    assert (trained.rdp_population, trained.pld_population) == (None, None)
    assert extrapolated.rdp_population == pytest.approx(users, rel=0.015)
    assert 0.03 < extrapolated.pld_saving < 0.3
    assert "unreachable" in str(result)


@pytest.mark.parametrize(
    ("accountant", "sampling"), [("pld", "poisson"), ("rdp", "poisson"), ("rdp", "fixed")]
)
def test_one_user_fewer_misses_the_target(accountant, sampling):
    run = {
        "sigma": 0.1,
        "cohort": 20,
        "rounds": 50,
        "delta": 1e-5,
        "accountant": accountant,
        "sampling": sampling,
    }
    users = privacy.population(epsilon=4, **run).population
    assert privacy.epsilon(population=users, **run).epsilon <= 4
    assert privacy.epsilon(population=users - 1, **run).epsilon > 4


def test_with_enough_noise_the_cohort_is_population_enough():
    assert (
        privacy.population(epsilon=8, noise_multiplier=50, cohort=20, rounds=10, delta=1e-5).population == 20
    )


def test_noise_inverts_the_papers_epsilon():
    budget = privacy.noise(epsilon=6.175, cohort=51_200, population=1_737_650, rounds=2006, delta=1e-9)
    assert (budget.sigma, budget.noise_multiplier) == pytest.approx((3e-5, 1.536), rel=5e-3)


def test_a_large_delta_is_flagged():
    assert not privacy.epsilon(sigma=0.01, **WORDS).delta_too_large
    assert privacy.epsilon(sigma=0.01, **WORDS | {"population": 10_000}).delta_too_large


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "Give the noise once"),
        ({"sigma": 1, "noise_multiplier": 1}, "Give the noise once"),
        ({"sigma": -1}, "sigma must be"),
        ({"sigma": math.nan}, "sigma must be"),
        ({"sigma": 1.0, "cohort": 10**400}, "cohort must be"),
        ({"sigma": 1, "delta": 0}, "delta must be"),
        ({"sigma": 1, "accountant": "moments"}, "pld or rdp"),
    ],
)
def test_bad_settings_are_explained(given, message):
    with pytest.raises(FedvoxError, match=message):
        privacy.epsilon(**WORDS | given)


def test_a_plan_from_a_run_shows_both_epsilons_in_table_and_picture(tmp_path):
    result = plan(epsilon=2, run=finished_run(tmp_path), delta=1e-6, out=tmp_path / "new/plan.svg")
    assert result.upload_bytes == 888_000
    assert [row.cohort for row in result.rows] == [200, 400, 1000, 2000, 4000]
    row = result.rows[1]
    at_scale = privacy.epsilon(
        sigma=1.03 / 200, cohort=400, population=row.pld_population, rounds=100, delta=1e-6
    )
    assert at_scale.epsilon == pytest.approx(2, rel=1e-3)
    for text in (str(result), (tmp_path / "new/plan.svg").read_text()):
        assert "Trained: epsilon 7.995 at delta 0.0001" in text
        assert "Extrapolated, not trained: epsilon 2 at delta 1e-06" in text


def test_a_plan_flags_what_weakens_it(tmp_path):
    run = finished_run(tmp_path, secure=False, ledger=Ledger((SPEND,), (SPEND,)).to_json())
    result = plan(epsilon=2, run=run, cohorts=[20_000, 2000], accountant="rdp")
    assert [row.delta_too_large for row in result.rows] == [False, True]
    both_runs = privacy.epsilon(noise_multiplier=1.03, accountant="rdp", **WORDS | {"rounds": 200})
    assert result.trained.epsilon == both_runs.epsilon
    for caveat in ("* 20,000", "not below 1/population", "starting model", "not a secure guarantee"):
        assert caveat in str(result)


def test_a_plan_with_nothing_reachable_is_still_drawn(tmp_path):
    plan(epsilon=1, sigma=1e-9, cohorts=[200], out=tmp_path / "plan.svg", **WORDS)
    assert "Target unreachable" in (tmp_path / "plan.svg").read_text()


@pytest.mark.parametrize(
    ("record", "given", "message"),
    [
        ({"finished": False}, {}, "has not finished"),
        ({"epsilon": None}, {}, "no privacy guarantee"),
        ({"sigma": "much"}, {}, "damaged at 'sigma'"),
        ({"format": 2}, {}, "Upgrade fedvox"),
        ({}, {"run": "nowhere"}, "has no privacy.json"),
        ({}, {"rounds": 5}, "supplies its own"),
        ({}, {"run": None, "sigma": 0.01}, "starts from a run that was trained"),
        ({}, {"run": None, "sigma": 0, **WORDS}, "Without noise"),
        ({}, {"epsilon": math.inf}, "target epsilon"),
        ({}, {"cohorts": [0]}, "Each cohort"),
        ({}, {"cohorts": range(1, 22)}, "at most 20"),
        ({}, {"out": "plan.doc"}, "ends in .png"),
    ],
)
def test_a_plan_that_cannot_be_made_is_explained(tmp_path, record, given, message):
    with pytest.raises(FedvoxError, match=message):
        plan(**{"epsilon": 2, "run": finished_run(tmp_path, **record)} | given)
