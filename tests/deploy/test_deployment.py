import json
import re
import shlex
import shutil
import stat
import tomllib

import pytest

import fedvox
from fedvox import FedvoxError
from fedvox.deploy.setup.layout import QUIET
from fedvox.recipe.loading import load_recipe
from tests.builders import CENTRAL, NOISELESS, SCAFFOLD, tiny_recipe
from tests.deploy.helpers import command

KNOWN = {"privacy.population": 12}


def test_the_printed_set_up_has_tls_authentication_no_calls_home_and_only_loopback_listeners(tmp_path):
    out = tmp_path / """a "b" $(c) d'"""
    arguments = [tiny_recipe(tmp_path, **KNOWN), "--out", out, "--nodes", 2, "--host", "speech.example.org"]
    steps = json.loads(command("deploy", *arguments, "--json"))["commands"]
    lines = [shlex.split(line) for step in steps.values() for line in step]
    by_program = {line[0]: line for line in lines}
    link, (*on_a_node, serve) = (
        by_program["flower-superlink"],
        [line for line in lines if line[0] == "fedvox"],
    )
    assert [line[2] for line in on_a_node] == ["identity", "pin", "start"] and serve[1:] == [
        "serve",
        str(out),
    ]
    assert "--enable-supernode-auth" in link and "--insecure" not in link
    assert link[link.index("--host") + 1] == "127.0.0.1"
    assert on_a_node[-1][-2:] == ["--server", "speech.example.org:9092"]
    assert all(f"{key}={value}" in by_program["export"] for key, value in QUIET.items())
    assert by_program["flwr"][:3] == ["flwr", "run", str(out / "app")]
    config = tomllib.loads((out / "app/pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    assert config == {"run": str(out / "run"), "nodes": 2, "timeout": 600} | {
        "fewest-nodes": 2,
        "deadline": 60,
        "most-speakers": 12,
    }
    assert stat.S_IMODE((out / "server").stat().st_mode) == 0o700
    bundle = "".join(path.read_text() for path in (out / "node").iterdir())
    assert str(tmp_path) not in bundle and "PRIVATE KEY" not in bundle


def place_of_the_noise(recipe, changes, out, nodes=2):
    fedvox.deploy(recipe, changes, out=out, nodes=nodes)
    place = load_recipe(out / "node/recipe.yaml").privacy.noise_at
    assert (out / "node/terms.json").exists() == (place == "nodes")
    return place


def test_the_nodes_add_the_noise_unless_a_trusted_server_is_asked_for_by_name(tmp_path):
    recipe, trusting = tiny_recipe(tmp_path, **KNOWN, rounds=1), {"privacy.noise_at": "server"}
    simulated = fedvox.train(recipe, out=tmp_path / "simulated").path / "recipe.yaml"
    copied = shutil.copy(simulated, tmp_path / "copied.yaml")
    simulated.write_text(simulated.read_text().replace("privacy:\n", "privacy:\n  noise_at: server\n"))
    for number, source in enumerate([recipe, simulated, copied]):
        assert place_of_the_noise(source, {}, tmp_path / str(number)) == "nodes"
    assert place_of_the_noise(recipe, NOISELESS, out := tmp_path / "out") == "server"
    assert place_of_the_noise(recipe, {}, out) == "nodes"
    assert place_of_the_noise(recipe, trusting, out) == place_of_the_noise(recipe, {}, out) == "server"
    assert place_of_the_noise(out / "app/recipe.yaml", {}, tmp_path / "again") == "server"
    assert place_of_the_noise(tiny_recipe(tmp_path, **KNOWN, **trusting), {}, tmp_path / "named") == "server"


@pytest.mark.parametrize("start", [fedvox.deploy, fedvox.tryout])
@pytest.mark.parametrize(
    ("changes", "nodes"), [({}, 1), ({"privacy.bands": 2}, 3), ({"privacy.noise_seed": 1}, 3)], ids=str
)
def test_where_the_nodes_cannot_add_the_noise_the_choice_is_named(tmp_path, start, changes, nodes):
    with pytest.raises(FedvoxError, match=r"or trust the server .* privacy\.noise_at=server"):
        start(tiny_recipe(tmp_path, **KNOWN), changes, out=tmp_path / "out", nodes=nodes)
    assert not (tmp_path / "out").exists()


def test_deploying_again_keeps_the_certificates_that_the_nodes_hold(tmp_path):
    recipe, out = tiny_recipe(tmp_path, **KNOWN), tmp_path / "out"
    seed = fedvox.train(recipe, CENTRAL | {"rounds": 1}, out=tmp_path / "seed").path
    fedvox.deploy(recipe, out=out, nodes=2)
    authority = (out / "node/ca.crt").read_text()
    fedvox.deploy(recipe, {"init": seed}, out=out, nodes=3)
    fedvox.deploy(recipe, {"init": out / "node/seed"}, out=out, nodes=3)
    assert (out / "node/ca.crt").read_text() == authority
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


@pytest.mark.parametrize(
    ("address", "listen", "expected"),
    [
        ("127.0.1.1", None, "0.0.0.0"),
        ("192.0.2.1", None, "speech.example.org"),
        ("127.0.1.1", "192.0.2.1", "192.0.2.1"),
    ],
)
def test_the_gateway_can_be_reached_by_all_of_its_nodes(tmp_path, monkeypatch, address, listen, expected):
    monkeypatch.setattr("socket.gethostname", lambda: "speech")
    monkeypatch.setattr("socket.gethostbyname", {"speech.example.org": address}.get)
    options = {"nodes": 1000, "host": "speech.example.org", "listen": listen}
    fedvox.deploy(tiny_recipe(tmp_path, **KNOWN), NOISELESS, out=tmp_path / "out", **options)
    config = (tmp_path / "out/server/nginx.conf").read_text()
    assert f"listen {expected}:9092 ssl" in config and "master_process" not in config
    assert int(re.search(r"worker_connections (\d+)", config)[1]) > 8 * 1000
