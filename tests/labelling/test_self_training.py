"""`data.teacher=self`: the student labels each user's clips with the weights that begin the round."""

import jiwer
import numpy as np
import pytest
import soundfile
import torch
import yaml

import fedvox
from fedvox import FedvoxError
from fedvox.evaluation.normalisers import english
from fedvox.manifest.index import Manifest
from fedvox.models.core.ctc import CtcTranscriber
from fedvox.models.whisper.objective import WhisperObjective
from tests.builders import (
    CENTRAL,
    NOISELESS,
    read_rows,
    small_manifest,
    tiny_recipe,
    without_text,
    write_rows,
)
from tests.deploy.helpers import ResidentCalls
from tests.deploy.test_rounds import SEEDED, same
from tests.pretrained import SEED_SHAPE
from tests.running import contents, train_until, weights

pytestmark = pytest.mark.slow

PERTURBED = {"augment.speed": 0.1, "augment.snr": 10, "augment.copies": 2}


@pytest.fixture
def audio(tmp_path):
    """Twelve speakers with three clips each. Only the first clip has text."""
    return without_text(small_manifest(tmp_path / "all.jsonl"), tmp_path / "audio.jsonl", keep=[0])


@pytest.fixture
def recipe(tmp_path, audio, teacher):
    data = {"data.train": audio, "data.dev": None, "data.teacher": "self", "data.min_confidence": 0}
    student = SEED_SHAPE | {"init": teacher, "model.train": "head", "client.batch_seconds": 9}
    return tiny_recipe(tmp_path, **SEEDED | data | student | {"privacy.population": 12})


@pytest.fixture
def labelled(monkeypatch):
    """The number of clips in each pass that labels some."""
    counts, hypotheses = [], CtcTranscriber.decode

    def counted(self, model, clips, *rest):
        counts.append(len(clips))
        return hypotheses(self, model, clips, *rest)

    monkeypatch.setattr(CtcTranscriber, "decode", counted)
    return counts


def test_each_round_equals_labelling_the_clean_audio_with_the_model_before_it(
    recipe, audio, teacher, tmp_path
):
    # With everyone, one batch a user and one copy a clip, no random draw matters.
    plain = NOISELESS | PERTURBED | {"cohort": 12, "model.dropout": 0, "augment.copies": 1}
    plain |= {"augment.time_masks": 0, "augment.frequency_masks": 0, "client.lr": 0.02, "server.momentum": 0}
    model, texts = teacher, []
    for number in range(2):
        labels = fedvox.label(model, audio, out=tmp_path / f"{number}.jsonl", min_confidence=0).path
        texts.append([row["text"] for row in read_rows(labels)])
        stage = {"init": model, "data.train": labels, "data.teacher": None, "rounds": 1}
        model = fedvox.train(recipe, plain | stage, out=tmp_path / str(number)).path
    assert texts[0] != texts[1]
    own = fedvox.train(recipe, plain, out=tmp_path / "own").path
    torch.testing.assert_close(weights(own), weights(model), rtol=0, atol=1e-5)
    for name, other in {"fixed": {"data.teacher": teacher}, "clean": {"augment.snr": None}}.items():
        run = fedvox.train(recipe, plain | other, out=tmp_path / name)
        assert not torch.allclose(weights(run.path), weights(own), rtol=0, atol=1e-4)


def test_whisper_trains_on_what_it_hears_in_real_speech_and_not_on_hiss(speech, tmp_path, monkeypatch):
    fedvox.prepare(speech / "LibriSpeech", tmp_path / "true")
    spoken = sorted(Manifest(next((tmp_path / "true").glob("*.jsonl"))), key=lambda each: each.duration)[1]
    soundfile.write(tmp_path / "hiss.wav", np.random.default_rng(0).uniform(-0.3, 0.3, 32000), 16000)
    clips = {spoken.audio: spoken.duration, "hiss.wav": 2}
    rows = [
        {"audio_filepath": path, "duration": clips[path], "speaker": "ann", "lang": "en"} for path in clips
    ]
    trained, target = set(), WhisperObjective.target
    monkeypatch.setattr(
        WhisperObjective, "target", lambda self, clip: trained.add(clip) or target(self, clip)
    )
    alone = {"data.train": write_rows(tmp_path / "ann.jsonl", rows), "cohort": 1, "rounds": 1}
    alone |= {"privacy": None, "client.batch_seconds": 30, "data.min_confidence": 0, "server.lr": 1e-3}
    fedvox.train("whisper-self-taught", alone, out=tmp_path / "run")
    (clip,) = (each for each in trained if each.text)
    assert clip.audio == spoken.audio and jiwer.wer(english(spoken.text), english(clip.written)) < 0.3


def test_it_costs_no_privacy_keeps_no_label_and_is_declared(recipe, tmp_path):
    secret = {"privacy.noise_seed": None}
    run = fedvox.train(recipe, secret, out=tmp_path / "run")
    transcribed = secret | {"data.train": tmp_path / "all.jsonl", "data.teacher": None}
    assert run.epsilon == fedvox.train(recipe, transcribed, out=tmp_path / "transcribed").epsilon > 0
    assert run.privacy["labelled_by"] == ["the model itself"] and not (run.path / "private/labels").exists()
    assert "model-labelled by `the model itself`" in (run.path / "model/README.md").read_text()
    assert "model-labelled by <b>the model itself</b>" in (run.path / "report.html").read_text()


def test_resuming_workers_and_nodes_give_the_same_model(recipe, teacher, tmp_path):
    recipe = tiny_recipe(tmp_path, **yaml.safe_load(recipe.read_text()) | PERTURBED)
    whole, out = fedvox.train(recipe, out=tmp_path / "whole"), tmp_path / "run"
    train_until(1, recipe, {"checkpoint_seconds": 0}, out=out)
    for other in (teacher, None):
        with pytest.raises(FedvoxError, match=r"data\.teacher changed"):
            fedvox.train(recipe, {"data.teacher": other}, out=out)
    assert same(fedvox.train(recipe, {"workers": 2, "cache.gigabytes": 0}, out=out), whole)
    with ResidentCalls(recipe) as resident:
        assert same(resident.train(tmp_path / "resident"), whole)


def test_a_user_labels_no_more_clips_than_the_steps_can_use(recipe, audio, tmp_path, labelled):
    rows = [row | {"speaker": "ann"} for row in read_rows(audio)[1:]] * 20
    alone = NOISELESS | {"cohort": 1, "privacy.population": 1, "rounds": 1}
    fedvox.train(recipe, alone | {"data.train": write_rows(audio, rows)}, out=tmp_path / "run")
    # A pass each for the two checks, the update, and its repeat for the diagnostics.
    assert len(labelled) == 4 and sum(labelled) < len(rows) / 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.min_confidence": 1}, r"lower data\.min_confidence"),
        (CENTRAL, "each user labels their own clips"),
    ],
)
def test_what_cannot_train_is_refused_before_the_first_round(recipe, tmp_path, changes, cause):
    with pytest.raises(FedvoxError, match=cause):
        fedvox.train(recipe, changes, out=tmp_path / "run")
    assert not (tmp_path / "run/privacy.json").exists()


def test_transcribed_rows_do_not_hide_that_no_label_is_kept(recipe, tmp_path):
    some = without_text(tmp_path / "all.jsonl", tmp_path / "some.jsonl", keep=range(0, 36, 3))
    with pytest.raises(FedvoxError, match="own label was dropped for all 24 clips"):
        fedvox.train(recipe, {"data.train": some, "data.min_confidence": 1}, out=tmp_path / "run")
    assert not (tmp_path / "run/privacy.json").exists()


def test_a_dry_run_counts_every_cached_copy_and_leaves_nothing(recipe, audio, tmp_path):
    before, seconds = contents(tmp_path), [row["duration"] for row in read_rows(audio)]
    plain, perturbed = fedvox.dry_run(recipe), fedvox.dry_run(recipe, PERTURBED)
    assert perturbed.cache_bytes == pytest.approx(plain.cache_bytes * (3 - seconds[0] / sum(seconds)), 1e-3)
    assert plain.seconds > 0 and contents(tmp_path) == before
