import numpy as np
import pytest
from scipy import signal

from fedvox.audio.pauses import cut_at_pauses, sounding
from fedvox.audio.reading import read_audio
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path

RNG = np.random.default_rng(0)


def hiss(seconds, level=0.003):
    return RNG.normal(0, level, round(seconds * 16000)).astype(np.float32)


def rumble(seconds, level):
    noise = signal.lfilter([1], [1, -0.95], hiss(seconds))
    return (noise * level / noise.std()).astype(np.float32)


def click():
    samples = hiss(5)
    samples[40000:40050] = 0.9
    return samples


@pytest.mark.parametrize(
    "samples",
    [
        np.zeros(0),
        np.zeros(10),
        np.zeros(16000 * 100),
        np.full(48000, 0.01),
        hiss(70),
        rumble(20, 0.02),
        hiss(5) + 0.03 * np.sin(np.arange(80000) * 2 * np.pi * 50 / 16000),
        np.r_[np.zeros(32000), hiss(3), np.zeros(32000)],
        click(),
        hiss(0.01, 0.3),
    ],
    ids=["empty", "tiny", "zeros", "offset", "hiss", "rumble", "hum", "muted", "click", "a click alone"],
)
def test_silence_has_no_pieces(samples):
    assert not list(cut_at_pauses([samples.astype(np.float32)], 30))


def test_a_short_recording_with_a_word_stays_whole_however_quiet():
    word = Manifest(manifest_path("synthetic:users"))[0].samples()
    samples = np.r_[np.zeros(80000, np.float32), word / 300, np.zeros(80000, np.float32)]
    (piece,) = cut_at_pauses([samples], 30)
    assert piece.start == 0 and np.array_equal(piece.samples, samples)


def test_long_silences_are_left_out_and_every_word_lies_whole_in_one_piece():
    samples, words = hiss(200), [*np.arange(50, 110, 1.5), 150, 190]
    for start in words:
        samples[int(start * 16000) :][:16000] += hiss(1, 0.1)
    pieces = list(cut_at_pauses(np.array_split(samples, 7), 30))
    for start in words:
        assert sum(each.start <= start and start + 1 <= each.start + each.seconds for each in pieces) == 1
    assert max(each.seconds for each in pieces) <= 30 and sum(each.seconds for each in pieces) < 70
    for each in pieces:
        assert np.array_equal(each.samples, samples[round(each.start * 16000) :][: len(each.samples)])


@pytest.mark.parametrize("noise", [hiss, rumble])
def test_real_speech_in_noise_as_loud_as_itself_is_never_taken_for_a_long_pause(speech, noise):
    for path in sorted((speech / "LibriSpeech").rglob("*.flac"))[::8]:
        samples = read_audio(path) / 10
        heard = np.flatnonzero(sounding(samples + noise(len(samples) / 16000, samples.std())))
        assert np.diff(heard, prepend=0, append=len(samples) // 160).max() < 300
