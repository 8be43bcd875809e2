"""A site has one ledger of people, for its node and for its own runs."""

import shutil

import pytest

import fedvox
from fedvox import FedvoxError
from fedvox.deploy.protocol import Status
from fedvox.deploy.tryout import link_model
from fedvox.federated.client import Client
from fedvox.manifest.index import Manifest
from fedvox.privacy.people.ledger import open_ledger
from fedvox.runs.folder import RunFolder
from fedvox.runs.identities import roster_of
from tests.builders import NOISELESS, read_rows, tiny_recipe, write_rows
from tests.deploy.helpers import AT_NODES, PLAIN, DishonestServer, ResidentCalls

AT_EIGHT = {"privacy.sigma": None, "privacy.epsilon": 8, "rounds": 2}


@pytest.fixture
def recipe(tmp_path):
    """Its speakers pass for people: synthetic ones have no limit."""
    path = tiny_recipe(tmp_path, **PLAIN, **AT_NODES | AT_EIGHT)
    rows = read_rows(tmp_path / "train.jsonl")
    write_rows(tmp_path / "train.jsonl", [row | {"corpus": "clinic"} for row in rows])
    return path


@pytest.fixture
def trained(monkeypatch):
    """The speakers whose updates have been computed."""
    speakers, update = set(), Client.update
    monkeypatch.setattr(
        Client,
        "update",
        lambda self, user, *rest, **more: speakers.add(user) or update(self, user, *rest, **more),
    )
    return speakers


def total(manifest):
    with open_ledger() as ledger:
        return ledger.total(ledger.identify(roster_of(Manifest(manifest))), 1e-3)


@pytest.mark.parametrize("place", ["nodes", "server"])
def test_what_a_node_has_spent_is_not_there_for_the_sites_own_runs(recipe, tmp_path, place):
    with ResidentCalls(recipe, {"privacy.noise_at": place, "data.held_out": 0.5}) as calls:
        run = calls.train(tmp_path / "run")
    assert total(tmp_path / "train.jsonl") == run.epsilon
    with pytest.raises(FedvoxError, match="privacy budget of 12 speakers"):
        fedvox.train(recipe, out=tmp_path / "local")
    with pytest.raises(FedvoxError, match="privacy budget of 12 speakers"):
        fedvox.tryout(recipe, out=tmp_path / "tried")


def test_a_run_from_a_try_outs_model_counts_the_nodes_attempts_once(recipe, tmp_path):
    with ResidentCalls(recipe) as calls:
        first = calls.train(tmp_path / "first")
    link_model(RunFolder(first.path), calls.states)
    fedvox.budget.set(tmp_path / "train.jsonl", epsilon=20, delta=1e-3)
    changes = {"init": first.path, "privacy.epsilon": 12}
    second = fedvox.train(recipe, changes, out=tmp_path / "second")
    assert first.epsilon < total(tmp_path / "train.jsonl") <= second.epsilon


def test_a_node_refuses_or_skips_the_speakers_whom_the_site_has_spent(recipe, tmp_path, trained):
    rows = read_rows(tmp_path / "train.jsonl")
    spent = write_rows(tmp_path / "spent.jsonl", rows[:3])
    fedvox.train(recipe, {"data.train": spent}, out=tmp_path / "local")
    with pytest.raises(FedvoxError, match=r"budget of 1 speakers.*spent: skip.*budget set"):
        ResidentCalls(recipe).start(0)
    with ResidentCalls(recipe, {"privacy.spent": "skip"}) as calls:
        trained.clear()
        calls.train(tmp_path / "run")
    assert trained == {row["speaker"] for row in rows[3:]} and total(tmp_path / "train.jsonl") <= 8


def test_a_withdrawal_holds_from_the_next_attempt_and_the_reply_does_not_show_it(
    recipe, tmp_path, trained, clock
):
    with ResidentCalls(recipe) as calls:
        server, manifest = DishonestServer(calls, tmp_path / "run"), Manifest(calls.configs[0]["manifest"])
        with open_ledger() as ledger:
            ledger.withdraw(person := ledger.identify(roster_of(manifest))[[0]])
            assert "on its server" in str(ledger.models_of(person))
        trained.clear()
        seen = set()
        for node in range(2):
            started, (status, payload) = clock.now, server.send(node)
            seen.add((status, len(payload), clock.now - started))
    assert len(seen) == 1 and len(trained) == 7 and manifest.speakers[0] not in trained


def test_a_run_is_reserved_whole_and_what_never_ran_is_given_back(recipe, tmp_path):
    with ResidentCalls(recipe) as calls:
        DishonestServer(calls, tmp_path / "run")
        assert total(tmp_path / "train.jsonl") == pytest.approx(8, rel=0.01)
    assert total(tmp_path / "train.jsonl") == fedvox.node.spent(home=calls.states[0].path).epsilon < 6
    with calls:
        assert calls.train(tmp_path / "run").epsilon == total(tmp_path / "train.jsonl")


def test_a_node_that_is_rolled_back_spends_no_speakers_budget_twice(recipe, tmp_path, trained):
    calls = ResidentCalls(recipe)
    backup = shutil.copytree(calls.states[0].path, tmp_path / "backup")
    with calls:
        server = DishonestServer(calls, tmp_path / "run")
        assert server.send(0)[0] == Status.READY
        calls.stop(0)
        shutil.copytree(backup, calls.states[0].path, dirs_exist_ok=True)
        with pytest.raises(FedvoxError, match="privacy budget of 4 speakers"):
            calls.start(0)


def test_a_node_refuses_labels_whose_teachers_spend_the_server_does_not_count(recipe, tmp_path):
    teacher = fedvox.train(recipe, {"privacy.epsilon": 2}, out=tmp_path / "teacher").path
    with open_ledger() as ledger:
        ledger.set_limit(ledger.identify(roster_of(Manifest(tmp_path / "train.jsonl"))), 20, 1e-3)
    rows = read_rows(tmp_path / "train.jsonl")
    for label_by, message in [
        (teacher, "its epsilon would be too low"),
        (tmp_path / "gone", "no longer there"),
    ]:
        write_rows(tmp_path / "train.jsonl", [row | {"label_by": str(label_by)} for row in rows])
        with pytest.raises(FedvoxError, match=message):
            ResidentCalls(recipe).start(0)
        with pytest.raises(FedvoxError, match=message):
            fedvox.tryout(recipe, out=tmp_path / "tried")
    write_rows(tmp_path / "train.jsonl", [row | {"label_by": str(teacher)} for row in rows])
    with ResidentCalls(recipe, {"data.teacher": teacher}) as calls:
        assert calls.train(tmp_path / "run").privacy["ledger"]["inherited"]


def test_a_node_refuses_a_seed_model_that_saw_its_speakers_without_noise(recipe, tmp_path):
    changes = NOISELESS | {"privacy.noise_at": "server", "privacy.epsilon": None, "rounds": 1}
    seed_model = fedvox.train(recipe, changes, out=tmp_path / "seed").path
    with pytest.raises(FedvoxError, match=r"4 speakers of .* the non-private seed model"):
        ResidentCalls(recipe, {"init": seed_model}).start(0)


def test_a_node_refuses_a_seed_model_that_may_come_from_its_own_run_without_noise(recipe, tmp_path):
    changes = NOISELESS | {"privacy.noise_at": "server", "privacy.epsilon": None, "rounds": 1}
    with ResidentCalls(recipe, changes) as calls:
        seed_model = calls.train(tmp_path / "seed").path
    with pytest.raises(FedvoxError, match=r"4 speakers of .* in a deployed run without noise"):
        ResidentCalls(recipe, {"init": seed_model}).start(0)
