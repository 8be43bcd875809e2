"""A merged frame counts as the frames that it stands for."""

import numpy as np
import pytest
import torch

import fedvox
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.objective import Batch
from fedvox.models.folder import find_model
from fedvox.models.task import SpeechTask
from fedvox.models.whisper.padding import merge_padding
from fedvox.speech.cache import FeatureCache
from fedvox.speech.settings import AugmentSettings
from fedvox.training.setup.seed_model import starting_model
from tests.pretrained import tiny_whisper

RNG = np.random.default_rng(0)


def load(name, *train):
    seed = find_model(name)
    return starting_model(seed.settings("en").model_copy(update={"train": train}), seed)


def gradient(model, batch):
    trained = [layer for layer in model.parameters() if layer.requires_grad]
    layers = torch.autograd.grad(model.objective.loss(model, batch, RNG), trained)
    return torch.cat([layer.flatten() for layer in layers])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_whisper(tmp_path_factory.mktemp("models") / "whisper")


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
@pytest.mark.parametrize("text", ["No?", "Yes, this is a longer one."])  # folded attention, and plain
def test_equal_frames_of_padding_give_the_gradient_of_the_whole_window(
    folder, monkeypatch, text, as_on_a_gpu
):
    model, whole = load(folder, "encoder:2", "biases"), RNG.standard_normal((3, 150, 48), np.float32)
    spoken = (18, 42, 140)
    for window, frames in zip(whole, spoken, strict=True):
        window[frames + 12 :] = window[frames + 12 :: 12].repeat(12, 0) if frames < 100 else 0
    merged = [merge_padding(window, frames) for window, frames in zip(whole, spoken, strict=True)]
    targets = [model.objective.target(Utterance("", "", 1, written=text))] * 3
    expected = gradient(model, Batch(np.concatenate(whole), [150] * 3, targets))
    monkeypatch.setattr("fedvox.models.core.padding.gains_from_padding", lambda device: as_on_a_gpu)
    assert list(map(len, merged)) == [40, 62, 150]
    ours = gradient(model, Batch(np.concatenate(merged), [40, 62, 150], targets))
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-4 * expected.abs().max())


def test_slowed_speech_is_never_merged_and_neither_is_the_input_of_the_convolutions(folder):
    def varied(train, frames, **changes):
        augment = AugmentSettings(merge_padding=True, **changes)
        return load(folder, train).extractor.varied(frames, 0.5, augment, False, RNG)

    frames = RNG.standard_normal((150, 48), np.float32)
    slowed = varied("biases", frames, speed=0.5)
    assert len(varied("biases", frames)) < len(slowed) < 150 and np.array_equal(slowed[:50], frames[:50])
    assert len(varied("all", frames)) == 150


@pytest.mark.slow
def test_on_real_speech_the_gradient_points_as_that_of_whole_windows_does(speech, tmp_path):
    clips = Manifest(fedvox.prepare(speech / "speechocean762/test", tmp_path).splits["test"].path)
    model, gradients = load("openai/whisper-tiny", "encoder:50%"), []
    for merge in (False, True):
        augment = AugmentSettings(frequency_masks=0, time_masks=0, merge_padding=merge)
        task = SpeechTask(clips, model, FeatureCache(1, model.extractor), augment, 90)
        gradients.append(gradient(model, batch := task.batch_of(clips[:3], 0, RNG)))
    assert sum(batch.lengths) < 1100 and torch.cosine_similarity(*gradients, 0) > 0.9
