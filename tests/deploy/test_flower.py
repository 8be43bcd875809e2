"""A real SuperLink and real nodes, on loopback."""

import os
import shutil
import ssl
import time
from contextlib import closing, suppress
from dataclasses import replace
from http.client import HTTPSConnection
from pathlib import Path

import pytest

import fedvox
from benchmarks.deployed import Relay
from fedvox.deploy.flower.processes import Processes, free_ports
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.setup.certificates import write_node_key
from fedvox.deploy.setup.layout import Deployment
from fedvox.deploy.tryout import accept_together, partition_speakers
from fedvox.manifest.index import Manifest
from fedvox.runs.folder import RunFolder
from fedvox.runs.results import Run
from tests.builders import read_rows, tiny_recipe, write_rows
from tests.command import FEDVOX, fedvox_json
from tests.deploy.helpers import faults_of
from tests.deploy.test_rounds import SEEDED, same

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Path("/proc/self").exists(), reason="looks for processes in /proc"),
]


@pytest.fixture
def recipe(tmp_path, request):
    """Twelve speakers: real ones if they are at hand, and otherwise synthetic."""
    path = tiny_recipe(tmp_path, **SEEDED, **{"privacy.population": 12})
    if os.environ.get("FEDVOX_TEST_SPEECH"):
        clips = sorted((request.getfixturevalue("speech") / "speech-commands/yes").glob("*_nohash_0.*"))[:12]
        rows = [
            {"audio_filepath": str(each), "text": "yes", "duration": 1, "speaker": each.name[:8]}
            for each in clips
        ]
        write_rows(tmp_path / "train.jsonl", rows)
    # In a corpus of their own, synthetic speakers have a budget like anyone else.
    write_rows(
        tmp_path / "train.jsonl", [row | {"corpus": "site"} for row in read_rows(tmp_path / "train.jsonl")]
    )
    return path


def wait_for(condition, processes=None):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        if processes:
            processes.check()
        time.sleep(0.2)


def processes_of(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"FLWR_HOME={folder}".encode() in (process / "environ").read_bytes():
                found.append(process)
    return found


def commands_of(folder):
    for process in processes_of(folder):
        with suppress(OSError):
            yield (process / "cmdline").read_bytes()


def listening(processes):
    """The local addresses, as the kernel writes them, on which these processes accept connections."""
    sockets = set()
    for process in processes:
        with suppress(OSError):
            sockets |= {str(each.readlink()) for each in (process / "fd").iterdir()}
    tables = [each for each in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if each.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return [row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def test_a_try_out_with_a_trusted_server_gives_simulations_model_and_epsilon_and_cleans_up(recipe, tmp_path):
    scratch, out = tmp_path / "scratch", tmp_path / "run"
    scratch.mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    fedvox.train(recipe, {"data.train": "synthetic:dev", "data.dev": None, "rounds": 1}, out=out)
    options = "--nodes", 2, "--out", out, "--overwrite"
    result = fedvox_json("tryout", recipe, "privacy.noise_at=server", *options, env=environment)
    spent = fedvox.budget.show(tmp_path / "train.jsonl")
    assert spent.epsilon == spent.limit == result["total_epsilon"] and str(out / "model") in spent.models
    fedvox.budget.set(tmp_path / "train.jsonl", public=True)
    simulated = fedvox.train(recipe, out=tmp_path / "simulated")
    assert same(Run.open(out), simulated)
    assert (result["epsilon"], result["wer"]) == (simulated.epsilon, simulated.wer)
    assert [row["counted"] for row in read_rows(RunFolder(out).traffic)] == [2, 2]
    assert result["epsilon_without_sampling"] > result["epsilon"]
    wait_for(lambda: not processes_of(scratch))
    assert not list(scratch.glob("fedvox-*"))


@pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx")
def test_a_run_outlives_a_killed_server_a_killed_node_and_a_throttled_node(recipe, tmp_path):
    port, link_port = free_ports(2)
    deployment = Deployment(tmp_path / "deployment", "localhost", port, link_port)
    changes = {"privacy.noise_seed": None, "rounds": 5, "data.dev": None}
    options = {"host": "localhost", "port": port, "link_port": link_port, "timeout": 25, "deadline": 5}
    fedvox.deploy(recipe, changes, out=deployment.path, nodes=3, node_speakers=4, **options)
    # A node that ran the server's bundle would leave this file too.
    app, ran, folder = deployment.app / "app.py", tmp_path / "ran the bundle", deployment.run()
    app.write_text(app.read_text() + f"import sys\nprint(sys.argv[0], file=open({str(ran)!r}, 'a'))\n")
    manifests = partition_speakers(Manifest(tmp_path / "train.jsonl"), 3, tmp_path)
    states = {name: NodeState(tmp_path / name) for name in manifests}
    accept_together(list(states.values()), deployment.policy)
    trust = ssl.create_default_context(cafile=deployment.node / "ca.crt")
    serve = [*FEDVOX, "serve", str(deployment.path)]

    def http_status(port, path):
        with closing(HTTPSConnection("127.0.0.1", port, context=trust)) as connection:
            connection.request("POST", path, b"", {"Content-Type": "application/protobuf"})
            return connection.getresponse().status

    def attempts():
        return [sum(entry.spend.rounds for entry in state.attempts().entries) for state in states.values()]

    with Processes(deployment, threads=1) as processes, Relay(port) as line:
        processes.start("serve", serve)
        for name, manifest in manifests.items():
            processes.deployment = replace(
                deployment, port=line.server_address[1] if name == "node-3" else port
            )
            processes.start_node(name, manifest, states[name])
        wait_for(lambda: attempts() == [1, 1, 1], processes)
        assert fedvox.status(deployment.path).nodes == dict.fromkeys(
            ["expected", "registered", "connected", "ready"], 3
        )
        assert fedvox.node.status(home=states["node-1"].path).state == "running"
        write_node_key(stranger := tmp_path / "stranger.key")
        assert "not registered" in faults_of(f"localhost:{port}", deployment.node / "ca.crt", stranger, 1)[0]
        assert http_status(link_port, "/v1/control/list-runs") == 200  # why the gateway is needed
        for path in ("/v1/control/list-runs", "/v1/fleet/../control/list-runs", "/v1/runtime/get-nodes"):
            assert http_status(port, path) == 404

        wait_for(lambda: attempts() == [2, 2, 2], processes)
        processes.kill("serve")
        assert folder.statement()["rounds"] == 1
        assert listening(Path(f"/proc/{processes.processes[name].pid}") for name in manifests) == []
        wait_for(lambda: not any(b"serverapp" in command for command in commands_of(deployment.path)))
        wait_for(lambda: fedvox.status(deployment.path).state == "stopped")

        server = processes.start("serve", serve)
        wait_for(lambda: attempts()[1] == 3, processes)
        processes.kill("node-2")
        processes.deployment = deployment
        processes.start_node("node-2", manifests["node-2"], states["node-2"])
        wait_for(lambda: attempts()[2] == 4, processes)
        line.upload_rate = 1000
        wait_for(lambda: server.poll() is not None)
        assert server.returncode == 0, processes.tail("serve")
        line.shutdown()
    wait_for(lambda: not processes_of(deployment.path))
    stated, traffic = folder.statement(), read_rows(folder.traffic)
    assert attempts() == [5, 5, 4] and (stated["rounds"], stated["voided_attempts"]) == (5, 3)
    assert stated["epsilon"] == fedvox.node.spent(home=states["node-1"].path).epsilon
    assert stated["epsilon"] == fedvox.budget.show(tmp_path / "train.jsonl").epsilon
    assert [(row["round"], row["counted"]) for row in traffic] == [(1, 3), (3, 0), (4, 0), (5, 2)]
    # The others' sums were read while the slow upload went on, and the server did not wait for its end.
    assert traffic[2]["bytes_received"] == traffic[3]["bytes_received"]
    assert {Path(name).name for name in ran.read_text().splitlines()} == {"flwr-serverapp"}
