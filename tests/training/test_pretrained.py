from dataclasses import replace

import pytest
import torch
import transformers
from safetensors.torch import load_file

import fedvox
from fedvox import FedvoxError
from fedvox.audio.reading import read_audio
from fedvox.manifest.index import Manifest
from fedvox.manifest.writing import write_manifest
from fedvox.models.huggingface.stages import FrozenEncoder
from fedvox.runs.checkpoint import load_checkpoint
from fedvox.runs.folder import RunFolder
from tests.builders import tiny_recipe
from tests.command import fedvox_json
from tests.pretrained import SEED_SHAPE, tiny_model
from tests.running import train_until, weights

BASE = "facebook/wav2vec2-base-960h"
REPEATABLE = {"privacy.noise_seed": 1, "rounds": 2, "evaluate_every": 1}


@pytest.fixture(scope="module")
def seed(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("seed") / "model")


@pytest.fixture
def recipe(tmp_path, seed):
    return tiny_recipe(
        tmp_path, **SEED_SHAPE, init=seed, **{"server.optimizer": "adam", "model.train": "lora:2"}
    )


def changed(seed, run):
    before, after = load_file(seed / "model.safetensors"), load_file(run / "model/model.safetensors")
    return {name for name in after if not after[name].equal(before[name])}


@pytest.mark.slow
def test_only_lora_is_trained_and_stored_and_the_export_loads_in_a_pipeline(recipe, seed, tmp_path):
    run = fedvox.train(recipe, out=tmp_path / "run")
    assert run.privacy["parameters"] == 2 * 8 * (4 * 32 + 2 * 40)
    assert all(
        "lora_" in name for name in load_checkpoint(RunFolder(run.path)).tensors if name.startswith("model/")
    )
    names = changed(seed, run.path)
    assert len(names) == 12 and all(".layers.1." in name or ".layers.2." in name for name in names)

    out = fedvox_json("export", run.path, "--out", tmp_path / "exported")["model"]
    assert run.privacy["summary"] in (tmp_path / "exported/README.md").read_text()
    pipeline = transformers.pipeline("automatic-speech-recognition", out)
    clip = Manifest(tmp_path / "dev.jsonl")[0]
    theirs = pipeline(read_audio(clip.audio, clip.offset, clip.duration))["text"]
    write_manifest(tmp_path / "theirs.jsonl", [replace(clip, text=theirs.replace("<unk>", ""))])
    assert len(theirs) > 3 and fedvox.evaluate(out, tmp_path / "theirs.jsonl").cer == 0
    assert fedvox.evaluate(out, tmp_path / "dev.jsonl", cache=True).cer == run.metrics[-1]["cer"]


def test_a_shortened_model_with_a_head_of_words_writes_the_same_in_a_pipeline(recipe, tmp_path):
    clips = Manifest(tmp_path / "train.jsonl")
    words = sorted({word for each in clips for word in each.text.split()})
    head = {"model.vocabulary": words, "model.keep_blocks": 1, "model.train": "head"}
    # Noise at a high rate makes the head write something.
    run = fedvox.train(recipe, REPEATABLE | head | {"server.lr": 2}, out=tmp_path / "run")
    pipeline = transformers.pipeline("automatic-speech-recognition", str(run.path / "model"))
    assert pipeline.model.config.num_hidden_layers == 1
    theirs = pipeline(read_audio(clips[0].audio, clips[0].offset, clips[0].duration))["text"]
    assert len(theirs.split()) > 1 and set(theirs.split()) <= set(words)
    write_manifest(tmp_path / "theirs.jsonl", [replace(clips[0], text=theirs)])
    assert fedvox.evaluate(run.path, tmp_path / "theirs.jsonl").cer == 0
    again = fedvox.train(
        recipe, head | {"init": run.path, "rounds": 1, "server.lr": 1e-9}, out=tmp_path / "again"
    )
    torch.testing.assert_close(weights(again.path), weights(run.path))  # The trained head is kept.


@pytest.mark.slow
def test_a_frozen_part_runs_once_for_each_clip_across_rounds_and_runs(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDVOX_CACHE", str(tmp_path / "cache"))
    clips, extract = [], FrozenEncoder.extract
    monkeypatch.setattr(
        FrozenEncoder, "extract", lambda self, batch: clips.extend(batch) or extract(self, batch)
    )
    everyone = {"cohort": 12, "client.batch_seconds": 30, "rounds": 2}
    fedvox.train(recipe, everyone, out=tmp_path / "first")
    fedvox.train(recipe, everyone | {"model.train": "top:2"}, out=tmp_path / "second")
    probes = 2  # of the features' shape, in each run
    assert len(clips) == 12 * 3 + 2 * 3 + 2 * probes


def test_a_changed_seed_is_not_resumed_from(tmp_path):
    seed = tiny_model(tmp_path / "seed")
    recipe = tiny_recipe(tmp_path, **SEED_SHAPE, init=seed, **{"model.train": "head"})
    train_until(2, recipe, out=tmp_path / "run")
    (tiny_model(tmp_path / "other", seed=1) / "model.safetensors").replace(seed / "model.safetensors")
    with pytest.raises(FedvoxError, match="weights of init changed"):
        fedvox.train(recipe, out=tmp_path / "run")


def test_lora_on_our_own_transformer_leaves_a_plain_model(tmp_path):
    recipe = tiny_recipe(tmp_path, **{"model.layer_drop": 0})
    seed = fedvox.train(recipe, {"rounds": 1}, out=tmp_path / "seed").path
    run = fedvox.train(
        recipe, {"init": seed, "model.train": "lora:1", "server.optimizer": "adam"}, out=tmp_path / "run"
    )
    kinds = ("attention_qkv", "attention_out", "mlp_in", "mlp_out")
    assert changed(seed / "model", run.path) == {f"blocks.1.{kind}.weight" for kind in kinds}
    assert fedvox.evaluate(run.path, tmp_path / "dev.jsonl").cer == run.metrics[-1]["cer"]
    with pytest.raises(FedvoxError, match="not a Hugging Face model"):
        fedvox.export(run.path, out=tmp_path / "out")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.keep_blocks": 4}, "has 3. Lower it"),
        ({"model.vocabulary": "zebra", "model.train": "head"}, "outside the vocabulary"),
        ({"augment.room": 0.5}, "does not take"),
        ({"model.width": 32}, "the seed model in"),
        ({"init": None, "model.vocabulary": "yes"}, "reshape a pretrained"),
    ],
)
def test_settings_that_do_not_fit_the_seed_are_refused(recipe, tmp_path, changes, message):
    with pytest.raises(FedvoxError, match=message):
        fedvox.train(recipe, changes, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_model_that_is_no_speech_recogniser_or_is_damaged_is_refused(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    with pytest.raises(FedvoxError, match="not Whisper, Parakeet TDT or a CTC model"):
        fedvox.transcribe(tmp_path / "bert", [])
    broken = tiny_model(tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(FedvoxError, match="Cannot use"):
        fedvox.transcribe(broken, [])


def test_a_mistyped_path_is_not_taken_for_a_name_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    with pytest.raises(FedvoxError, match="There is no model in runs/sead"):
        fedvox.transcribe("runs/sead", [])


@pytest.mark.slow
def test_our_transcripts_of_librispeech_are_those_of_transformers(speech):
    files = sorted((speech / "LibriSpeech").rglob("*.flac"), key=lambda path: path.stat().st_size)[:4]
    pipeline = transformers.pipeline("automatic-speech-recognition", BASE)
    theirs = [pipeline(read_audio(path))["text"].lower() for path in files]
    assert all(theirs) and fedvox.transcribe(BASE, files) == theirs
