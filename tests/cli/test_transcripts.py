import json

import av
import numpy as np
import pytest
import soundfile
import soxr
import torch
from typer.testing import CliRunner

import fedvox
from fedvox.cli.main import app
from fedvox.models.core.model import SpeechModel
from fedvox.models.folder import save_model
from fedvox.models.transformer.family import ARCHITECTURES, TRANSFORMER
from fedvox.speech.settings import ModelSettings
from tests.sounds import WORD_SECONDS, words_at


class Loudness(SpeechModel):
    """Writes the word `a` for each loud stretch."""

    def __init__(self, settings):
        super().__init__(settings)
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, features, lengths, rng):
        loudness = features.mean(1)
        return torch.eye(3)[(loudness > (loudness.max() + loudness.min()) / 2).long()], list(lengths)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ARCHITECTURES, "loudness", Loudness)
    model = Loudness(ModelSettings(alphabet=" a", architecture="loudness"))
    save_model(tmp_path / "model", model, TRANSFORMER, {}, "")
    soundfile.write("two.wav", words_at([1, 2], 3), 16000)


def command(*arguments):
    return CliRunner().invoke(app, ["transcribe", "model", *arguments])


def test_words_keep_their_times_in_a_recording_past_the_limit_of_a_clip(monkeypatch, caplog):
    monkeypatch.setattr("fedvox.progress._SECONDS_BETWEEN_LINES", 0)
    starts = [*range(5, 100, 2), 400.5, 604]
    soundfile.write("long.wav", words_at(starts, 610), 16000)
    with caplog.at_level("INFO"):
        (found,) = json.loads(command("long.wav", "--format", "json").stdout)["transcripts"]
    times = np.array([(word["start"], word["end"]) for word in found["words"]]) - np.c_[starts]
    np.testing.assert_allclose(times, [(0, WORD_SECONDS)] * len(starts), atol=0.1)
    assert found["seconds"] == 610 and "Transcribing long.wav (1 of 1): 9 min read" in caplog.text


def test_a_bad_file_is_reported_and_the_others_are_written(tmp_path):
    (tmp_path / "bad.wav").write_text("not audio")
    result = command("bad.wav", "two.wav", "lost.wav", "--format", "SRT", "--out", "out", "--json")
    assert result.exit_code == 1
    assert [each["audio"] for each in json.loads(result.stdout)["failed"]] == ["bad.wav", "lost.wav"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["two.srt"]
    assert (tmp_path / "out/two.srt").read_text() == command("two.wav", "--format", "srt").stdout
    with pytest.raises(fedvox.FedvoxError, match=r"(?s)bad\.wav.*lost\.wav"):
        fedvox.transcribe("model", ["bad.wav", "two.wav", "lost.wav"], out="again")
    assert (tmp_path / "again/two.txt").read_text() == "a a\n"


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "aiff", "au", "caf", "w64", "rf64"])
def test_a_truncated_recording_fails_and_gets_no_file(tmp_path, suffix):
    soundfile.write(path := tmp_path / f"cut.{suffix}", words_at(range(8), 8), 16000)
    assert fedvox.transcribe("model", path)[0].count("a") == 8
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10])
    result = command(path.name, "--out", "out", "--json")
    assert result.exit_code == 1 and not list((tmp_path / "out").iterdir())
    assert "is truncated" in json.loads(result.stdout)["failed"][0]["error"]


@pytest.mark.parametrize(("suffix", "codec"), [("mkv", "flac"), ("mp4", "aac"), ("ts", "mp2")])
def test_words_are_timed_by_the_videos_clock_when_its_sound_starts_late(tmp_path, suffix, codec):
    with av.open(path := tmp_path / f"talk.{suffix}", "w") as output:
        video = output.add_stream("mpeg4", rate=5, width=16, height=16)
        sound = output.add_stream(codec, rate=16000, layout="mono")
        for _ in range(35):
            output.mux(video.encode(av.VideoFrame(16, 16, "yuv420p")))
        frame = av.AudioFrame.from_ndarray(words_at([1, 2], 3)[None], "flt", "mono")
        frame.rate, frame.pts = 16000, 4 * 16000
        output.mux([*video.encode(None), *sound.encode(frame), *sound.encode(None)])
    (transcript,) = fedvox.transcribe("model", path)
    assert [word.start for word in transcript.words] == pytest.approx([5, 6], abs=0.15)
    assert transcript.seconds == pytest.approx(7, abs=0.2)


def test_recordings_of_one_name_get_a_file_each(tmp_path):
    names = ["x/call.wav", "y/Call.wav", "y/call.flac", "y/other.wav"]
    for count, name in enumerate(names, 1):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(name, words_at(range(count), 4), 16000)
    fedvox.transcribe("model", [*names, names[3]], out="out")
    files = ["x/call.txt", "y/Call.wav.txt", "y/call.flac.txt", "other.txt"]
    assert [(tmp_path / "out" / name).read_text().count("a") for name in files] == [1, 2, 3, 4]


def test_a_transcript_beside_its_recording_is_never_replaced(tmp_path):
    assert command("two.wav", "--out", ".").exit_code == command("two.wav", "--out", ".").exit_code == 0
    (tmp_path / "two.txt").write_text("corrected")
    assert (
        command("two.wav", "--out", ".").exit_code == 1 and (tmp_path / "two.txt").read_text() == "corrected"
    )


def test_arrays_of_every_usual_kind_give_what_the_file_gives():
    samples = words_at([1, 2], 3)
    fast = soxr.resample(samples, 16000, 44100)
    kinds = [(fast, 44100), (np.c_[fast, fast], 44100), (torch.tensor(fast)[None].requires_grad_(), 44100)]
    kinds += [
        (samples * 32767).astype(np.int16),
        (samples * 127 + 128).astype(np.uint8),
        samples.astype(float),
    ]
    found = fedvox.transcribe("model", ["two.wav", *kinds], sample_rate=16000)
    found += fedvox.transcribe("model", kinds[0]) + fedvox.transcribe("model", samples, sample_rate=16000)
    assert found == ["a a"] * 9
    assert [each.words[1].start for each in found] == pytest.approx([2] * 9, abs=0.1)


@pytest.mark.parametrize(
    ("audio", "options", "message"),
    [
        (np.zeros(9), {}, "sample rate of array 1 is unknown"),
        (np.zeros(9), {"sample_rate": 16}, "in hertz"),
        (np.zeros((2, 3, 9)), {"sample_rate": 16000}, "shape"),
        (np.full(9, np.nan), {"sample_rate": 16000}, "not finite"),
        ([0.1, 0.2], {"sample_rate": 16000}, "one recording's samples"),
        ("two.wav", {"format": "docx"}, "txt, json, srt, vtt"),
    ],
)
def test_a_mistake_is_named(audio, options, message):
    with pytest.raises(fedvox.FedvoxError, match=message):
        fedvox.transcribe("model", audio, **options)


def test_each_objective_times_its_words_and_writes_nothing_for_silence(pretrained_seed):
    audio = [words_at([0.2], 1), np.zeros(16000)]
    sound, silence = fedvox.transcribe(pretrained_seed, audio, sample_rate=16000, language="en")
    times = [time for word in sound.words for time in (word.start, word.end)]
    assert times and times == sorted(times) and 0 <= times[0] <= times[-1] <= 1
    assert silence == "" and not silence.words
