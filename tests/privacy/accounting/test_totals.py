"""The rule by which a person's runs add up, against accountants that share no code with it."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

from fedvox.privacy.accounting.totals import Cost, epsilon_left, largest_total, over_limit
from fedvox.privacy.ledger import Spend

DELTA = 1e-4


def run(noise, rounds=20, cohort=100, sampling="poisson"):
    return Cost((Spend(sampling, cohort, 100, noise, rounds, everyone=cohort == 100),))


def everyone_in(costs):
    return np.ones((len(costs), 1), bool)


def total(*costs):
    return largest_total(costs, everyone_in(costs), DELTA)[0]


def gaussian_epsilon(mu):
    """Dong, Roth and Su's closed form."""

    def delta(epsilon):
        return stats.norm.cdf(mu / 2 - epsilon / mu) - np.exp(epsilon) * stats.norm.cdf(
            -mu / 2 - epsilon / mu
        )

    return optimize.brentq(lambda epsilon: delta(epsilon) - DELTA, 0, 300)


def renyi_epsilon(*runs):
    """By integrating the densities of each (rate, noise, rounds), at the best of many orders."""
    points, step = np.linspace(-40, 60, 20001, retstep=True)
    orders, divergences = np.arange(1.2, 12, 0.05), 0
    for rate, noise, rounds in runs:
        absent, present = (stats.norm.logpdf(points, mean, noise) for mean in (0, 1))
        ratio = np.log(1 - rate + rate * np.exp(present - absent) + 1e-300)
        divergences += rounds * logsumexp(absent + orders[:, None] * ratio, 1, b=step) / (orders - 1)
    return (divergences + np.log1p(-1 / orders) - np.log(DELTA * orders) / (orders - 1)).min()


def test_runs_of_every_user_add_up_exactly():
    assert total(run(2.43), run(2.43)) == pytest.approx(gaussian_epsilon(40**0.5 / 2.43))
    assert total(run(3), run(5, 7), run(9, 100)) == pytest.approx(
        gaussian_epsilon((20 / 9 + 7 / 25 + 100 / 81) ** 0.5)
    )


@pytest.mark.parametrize("runs", [[(0.1, 0.9, 50)] * 2, [(0.2, 1.5, 80), (1, 4, 8), (0.05, 0.8, 300)]])
def test_sampled_runs_add_up_by_renyi_divergences(runs):
    ours = total(*(run(noise, rounds, round(100 * rate)) for rate, noise, rounds in runs))
    assert 0.999 <= ours / renyi_epsilon(*runs) <= 1.01


@pytest.mark.parametrize("cohort", [10, 100])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_limit_admits_runs_up_to_their_total_and_no_further(cohort, count):
    costs = [run(2, cohort=cohort)] * count
    for share, over in ((1.0001, False), (0.9999, True)):
        assert over_limit(costs, everyone_in(costs), share * total(*costs), DELTA).tolist() == [over]


def test_the_order_of_the_filter_does_not_follow_a_later_run():
    costs = [run(0.7, 1, cohort=1), run(20, 200, cohort=50)]  # Their best orders are far apart.
    assert over_limit(costs, everyone_in(costs), 1.001 * total(*costs), DELTA)[0]


def test_each_person_has_the_total_of_their_own_runs():
    costs = [run(2), run(3, cohort=10), run(4)]
    member = np.array([[1, 1, 0, 0], [0, 0, 1, 0], [1, 0, 1, 0]], bool)
    assert largest_total(costs, member, DELTA) == (total(costs[0], costs[2]), 0)
    assert over_limit(costs, member, total(costs[0]), DELTA).tolist() == [True, False, False, False]


def test_fixed_and_poisson_cohorts_together_count_no_sampling():
    ours = total(run(8, cohort=10), run(8, cohort=10, sampling="fixed"))
    assert ours == pytest.approx(gaussian_epsilon(2 * 40**0.5 / 8))


def test_what_is_left_fills_the_limit():
    limit = gaussian_epsilon((20 / 9 + 1) ** 0.5)
    assert 0.99 < epsilon_left([run(3)], run(7), limit, DELTA) / gaussian_epsilon(1) <= 1
    assert epsilon_left([run(3)], run(7), 1, DELTA) == 0
