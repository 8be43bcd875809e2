import numpy as np
import pytest
from scipy import signal

from fedvox.audio.pauses import Cutting, cut_at_pauses
from fedvox.audio.reading import read_audio
from fedvox.audio.voice import detect_speech
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path
from tests.sounds import chords, sentences, words_at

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
        hiss(2, 0.3),
        chords(10),
        chords(70),
    ],
    ids=[
        "empty",
        "tiny",
        "zeros",
        "offset",
        "hiss",
        "rumble",
        "hum",
        "muted",
        "click",
        "a click alone",
        "loud hiss",
        "music",
        "long music",
    ],
)
def test_sound_without_speech_has_no_pieces(samples):
    assert not list(cut_at_pauses([samples.astype(np.float32)], 30))


def test_a_short_recording_with_a_word_stays_whole_however_quiet():
    word = Manifest(manifest_path("synthetic:users"))[0].samples()
    samples = np.r_[np.zeros(80000, np.float32), word / 300, np.zeros(80000, np.float32)]
    (piece,) = cut_at_pauses([samples], 30)
    assert piece.start == 0 and np.array_equal(piece.samples, samples)


def test_long_silences_are_left_out_and_every_word_lies_whole_in_one_piece():
    words = [*np.arange(50, 110, 1.5), 150, 190]
    samples = hiss(200) + words_at(words, 200)
    pieces = list(cut_at_pauses(np.array_split(samples, 7), 30))
    for start in words:
        assert sum(each.start <= start and start + 0.4 <= each.start + each.seconds for each in pieces) == 1
    assert max(each.seconds for each in pieces) <= 30 and sum(each.seconds for each in pieces) < 70
    for each in pieces:
        assert np.array_equal(each.samples, samples[round(each.start * 16000) :][: len(each.samples)])


def test_a_piece_ends_at_the_first_long_pause_once_it_is_long_enough():
    starts = [
        piece.start for piece in cut_at_pauses([words_at([0, 1, 2, 3, 4, 5], 6)], 5, Cutting(5, 2, 0.3))
    ]
    assert starts == pytest.approx([0, 2.7], abs=0.15)


def test_every_word_of_the_synthetic_corpus_is_speech():
    clips = Manifest(manifest_path("synthetic:test"))
    assert all(detect_speech(clip.samples()).any() for clip in clips)


def test_a_speaker_40_decibels_below_the_others_is_detected():
    loud = sentences(2)
    alone, among = detect_speech(loud), detect_speech(np.r_[loud, loud / 100, loud])
    assert among[len(alone) : 2 * len(alone)].sum() > 0.8 * alone.sum() > 200


def test_a_word_that_is_said_again_and_again_is_speech_every_time():
    starts = np.arange(40) * 0.6
    speech = detect_speech(words_at(starts, 24) + hiss(24))
    assert speech[(100 * starts).astype(int) + 20].all()


def test_children_and_single_words_are_detected(speech):
    children = sorted((speech / "speechocean762-children").rglob("*.opus"))[::30]
    words = sorted((speech / "speech-commands").rglob("*.opus"))[::40]
    assert children and all(detect_speech(read_audio(path)).any() for path in children)
    # The corpus has a few clips in which nobody speaks.
    assert np.mean([detect_speech(read_audio(path)).any() for path in words]) > 0.985


@pytest.mark.parametrize("noise", [hiss, rumble])
def test_real_speech_in_noise_as_loud_as_itself_is_never_taken_for_a_long_pause(speech, noise):
    for path in sorted((speech / "LibriSpeech").rglob("*.flac"))[::8]:
        samples = read_audio(path) / 10
        heard = np.flatnonzero(detect_speech(samples + noise(len(samples) / 16000, samples.std())))
        assert np.diff(heard, prepend=0, append=len(samples) // 160).max() < 300
