"""The one path from audio to text: what is decoded, what is decoded again, and what gets no words."""

import numpy as np
import pytest
import soundfile
import torch
from scipy import ndimage

import fedvox
from fedvox.audio.reading import read_audio
from fedvox.decoding.timing import Span
from fedvox.manifest.index import Manifest
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.transcriber import Hypothesis, Transcriber
from fedvox.models.folder import find_model
from fedvox.models.recognition import hypotheses, recognise, recognise_rows, recognise_words
from fedvox.speech.cache import FeatureCache
from fedvox.speech.settings import ModelSettings
from tests.builders import write_rows
from tests.sounds import RATE, chords, sentences, words_at

TINY = "openai/whisper-tiny"
STARTS = [0.5 + sentence * 4.5 + word * 0.6 for sentence in range(4) for word in range(6)]
FOUR_SENTENCES = words_at(STARTS, 18)


class Forgetful(Transcriber):
    """Writes `word` for each sound, but only for those that `keeps` picks from all that the clip has."""

    whole_seconds = recognition_seconds = 30
    skips_speech = True

    def __init__(self, keeps, runaway, confidence):
        self.keeps, self.runaway, self.confidence, self.lengths = keeps, runaway, confidence, []

    def decode(self, model, clips, seconds, language):
        self.lengths += seconds
        return list(map(self._hypothesis, clips))

    def _hypothesis(self, features):
        level = features.mean(1)
        sounds = ndimage.find_objects(ndimage.label(level > level.min() + 0.1 * np.ptp(level))[0])
        spans = [Span("word", run.start / 100, run.stop / 100) for (run,) in self.keeps(sounds)]
        runaway = self.runaway and len(spans) < len(sounds)
        return Hypothesis("word " * len(spans), self.confidence, runaway, spans)

    def guide(self, guidance, language):
        raise NotImplementedError


def model_that(keeps, runaway=False, confidence=0.9):
    model = SpeechModel(ModelSettings())
    model.unused, model.transcriber = (
        torch.nn.Parameter(torch.zeros(1)),
        Forgetful(keeps, runaway, confidence),
    )
    return model


@pytest.mark.parametrize(
    ("keeps", "runaway"),
    [
        (lambda sounds: sounds[:6], False),
        (lambda sounds: sounds[-12:], False),
        (lambda sounds: sounds[:6] + sounds[6:][-6:], False),
        (lambda sounds: sounds * (len(sounds) <= 12), False),
        (lambda sounds: sounds[:6] if len(sounds) > 12 else sounds, True),
    ],
    ids=["the end", "the start", "the middle", "everything", "after a loop"],
)
def test_speech_that_the_search_passes_over_is_written_once_and_in_its_place(keeps, runaway):
    words = list(recognise_words(model_that(keeps, runaway), [FOUR_SENTENCES], None))
    assert [word.start for word in words] == pytest.approx(STARTS, abs=0.1)
    (label,) = hypotheses(model_that(keeps, runaway), [FOUR_SENTENCES], None)
    assert label.text.split() == ["word"] * len(STARTS) and not label.runaway


def test_a_transcript_that_covers_its_speech_takes_one_pass_and_a_deaf_model_only_a_few():
    whole, deaf = model_that(list), model_that(lambda sounds: [])
    assert len(recognise(whole, FOUR_SENTENCES).split()) == len(STARTS) and whole.transcriber.lengths == [18]
    assert recognise(deaf, FOUR_SENTENCES) == "" and len(deaf.transcriber.lengths) <= 15


def test_what_may_be_music_gets_words_only_from_a_model_that_is_sure_of_them():
    sure, unsure = model_that(list), model_that(list, confidence=0.4)
    word = words_at([2], 5)
    under_music = word + 0.2 * chords(5)
    assert recognise(sure, under_music) and not recognise(unsure, under_music)
    assert recognise(unsure, word) and recognise(unsure, under_music[3 * RATE // 2 : 3 * RATE])


def test_a_long_clip_is_cut_in_its_pauses_and_transcribed_whole():
    model = model_that(list)
    assert len(recognise(model, words_at(np.arange(150) * 0.7, 105)).split()) == 150
    assert max(model.transcriber.lengths) <= 30


def test_scores_are_of_what_transcribe_writes(pretrained_seed, tmp_path):
    clips = [np.zeros(RATE), chords(2), sentences(1), sentences(16)]
    rows = [
        {"audio_filepath": f"{at}.wav", "text": "a", "duration": len(clip) / RATE}
        for at, clip in enumerate(clips)
    ]
    for row, clip in zip(rows, clips, strict=True):
        soundfile.write(tmp_path / row["audio_filepath"], clip, RATE)
    manifest, model = (
        Manifest(write_rows(tmp_path / "clips.jsonl", rows)),
        find_model(pretrained_seed).recogniser("en", "float32"),
    )
    written = fedvox.transcribe(pretrained_seed, [clip.audio for clip in manifest], language="en")
    scored = dict(recognise_rows(model, manifest, np.arange(4), FeatureCache(0, model.extractor)))
    assert [scored[row].split() for row in range(4)] == [text.split() for text in written]
    assert list(map(bool, written)) == [False, False, True, True]


def test_a_second_score_opens_no_audio(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", FOUR_SENTENCES, RATE)
    manifest = Manifest(
        write_rows(tmp_path / "a.jsonl", [{"audio_filepath": "a.wav", "text": "a", "duration": 18}])
    )
    opened = []
    monkeypatch.setattr(
        "fedvox.manifest.index.read_audio", lambda *place: opened.append(place) or read_audio(*place)
    )
    first, second = (
        list(recognise_rows(model_that(list), manifest, np.arange(1), FeatureCache(1))) for _ in range(2)
    )
    assert first == second and len(opened) == 1


@pytest.mark.slow
def test_whisper_writes_a_repeated_phrase_a_quiet_speaker_and_what_follows_them(speech):
    clips = sorted(map(read_audio, (speech / "LibriSpeech").rglob("*.flac")), key=len)
    phrase, quiet, last = (np.pad(clips[at], RATE // 4) for at in (1, 4, 3))
    recordings = [phrase, quiet, last, np.r_[np.tile(phrase, 5), last], np.r_[last, quiet / 8, phrase]]
    words = [
        len(text.split()) for text in fedvox.transcribe(TINY, recordings, sample_rate=RATE, language="en")
    ]
    assert words[3] == pytest.approx(5 * words[0] + words[2], abs=2)
    assert words[4] == pytest.approx(sum(words[:3]), abs=2)
