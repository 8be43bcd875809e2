"""The held-out score of a deployment."""

import json

import numpy as np
import pytest

import fedvox
from fedvox.deploy.protocol import Status
from fedvox.evaluation.held_out import Counts
from fedvox.privacy.held_out import split_users
from fedvox.privacy.ledger import Ledger
from fedvox.privacy.secure_sum import shares
from fedvox.training import held_out
from tests.builders import read_rows, tiny_recipe, write_rows
from tests.deploy.helpers import AT_NODES, PLAIN, DishonestServer, ResidentCalls, attempts
from tests.deploy.test_rounds import same

pytestmark = pytest.mark.slow

SHARE = 0.8  # 7 of the 12 speakers


@pytest.fixture
def recipe(tmp_path):
    return tiny_recipe(tmp_path, **PLAIN, **AT_NODES | {"data.held_out": SHARE, "rounds": 2})


@pytest.mark.parametrize("place", ["nodes", "server"])
def test_without_the_noise_nodes_give_the_model_and_the_score_of_simulation(
    recipe, tmp_path, monkeypatch, place
):
    biases = []  # The seed model is scored first.

    def count(model, manifest, rows, _):  # An untrained model gets every word wrong, so this stands in.
        biases.append(model.output.bias.detach().clone())
        errors = 5 * biases[-1].equal(biases[0]) + len(manifest[rows[0]].text) % 4
        return Counts(errors, errors, 10)

    for module in ("fedvox.privacy.gaussian", shares.__name__, held_out.__name__):
        monkeypatch.setattr(f"{module}.add_noise", lambda *_: None)
    monkeypatch.setattr(held_out, "_count", count)
    changes = {"privacy.noise_at": place, "privacy.sigma": 0.02, "server.average": 0.5}
    simulated = fedvox.train(recipe, changes, out=tmp_path / "simulated")
    with ResidentCalls(recipe, changes) as calls:
        deployed = calls.train(tmp_path / "deployed")
    score, expected = deployed.privacy["held_out"], simulated.privacy["held_out"]
    assert score.pop("interval") == pytest.approx(expected.pop("interval"), abs=1e-3)
    assert score | {"synthetic": True} == pytest.approx(expected, abs=1e-3) and score["difference"]
    assert same(deployed, simulated) and deployed.epsilon == simulated.epsilon


def test_each_site_sees_its_exact_score_and_the_score_costs_the_training_speakers_nothing(recipe, tmp_path):
    with ResidentCalls(recipe) as calls:
        run = calls.train(tmp_path / "run")
    rows = read_rows(calls.configs[0]["manifest"])
    _, own = split_users([row["speaker"] for row in rows], SHARE)
    scored = write_rows(tmp_path / "scored.jsonl", [row for row in rows if row["speaker"] in own])
    exact, reference = (
        fedvox.node.status(home=calls.states[0].path).held_out,
        fedvox.evaluate(run.path, scored),
    )
    assert (exact["speakers"], exact["words"], exact["wer"]) == (len(own), reference.words, reference.wer)
    policy = calls.states[0].accepted().policy
    assert run.epsilon == policy.epsilon_of([policy.spend()] * 2) >= run.privacy["held_out"]["epsilon"]
    assert fedvox.node.spent(home=calls.states[0].path).epsilon == run.epsilon
    assert "held-out speakers" in run.verdict and not (run.path / "private/held_out.json").exists()


def test_a_dishonest_server_gets_one_score_with_its_noise_and_under_masks(recipe, tmp_path, monkeypatch):
    deviations, add_noise = [], shares.add_noise
    with ResidentCalls(recipe) as calls:
        server = DishonestServer(calls, tmp_path / "run")
        monkeypatch.setattr(
            shares, "add_noise", lambda *given: deviations.append(given[1]) or add_noise(*given)
        )
        status, payload = server.send(0, scoring=True)
        encoding = server.policy.encoding(scoring=True)
        assert (
            status == Status.READY
            and np.abs(encoding.decode(np.frombuffer(payload, encoding.word))).max() > 30
        )
        assert deviations == [pytest.approx(server.policy.score_multiplier / 2**0.5)]
        assert server.send(0, scoring=True, round=2)[0] == Status.BUDGET
        assert server.send(0, round=2)[0] == Status.READY  # The training speakers have lost nothing.


def test_a_speaker_who_was_scored_cannot_then_train_for_free(recipe, tmp_path):
    with ResidentCalls(recipe) as calls:
        first = calls.train(tmp_path / "first")
        server_facts = json.loads(calls.deployment.policy.read_text())
    with ResidentCalls(recipe, {"data.held_out": 0}) as calls:
        histories = calls.states[0].attempts().histories()
        assert sorted(spends[0].noise_multiplier for spends in histories) == sorted(
            [server_facts["score_multiplier"], first.privacy["noise_multiplier"]]
        )
        with pytest.raises(fedvox.FedvoxError, match="would reach epsilon"):
            calls.train(tmp_path / "second")


def test_the_held_out_epsilon_counts_the_seed_model_and_the_nodes_earlier_scores_together(recipe, tmp_path):
    seed_model = fedvox.train(
        recipe, {"privacy.noise_at": "server", "data.held_out": 0}, out=tmp_path / "seed"
    )
    for name, changes in {"unrelated": {}, "second": {"init": seed_model.path}}.items():
        calls = ResidentCalls(recipe, changes | {"rounds": 1}, nodes=2)
        for state in calls.states:
            state.accept(state.accepted().policy, state.accepted().roster, epsilon=100)
        with calls:
            run = calls.train(tmp_path / name)
    (scores,) = calls.states[0].attempts().histories((0, SHARE))
    spends = [*Ledger.from_json(seed_model.privacy["ledger"]).spends, *scores]
    expected = calls.states[0].accepted().policy.epsilon_of(spends)
    assert len(scores) == 2 and run.privacy["held_out"]["epsilon"] == pytest.approx(expected)


def test_a_node_that_fails_while_scoring_costs_the_verdict_and_not_the_model(recipe, tmp_path):
    with ResidentCalls(recipe, tamper=lambda reply, request: None if request.scoring else reply) as calls:
        run = calls.train(tmp_path / "run")
    assert run.privacy["finished"] and attempts(calls) == [3, 3, 3]
    assert run.verdict.startswith("Not judged on the held-out speakers, because a node failed")
