"""A node that stays up, and its operator's commands."""

import json
import shlex
import socket
import ssl
import stat
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module, metadata
from time import time
from unittest import mock

import pytest
from typer.testing import CliRunner

import fedvox
from fedvox import FedvoxError
from fedvox.cli.main import app
from fedvox.deploy.activity import Activity
from fedvox.deploy.flower import fleet
from fedvox.deploy.node import local as node
from fedvox.deploy.payload import pack
from fedvox.deploy.protocol import Readiness, Status
from fedvox.deploy.setup.certificates import write_certificates, write_node_key
from fedvox.recipe.loading import load_recipe
from fedvox.runs.checkpoint import load_checkpoint, section
from fedvox.runs.folder import RunFolder
from tests.builders import tiny_recipe
from tests.deploy.helpers import AT_NODES, ResidentCalls
from tests.deploy.test_rounds import SEEDED, same


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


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
        members = [
            Readiness.model_validate_json(calls.answer(node, request, None)[1]).member for node in range(3)
        ]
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


def test_two_nodes_cannot_share_a_ledger(tmp_path):
    calls = ResidentCalls(tiny_recipe(tmp_path, **{"privacy.noise_at": "nodes"}))
    with calls.states[0].locked(), pytest.raises(FedvoxError, match="A node is running with"):
        calls.start(0)


@contextmanager
def refusing_server(folder, clock_offset=0, hang_ups=0, host="127.0.0.1"):
    """It has the deployment's certificate, dies in its first handshakes, and then turns every node away."""

    class Refuse(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(401)
            self.send_header("Date", formatdate(time() + clock_offset, usegmt=True))
            self.end_headers()

    class Server(HTTPServer):
        left = hang_ups

        def get_request(self):
            connection, address = self.socket.accept()
            if self.left:
                self.left -= 1
                connection.recv(1 << 16)
                connection.shutdown(socket.SHUT_RDWR)
            return context.wrap_socket(connection, server_side=True), address

    write_certificates(host, folder / "ca.crt", folder / "tls.crt", folder / "tls.key")
    write_node_key(folder / "node.key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    with Server(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("offset", "message"),
    [
        (-8, r"clock is [89] s ahead of the server's"),
        (400, r"clock is (399|400) s behind"),
        (0, r"node\.key\.pub registered"),
    ],
)
def test_a_refusal_names_the_clock_if_that_is_the_cause(tmp_path, offset, message):
    with refusing_server(tmp_path, offset) as address, pytest.raises(FedvoxError, match=message):
        fleet.FleetConnection(address, tmp_path / "ca.crt", tmp_path / "node.key", Activity(tmp_path)).serve(
            None
        )


def test_a_server_that_dies_in_a_handshake_is_waited_for_but_not_one_with_another_certificate(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(fleet, "_RETRY_SECONDS", 0)
    with refusing_server(tmp_path, hang_ups=2) as address:
        with pytest.raises(FedvoxError, match="refuses this node"):
            fleet.FleetConnection(
                address, tmp_path / "ca.crt", tmp_path / "node.key", Activity(tmp_path)
            ).serve(None)
        assert "Trying again" in caplog.text and "ssl" in caplog.text.lower()
        write_certificates("127.0.0.1", tmp_path / "other.crt", tmp_path / "a", tmp_path / "b")
        with pytest.raises(FedvoxError, match="does not have the deployment's certificate"):
            fleet.FleetConnection(
                address, tmp_path / "other.crt", tmp_path / "node.key", Activity(tmp_path)
            ).serve(None)


def test_an_untested_flower_is_refused_by_name(monkeypatch):
    monkeypatch.delitem(sys.modules, fleet.__name__)
    monkeypatch.setattr(metadata, "version", lambda name: "1.43.0")
    with pytest.raises(FedvoxError, match=r"tested with 1\.42\.0 only, not with 1\.43\.0"):
        import_module(fleet.__name__)
