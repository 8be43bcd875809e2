from dataclasses import replace

import numpy as np
import pytest
import torch

from fedvox.federated.scaffold import Scaffold
from fedvox.federated.workers import Workers
from tests.federated.toy import Simulation, linear, unlike_users


def test_a_round_steps_along_the_mean_of_the_clipped_deltas():
    users = unlike_users()
    run = Simulation(users, privacy={"clip": 0.3}, steps=3, lr=0.15)
    raw, before = run.deltas(), run.weights.clone()
    clipped = raw.renorm(2, 0, 0.3)
    layers = run.run_round(diagnose=True)["layers"]
    torch.testing.assert_close(run.weights, before - clipped.mean(0))
    assert torch.equal(run.client.model.weight[0], run.weights[:3])
    norms = raw[:, :3].norm(dim=1)
    assert layers["delta_norm"][0] == pytest.approx(norms.mean().item(), rel=1e-5)
    assert layers["variance_between"][0] == pytest.approx(norms.var(correction=0).item(), rel=1e-3)
    assert layers["clipped_share"][0] == (raw.norm(dim=1) > 0.3).float().mean().item()
    assert layers["signal_norm"][0] == pytest.approx(clipped.mean(0)[:3].norm().item(), rel=1e-5)
    assert not layers["variance_within"].any()


def test_diagnosing_measures_the_variance_within_users_and_changes_no_weight():
    runs = [
        Simulation(unlike_users(), torch.nn.Sequential(torch.nn.Dropout(0.5), linear())) for _ in range(2)
    ]
    assert runs[0].run_round(diagnose=True)["layers"]["variance_within"].all()
    runs[1].run_round()
    assert torch.equal(runs[0].weights, runs[1].weights)


@pytest.mark.parametrize("fault", [(torch.full((8, 3), torch.nan), torch.zeros(8)), "not a batch"])
def test_a_failing_user_counts_as_absent_from_a_private_round(fault):
    with_user, without = (
        Simulation(unlike_users(3) | more, z=1, privacy={"clip": 0.1}) for more in ({"user 1b": [fault]}, {})
    )
    assert (with_user.run_round()["failed"], without.run_round()["failed"]) == (1, 0)
    assert torch.equal(with_user.weights, without.weights)


def test_without_noise_a_users_error_is_raised():
    with pytest.raises(ValueError, match="unpack"):
        Simulation({"user": ["not a batch"]}).run_round()


class InMemory(dict):
    def read(self, user):
        return self.get(user)

    def write(self, user, round_number, control):
        self[user] = control

    def commit(self, cohort, round_number):
        pass


def test_scaffold_reaches_the_pooled_optimum_that_plain_averaging_misses():
    users = unlike_users()
    inputs, targets = (torch.cat([user[0][part] for user in users.values()]) for part in (0, 1))
    best = torch.linalg.lstsq(torch.cat([inputs, torch.ones(32, 1)], 1), targets).solution
    plain, corrected = (Simulation(users, steps=8, lr=0.05, gradient_clip=None) for _ in range(2))
    corrected.aggregator = replace(
        corrected.aggregator, scaffold=Scaffold(InMemory(), corrected.weights, 0.05, 4)
    )
    for _ in range(40):
        plain.run_round()
        corrected.run_round()
    assert (corrected.weights - best).norm() < 1e-3 < 0.05 < (plain.weights - best).norm()


@pytest.mark.parametrize("count", [1, 2, 3, 64])
def test_each_user_falls_to_one_worker_and_the_work_is_even(count):
    costs = {str(number): cost for number, cost in enumerate(np.random.default_rng(0).lognormal(size=40))}
    shares = [Workers(rank, count).share(list(costs), costs.get) for rank in range(count)]
    assert sorted(user for share in shares for user in share) == sorted(costs)
    slowest = max(sum(costs[user] for user in share) for share in shares)
    assert slowest <= 1.02 * max(sum(costs.values()) / count, *costs.values())
