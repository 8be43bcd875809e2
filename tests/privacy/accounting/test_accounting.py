import csv
import math
import tracemalloc
from dataclasses import replace
from pathlib import Path

import dp_accounting as dp
import pytest
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr

from fedvox.errors import FedvoxError
from fedvox.privacy.accounting.epsilon import accountant_used, calibrate, check_delta, epsilon_of
from fedvox.privacy.ledger import Spend

PAPER = list(
    csv.DictReader((Path(__file__).parents[2] / "reference/paper-epsilon.csv").read_text().splitlines())
)
WORDS = Spend("poisson", 200, 1450, 1.03, 100)


def exact_gaussian_epsilon(z, rounds, delta):
    """Without sampling, rounds compose to one Gaussian mechanism, whose delta has a closed form."""
    mu = math.sqrt(rounds) / z
    return brentq(lambda e: ndtr(mu / 2 - e / mu) - math.exp(e + log_ndtr(-mu / 2 - e / mu)) - delta, 0, 1e9)


def poisson_event(spend):
    one = dp.PoissonSampledDpEvent(
        spend.cohort / spend.population, dp.GaussianDpEvent(spend.noise_multiplier)
    )
    return dp.SelfComposedDpEvent(one, spend.rounds)


@pytest.mark.parametrize("row", PAPER, ids=lambda row: row["paper_epsilon"])
def test_the_papers_table(row):
    cohort = int(row["cohort"])
    spends = [
        Spend("poisson", cohort, int(row["population"]), float(row["sigma"]) * cohort, int(row["rounds"]))
    ]
    rdp, pld = (epsilon_of(spends, float(row["delta"]), accountant) for accountant in ("rdp", "pld"))
    assert rdp == pytest.approx(float(row["paper_epsilon"]), rel=0.06)
    assert rdp == pytest.approx(float(row["rdp_epsilon"]), rel=5e-4)
    assert pld == pytest.approx(float(row["pld_epsilon"] or row["rdp_epsilon"]), rel=2e-3)
    assert accountant_used(spends, "pld", float(row["delta"])) == ("pld" if row["pld_epsilon"] else "rdp")


@pytest.mark.parametrize("delta", [1e-3, 1e-9])
@pytest.mark.parametrize(
    ("z", "rounds"), [(0.1, 1), (0.1, 50), (0.3, 3), (0.5, 2000), (2, 10), (300, 1), (50, 10**4)]
)
def test_pld_is_just_above_the_exact_epsilon(z, rounds, delta):
    exact = exact_gaussian_epsilon(z, rounds, delta)
    assert exact <= epsilon_of([Spend("poisson", 5, 5, z, rounds)], delta, "pld") <= 1.005 * exact


@pytest.mark.parametrize(
    ("z", "rounds", "delta"), [(1e-3, 1, 1e-5), (0.1, 2000, 1e-5), (100, 10**9, 1e-5), (1, 10, 1e-30)]
)
def test_past_the_limits_of_pld_rdp_still_bounds_epsilon(z, rounds, delta):
    spends = [Spend("poisson", 5, 5, z, rounds)]
    exact = exact_gaussian_epsilon(z, rounds, delta)
    assert exact <= epsilon_of(spends, delta, "pld") <= 1.15 * exact
    assert accountant_used(spends, "pld", delta) == "rdp"


@pytest.mark.parametrize(
    ("z", "cohort"), [(1e-11, 30), (3e-3, 30), (0.05, 1), (0.1, 30), (0.2, 999), (0.5, 1000)]
)
def test_little_noise_takes_little_memory(z, cohort):
    tracemalloc.start()
    try:
        epsilon = epsilon_of([Spend("poisson", cohort, 1000, z, 2000)], 1e-9, "pld")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.5 / z**2 < epsilon < math.inf
    assert peak < 50e6


def test_different_rounds_compose_as_in_the_library():
    spends = [replace(WORDS, rounds=40), Spend("poisson", 50, 2000, 0.8, 300), replace(WORDS, rounds=60)]
    event = dp.ComposedDpEvent([poisson_event(spend) for spend in spends])
    pld = dp.pld.PLDAccountant(value_discretization_interval=2e-3).compose(event).get_epsilon(1e-5)
    assert epsilon_of(spends, 1e-5, "pld") == pytest.approx(pld, rel=2e-3)
    assert epsilon_of(spends, 1e-5, "rdp") == pytest.approx(
        dp.rdp.RdpAccountant().compose(event).get_epsilon(1e-5)
    )


@pytest.mark.parametrize(("z", "cohort", "rounds"), [(0.4, 1, 10), (0.9, 500, 3), (3, 10, 100), (30, 10, 5)])
def test_the_search_over_orders_finds_the_best_of_all(z, cohort, rounds):
    spend = Spend("poisson", cohort, 1000, z, rounds)
    expected = dp.rdp.RdpAccountant().compose(poisson_event(spend)).get_epsilon(1e-6)
    assert epsilon_of([spend], 1e-6, "rdp") == pytest.approx(expected)


def test_fixed_cohorts_count_half_the_noise_under_replacement():
    spends = [Spend("fixed", 200, 1450, 3.0, 100)]
    library = dp.rdp.RdpAccountant(neighboring_relation=dp.NeighboringRelation.REPLACE_ONE)
    library.compose(dp.SampledWithoutReplacementDpEvent(1450, 200, dp.GaussianDpEvent(1.5)), 100)
    assert epsilon_of(spends, 1e-5, "pld") == pytest.approx(library.get_epsilon(1e-5))
    assert accountant_used(spends, "pld") == "rdp"


@pytest.mark.parametrize("accountant", ["pld", "rdp"])
@pytest.mark.parametrize("sampling", ["poisson", "fixed"])
def test_the_ends_of_the_range(accountant, sampling):
    def epsilon(**change):
        return epsilon_of([replace(WORDS, sampling=sampling, **change)], 1e-5, accountant)

    assert epsilon_of([], 1e-5, accountant) == epsilon(rounds=0, noise_multiplier=0) == 0
    assert epsilon(noise_multiplier=0) == epsilon(noise_multiplier=1e-300) == math.inf
    assert epsilon(noise_multiplier=1e300) < 0.05


def test_one_round_without_noise_voids_the_rest():
    assert epsilon_of([WORDS, replace(WORDS, noise_multiplier=0, rounds=1)], 1e-5, "pld") == math.inf


def test_the_two_adjacencies_do_not_compose():
    with pytest.raises(FedvoxError, match="no joint epsilon"):
        epsilon_of([WORDS, replace(WORDS, sampling="fixed")], 1e-5, "rdp")


def test_orders_that_the_library_cannot_compute_are_skipped_quietly(caplog):
    assert epsilon_of([Spend("poisson", 1, 2, 2.0, 5000)], 1e-5, "rdp") < math.inf
    assert not caplog.records


@pytest.mark.parametrize("target", [0.2, 8, 1e6])
@pytest.mark.parametrize(
    ("accountant", "sampling"), [("pld", "poisson"), ("rdp", "poisson"), ("pld", "fixed")]
)
def test_calibration_lands_just_under_the_target(target, accountant, sampling):
    z = calibrate(target, 1e-4, accountant, Spend(sampling, 200, 1450, 0, 100))
    assert 0.995 * target <= epsilon_of([Spend(sampling, 200, 1450, z, 100)], 1e-4, accountant) <= target


def test_calibration_leaves_room_for_what_was_inherited():
    run = Spend("poisson", 100, 1450, 0, 50), [WORDS]
    z = calibrate(9, 1e-4, "pld", *run)
    assert 8.955 <= epsilon_of([WORDS, Spend("poisson", 100, 1450, z, 50)], 1e-4, "pld") <= 9
    with pytest.raises(FedvoxError, match=r"already spent epsilon 7\.99"):
        calibrate(7, 1e-4, "pld", *run)


def test_a_target_below_what_the_accountant_can_certify_is_refused():
    with pytest.raises(FedvoxError, match="No noise reaches"):
        calibrate(1e-4, 1e-9, "rdp", Spend("poisson", 10, 100, 0, 10))


def test_delta_must_be_below_one_over_the_population():
    check_delta(0.00099, 1000)
    for delta in (0.001, 0, math.nan):
        with pytest.raises(FedvoxError, match=r"below 1/population.*0\.0001 or less"):
            check_delta(delta, 1000)
