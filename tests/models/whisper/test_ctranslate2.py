"""Whisper in CTranslate2 computes and writes what it did in PyTorch, and faster-whisper loads it."""

import json

import pytest
import torch

import fedvox
from fedvox.models.folder import find_model
from fedvox.models.whisper.ctranslate2 import decoding
from tests.exports import run_example, synthetic_clip, write_clip
from tests.pretrained import POSITIONS, tiny_whisper


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    seed = tiny_whisper(tmp_path_factory.mktemp("whisper") / "seed")
    return seed, fedvox.export(seed, out=seed.with_name("out"), format="ctranslate2", language="fr")


def test_it_writes_the_same_and_keeps_its_language_unless_told_another(folders, tmp_path):
    seed, out = folders
    clips = [write_clip(tmp_path / f"{row}.wav", synthetic_clip(row)) for row in range(2)]
    assert fedvox.transcribe(out, clips) == fedvox.transcribe(seed, clips, language="fr")
    assert [find_model(out).language(stated, ()) for stated in (None, "German")] == ["fr", "de"]


@pytest.mark.slow
def test_a_real_export_times_its_words_as_the_model_does(speech, tmp_path):
    clip = min((speech / "LibriSpeech").rglob("*.flac"), key=lambda path: abs(path.stat().st_size - 100_000))
    out = fedvox.export("openai/whisper-tiny", out=tmp_path / "out", format="ctranslate2", language="en")
    (found,), (expected,) = (
        fedvox.transcribe(model, clip, language="en") for model in (out, "openai/whisper-tiny")
    )
    assert found == expected and len(found.words) > 6
    starts = [word.start for word in expected.words]
    assert [word.start for word in found.words] == pytest.approx(starts, abs=0.1)


def test_alignment_heads_in_blocks_that_a_distilled_model_lacks_never_reach_the_runtime(tmp_path):
    def with_teachers_heads(path):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"alignment_heads": [[1, 0], [25, 1]]}))

    with_teachers_heads(tiny_whisper(tmp_path / "seed") / "generation_config.json")
    out = fedvox.export(tmp_path / "seed", out=tmp_path / "out", format="ctranslate2", language="en")
    assert max(json.loads((out / "config.json").read_text())["alignment_heads"]) == [2, 1]
    (exported,) = fedvox.transcribe(out, synthetic_clip(), sample_rate=16000)
    with_teachers_heads(out / "config.json")  # as an earlier release wrote it
    assert fedvox.transcribe(out, synthetic_clip(), sample_rate=16000)[0].words == exported.words != ()


def test_the_step_that_ends_a_transcript_has_logits_too(folders):
    model = find_model(folders[1]).load()
    tokens = model.transcriber.tokens
    outputs = len(json.loads((folders[1] / "vocabulary.json").read_bytes()))
    tokens.suppressed = [number for number in range(outputs) if number != tokens.end]
    started = model.start_decoding([torch.from_numpy(model.extractor.extract_uncached(synthetic_clip()))])
    assert started.step([[*tokens.prompt, 5]]).argmax() == tokens.end


@torch.no_grad()
def test_its_logits_are_pytorchs_on_and_off_the_greedy_path_up_to_the_last_position(folders, monkeypatch):
    monkeypatch.setattr(decoding, "_AHEAD", 2)
    settings = find_model(folders[1]).settings()
    models = [find_model(each).load(settings).eval() for each in folders]
    tokens = models[0].transcriber.tokens
    clips = [synthetic_clip(row) for row in range(2)]
    ours, theirs = (
        each.start_decoding([torch.from_numpy(each.extractor.extract_uncached(clip)) for clip in clips])
        for each in models
    )
    read = [tokens.prompt] * 2
    for step in range(POSITIONS - len(tokens.prompt)):
        expected, found = ours.step(read), theirs.step(read)
        for logits in (expected, found):
            logits[:, tokens.suppressed + tokens.suppressed_first * (step == 0)] = -torch.inf
        torch.testing.assert_close(found, expected, atol=0.02, rtol=0)
        expected[:, tokens.end] = -torch.inf
        read = expected.topk(2).indices[:, [int(step % 7 == 3)]].tolist()
        if step == 10:
            for each in (ours, theirs):
                each.keep([1])
            read = read[1:]


def test_the_example_runs_faster_whisper_without_torch(tmp_path):
    seed = tiny_whisper(tmp_path / "seed", multilingual=False, real_limits=True)
    out = fedvox.export(seed, out=tmp_path / "out", format="ctranslate2")
    clip = write_clip(tmp_path / "clip.wav", synthetic_clip())
    (expected,), (line,) = fedvox.transcribe(out, clip), run_example(out, clip)
    assert line.startswith(expected) and len(expected) > 10  # fedvox cuts a transcript that never ends.
