import numpy as np
import pytest
import soundfile

from fedvox.audio.reading import read_audio
from fedvox.errors import FedvoxError
from tests.corpus_builders import tone, write, write_call, write_clip


@pytest.mark.parametrize(
    ("name", "rate", "options"),
    [
        ("a.wav", 8000, {"subtype": "PCM_U8"}),
        ("a.wav", 16000, {"subtype": "PCM_16"}),
        ("a.wav", 44100, {"subtype": "FLOAT"}),
        ("a.flac", 96000, {"subtype": "PCM_24"}),
        ("a.mp3", 32000, {}),
        ("a.ogg", 22050, {}),
        ("a.opus", 48000, {"format": "OGG", "subtype": "OPUS"}),
    ],
)
def test_every_format_gives_the_same_tone(tmp_path, name, rate, options):
    samples = read_audio(write_clip(tmp_path / name, 1, rate, **options))
    assert (samples.dtype, samples.shape) == (np.float32, (16000,))
    np.testing.assert_allclose(samples[1000:-1000], tone(1)[1000:-1000], atol=0.05)


def test_channels_are_averaged_and_loud_floats_clipped(tmp_path):
    soundfile.write(tmp_path / "a.wav", [[0.5, 0], [3, 1], [-3, -1]], 16000, subtype="FLOAT")
    assert read_audio(tmp_path / "a.wav").tolist() == [0.25, 1, -1]


def test_only_an_offset_makes_a_segment(tmp_path):
    path = write_clip(tmp_path / "a.flac", 1)
    whole = read_audio(path, None, 0.25)
    assert len(whole) == 16000
    np.testing.assert_array_equal(read_audio(path, 0, 0.25), whole[:4000])
    np.testing.assert_array_equal(read_audio(path, 0.501, 0.25), whole[8016:12016])
    np.testing.assert_array_equal(read_audio(path, 0.501), whole[8016:])
    with pytest.raises(FedvoxError, match="no segment starts at 2"):
        read_audio(path, 2, 1)


def test_a_long_recording_is_refused_whole_but_read_in_segments(tmp_path):
    path = write_clip(tmp_path / "long.wav", 601, rate=1000)
    with pytest.raises(FedvoxError, match=r"long\.wav.*601 s.*limit is 600 s"):
        read_audio(path)
    assert len(read_audio(path, 600, 1)) == 16000


def test_unreadable_files_are_named(tmp_path):
    write(tmp_path / "text.wav", "not audio")
    write(tmp_path / "bare.raw", "no header")
    soundfile.write(tmp_path / "nan.wav", [0, np.nan], 16000, subtype="FLOAT")
    for name in ("text.wav", "bare.raw", "nan.wav", "absent.wav"):
        with pytest.raises(FedvoxError, match=name):
            read_audio(tmp_path / name)


@pytest.mark.parametrize(
    ("gains", "warning"),
    [([1, -1], "cancel"), ([2**15], "scaled down"), ([2**31], "scaled down"), ([1, 1], None), ([2, 0], None)],
)
def test_flaws_are_mended_and_named_once(tmp_path, caplog, gains, warning):
    soundfile.write(tmp_path / "a.wav", np.outer(tone(0.1), gains), 16000, subtype="FLOAT")
    for _ in range(2):
        np.testing.assert_allclose(read_audio(tmp_path / "a.wav"), tone(0.1), atol=1e-6)
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])


def test_a_channel_must_exist(tmp_path):
    path = write_call(tmp_path / "call.wav")
    assert [read_audio(path, channel=channel)[0] for channel in (0, 1, None)] == [0.25, 0.5, 0.375]
    with pytest.raises(FedvoxError, match=r"call\.wav has no channel 2"):
        read_audio(path, channel=2)


def test_a_listed_duration_of_any_size_meets_the_limit(tmp_path):
    with pytest.raises(FedvoxError, match="limit is 600 s"):
        read_audio(write_clip(tmp_path / "long.wav", 601, rate=1000), 0, 1e308)
