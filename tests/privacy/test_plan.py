"""Every plan draws, adds noise and accounts for one and the same mechanism."""

from dataclasses import replace

import numpy as np
import pytest

from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Spend
from fedvox.privacy.plan import PLANS, Sampler, plan_of

KEY = Key.from_seed(0)


SPEND = Spend("poisson", 10, 50, 1.3, 6)
SPENDS = {
    "everyone": replace(SPEND, cohort=50, everyone=True),
    "poisson": SPEND,
    "fixed": replace(SPEND, sampling="fixed"),
    "cyclic": replace(SPEND, bands=2, coefficients=(1, 0.75)),
    "nodes": replace(SPEND, nodes=5, colluders=1),
}
# What the accounted noise is multiplied by: the norm of the coefficients, or sqrt(m / (m - c)).
FACTORS = {"cyclic": 1.25, "nodes": 1.25**0.5}


@pytest.mark.parametrize("kind", PLANS)
def test_cohorts_and_noise_are_those_of_the_accounting_event(kind):
    users, plan = [f"user {number}" for number in range(50)], plan_of(SPENDS[kind])
    assert type(plan) is PLANS[kind] and Spend.from_json(plan.spend.to_json()) == plan.spend
    event, relation = plan.accounting_event()
    if replaces := relation.name == "REPLACE_ONE":
        rate, variance = event.sample_size / event.source_dataset_size, 0
    else:
        rate = event.sampling_probability
        variance = len(users) * rate * (1 - rate)
    sensitivity = 0.01 * (2 if replaces else 1) * FACTORS.get(kind, 1)
    assert plan.delta_and_vote_noise_std(0.01)[0] == pytest.approx(event.event.noise_multiplier * sensitivity)
    assert plan.adjacency.startswith("replace") == replaces

    # An accounted round stands for `span` real ones, of which a user can join only one, and always the same.
    sampler, span = Sampler(users, KEY), plan.spend.rounds // plan.accounted().rounds
    real = np.array([np.isin(users, sampler.cohort(plan, number)) for number in range(2000 * span)])
    assert (real.reshape(2000, span, -1).any(0).sum(0) == 1).all()
    joined = real.reshape(2000, span, -1).any(1)
    assert rate == plan.spend.cohort / 50 * span and np.abs(joined.mean(0) - rate).max() < 0.04
    assert real.sum(1).mean() == pytest.approx(plan.spend.cohort, abs=0.2)
    assert joined.sum(1).var() == pytest.approx(variance, rel=0.1)
    assert (joined[1:] & joined[:-1]).mean() == pytest.approx(rate**2, abs=0.005)


def test_whether_a_user_is_drawn_depends_on_the_key_and_on_no_other_user():
    users, plan = [str(number) for number in range(200)], plan_of(Spend("poisson", 50, 200, 1, 1))
    cohort = Sampler(users, KEY).cohort(plan, 0)
    fewer = [user for user in reversed(users) if user != cohort[0]]
    assert Sampler(fewer, KEY).cohort(plan, 0) == cohort[1:]
    assert Sampler(users, Key.generate()).cohort(plan, 0) != cohort
    assert len(Sampler(users, KEY).cohort(plan_of(Spend("poisson", 200, 200, 1, 1)), 0)) == 200
