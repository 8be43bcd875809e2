"""Checkpoints as people have them: on a hub, as adapters, and cloned without Git LFS."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import peft
import pytest
import torch
import transformers
import yaml

import fedvox
from fedvox import FedvoxError
from fedvox.models.folder import find_model
from tests.builders import tiny_recipe
from tests.pretrained import SEED_SHAPE, tiny_mms, tiny_model
from tests.running import train_until
from tests.sounds import sentences

NAME, OLD, NEW = "maker/model", "a" * 40, "b" * 40


class Hub(BaseHTTPRequestHandler):
    """Serves the folders in `server.commits` as the one model `NAME`."""

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(path)
        asked = re.fullmatch(rf"(?:/api/models)?/{NAME}(?:/(revision|tree|resolve)/(\w+)/?(.*))?", path)
        if not asked:
            return self._reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        commit = hub.branches.get(asked[2] or "main", asked[2])
        if commit not in hub.commits:
            return self._reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if asked[1] == "resolve" and not (hub.commits[commit] / asked[3]).exists():
            return self._reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if asked[1] == "resolve":
            body = (hub.commits[commit] / asked[3]).read_bytes()
            return self._reply(200, body, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()})
        files = [
            {
                "type": "file",
                "path": file.name,
                "size": file.stat().st_size,
                "oid": hashlib.sha1(file.read_bytes()).hexdigest(),
            }
            for file in hub.commits[commit].iterdir()
        ]
        return self._reply(
            200, json.dumps(files if asked[1] == "tree" else {"id": NAME, "sha": commit}).encode(), {}
        )

    do_HEAD = do_GET

    def _reply(self, status, body, headers):
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.commits, server.branches = [], {}, {"main": OLD}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        # HF_ENDPOINT is read into these on import.
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
        yield server
        server.shutdown()


def text_of(model, language="en"):
    return fedvox.transcribe(model, sentences(1), sample_rate=16000, language=language)[0]


def test_a_name_that_is_neither_a_folder_nor_on_the_hub_is_said_to_be_neither(hub, tmp_path):
    with pytest.raises(FedvoxError, match=f"no folder {tmp_path}/runs/seed, and no model runs/seed on"):
        fedvox.transcribe("runs/seed", [])
    with pytest.raises(FedvoxError, match="has no revision 'v9'"):
        fedvox.transcribe(f"{NAME}@v9", [])


def test_one_snapshot_is_fetched_without_other_formats_and_a_full_cache_needs_no_request(
    hub, pretrained_seed, tmp_path
):
    hub.commits[OLD] = shutil.copytree(pretrained_seed, tmp_path / "published")
    files = len(list(pretrained_seed.iterdir()))
    for name in ("pytorch_model.bin", "flax_model.msgpack"):
        (hub.commits[OLD] / name).write_text("the same weights")
    assert text_of(NAME) == text_of(pretrained_seed) != ""
    asked = [path for path in hub.requests if NAME in path]  # The client makes one of its own in a process.
    assert len(asked) <= 2 + 2 * files and not re.search("flax|pytorch", str(asked))
    hub.requests.clear()
    assert text_of(NAME) == text_of(f"{NAME}@{OLD}") and not hub.requests
    (tmp_path / f"cache/models--maker--model/snapshots/{OLD}/model.safetensors").unlink()
    assert text_of(NAME) == text_of(pretrained_seed)


def test_a_run_stores_its_revision_and_resumes_with_it_after_the_model_has_changed(hub, tmp_path):
    hub.commits |= {OLD: tiny_model(tmp_path / "old"), NEW: tiny_model(tmp_path / "new", seed=1)}
    recipe = tiny_recipe(
        tmp_path, **SEED_SHAPE, init=NAME, rounds=2, **{"data.dev": None, "checkpoint_seconds": 0}
    )
    train_until(1, recipe, out=tmp_path / "run")
    hub.branches["main"] = NEW
    (tmp_path / "cache/models--maker--model/refs/main").unlink()
    assert text_of(NAME) == text_of(tmp_path / "new") != text_of(f"{NAME}@{OLD}")
    hub.requests.clear()
    assert fedvox.train(recipe, out=tmp_path / "run").privacy["finished"] and not hub.requests
    assert yaml.safe_load((tmp_path / "run/recipe.yaml").read_text())["init"] == f"{NAME}@{OLD}"


def test_only_the_chosen_languages_adapter_of_mms_is_fetched(hub, tmp_path):
    hub.commits[OLD] = tiny_mms(tmp_path / "mms")
    assert text_of(NAME, "fr") == text_of(tmp_path / "mms", "fr") != ""
    assert set(re.findall(r"adapter\.(\w+)", str(hub.requests))) == {"fra"}


def test_an_adapter_is_its_base_model_with_the_adapter_merged(pretrained_seed, tmp_path):
    config = transformers.AutoConfig.from_pretrained(pretrained_seed)
    network = getattr(transformers, config.architectures[0]).from_pretrained(pretrained_seed)
    torch.manual_seed(0)
    adapted = peft.get_peft_model(
        network, peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    )
    adapted.save_pretrained(adapter := tmp_path / "adapter")
    adapted.merge_and_unload().save_pretrained(
        merged := shutil.copytree(pretrained_seed, tmp_path / "merged")
    )
    exported = fedvox.export(adapter, out=tmp_path / "out")
    for folder in (adapter, exported):
        torch.testing.assert_close(
            find_model(folder).load().state_dict(), find_model(merged).load().state_dict()
        )
    assert text_of(adapter) == text_of(merged)
    recipe = tiny_recipe(tmp_path, **SEED_SHAPE, init=adapter, rounds=1, **{"data.dev": None})
    assert fedvox.train(recipe, out=tmp_path / "run").privacy["finished"]
    settings = json.loads((adapter / "adapter_config.json").read_text())
    for change, cause in [
        ({"target_modules": ["k_proj"]}, "do not fit"),
        ({"base_model_name_or_path": "/lost"}, "'/lost', which is not there"),
    ]:
        (adapter / "adapter_config.json").write_text(json.dumps(settings | change))
        with pytest.raises(FedvoxError, match=cause):
            text_of(adapter)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin", "tokenizer.json"])
def test_a_clone_without_git_lfs_is_named(pretrained_seed, tmp_path, name):
    clone = shutil.copytree(pretrained_seed, tmp_path / "clone")
    if name == "pytorch_model.bin":
        (clone / "model.safetensors").unlink()
    (clone / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    with pytest.raises(FedvoxError, match=f"{name} is a Git LFS pointer.*git lfs pull"):
        text_of(clone)
