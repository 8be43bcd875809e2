import json
import shlex
import stat
import tomllib

import pytest

import fedvox
from fedvox import FedvoxError
from fedvox.deploy.setup.folder import QUIET
from tests.builders import CENTRAL, SCAFFOLD, tiny_recipe
from tests.command import fedvox_json

KNOWN = {"privacy.population": 12}


def test_the_printed_set_up_has_tls_authentication_no_calls_home_and_only_loopback_listeners(tmp_path):
    out = tmp_path / """a "b" $(c) d'"""
    arguments = [tiny_recipe(tmp_path, **KNOWN), "--out", out, "--nodes", 2, "--host", "speech.example.org"]
    lines = [
        shlex.split(line) for step in fedvox_json("deploy", *arguments)["commands"].values() for line in step
    ]
    by_program = {line[0]: line for line in lines}
    link, node = by_program["flower-superlink"], by_program["flower-supernode"]
    assert "--enable-supernode-auth" in link and "--auth-supernode-private-key" in node
    assert all(
        line[line.index("--host") + 1] == "127.0.0.1" and "--insecure" not in line for line in (link, node)
    )
    assert node[node.index("--superlink") + 1] == "speech.example.org:9092"
    exports = [set(line) for line in lines if line[0] == "export"]
    assert len(exports) == 2 and all(
        f"{key}={value}" in each for each in exports for key, value in QUIET.items()
    )
    assert by_program["flwr"][:3] == ["flwr", "run", str(out / "app")]
    config = tomllib.loads((out / "app/pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    assert config == {"run": str(out / "run"), "nodes": 2, "timeout": 600, "node-speakers": 12}
    assert stat.S_IMODE((out / "server").stat().st_mode) == 0o700
    assert [path.name for path in (out / "node").iterdir()] == ["ca.crt"]


def test_deploying_again_keeps_the_certificates_that_the_nodes_hold(tmp_path):
    recipe, out = tiny_recipe(tmp_path, **KNOWN), tmp_path / "out"
    seed = fedvox.train(recipe, CENTRAL | {"rounds": 1}, out=tmp_path / "seed").path
    fedvox.deploy(recipe, out=out, nodes=2)
    authority = (out / "node/ca.crt").read_text()
    fedvox.deploy(recipe, {"init": seed}, out=out, nodes=3)
    commands = fedvox.deploy(recipe, {"init": out / "node/seed"}, out=out, nodes=3)
    assert (out / "node/ca.crt").read_text() == authority
    assert 'seed=\\"node/seed\\"' in json.dumps(commands)
    assert (out / "node/seed/model.safetensors").read_bytes() == (
        seed / "model/model.safetensors"
    ).read_bytes()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"privacy.population": None}, {}, "privacy.population"),
        (CENTRAL, {}, "central run"),
        (SCAFFOLD, {}, "SCAFFOLD"),
        ({"privacy.sampling": "fixed"}, {}, "no fixed size"),
        ({"data.train": "users.jsonl"}, {}, "its own manifest"),
        ({}, {"host": "example.org; x"}, "no host name"),
        ({}, {"timeout": 0}, "above 0"),
    ],
)
def test_what_cannot_be_deployed_is_refused_before_anything_is_written(tmp_path, changes, options, message):
    with pytest.raises(FedvoxError, match=message):
        fedvox.deploy(tiny_recipe(tmp_path, **KNOWN), changes, out=tmp_path / "out", nodes=2, **options)
    assert not (tmp_path / "out").exists()
