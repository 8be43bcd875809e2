"""CTC checkpoints as people publish them: multilingual, only pre-trained, or with a language model."""

import json

import pytest
import torch
import transformers

import fedvox
from fedvox import FedvoxError
from fedvox.manifest.index import Manifest
from fedvox.models.folder import find_model
from fedvox.models.recognition import recognise
from fedvox.text import normalise
from fedvox.training.setup.seed_model import starting_model
from tests.builders import CENTRAL, read_rows, small_manifest, tiny_recipe, write_rows
from tests.pretrained import SEED_SHAPE, TOKENS, tiny_mms, tiny_model


@pytest.fixture(scope="module")
def mms(tmp_path_factory):
    return tiny_mms(tmp_path_factory.mktemp("mms") / "model")


@pytest.fixture
def clip(tmp_path):
    return Manifest(small_manifest(tmp_path / "clip.jsonl", speakers=1))[0].samples()


def train(folder, seed, language="en", **overrides):
    rows = [row | {"lang": language} for row in read_rows(small_manifest(folder / "rows.jsonl", speakers=2))]
    changes = {
        "init": seed,
        "rounds": 1,
        "data.train": write_rows(folder / "rows.jsonl", rows),
        "data.dev": None,
    }
    return fedvox.train(
        tiny_recipe(folder, **CENTRAL | SEED_SHAPE | changes | overrides), out=folder / "run"
    ).path


def their_text(folder, clip, **adapter):
    parts = {
        "model": transformers.AutoModelForCTC.from_pretrained(folder),
        "tokenizer": transformers.AutoTokenizer.from_pretrained(folder),
        "feature_extractor": transformers.AutoFeatureExtractor.from_pretrained(folder),
    }
    if adapter:
        parts["model"].load_adapter(**adapter)
        parts["tokenizer"].set_target_lang(**adapter)
    text = transformers.pipeline("automatic-speech-recognition", **parts)(clip)["text"]
    for special in ("<s>", "</s>", "<unk>"):
        text = text.replace(special, "")
    return normalise(text, None)


@pytest.mark.parametrize(
    ("tag", "adapter"),
    [
        ("fr", "fra"),
        ("fre", "fra"),
        ("en-GB", None),
        ("zh-CN", "cmn-script_simplified"),
        ("sr-Latn", "srp-script_latin"),
    ],
)
def test_a_multilingual_model_uses_the_adapter_of_the_datas_language(mms, clip, tag, adapter):
    folder = find_model(mms)
    assert folder.language(None, {tag}) == adapter
    ours = recognise(folder.load(folder.settings(adapter).model_copy(update={"language": adapter})), clip)
    assert ours == their_text(mms, clip, target_lang=adapter or "eng") != ""


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ({"sr"}, "several adapters .* srp-script_"),
        ({"de"}, "no adapter"),
        ({"fr", "en"}, "several languages"),
    ],
)
def test_an_adapter_is_never_guessed(mms, listed, message):
    with pytest.raises(FedvoxError, match=message):
        find_model(mms).language(None, listed)


def test_a_trained_multilingual_model_keeps_its_one_language(mms, clip, tmp_path):
    run = train(tmp_path, mms, "fr", **{"model.keep_blocks": 2})
    assert "é" in find_model(run).settings().alphabet
    assert find_model(run).language(None, {"fr"}) is None
    assert recognise(find_model(run).load(), clip) == their_text(run / "model", clip) != ""


def test_a_run_on_the_default_adapter_resumes_when_that_is_named(mms, tmp_path):
    train(tmp_path, mms)
    with pytest.raises(FedvoxError, match="language was None and is 'fra'"):
        train(tmp_path, mms, **{"model.language": "fr"})
    assert train(tmp_path, mms, **{"model.language": "eng"}) == tmp_path / "run"


@pytest.mark.parametrize("lacks", ["head", "tokenizer", "both"])
def test_a_checkpoint_that_cannot_write_gets_a_new_head(tmp_path, lacks):
    seed = tiny_model(tmp_path / "seed")
    if lacks != "tokenizer":
        transformers.Wav2Vec2ForPreTraining.from_pretrained(seed).save_pretrained(seed)
    for name in ("vocab.json", "tokenizer_config.json") * (lacks != "head"):
        (seed / name).unlink()
    with pytest.raises(FedvoxError, match=r"state model\.alphabet or model\.vocabulary"):
        fedvox.transcribe(seed, [])
    letters = "'abcdefghijklmnopqrstuvwxyz"  # those of the tokenizer, where there is one
    trained = find_model(train(tmp_path, seed, **{"model.alphabet": letters})).load()
    assert trained.symbols.alphabet == " " + letters and trained.lm_head.weight.any()


def test_an_export_names_no_language_model_that_it_lacks(tmp_path):
    def name_one(path):
        path.write_text(
            json.dumps(json.loads(path.read_text()) | {"processor_class": "Wav2Vec2ProcessorWithLM"})
        )

    name_one((seed := tiny_model(tmp_path / "seed")) / "tokenizer_config.json")
    run = train(tmp_path, seed)
    assert type(transformers.AutoProcessor.from_pretrained(run / "model")) is transformers.Wav2Vec2Processor
    name_one(run / "model/preprocessor_config.json")  # as commit 44156c9 left it
    out = fedvox.export(run, out=tmp_path / "out")
    assert type(transformers.AutoProcessor.from_pretrained(out)) is transformers.Wav2Vec2Processor


def test_added_letters_leave_the_heads_rows_and_its_transcripts_as_they_were(tmp_path, clip):
    seed = find_model(tiny_model(tmp_path / "seed", tokens=TOKENS[:-1]))
    settings = seed.settings().model_copy(update={"alphabet": " äöü" + seed.settings().alphabet[1:]})
    before, after = seed.load(), seed.load(settings)
    assert after.outputs == before.outputs + 3
    assert recognise(after, clip) == recognise(before, clip) != ""
    rows = [
        each.lm_head.weight[[each.symbols.blank, *each.symbols.encode("it's")]] for each in (before, after)
    ]
    assert torch.equal(*rows)
    with pytest.raises(FedvoxError, match="Add head"):
        starting_model(settings.model_copy(update={"train": ("norms",)}), seed)
