import numpy as np
import pytest
import soundfile

from fedvox.audio.log_mel import log_mel, normalised
from fedvox.audio.reading import read_audio
from fedvox.speech.augment import spec_augment, vary_room, vary_voice
from fedvox.speech.settings import AugmentSettings


def by_definition(samples):
    """The features one frame at a time, in float64, with an explicit Fourier matrix."""
    mel = np.linspace(0, 1127 * np.log1p(8000 / 700), 82)
    edges, hertz = 700 * np.expm1(mel / 1127), np.arange(257) * 31.25
    rising = (hertz - edges[:-2, None]) / np.diff(edges)[:-1, None]
    falling = (edges[2:, None] - hertz) / np.diff(edges)[1:, None]
    filters = np.maximum(0, np.minimum(rising, falling))
    fourier = np.exp(-2j * np.pi * np.outer(np.arange(257), np.arange(400)) / 512)
    window = 0.54 - 0.46 * np.cos(2 * np.pi * np.arange(400) / 399)
    rows = []
    for start in range(0, len(samples) - 399, 160):
        frame = samples[start : start + 400].astype(float)
        frame = np.r_[0.03 * frame[0], frame[1:] - 0.97 * frame[:-1]]
        rows.append(np.log(np.maximum(1, filters @ np.abs(fourier @ (frame * window)))))
    return np.array(rows)


def test_features_of_noise_follow_the_definition():
    samples = np.random.default_rng(0).integers(-3000, 3000, 4000)
    np.testing.assert_allclose(log_mel(samples / 32768), by_definition(samples), atol=1e-3)


def test_features_of_real_speech_follow_the_definition(speech):
    path = min((speech / "LibriSpeech").rglob("*.flac"))
    whole, _ = soundfile.read(path, dtype="int16", frames=32000)
    np.testing.assert_allclose(log_mel(read_audio(path)[:32000]), by_definition(whole), atol=2e-3)


@pytest.mark.parametrize(("samples", "frames"), [(0, 1), (399, 1), (559, 1), (560, 2), (16000, 98)])
def test_silence_of_any_length_gives_finite_frames(samples, frames):
    assert np.array_equal(normalised(log_mel(np.zeros(samples))), np.zeros((frames, 80)))


def test_normalising_takes_one_mean_and_variance_for_all_bins():
    features = np.random.default_rng(0).normal(np.arange(80), 1, (50, 80)).astype(np.float32)
    np.testing.assert_allclose(normalised(features), (features - features.mean()) / features.std(), atol=1e-5)


@pytest.mark.parametrize(("frames", "longest"), [(1000, 49), (200, 19), (9, 0)])
def test_masks_stay_narrower_than_their_limits(frames, longest):
    rng, bins, spans = np.random.default_rng(0), set(), set()
    for _ in range(400):
        features = np.ones((frames, 80), np.float32)
        spec_augment(features, AugmentSettings(frequency_masks=1, time_masks=1), rng)
        bins.add(int((features == 0).all(0).sum()))
        spans.add(int((features == 0).all(1).sum()))
    assert bins == set(range(30))
    assert (min(spans), max(spans)) == (0, longest)


@pytest.mark.parametrize("vary", [vary_voice, vary_room])
def test_variations_keep_a_tone_near_its_bin_and_survive_one_frame(vary):
    rng, tone = np.random.default_rng(0), log_mel(0.3 * np.sin(np.arange(8000)))
    original = tone.copy()
    varied = [vary(tone, rng) for _ in range(30)]
    assert np.array_equal(tone, original)
    assert len({len(each) for each in varied}) > 5
    assert all(abs(each.max(0).argmax() - tone[0].argmax()) <= 5 for each in varied)
    assert all(np.isfinite(vary(np.zeros((1, 80), np.float32), rng)).all() for _ in range(20))
