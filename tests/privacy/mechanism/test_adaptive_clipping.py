import numpy as np
import pytest
import torch

from fedvox.privacy.accounting.epsilon import epsilon_of
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger, Spend
from fedvox.privacy.mechanism.release import Mechanism
from fedvox.privacy.plan import Sampler, plan_of
from fedvox.privacy.settings import PrivacySettings
from tests.privacy.mechanism.test_mechanism import release, sum_of


def mechanism(z, rounds, cohort=200, population=400, size=1, **settings):
    settings = PrivacySettings(**{"clip": 1, "quantile": 0.5} | settings)
    plan = Spend("poisson", cohort, population, z, rounds, settings.quantile_share)
    return Mechanism(settings, plan_of(plan), {"weight": size}, Key.from_seed(0), Ledger())


@pytest.mark.parametrize(("start", "quantile"), [(1e-3, 0.5), (1e3, 0.5), (1, 0.9)])
def test_the_bound_finds_the_quantile_of_the_norms(start, quantile):
    norms = np.random.default_rng(0).lognormal(0, 1, 400)
    deltas = {f"user {n}": torch.tensor([norm], dtype=torch.float32) for n, norm in enumerate(norms)}
    adaptive = mechanism(z=1, rounds=70, clip=start, quantile=quantile, quantile_rate=0.5)
    sampler = Sampler(list(deltas), Key.from_seed(0))
    for number in range(70):
        release(adaptive, map(deltas.get, sampler.cohort(adaptive.plan, number)))
    assert np.mean(norms <= adaptive.clip) == pytest.approx(quantile, abs=0.06)


def test_the_two_releases_together_have_the_multiplier_that_the_ledger_accounts():
    """Measured from the releases of empty rounds: the deltas' noise directly, the votes' from the bound."""
    adaptive = mechanism(z=3, rounds=1500, size=100, quantile_share=0.3, quantile_rate=0.01)
    deltas, votes = [], []
    for _ in range(1500):
        before = adaptive.clip
        deltas.append(release(adaptive).numpy() * 200 / before)
        votes.append(-np.log(adaptive.clip / before) / 0.01 * 200)
    assert np.std(deltas) ** -2 + (2 * np.std(votes)) ** -2 == pytest.approx(3**-2, rel=0.04)
    assert abs(np.corrcoef(votes, np.array(deltas)[:, 0])[0, 1]) < 0.1
    assert adaptive.ledger.to_json()["own"][0]["quantile_share"] == 0.3
    plain = Spend("poisson", 200, 400, 3, 1500)
    assert epsilon_of(adaptive.ledger.spends, 1e-5, "rdp") == epsilon_of([plain], 1e-5, "rdp")


@pytest.mark.parametrize(("delta", "vote"), [(0.5, 0.5), (1e30, -0.5), (np.nan, 0)])
def test_one_user_moves_the_votes_by_at_most_a_half(delta, vote):
    assert sum_of(mechanism(z=1, rounds=1), [torch.tensor([delta])]).votes.item() == vote
