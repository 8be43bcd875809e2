"""A node's connection, to a server on loopback that has the deployment's certificate and misbehaves."""

import socket
import ssl
import sys
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module, metadata
from types import SimpleNamespace

import pytest
from flwr.common.constant import HEARTBEAT_PATIENCE
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest

from fedvox import FedvoxError
from fedvox.deploy.activity import Activity
from fedvox.deploy.flower import fleet
from fedvox.deploy.flower.polling import LONGEST_PAUSE
from fedvox.deploy.protocol import Status
from fedvox.deploy.setup.certificates import write_certificates, write_node_key
from fedvox.federated.client import Client
from tests.builders import tiny_recipe
from tests.deploy.helpers import AT_NODES, DEADLINE, PLAIN, DishonestServer, ResidentCalls, faults_of


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(fleet, "_RETRY_SECONDS", 0)


@contextmanager
def server_that(respond, folder, hang_ups=0):
    """`respond(path, body)` gives a status, headers and a body. The server dies in its first handshakes."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, headers, body = respond(self.path, self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    class Server(HTTPServer):
        left = hang_ups

        def get_request(self):
            connection, address = self.socket.accept()
            if self.left:
                self.left -= 1
                connection.recv(1 << 16)
                connection.shutdown(socket.SHUT_RDWR)
            return context.wrap_socket(connection, server_side=True), address

    write_certificates("127.0.0.1", folder / "ca.crt", folder / "tls.crt", folder / "tls.key")
    write_node_key(folder / "node.key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_nothing_that_the_server_answers_ends_the_node_and_each_fault_names_its_cause(tmp_path):
    """A server that could end a node could time its start again and again, and so count its speakers."""
    answers = {
        "s ahead of the server's": (401, -8, b""),
        "node.key.pub registered": (403, 0, b""),
        "not registered, or is still in use": (412, 0, b""),
        "s behind the server's": (401, 400, b""),
        "does not answer as Flower": (200, 0, b"\xff"),
        "(HTTP 500)": (500, 0, b""),
    }
    left = iter(answers.values())

    def respond(*_):
        status, offset, body = next(left)
        return status, {"Date": formatdate(time.time() + offset, usegmt=True)}, body

    with server_that(respond, tmp_path) as address:
        faults = faults_of(address, tmp_path / "ca.crt", tmp_path / "node.key", len(answers))
    for fault, cause in zip(faults, answers, strict=True):
        assert cause in fault


def test_a_server_that_dies_in_a_handshake_is_told_from_one_with_another_certificate(tmp_path):
    with server_that(lambda *_: (403, {}, b""), tmp_path, hang_ups=2) as address:
        first, second = faults_of(address, tmp_path / "ca.crt", tmp_path / "node.key", 2)
        write_certificates("127.0.0.1", tmp_path / "other.crt", tmp_path / "a", tmp_path / "b")
        (other,) = faults_of(address, tmp_path / "other.crt", tmp_path / "node.key", 1)
    assert "Trying again" in first and "refuses this node" in second
    assert "does not have the deployment's certificate" in other


def test_a_node_follows_no_redirect(tmp_path):
    paths = []
    with server_that(
        lambda path, _: paths.append(path) or (307, {"Location": "/other"}, b""), tmp_path
    ) as address:
        (fault,) = faults_of(address, tmp_path / "ca.crt", tmp_path / "node.key", 1)
    assert paths == ["/v1/fleet/activate-node"] and "HTTP 307" in fault


def test_no_heartbeat_shows_when_a_nodes_work_is_done(tmp_path, monkeypatch):
    intervals, beaten, seen, descend = [], threading.Event(), set(), Client._descend

    def respond(path, body):
        if path.endswith("heartbeat"):
            intervals.append(SendNodeHeartbeatRequest.FromString(body).heartbeat_interval)
            beaten.set()
        return 200, {}, b""

    def work(*given):
        time.sleep(0.05)  # long enough for several heartbeats
        seen.add(len(intervals))
        return descend(*given)

    def attempt(*_):
        assert beaten.wait(100)
        with monkeypatch.context() as patch:
            patch.setattr(Client, "_descend", work)
            statuses.append(server.send(0, members=tuple(map(server.member, range(2))))[0])
        beaten.clear()
        assert beaten.wait(100)
        raise KeyboardInterrupt

    monkeypatch.setattr(fleet, "_BEAT_SECONDS", 0.005)
    monkeypatch.setattr(fleet.FleetConnection, "_handle_next_message", attempt)
    recipe, statuses = tiny_recipe(tmp_path, **PLAIN, **AT_NODES), []
    with ResidentCalls(recipe, nodes=2) as calls, server_that(respond, tmp_path) as address:
        server = DishonestServer(calls, tmp_path / "run")
        connection = fleet.FleetConnection(
            address, tmp_path / "ca.crt", tmp_path / "node.key", calls.activity
        )
        monkeypatch.setattr(calls.activity, "fault", pytest.fail)
        calls.stop(0)
        calls.start(0, connection.silence)
        with pytest.raises(KeyboardInterrupt):
            connection.serve(None)
    (before_the_work,) = seen
    assert statuses == [Status.READY] and intervals[0] == intervals[-1]
    assert HEARTBEAT_PATIENCE * intervals[before_the_work - 1] > DEADLINE  # so Flower keeps it online


def test_a_node_that_was_killed_during_an_attempt_stays_away_until_the_server_has_missed_it(
    tmp_path, monkeypatch
):
    def sleep(seconds):
        raise KeyboardInterrupt(seconds)

    with server_that(lambda *_: (200, {}, b""), tmp_path) as address:
        given = address, tmp_path / "ca.crt", tmp_path / "node.key", Activity(tmp_path)
        monkeypatch.setattr(
            fleet, "time", SimpleNamespace(time=lambda: 1e9, monotonic=lambda: 0, sleep=sleep)
        )
        with fleet.FleetConnection(*given).silence(500), pytest.raises(KeyboardInterrupt) as after_a_kill:
            fleet.FleetConnection(*given).serve(None)
        with pytest.raises(KeyboardInterrupt) as after_a_reply:
            fleet.FleetConnection(*given).serve(None)
    assert after_a_reply.value.args[0] <= LONGEST_PAUSE < after_a_kill.value.args[0] - 520


def test_an_untested_flower_is_refused_by_name(monkeypatch):
    monkeypatch.delitem(sys.modules, fleet.__name__)
    monkeypatch.setattr(metadata, "version", lambda name: "1.43.0")
    with pytest.raises(FedvoxError, match=r"tested with 1\.42\.0 only, not with 1\.43\.0"):
        import_module(fleet.__name__)
