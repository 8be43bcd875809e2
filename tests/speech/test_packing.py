import numpy as np
import pytest
import torch

from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.objective import Batch
from fedvox.models.folder import find_model
from fedvox.models.task import SpeechTask
from fedvox.speech.cache import FeatureCache
from fedvox.speech.packing import JoinedClips, Window
from fedvox.speech.settings import AugmentSettings
from fedvox.training.setup.seed_model import starting_model
from tests.builders import small_manifest
from tests.pretrained import tiny_whisper

WINDOW = Window(30, 100, lambda clip: len(clip.text), None)


def clips_of(example):
    return example.clips if isinstance(example, JoinedClips) else (example,)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    seed = find_model(tiny_whisper(tmp_path_factory.mktemp("seed") / "model"))
    changes = {"train": ("encoder:50%", "biases"), "dropout": 0, "language": "en"}
    return starting_model(seed.settings().model_copy(update=changes), seed).train()


@pytest.mark.parametrize("seed", range(5))
def test_windows_hold_one_speaker_fit_the_limits_and_do_not_depend_on_others(seed):
    rng = np.random.default_rng(seed)
    clips = [
        Utterance(f"{n}.wav", "a" * rng.integers(1, 60), rng.uniform(1, 12), rng.choice(["ann", "bo", None]))
        for n in range(120)
    ]
    examples = WINDOW.pack(clips, 0.9)
    assert sorted(clip.audio for each in examples for clip in clips_of(each)) == sorted(
        c.audio for c in clips
    )
    for each in filter(lambda example: isinstance(example, JoinedClips), examples):
        assert {clip.speaker for clip in each.clips} in ({"ann"}, {"bo"})
        assert each.duration <= 30 and sum(len(clip.text) for clip in each.clips) <= 100
    own = [clip for clip in clips if clip.speaker == "ann"]
    alone = WINDOW.pack(own, 0.9)
    assert [each for each in examples if clips_of(each)[0].speaker == "ann"] == alone
    assert sum(not isinstance(each, JoinedClips) for each in alone) >= len(own) // 10
    assert len(alone) < len(own) / 2


def test_the_loss_of_a_timed_window_is_that_of_transformers_with_any_timestamp_right(model):
    network, _, tokenizer = model.parts
    clips = [Utterance("", "yes", 0.5, written="Yes."), Utterance("", "no", 1.24, written="No?")]
    names = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|0.00|>", "ĠYes", ".", "<|0.50|>"]
    names += ["<|0.50|>", "ĠNo", "?", "<|1.74|>", "<|endoftext|>"]
    tokens = torch.tensor([tokenizer.convert_tokens_to_ids(names)])
    samples = np.random.default_rng(0).uniform(-0.3, 0.3, 28000).astype(np.float32)
    mel = model.parts[1](samples, sampling_rate=16000, return_tensors="pt").input_features
    scores = network(mel, decoder_input_ids=tokens[:, :-1]).logits[0, 3:].log_softmax(1)
    first = tokenizer.convert_tokens_to_ids("<|0.00|>")
    right = [
        row[first:].logsumexp(0) if t >= first else row[t]
        for row, t in zip(scores, tokens[0, 4:], strict=True)
    ]

    features = model.extractor.extract_uncached(samples)
    batch = Batch(features, [len(features)], [model.objective.window.target(clips, True)])
    ours = model.objective.loss(model, batch, np.random.default_rng(0))
    torch.testing.assert_close(ours, -torch.stack(right).mean(), rtol=1e-4, atol=1e-4)


def test_a_gradient_that_is_gathered_a_window_at_a_time_is_that_of_the_whole_batch(model, tmp_path):
    manifest, rng = Manifest(small_manifest(tmp_path / "clips.jsonl", speakers=3)), np.random.default_rng(0)
    augment = AugmentSettings(frequency_masks=0, time_masks=0, packing=0.7)
    task = SpeechTask(manifest, model, FeatureCache(0, model.extractor), augment, 100)
    batch = task.batch_of(task.examples(manifest), 0, rng)
    assert (
        1 < len(batch.lengths) < len(manifest) and model.seconds_at_once() == model.objective.window.seconds
    )
    trained = [each for each in model.parameters() if each.requires_grad]
    whole = task.loss(model, batch, rng)
    torch.testing.assert_close(task.backward(model, batch, rng), whole.detach())
    expected = torch.autograd.grad(whole, trained)
    torch.testing.assert_close([each.grad for each in trained], list(expected), rtol=1e-3, atol=1e-5)


def test_a_window_has_the_features_of_its_clips_end_to_end(model, tmp_path):
    clips = tuple(Manifest(small_manifest(tmp_path / "clips.jsonl", speakers=1)))
    cache = FeatureCache(1, model.extractor)
    for order in (clips, clips[::-1], clips):
        (expected,) = model.extractor.extract([np.concatenate([clip.samples() for clip in order])])
        np.testing.assert_array_equal(cache.features([JoinedClips(order, 3)])[0], expected)
    cache.close()
