"""A real SuperLink and real nodes, on loopback."""

import os
import shutil
import ssl
import time
from contextlib import closing, suppress
from http.client import HTTPSConnection
from pathlib import Path
from unittest import mock

import pytest

import fedvox
from fedvox import FedvoxError
from fedvox.deploy.flower import fleet
from fedvox.deploy.flower.loopback import LocalFederation, free_ports
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.settings import RunOptions
from fedvox.deploy.setup.certificates import write_node_key
from fedvox.deploy.setup.folder import Deployment
from fedvox.deploy.tryout import partition_speakers, pin_together
from fedvox.manifest.index import Manifest
from fedvox.recipe.loading import load_recipe
from fedvox.runs.folder import RunFolder
from fedvox.runs.results import Run
from tests.builders import read_rows, tiny_recipe, write_rows
from tests.command import fedvox_json
from tests.deploy.test_rounds import SEEDED, same

pytestmark = pytest.mark.skipif(not Path("/proc/self").exists(), reason="looks for processes in /proc")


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
    return path


def wait_for(condition, federation=None):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        if federation:
            federation.check()
        time.sleep(0.05)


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


def test_a_try_out_with_three_nodes_gives_simulations_model_and_epsilon_and_cleans_up(recipe, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    result = fedvox_json(
        "tryout", recipe, "--out", tmp_path / "run", env=os.environ | {"TMPDIR": str(scratch)}
    )
    simulated = fedvox.train(recipe, out=tmp_path / "simulated")
    assert same(Run.open(tmp_path / "run"), simulated)
    assert (result["epsilon"], result["wer"]) == (simulated.epsilon, simulated.wer)
    assert [row["counted"] for row in read_rows(RunFolder(tmp_path / "run").traffic)] == [3, 3]
    assert result["epsilon_without_sampling"] > result["epsilon"]
    wait_for(lambda: not processes_of(scratch))
    assert not list(scratch.glob("fedvox-*"))


@pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx")
def test_masked_nodes_behind_the_gateway_outlive_the_server_and_a_killed_node(recipe, tmp_path):
    port, link_port = free_ports(2)
    deployment, folder = (
        Deployment(tmp_path / "deployment", "localhost", port, link_port),
        RunFolder(tmp_path / "run"),
    )
    changes = {"privacy.noise_at": "nodes", "privacy.noise_seed": None, "rounds": 4, "data.dev": None}
    deployment.write(load_recipe(recipe, changes), folder.path, RunOptions(3, timeout=60, deadline=3))
    # A node that ran the server's bundle would leave this file too.
    app, ran = deployment.app / "app.py", tmp_path / "ran the bundle"
    app.write_text(app.read_text() + f"import sys\nprint(sys.argv[0], file=open({str(ran)!r}, 'a'))\n")
    manifests = partition_speakers(Manifest(tmp_path / "train.jsonl"), 3, tmp_path)
    pin_together([NodeState(deployment.path / name) for name in manifests], deployment.node / "terms.json")
    trust = ssl.create_default_context(cafile=deployment.node / "ca.crt")

    def status(port, path):
        with closing(HTTPSConnection("127.0.0.1", port, context=trust)) as connection:
            connection.request("POST", path, b"", {"Content-Type": "application/protobuf"})
            return connection.getresponse().status

    def attempts():
        return [sum(fedvox.node.spent(home=deployment.path / name).attempts.values()) for name in manifests]

    with LocalFederation(deployment) as federation:
        federation.start("gateway", deployment.gateway())
        federation.start_link()
        federation.register(list(manifests))
        for name, manifest in manifests.items():
            federation.start_node(name, manifest)
        federation.start("run", deployment.start())
        write_node_key(stranger := tmp_path / "stranger.key")
        with (
            pytest.raises(FedvoxError, match="refuses this node"),
            mock.patch.object(fleet, "_ACTIVATION_SECONDS", 0),
        ):
            fleet.FleetConnection(f"localhost:{port}", deployment.node / "ca.crt", stranger).serve(None)
        assert status(link_port, "/v1/control/list-runs") == 200  # why the gateway is needed
        for path in ("/v1/control/list-runs", "/v1/fleet/../control/list-runs", "/v1/runtime/get-nodes"):
            assert status(port, path) == 404

        wait_for(lambda: attempts() == [2, 2, 2], federation)
        for name in ("run", "superlink"):
            federation.kill(name)
        assert folder.statement()["rounds"] == 1
        assert listening(Path(f"/proc/{federation.processes[name].pid}") for name in manifests) == []
        wait_for(lambda: not any(b"serverapp" in each for each in commands_of(deployment.path)))

        federation.start_link()
        federation.start("run", deployment.start())
        wait_for(lambda: attempts()[1] == 3, federation)
        federation.kill("node-2")
        wait_for(lambda: folder.statement()["finished"], federation)
    wait_for(lambda: not processes_of(deployment.path))
    stated = folder.statement()
    assert attempts() == [4, 3, 4] and (stated["rounds"], stated["voided_attempts"]) == (4, 2)
    assert stated["epsilon"] == fedvox.node.spent(home=deployment.path / "node-1").epsilon
    assert [(row["round"], row["counted"]) for row in read_rows(folder.traffic)] == [(1, 3), (3, 0), (4, 2)]
    assert {Path(line).name for line in ran.read_text().splitlines()} == {"flwr-serverapp"}
