import numpy as np
import pytest

from fedvox.speech.perturb import Perturbation

TONE = np.sin(2 * np.pi * 440 * np.arange(32000) / 16000).astype(np.float32) / 2


def test_speed_changes_the_pitch_with_the_length_within_its_range():
    copies = [Perturbation(copy, 0.1, None, 30)(TONE) for copy in range(40)]
    speeds = np.array([len(TONE) / len(each) for each in copies])
    assert 0.9 <= speeds.min() < 0.92 and 1.08 < speeds.max() <= 1.1
    pitches = [np.abs(np.fft.rfft(each)).argmax() * 16000 / len(each) for each in copies]
    np.testing.assert_allclose(pitches, 440 * speeds, atol=1)


def test_noise_lies_within_15_db_of_its_setting():
    noises = [Perturbation(copy, 0, 10, 30)(TONE) - TONE for copy in range(40)]
    ratios = [10 * np.log10(TONE.var() / each.var()) for each in noises]
    assert 9.9 < min(ratios) < 12 and 23 < max(ratios) < 25.1


@pytest.mark.parametrize("samples", [0, 1, 31000, 31999, 32000])
def test_a_copy_always_fits_the_models_window_and_is_always_the_same(samples):
    for perturbation in (Perturbation(copy, 0.5, 0, 2) for copy in range(20)):
        found = perturbation(TONE[:samples])
        assert len(found) <= 32000 and found.dtype == np.float32 and np.isfinite(found).all()
        assert np.array_equal(found, perturbation(TONE[:samples].copy()))
