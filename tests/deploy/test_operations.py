"""What IT staff use: the containers, the units and the status commands."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

import fedvox
from fedvox.cli.main import app
from fedvox.deploy import status as monitoring
from tests.builders import tiny_recipe
from tests.deploy.helpers import AT_NODES, DEADLINE, PLAIN, ResidentCalls


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operations")
    out = folder / """a "b" $c %20 d'"""
    fedvox.deploy(tiny_recipe(folder, **AT_NODES), out=out, nodes=3, host="speech.example.org")
    return out


def test_no_service_runs_as_root_and_each_restarts_and_keeps_its_state(deployment):
    for folder, role in ((deployment, "server"), (deployment / "node", "node")):
        compose = yaml.safe_load((folder / "compose.yaml").read_text())
        service, unit = compose["services"][role], (folder / f"fedvox-{role}.service").read_text()
        assert not service["user"].startswith("0") and service["restart"] in ("on-failure", "unless-stopped")
        assert f"{min(compose['volumes'])}:/var/lib/fedvox" in service["volumes"] and "ports" not in service
        assert "\nUSER 10001:10001\n" in (folder / "Dockerfile").read_text()
        assert all(f"\n{line}" in unit for line in ("User=", "Restart=on-failure", "StateDirectory=fedvox"))
        assert "User=root" not in unit
        assert CliRunner().invoke(app, [*service["command"], "--help"]).exit_code == 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_units(deployment, tmp_path):
    units = [shutil.copy(unit, tmp_path) for unit in deployment.rglob("*.service")]
    checked = subprocess.run(
        ["systemd-analyze", "verify", *units], capture_output=True, text=True, check=True
    )
    assert len(units) == 2 and "fedvox" not in checked.stdout + checked.stderr


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_accepts_its_files_and_reads_the_path_as_it_is(deployment):
    def resolved(folder):  # `config` checks the schema, and needs no daemon.
        command = ["docker-compose", "config", "--format", "json"]
        return json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)

    command = resolved(deployment)["services"]["server"]["command"]
    assert [word.replace("$$", "$") for word in command] == ["serve", str(deployment)]
    assert resolved(deployment / "node")["services"]["node"]["command"][-1] == "speech.example.org:9092"


def test_deploying_again_keeps_a_file_that_staff_have_edited(tmp_path):
    recipe, out = tiny_recipe(tmp_path, **AT_NODES), tmp_path / "out"
    fedvox.deploy(recipe, out=out, nodes=2)
    (out / "compose.yaml").write_text("edited")
    fedvox.deploy(recipe, out=out, nodes=2, link_port=9100)
    assert (out / "compose.yaml").read_text() == "edited" and ":9100" in (
        out / "node/compose.yaml"
    ).read_text()
    fedvox.deploy(recipe, out=out, nodes=2, overwrite=True)
    assert "services" in (out / "compose.yaml").read_text()


def status(*arguments):
    text, result = (CliRunner().invoke(app, [*map(str, arguments), *more]) for more in ([], ["--json"]))
    content = json.loads(result.stdout)
    assert text.exit_code == result.exit_code == content["exit_code"] and content["state"] in text.stdout
    return content


def test_both_sides_report_before_during_and_after_a_run(tmp_path, monkeypatch):
    calls, seen = ResidentCalls(tiny_recipe(tmp_path, **PLAIN, **AT_NODES)), []
    monkeypatch.setattr(monitoring, "registered_nodes", lambda _: dict.fromkeys(calls.running, True))

    def both():
        return status("status", calls.deployment.path), status(
            "node", "status", "--home", calls.states[0].path
        )

    def look(reply, request):
        if reply.node == 0:
            seen.append(both())
        return None if (reply.node, request.round) == (2, 1) else reply

    assert [(side["state"], side["exit_code"]) for side in both()] == [("not started", 2), ("stopped", 2)]
    with calls:
        assert (both()[1]["state"], both()[1]["exit_code"]) == ("connecting", 1)
        calls.states[0].activity.update(connected=True)
        calls.tamper = look
        run = calls.train(calls.deployment.run().path)
    (server, node), (after_the_fault, _) = seen[0], seen[2]
    assert server["nodes"] == node["nodes"] == dict.fromkeys(server["nodes"], 3)
    assert (server["exit_code"], node["exit_code"], server["round"], node["round"]) == (0, 0, 0, 1)
    assert 2 * DEADLINE < server["seconds_left"] <= 3 * DEADLINE
    assert 0 == server["budget"]["epsilon"] < node["budget"]["epsilon"] < node["budget"]["limit"]
    assert after_the_fault["exit_code"] == 1 and "node 2 gave no" in after_the_fault["last_fault"]["message"]
    for side in both():
        assert (side["state"], side["exit_code"], side["round"]) == ("finished", 0, 3)
        assert side["budget"]["epsilon"] == run.epsilon
    assert status("status", tmp_path)["exit_code"] == status("node", "status")["exit_code"] == 3


@pytest.mark.slow
def test_a_monitor_needs_no_torch(deployment, tmp_path):
    fedvox.node.identity(home=tmp_path)
    script = (
        "import sys, fedvox.cli.main; from fedvox.deploy import status as s; s.status(sys.argv[1]); "
        "s.node_status(home=sys.argv[2]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, deployment, tmp_path], check=True)
