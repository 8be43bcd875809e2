import json
import shutil
import stat
from pathlib import Path

import pytest
import torch

import fedvox
from fedvox import FedvoxError
from fedvox.manifest.index import Manifest
from fedvox.runs.checkpoint import load_checkpoint
from fedvox.runs.folder import RunFolder
from fedvox.training import loop
from tests.builders import CENTRAL, SCAFFOLD, read_rows, small_manifest, tiny_recipe, write_rows
from tests.running import Stop, contents, public, train_until, weights

KINDS = pytest.mark.parametrize("kind", [{}, CENTRAL, SCAFFOLD], ids=["private", "central", "scaffold"])


@pytest.fixture
def stopped(tmp_path):
    """A recipe, and its private run with round 2 published."""
    recipe = tiny_recipe(tmp_path)
    train_until(2, recipe, out=tmp_path / "run")
    return recipe, RunFolder(tmp_path / "run")


def copy_audio(manifest, folder):
    """Give a manifest audio files of its own, which a test may edit."""
    folder.mkdir(exist_ok=True)
    rows = read_rows(manifest)
    for row in rows:
        row["audio_filepath"] = str(shutil.copy(row["audio_filepath"], folder))
    write_rows(manifest, rows)
    return Path(rows[0]["audio_filepath"])


@pytest.mark.slow
@KINDS
def test_a_resumed_run_is_bit_identical_to_an_uninterrupted_one_with_the_same_key(tmp_path, kind):
    recipe = tiny_recipe(tmp_path, **kind, rounds=6)
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train_until(0, recipe, out=whole)
    shutil.copytree(whole, broken)
    fedvox.train(recipe, out=whole)
    for round_number in (1, 3, 4, 6):  # After 1 and 3 a round that was not checkpointed runs again.
        train_until(round_number, recipe, out=broken)
    run = fedvox.train(recipe, out=broken)
    assert public(broken) == public(whole)
    assert contents(broken).keys() == contents(whole).keys()
    assert [row["round"] for row in run.metrics] == [0, 2, 4, 6]


def test_a_central_run_resumes_across_passes_over_its_data(tmp_path):
    few = small_manifest(tmp_path / "few.jsonl", speakers=2)
    recipe = tiny_recipe(tmp_path, **CENTRAL, **{"data.train": few, "rounds": 6, "checkpoint_seconds": 0})
    fedvox.train(recipe, out=tmp_path / "whole")
    for round_number in range(1, 6):
        train_until(round_number, recipe, out=tmp_path / "broken")
    fedvox.train(recipe, out=tmp_path / "broken")
    assert load_checkpoint(RunFolder(tmp_path / "broken")).state.trainer["next_batch"][0] >= 2
    assert torch.equal(weights(tmp_path / "broken"), weights(tmp_path / "whole"))


def test_nothing_is_published_or_shown_before_its_checkpoint(tmp_path, monkeypatch):
    recipe, out, shown = tiny_recipe(tmp_path), tmp_path / "run", []
    train_until(2, recipe, out=out)
    before, save = public(out), loop.save_checkpoint

    def fail_in_round_4(folder, checkpoint):
        if checkpoint.state.round == 4:
            raise Stop
        save(folder, checkpoint)

    monkeypatch.setattr(loop, "save_checkpoint", fail_in_round_4)
    with pytest.raises(Stop):
        fedvox.train(recipe, out=out, progress=shown.append)
    assert public(out) == before
    assert {progress.scored for progress in shown} == {2}


def test_a_finished_run_is_not_touched(tmp_path):
    recipe, out = tiny_recipe(tmp_path), tmp_path / "run"
    first = fedvox.train(recipe, out=out)

    def snapshot():
        return contents(out), {path: path.stat().st_mtime_ns for path in out.rglob("*")}

    before = snapshot()
    assert fedvox.train(recipe, {"workers": 2}, out=out) == first
    with pytest.raises(FedvoxError, match="holds another run"):
        fedvox.train(recipe, {"seed": 1}, out=out)
    assert snapshot() == before


@KINDS
def test_more_rounds_continue_a_finished_run(tmp_path, kind):
    recipe = tiny_recipe(tmp_path, **kind, **{"privacy.noise_seed": 1})
    fedvox.train(recipe, {"rounds": 2}, out=tmp_path / "longer")
    fedvox.train(recipe, out=tmp_path / "longer")
    fedvox.train(recipe, out=tmp_path / "whole")
    assert public(tmp_path / "longer") == public(tmp_path / "whole")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"server.lr": 0.5}, "server.lr was 0.01 and is 0.5"),
        ({"privacy.sigma": 0.1}, "privacy.sigma was 0.25 and is 0.1"),
        ({"privacy.noise_seed": 3}, "privacy.noise_seed was None and is 3"),
        ({"rounds": 3}, "rounds was 4 and may not fall to 3"),
        ({"data.dev": None}, "data.dev changed"),
    ],
)
def test_a_changed_setting_is_named(stopped, change, message):
    recipe, folder = stopped
    before = contents(folder.path)
    with pytest.raises(FedvoxError, match=message):
        fedvox.train(recipe, change, out=folder.path)
    assert contents(folder.path) == before


@pytest.mark.parametrize(
    ("change", "part"),
    [({"text": "left"}, "transcripts"), ({"speaker": "users-1"}, "speakers"), ({"offset": 0.1}, "durations")],
)
def test_changed_data_is_named(stopped, tmp_path, change, part):
    recipe, folder = stopped
    first, *rest = read_rows(tmp_path / "train.jsonl")
    write_rows(tmp_path / "train.jsonl", [first | change, *rest])
    with pytest.raises(FedvoxError, match=f"another run: the {part} of data.train changed. Undo"):
        fedvox.train(recipe, out=folder.path)


def test_changed_audio_is_named(stopped, tmp_path):
    recipe, folder = stopped
    clip = copy_audio(tmp_path / "train.jsonl", tmp_path / "audio")
    clip.write_bytes(clip.read_bytes()[::-1])
    with pytest.raises(FedvoxError, match=r"the audio of data\.train changed"):
        fedvox.train(recipe, out=folder.path)


def test_the_run_its_data_and_its_seed_may_move_and_the_seed_may_not_change(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    for seed in (0, 1):
        fedvox.train(tiny_recipe(old), {"rounds": 1, "seed": seed}, out=old / f"seed-{seed}")
    train_until(2, tiny_recipe(old, init=old / "seed-0"), out=old / "run")
    old.rename(new)
    recipe = tiny_recipe(new, init=new / "seed-0")
    copy_audio(new / "train.jsonl", new / "audio")
    fedvox.budget.set(
        new / "train.jsonl", public=True
    )  # Outside the package they are not known as synthetic.
    with pytest.raises(FedvoxError, match="another run: the weights of init changed"):
        fedvox.train(recipe, {"init": new / "seed-1"}, out=new / "run")
    assert fedvox.train(recipe, {"device": "auto"}, out=new / "run").privacy["rounds"] == 4


def test_a_run_that_failed_before_publishing_can_be_corrected(tmp_path):
    recipe = tiny_recipe(tmp_path)
    clip = copy_audio(tmp_path / "dev.jsonl", tmp_path / "audio")
    sound = clip.read_bytes()
    clip.write_bytes(b"not audio")
    with pytest.raises(FedvoxError, match=clip.name):
        fedvox.train(recipe, out=tmp_path / "run")
    clip.write_bytes(sound)
    assert fedvox.train(recipe, out=tmp_path / "run").privacy["finished"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[:-100],
        lambda stored: stored[:-1] + bytes([stored[-1] ^ 1]),
        lambda stored: stored.replace(b'"rounds": 2', b'"rounds": 1'),
    ],
    ids=["empty", "truncated", "weight", "ledger"],
)
def test_a_corrupt_checkpoint_is_named(stopped, damage):
    recipe, folder = stopped
    folder.checkpoint.write_bytes(damage(folder.checkpoint.read_bytes()))
    with pytest.raises(FedvoxError, match=r"checkpoint\.safetensors is corrupt"):
        fedvox.train(recipe, out=folder.path)


@pytest.mark.parametrize(
    ("lost", "message"), [("checkpoint", "must not be run again"), ("key", "is not this run's key")]
)
def test_a_run_does_not_go_on_without_its_secrets(stopped, lost, message):
    recipe, folder = stopped
    getattr(folder, lost).unlink()
    with pytest.raises(FedvoxError, match=message):
        fedvox.train(recipe, out=folder.path)


def test_an_old_checkpoint_cannot_repeat_published_rounds(stopped):
    recipe, folder = stopped
    old = folder.checkpoint.read_bytes()
    fedvox.train(recipe, out=folder.path)
    folder.checkpoint.write_bytes(old)
    with pytest.raises(FedvoxError, match="from round 2, and round 4 has been published"):
        fedvox.train(recipe, out=folder.path)


@pytest.mark.parametrize(
    ("content", "message"), [({"format": 2}, "Upgrade"), ({"format": 1}, "lost its key")]
)
def test_a_statement_that_cannot_be_read_is_named(stopped, content, message):
    recipe, folder = stopped
    folder.privacy.write_text(json.dumps(content))
    with pytest.raises(FedvoxError, match=rf"privacy\.json.*{message}"):
        fedvox.train(recipe, out=folder.path)


@pytest.mark.parametrize(("out", "message"), [(".", "holds other files"), ("train.jsonl", "is a file")])
def test_out_may_not_be_something_else(tmp_path, out, message):
    with pytest.raises(FedvoxError, match=message):
        fedvox.train(tiny_recipe(tmp_path), out=tmp_path / out)


@KINDS
def test_all_of_private_is_owner_only_from_the_start_and_after_a_copy(tmp_path, kind):
    recipe, folder = tiny_recipe(tmp_path, **kind), RunFolder(tmp_path / "run")

    def readable_by_others():
        paths = [folder.private, *folder.private.rglob("*")]
        return [path.name for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077]

    train_until(2, recipe, out=folder.path)
    assert not readable_by_others()
    folder.private.chmod(0o755)
    folder.key.chmod(0o644)
    train_until(3, recipe, out=folder.path)
    assert not readable_by_others()
    fedvox.train(recipe, out=folder.path)
    assert not readable_by_others()
    assert (folder.model / "model.safetensors").stat().st_mode == folder.privacy.stat().st_mode


def test_a_run_that_fingerprinted_its_text_without_accents_resumes(tmp_path, monkeypatch):
    recipe, manifest = tiny_recipe(tmp_path, rounds=1), tmp_path / "train.jsonl"
    rows = [row | {"lang": "de", "text": "Schön!"} for row in read_rows(manifest)]
    flattened = Manifest(write_rows(manifest, [row | {"text": "schon"} for row in rows])).fingerprint()
    write_rows(manifest, rows)
    assert Manifest(manifest).fingerprint() != flattened
    with monkeypatch.context() as old_code:
        old_code.setattr(Manifest, "fingerprint", lambda self, **_: flattened)
        train_until(0, recipe, {"data.dev": None}, out=tmp_path / "run")
    assert fedvox.train(recipe, {"data.dev": None}, out=tmp_path / "run").privacy["rounds"] == 1
    write_rows(manifest, [row | {"text": "Schein"} for row in rows])
    with pytest.raises(FedvoxError, match=r"transcripts of data\.train changed"):
        fedvox.train(recipe, {"data.dev": None}, out=tmp_path / "run")


def test_where_noise_is_drawn_ahead_a_round_that_is_run_again_gets_independent_noise(tmp_path, monkeypatch):
    monkeypatch.setattr("fedvox.training.federated.leaves_cores_idle", lambda device: True)
    sgd = {"server.optimizer": "sgd", "server.momentum": 0, "server.lr": 1, "data.dev": None}
    recipe = tiny_recipe(tmp_path, **sgd, rounds=3)
    train_until(2, recipe, out=tmp_path / "run")
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    fedvox.budget.set(tmp_path / "train.jsonl", public=True)
    one, other = (fedvox.train(recipe, out=tmp_path / name) for name in ("run", "copy"))
    stated = one.privacy
    one_round = stated["noise_multiplier"] * stated["clip"] / stated["cohort"]
    assert (weights(one.path) - weights(other.path)).std().item() == pytest.approx(
        2**0.5 * one_round, rel=0.03
    )
