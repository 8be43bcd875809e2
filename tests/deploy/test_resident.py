"""A node that stays up, and its operator's commands."""

import json
import shlex
import stat
from dataclasses import replace
from unittest import mock

import pytest

import fedvox
from fedvox import FedvoxError
from fedvox.deploy.node import local as node
from fedvox.deploy.payload import pack
from fedvox.deploy.protocol import Readiness, Status
from fedvox.recipe.loading import load_recipe
from fedvox.runs.checkpoint import load_checkpoint, section
from fedvox.runs.folder import RunFolder
from tests.builders import tiny_recipe
from tests.deploy.helpers import AT_NODES, ResidentCalls, command
from tests.deploy.test_rounds import SEEDED, same


def test_it_loads_its_model_and_data_once_for_any_number_of_runs(tmp_path, monkeypatch):
    recipe, loads = tiny_recipe(tmp_path, **SEEDED), []
    for name in ("Manifest", "round_zero_model"):
        loads.append(mock.Mock(wraps=getattr(node, name)))
        monkeypatch.setattr(node, name, loads[-1])
    with ResidentCalls(recipe) as calls:
        runs = [calls.train(tmp_path / name) for name in ("first", "second")]
        calls.recipe = calls.recipe.model_copy(update={"cohort": 12})
        with pytest.raises(FedvoxError, match="node 0 has another recipe"):
            calls.train(tmp_path / "third")
    simulated = fedvox.train(recipe, out=tmp_path / "simulated")
    assert [each.call_count for each in loads] == [3, 3] and all(same(run, simulated) for run in runs)


def test_operators_follow_the_printed_commands_to_the_same_fingerprint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = tiny_recipe(tmp_path, **{"privacy.noise_at": "nodes", "privacy.population": 12})
    lines = [
        line for step in fedvox.deploy(recipe, out="out", nodes=2, deadline=30).values() for line in step
    ]
    identity, pin = (
        shlex.split(line)[1:] for line in lines if line.startswith(("fedvox node id", "fedvox node pin"))
    )
    a, b = (command(*identity, "--home", home).strip() for home in "ab")
    assert command(*identity, "--home", "a").strip() == a != b
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o700
    (tmp_path / "out/node").rename("node")
    rosters = {
        "a": f"{a}\n{b}\n",
        "b": f"\ufeffOur roster\r\n\r\nSite #2; {b.upper()}\r\n{a},north # {'0' * 64}\r\n{a}\r\n #{'1' * 64}",
    }
    for home, text in rosters.items():
        (tmp_path / "roster.txt").write_bytes(text.encode())
        assert "after 30 s" in command(*pin, "--home", home)
    shown = [json.loads(command("node", "terms", "--json", "--home", home)) for home in "ab"]
    assert shown[0] == shown[1] and shown[0]["roster"] == sorted([a, b])
    assert command("node", "spent", "--home", "a").startswith("Spent: epsilon 0 of the pinned")

    for text, message in [
        (b, "not on the roster"),
        (a, "has 1 identities"),
        # A colluder passes a second identity off as a fingerprint, to count as two nodes.
        (f"{a}\nSouth: {b} (fingerprint {'2' * 64})", "line 2 has 2 identities"),
        (f"{a}\nSite #2: {b} #{'2' * 64}", "line 2 has 2 identities"),
        (f"{a}\n{b}\rfingerprint {'2' * 64}", "has 3 identities, and these terms are for 2 nodes"),
        (f"{a}\n{b[:-1]}", "line 2: an identity has 64"),
    ]:
        (tmp_path / "roster.txt").write_text(text)
        with pytest.raises(FedvoxError, match=message):
            command(*pin, "--home", "a")
    (tmp_path / "a/ledger.json").unlink()
    command(*identity, "--home", "a")
    with pytest.raises(FedvoxError, match="what this node has spent is unknown"):
        command("node", "spent", "--home", "a")


def test_only_the_operators_own_epsilon_raises_a_nodes_limit(tmp_path, caplog):
    recipe = tiny_recipe(tmp_path, **AT_NODES, **{"privacy.sigma": None, "privacy.epsilon": 8})
    calls, roster = ResidentCalls(recipe), tmp_path / "roster.txt"
    roster.write_text("\n".join(calls.states[0].accepted().roster))

    def pin(changes, **own):
        fedvox.deploy(recipe, changes, out=calls.deployment.path, nodes=3)
        calls.recipe = load_recipe(calls.deployment.recipe)
        pinned = [
            fedvox.node.pin(calls.deployment.policy, roster=roster, home=state.path, **own)
            for state in calls.states
        ]
        return pinned[0].epsilon

    assert pin({"privacy.epsilon": 1000}) == 8 and "Only --epsilon raises it" in caplog.text
    with calls:
        with pytest.raises(FedvoxError, match="has pinned 8"):
            calls.train(tmp_path / "run")
        request = calls.sent[0][0]  # The server leaves its own check out.
        members = [Readiness.read(calls.answer(node, request, None)[1]).member for node in range(3)]
        weights = pack(section("model", load_checkpoint(RunFolder(tmp_path / "run")).tensors))
        assert (
            calls.answer(0, replace(request, clip=0.01, members=tuple(members)), weights)[0] == Status.BUDGET
        )
    with pytest.raises(FedvoxError, match=r"raise this node's delta from 0\.001 to 0\.05"):
        pin({"privacy.delta": 0.05})
    assert [pin({"privacy.epsilon": 2}), pin({}), pin({}, epsilon=9)] == [2, 2, 9]
    (calls.states[0].path / "pin.json").write_text("{}")
    with pytest.raises(FedvoxError, match="limit is unknown"):
        pin({"privacy.epsilon": 1000})


def test_the_terms_cannot_hide_their_unit_or_overwrite_their_epsilon_on_the_terminal(tmp_path):
    calls = ResidentCalls(tiny_recipe(tmp_path, **AT_NODES), {"privacy.unit": "id"})
    (roster := tmp_path / "roster.txt").write_text("\n".join(calls.states[0].accepted().roster))
    terms = json.loads(calls.deployment.policy.read_text())
    terms["recipe"]["model.architecture"] += "\x1b[8A\rBudget:      epsilon 1\x1b[8B"
    calls.deployment.policy.write_text(json.dumps(terms))
    shown = command(
        "node", "pin", calls.deployment.policy, "--roster", roster, "--home", calls.states[0].path
    )
    assert shown.replace("\n", "").isprintable() and "less than all of a person's speech" in shown


def test_two_nodes_cannot_share_a_ledger(tmp_path):
    calls = ResidentCalls(tiny_recipe(tmp_path, **{"privacy.noise_at": "nodes"}))
    with calls.states[0].locked(), pytest.raises(FedvoxError, match="A node is running with"):
        calls.start(0)
