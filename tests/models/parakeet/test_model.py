"""Parakeet computes and writes what transformers does, and keeps its style."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

import fedvox
from fedvox import FedvoxError
from fedvox.decoding.settings import Guidance
from fedvox.manifest.index import Manifest
from fedvox.models.folder import find_model
from fedvox.models.recognition import hypotheses
from fedvox.models.task import SpeechTask
from fedvox.speech.cache import FeatureCache
from fedvox.speech.settings import AugmentSettings
from fedvox.training.setup.seed_model import starting_model
from tests.builders import read_rows, small_manifest, write_rows
from tests.exports import synthetic_clip
from tests.pretrained import tiny_model

RNG = np.random.default_rng(0)
CLIPS = [np.concatenate([synthetic_clip(row) for row in range(first, 2 * first + 1)]) for first in range(4)]


def prepared(folder, *train):
    seed = find_model(folder)
    return starting_model(seed.settings().model_copy(update={"train": train, "dropout": 0}), seed)


def task_of(model, manifest):
    plain = AugmentSettings(frequency_masks=0, time_masks=0)
    return SpeechTask(manifest, model, FeatureCache(0, model.extractor), plain, 600)


def their_parts(folder):
    network = transformers.ParakeetForTDT.from_pretrained(folder).eval()
    return network, transformers.AutoProcessor.from_pretrained(folder)


@pytest.mark.parametrize("train", ["all", "encoder:1", "head"])
def test_transcripts_and_their_times_are_those_of_transformers_wherever_the_encoder_is_cut(seed, train):
    network, processor = their_parts(seed)
    for clip, ours in zip(CLIPS, hypotheses(prepared(seed, train), CLIPS, None), strict=True):
        result = network.generate(**processor(clip, sampling_rate=16000))
        (text,), (tokens,) = processor.decode(
            result.sequences, durations=result.durations, skip_special_tokens=True
        )
        assert ours.text == text.strip() != "" and not ours.runaway
        expected = [(token["start"], token["end"]) for token in tokens if token["token"].strip().isalnum()]
        times = [span[1:] for span in ours.spans if span.text.isalnum()]
        np.testing.assert_allclose(times, np.minimum(expected, len(clip) / 16000), atol=1e-6)


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_the_gradient_of_a_batch_in_parts_is_that_of_transformers(seed, tmp_path, monkeypatch, as_on_a_gpu):
    monkeypatch.setattr("fedvox.models.core.padding.gains_from_padding", lambda device: as_on_a_gpu)
    rows = read_rows(small_manifest(tmp_path / "clips.jsonl", speakers=1))
    texts = ["Yes, Paris.", "No! left up?", "Down 7."]
    rows = [row | {"text": text} for row, text in zip(rows, texts, strict=True)]
    manifest, model = Manifest(write_rows(tmp_path / "clips.jsonl", rows)), prepared(seed, "all")
    monkeypatch.setattr(model, "seconds_at_once", lambda: manifest.durations.sum() - 0.1)
    task, (network, processor) = task_of(model, manifest), their_parts(seed)
    batch = task.batch_of(list(manifest), 0, RNG)
    loss = task.backward(model.train(), batch, RNG)
    inputs = [processor([clip.samples()], text=[clip.written], sampling_rate=16000) for clip in manifest]
    expected = sum(network(**clip, reduction="sum").loss for clip in inputs) / model.objective.loss_terms(
        batch
    )
    expected.backward()
    torch.testing.assert_close(loss, expected.detach(), rtol=1e-4, atol=0)
    for name, parameter in network.named_parameters():
        torch.testing.assert_close(model.get_parameter(name).grad, parameter.grad, rtol=1e-2, atol=1e-4)


def test_a_corpus_in_capitals_teaches_new_words_and_leaves_the_models_style(seed, tmp_path):
    model, rows = (
        prepared(seed, "top:1", "decoder.*"),
        read_rows(small_manifest(tmp_path / "a.jsonl", speakers=1)),
    )

    def learn(written):
        manifest = Manifest(write_rows(tmp_path / "a.jsonl", [rows[0] | {"text": written}]))
        task = task_of(model, manifest)
        batch = task.batch_of(list(manifest), 0, RNG)
        optimizer = torch.optim.Adam([layer for layer in model.parameters() if layer.requires_grad], 0.005)
        for _ in range(300):
            optimizer.zero_grad()
            if task.backward(model.train(), batch, RNG) < 0.05:
                break
            optimizer.step()
        return hypotheses(model, [manifest[0].samples()], None)[0].text

    assert learn("Yes, Paris left?") == "Yes, Paris left?"
    assert learn("YES PARIS RIGHT") in ("Yes, Paris right?", "Yes, Paris right.")


def test_text_that_it_cannot_write_is_left_out_and_never_becomes_a_control_token(seed, tmp_path, caplog):
    rows, objective = (
        read_rows(small_manifest(tmp_path / "a.jsonl", speakers=1)),
        prepared(seed, "head").objective,
    )
    rows[1] |= {"text": "你好", "lang": "zh"}
    manifest = Manifest(write_rows(tmp_path / "a.jsonl", rows))
    objective.check_transcripts(manifest)
    assert objective.trainable_rows(manifest).tolist() == [True, False, True]
    assert "1 transcripts" in caplog.text and "letters that the model cannot write" in caplog.text
    with pytest.raises(FedvoxError, match="knows this language"):
        objective.check_transcripts(Manifest(write_rows(tmp_path / "b.jsonl", rows[1:2])))
    tokens = objective.target(replace(manifest[0], written="“Café’s” <|nospeech|>; no—<blank>.")).tokens
    assert their_parts(seed)[1].decode(tokens) == "Cafe's nospeech, no blank."


def test_a_term_is_written_only_where_it_earns_its_place(seed, tmp_path):
    def decoded(weight):
        guidance = Guidance(boost=tmp_path / "terms.txt", boost_weight=weight)
        return hypotheses(find_model(seed).recogniser(None, "float32", guidance), CLIPS, None)

    (tmp_path / "terms.txt").write_text("Paris up\n")
    greedy = hypotheses(prepared(seed, "all"), CLIPS, None)
    assert [(clip.text, clip.spans) for clip in decoded(0)] == [(clip.text, clip.spans) for clip in greedy]
    for clip in decoded(30)[1:]:
        starts = [span.start for span in clip.spans]
        assert "Paris up" in clip.text and starts == sorted(starts)
        assert "".join(span.text for span in clip.spans) == clip.text.replace(" ", "")


def test_a_model_that_never_moves_on_is_moved_on_and_its_transcript_is_marked(seed):
    model = prepared(seed, "head")
    with torch.no_grad():
        model.joint.head.bias[[10, model.blank + 1]] = 100  # a letter, and the duration 0
    (hypothesis,) = hypotheses(model, [CLIPS[1][:8000]], None)
    assert hypothesis.runaway and len(hypothesis.text) == 7 * model.tokens_a_frame


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [({}, {"keep_blocks": 1}, "reshape a CTC model"), ({"blank_token_id": 3}, {}, "not its last token")],
)
def test_what_does_not_fit_a_transducer_is_refused(seed, tmp_path, changes, settings, message):
    folder = find_model(shutil.copytree(seed, tmp_path / "seed"))
    folder.config.write_text(json.dumps(json.loads(folder.config.read_text()) | changes))
    with pytest.raises(FedvoxError, match=message):
        folder.load(folder.settings().model_copy(update=settings))


def test_a_ctc_model_of_this_encoder_gives_the_logits_of_transformers_from_its_cached_blocks(tmp_path):
    folder = tiny_model(tmp_path / "ctc", "parakeet")
    model, network = (
        prepared(folder, "encoder:1").eval(),
        transformers.AutoModelForCTC.from_pretrained(folder),
    )
    features = [model.extractor.extract_uncached(clip) for clip in CLIPS]
    assert model.extractor.shape == (12.5, 16)
    with torch.no_grad():
        logits, lengths = model(torch.from_numpy(np.concatenate(features)), list(map(len, features)), RNG)
        for clip, ours in zip(CLIPS, logits.split(lengths), strict=True):
            theirs = network(**model.parts[1](clip, sampling_rate=16000, return_tensors="pt")).logits[0]
            torch.testing.assert_close(ours, theirs[: len(ours)], rtol=0, atol=0.02)


@pytest.mark.parametrize("head", ["transducer", "ctc"])
def test_the_built_in_recipe_trains_either_head_and_transformers_loads_the_result(seed, tmp_path, head):
    changes = {"init": seed if head == "transducer" else tiny_model(tmp_path / "ctc", "parakeet")}
    changes |= {"data.train": small_manifest(tmp_path / "users.jsonl", speakers=4), "rounds": 1}
    changes |= {"data.public": small_manifest(tmp_path / "public.jsonl", speakers=1, first=20)}
    # Under some draws of the noise, a random model repeats itself until transformers' length limit.
    changes |= {"privacy.noise_seed": 0, "privacy.population": 4}
    run = fedvox.train("parakeet-private", changes | {"precision": "float32"}, out=tmp_path / "run")
    out = fedvox.export(run.path, out=tmp_path / "out")
    assert 7.9 < run.epsilon <= 8
    if head == "transducer":
        (ours,) = hypotheses(prepared(out, "all"), CLIPS[3:], None)
        assert transformers.pipeline("automatic-speech-recognition", str(out))(CLIPS[3])["text"] == ours.text
        card = (out / "README.md").read_text()
        assert "license: cc-by-4.0\n---" in card and "NVIDIA" in card
