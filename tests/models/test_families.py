"""What every model family must do."""

from functools import partial

import numpy as np
import pytest
import torch

from fedvox.manifest.index import Manifest
from fedvox.models.families import FAMILIES
from fedvox.models.folder import find_model
from fedvox.models.recognition import hypotheses, recognise_rows
from fedvox.models.task import SpeechTask
from fedvox.speech.cache import FeatureCache
from fedvox.speech.settings import AugmentSettings
from fedvox.text import normalise
from fedvox.training.setup.seed_model import starting_model
from tests.builders import read_rows, small_manifest, write_rows
from tests.pretrained import SEEDS, tiny_model

RNG = np.random.default_rng(0)


@pytest.fixture(params=FAMILIES)
def model(request, tmp_path):
    seed = find_model(SEEDS[request.param](tmp_path / "seed"))
    # A random prediction network cannot tell a transducer what it has written.
    train = ("top:3", "decoder.*") if request.param == "parakeet" else ("top:3",)
    model = starting_model(seed.settings().model_copy(update={"train": train, "dropout": 0}), seed)
    assert seed.family is FAMILIES[request.param]
    return model


def task_of(model, manifest, seconds=10):
    plain = AugmentSettings(frequency_masks=0, time_masks=0)
    return SpeechTask(manifest, model, FeatureCache(0, model.extractor), plain, seconds)


@pytest.mark.slow
def test_lowering_the_loss_teaches_the_model_to_write_the_transcripts_and_to_be_sure(model, tmp_path):
    # Without punctuation the loss leaves it open, and a random Whisper would write it anywhere.
    plain = read_rows(small_manifest(tmp_path / "clips.jsonl", speakers=1))
    written = [row | {"written": row["text"].capitalize() + "."} for row in plain]
    manifest = Manifest(write_rows(tmp_path / "clips.jsonl", written))
    task, rows = task_of(model, manifest), np.arange(len(manifest))
    batch = task.batch_of(list(manifest), 0, RNG)
    clips = [each.samples() for each in manifest]
    before = hypotheses(model, clips, None)
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 0.01)
    for _ in range(1000):
        optimizer.zero_grad()
        if (loss := task.loss(model.train(), batch, RNG)) < 0.05:
            break
        loss.backward()
        optimizer.step()
    found = dict(recognise_rows(model, manifest, rows, task.cache))
    texts = [normalise(found[row]) for row in rows]
    assert texts == [each.text for each in manifest] and len(set(texts)) > 1
    after = hypotheses(model, clips, None)
    assert [(each.text, each.runaway) for each in after] == [(found[row], False) for row in rows]
    assert all(old.confidence < 0.5 < new.confidence <= 1 for old, new in zip(before, after, strict=True))


def test_no_real_batch_is_larger_than_the_made_up_one_and_that_trains(model, tmp_path):
    manifest = Manifest(small_manifest(tmp_path / "clips.jsonl"))
    task, largest = (
        task_of(model, manifest, 7),
        model.objective.largest_batch(model.extractor, 7, manifest.durations.max(), [manifest[0]]),
    )
    real = [task.batch_of(clips, 0, RNG) for clips in task.batched(manifest)]
    assert 0.8 * largest.features.size < max(each.features.size for each in real) <= largest.features.size
    assert 0 < task.loss(model.train(), largest, RNG) < np.inf


def test_a_transcript_too_long_for_its_clip_is_left_out_and_counted(model, tmp_path, caplog):
    rows = read_rows(small_manifest(tmp_path / "clips.jsonl", speakers=1))
    rows[1] |= {"text": "a b " * 12_500, "duration": 3}
    rows[2] |= {"text": " ... "}
    manifest = Manifest(write_rows(tmp_path / "clips.jsonl", rows))
    model.objective.check_transcripts(manifest)
    assert "1 transcripts" in caplog.text and "left out of training" in caplog.text
    assert model.objective.trainable_rows(manifest).tolist() == [True, False, True]
    assert [model.objective.has_words(each) for each in manifest] == [True, True, False]


@pytest.mark.parametrize("name", [*FAMILIES, "conformer", "stable-hubert", "parakeet-ctc"])
def test_batch_normalisation_neither_mixes_clips_nor_updates_its_statistics(name, tmp_path):
    """Either would carry one user's speech into the model without noise."""
    make = SEEDS.get(name) or partial(tiny_model, kind=name.removesuffix("-ctc"))
    seed = find_model(make(tmp_path / "seed"))
    model = starting_model(seed.settings().model_copy(update={"train": ("all",), "dropout": 0}), seed).train()
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    assert name in ("transformer", "whisper", "ctc") or any("running_mean" in buffer for buffer in before)
    rows = read_rows(small_manifest(tmp_path / "clips.jsonl", speakers=2))
    # Two are of one length, so that they share a pass in every family.
    rows = [row | {"duration": seconds} for row, seconds in zip(rows[2:], (0.3, 0.3, 0.4), strict=False)]
    manifest = Manifest(write_rows(tmp_path / "clips.jsonl", rows))
    task = task_of(model, manifest)

    def outputs(clips):
        return model.objective.log_probabilities(model, task.batch_of(clips, 0, RNG), RNG)

    alone = torch.cat([outputs([clip]) for clip in manifest])
    torch.testing.assert_close(outputs(list(manifest)), alone, rtol=1e-4, atol=1e-3)
    task.backward(model, task.batch_of(list(manifest), 0, RNG), RNG)
    assert all(buffer.equal(before[name]) for name, buffer in model.named_buffers() if name in before)
