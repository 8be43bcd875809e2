import os

import av
import numpy as np
import pytest
import soundfile

from fedvox.audio.decoder import Decoder
from fedvox.audio.reading import measure, read_audio, stream_file, video_delay
from fedvox.errors import FedvoxError, Unusable
from tests.corpus_builders import encode, sweep, tone, write, write_clip

FORMATS = [
    ("wav", "pcm_s16le", {}),
    ("wav", "pcm_s16le", {"rf64": "always"}),
    ("wav", "g722", {}),
    ("flac", "flac", {}),
    ("ogg", "flac", {}),
    ("mp3", "libmp3lame", {}),
    ("adts", "aac", {}),
    ("mp4", "aac", {"movflags": "empty_moov", "frag_duration": "1000000"}),
    ("webm", "libopus", {}),
    ("mpegts", "mp2", {}),
]


def seconds(path):
    return measure(str(path)).seconds


def patch(path, position, content):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(content)
    return path


@pytest.mark.parametrize(("container", "codec", "options"), FORMATS)
def test_a_stream_from_a_pipe_is_read_whole_and_in_segments_under_any_name(
    tmp_path, container, codec, options
):
    path = encode(tmp_path / "clip.m3u8", container, codec, sweep(23), piped=True, **options)
    whole = read_audio(path)
    assert len(whole) / 16000 == pytest.approx(seconds(path)) == pytest.approx(23, abs=0.15)  # Codecs pad.
    # The sweep is at 180 Hz after 20 s.
    assert np.abs(np.fft.rfft(whole[312_000:328_000])).argmax() == pytest.approx(180, abs=2)
    for offset in (1.25, 21.5):  # Found by decoding up to it, and by seeking.
        start = int(offset * 16000)
        # WebM's timestamps are in milliseconds.
        tolerance = 0.3 if container == "webm" and offset > 20 else 0.02
        segment = read_audio(path, offset, 1)
        np.testing.assert_allclose(segment[99:-99], whole[start : start + 16000][99:-99], atol=tolerance)
    with pytest.raises(FedvoxError, match=r"lasts 23\.\d+ s, so no segment starts at 30"):
        read_audio(path, 30, 1)


@pytest.mark.parametrize(("container", "codec", "options"), FORMATS)
def test_a_recording_in_blocks_is_the_recording_read_whole(tmp_path, monkeypatch, container, codec, options):
    monkeypatch.setattr("fedvox.audio.reading._BLOCK_SECONDS", 1)
    rate = 16000 if codec == "g722" else 48000
    path = encode(
        tmp_path / "clip", container, codec, sweep(4.3, rate), rate, piped=container != "wav", **options
    )
    blocks = list(stream_file(path))
    assert max(map(len, blocks)) < 18000
    np.testing.assert_allclose(np.concatenate(blocks), read_audio(path), atol=1e-5)


@pytest.mark.parametrize("stated", [0, 2048, 0x7FFFF000, 0xFFFFFFFF])
def test_a_wav_is_whole_whatever_size_a_pipe_left(tmp_path, stated):
    whole = read_audio(path := write_clip(tmp_path / "a.wav", 2))
    patch(path, 40, stated.to_bytes(4, "little"))
    assert seconds(path) == 2
    np.testing.assert_array_equal(read_audio(path), whole)


@pytest.mark.parametrize("start", [b"id3 " + (5000).to_bytes(4, "little"), b""])
def test_a_chunk_or_padding_after_a_wavs_samples_is_no_sound(tmp_path, start):
    path = write_clip(tmp_path / "a.wav", 1)
    path.write_bytes(path.read_bytes() + start + bytes(5000))
    assert seconds(path) == 1


@pytest.mark.parametrize("stated", [0, 5000, 2**32 - 1])
def test_a_flac_is_whole_whatever_length_it_states(tmp_path, stated):
    whole = read_audio(path := write_clip(tmp_path / "a.flac", 2))
    patch(path, 22, stated.to_bytes(4))
    assert seconds(path) == 2
    np.testing.assert_array_equal(read_audio(path), whole)


def test_an_mp3_that_starts_loud_and_states_no_length_is_whole(tmp_path):
    path = tmp_path / "vbr.mp3"
    soundfile.write(path, np.r_[np.random.default_rng(0).uniform(-0.5, 0.5, 8000), np.zeros(40000)], 16000)
    path.write_bytes(path.read_bytes()[288:])  # Without its first frame, the Xing one.
    assert soundfile.info(path).duration < 2
    assert seconds(path) == len(read_audio(path)) / 16000 == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize(("suffix", "rate"), [("mp3", 16000), ("mp3", 22050), ("ogg", 16000)])
def test_joined_files_are_read_to_the_end(tmp_path, suffix, rate):
    parts = [write_clip(tmp_path / f"a.{suffix}", 1), write_clip(tmp_path / f"b.{suffix}", 2, rate)]
    (path := tmp_path / "both").write_bytes(b"".join(part.read_bytes() for part in parts))
    samples = read_audio(path)
    assert len(samples) / 16000 == pytest.approx(seconds(path), abs=1e-4) == pytest.approx(3, abs=0.25)
    assert np.abs(np.fft.rfft(samples[-24000:-8000])).argmax() == 440


@pytest.mark.parametrize(
    ("kind", "subtype", "channels", "tolerance"),
    [
        *(
            ("WAV", subtype, 2, 0)
            for subtype in ("PCM_U8", "PCM_16", "PCM_32", "DOUBLE", "ULAW", "IMA_ADPCM")
        ),
        *((kind, "PCM_16", 1, 0) for kind in ("AIFF", "AU", "NIST", "RF64", "W64")),
        ("WAV", "PCM_24", 12, 0),
        ("FLAC", "PCM_24", 8, 0),
        ("CAF", "ALAC_16", 2, 0),
        *(("OGG", "VORBIS", channels, 1e-6) for channels in (1, 3, 7, 8)),
        ("OGG", "OPUS", 2, 0.03),
    ],
)
def test_files_and_their_segments_sound_as_they_do_to_libsndfile(
    tmp_path, kind, subtype, channels, tolerance
):
    # Its clicks make Vorbis change the size of its blocks.
    sound = sweep(3.01) * (np.arange(48160) % 1500 < 700 if subtype == "VORBIS" else 1)
    sounds = np.stack([np.roll(sound, 50 * channel) for channel in range(channels)], axis=1)
    soundfile.write(path := tmp_path / "a", sounds, 16000, subtype, format=kind)
    expected = soundfile.read(path, dtype="float32", always_2d=True)[0]
    assert seconds(path) == len(expected) / 16000
    for channel in range(channels):
        kept = slice(20, -20) if subtype == "OPUS" else slice(None)  # Resampling rounds off abrupt ends.
        whole = read_audio(path, channel=channel)
        np.testing.assert_allclose(whole[kept], expected[kept, channel], 0, tolerance)
    for start in range(1, 46000, 997):
        segment = read_audio(path, start / 16000, 0.1, channel=0)
        np.testing.assert_allclose(segment[50:-50], expected[start + 50 : start + 1550, 0], 0, tolerance)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3"])
def test_a_segment_is_found_without_decoding_what_precedes_it(tmp_path, monkeypatch, suffix):
    path, sizes, decoded = write_clip(tmp_path / f"a.{suffix}", 30), [], Decoder._decoded

    def counted(*arguments):
        for frame in decoded(*arguments):
            sizes.append(frame.samples)
            yield frame

    monkeypatch.setattr(Decoder, "_decoded", counted)
    np.testing.assert_allclose(read_audio(path, 28, 1), tone(1), atol=0.05)
    assert 16000 <= sum(sizes) < 3 * 16000


@pytest.mark.parametrize("subtype", ["OPUS", "VORBIS"])
def test_an_ogg_stream_that_starts_late_is_timed_from_its_start(tmp_path, subtype):
    soundfile.write(tmp_path / "a.ogg", sweep(8), 16000, subtype)
    with av.open(tmp_path / "a.ogg") as source, av.open(path := tmp_path / "late.ogg", "w") as output:
        stream = output.add_stream_from_template(source.streams.audio[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.pts = packet.dts = packet.pts + int(100 / packet.time_base)
            packet.stream = stream
            output.mux(packet)
    assert len(read_audio(path)) / 16000 == seconds(path) == pytest.approx(8, abs=0.05)
    np.testing.assert_allclose(read_audio(path, 6, 1)[50:-50], sweep(7)[96050:-50], atol=0.05)


@pytest.mark.parametrize("kind", ["WAV", "AU"])
def test_a_codec_that_would_come_out_as_noise_is_refused(tmp_path, kind):
    soundfile.write(tmp_path / "a", sweep(1), 16000, "G721_32", format=kind)
    with pytest.raises(FedvoxError, match=r"it is G\.721"):
        read_audio(tmp_path / "a")


@pytest.mark.parametrize("kind", ["AIFF", "AU", "CAF", "NIST", "RF64", "W64"])
def test_a_header_that_states_more_samples_than_fit_shows_that_the_file_is_truncated(tmp_path, kind):
    path = write_clip(tmp_path / "a", 2, format=kind)
    assert seconds(path) == 2
    os.truncate(path, path.stat().st_size - 32000)
    with pytest.raises(Unusable, match="truncated"):
        seconds(path)


def test_an_mp3_sounds_as_it_does_to_libsndfile(tmp_path):
    soundfile.write(path := tmp_path / "a.mp3", np.c_[sweep(1), sweep(1)[::-1]], 16000)
    np.testing.assert_allclose(read_audio(path, channel=1), soundfile.read(path)[0][:, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("webm", "libopus", {}),
        ("mp4", "libopus", FORMATS[7][2]),
        ("asf", "libmp3lame", {}),
        ("flv", "aac", {}),
        ("wv", "wavpack", {}),
        ("tta", "tta", {}),
    ],
)
def test_a_container_that_was_cut_short_is_noticed(tmp_path, container, codec, options):
    path = encode(tmp_path / "a", container, codec, sweep(6), **options)
    assert seconds(path) == pytest.approx(6, abs=0.2)
    os.truncate(path, path.stat().st_size * 7 // 8)
    with pytest.raises(Unusable, match="truncated audio"):
        seconds(path)


def test_an_mp4_that_ends_in_the_header_of_a_late_fragment_is_truncated(tmp_path):
    path = encode(tmp_path / "a", "mp4", "aac", sweep(6), movflags="empty_moov+frag_every_frame")
    os.truncate(path, path.read_bytes().rindex(b"moof") + 20)
    with pytest.raises(Unusable, match="truncated audio"):
        seconds(path)


@pytest.mark.parametrize(
    ("container", "codec"),
    [("mp3", "libmp3lame"), ("ipod", "aac"), ("wav", "pcm_s16le"), ("flac", "flac"), ("webm", "libopus")],
)
def test_a_tag_that_is_not_utf8_is_no_obstacle(tmp_path, container, codec):
    path = encode(tmp_path / "a", container, codec, sweep(1), title="cafe noir")
    expected = read_audio(path)
    patch(path, path.read_bytes().index(b"cafe noir"), "café".encode("latin-1"))
    np.testing.assert_array_equal(read_audio(path), expected)


def test_telephone_audio_without_a_header_goes_by_its_name(tmp_path):
    assert seconds(encode(tmp_path / "a.g722", "g722", "g722", sweep(1))) == 1
    for name, subtype in {"a.gsm": "GSM610", "a.vox": "VOX_ADPCM", "a.au": "ULAW"}.items():
        soundfile.write(tmp_path / name, sweep(1, 8000), 8000, subtype, format="RAW")
        assert seconds(tmp_path / name) == 1
        segment = read_audio(tmp_path / name, 0.25, 0.5)
        np.testing.assert_allclose(segment[:-50], sweep(1)[4000:11950], atol=0.15)


@pytest.mark.parametrize("container", ["matroska", "mp4", "mpegts"])
def test_sound_that_begins_late_in_a_video_is_found_and_placed(tmp_path, container):
    with av.open(path := tmp_path / "talk", "w", container) as output:
        video = output.add_stream("mpeg2video", rate=25, width=16, height=16)
        sound = output.add_stream("aac", rate=16000, layout="mono")
        for number in range(25 * 21):
            (picture := av.VideoFrame(16, 16, "yuv420p")).pts = number
            output.mux(video.encode(picture))
        frame = av.AudioFrame.from_ndarray(sweep(1)[None].astype(np.float32), "flt", "mono")
        frame.rate, frame.pts = 16000, 20 * 16000
        output.mux([*sound.encode(frame), *sound.encode(None), *video.encode(None)])
    assert (video_delay(path), seconds(path)) == pytest.approx((20, 1), abs=0.15)


def test_the_sound_of_a_video_keeps_its_pauses(tmp_path):
    with av.open(path := tmp_path / "talk.mkv", "w") as output:
        video = output.add_stream("mpeg4", rate=1, width=16, height=16)
        sound = output.add_stream("pcm_s16le", rate=16000, layout="mono")
        output.mux([*video.encode(av.VideoFrame(16, 16, "yuv420p")), *video.encode(None)])
        for second in (0, 2):
            frame = av.AudioFrame.from_ndarray(np.full((1, 16000), 2**14, np.int16), "s16", "mono")
            frame.rate, frame.pts = 16000, second * 16000
            output.mux(sound.encode(frame))
    assert (seconds(path), read_audio(path)[8000::16000].tolist()) == (3, [0.5, 0, 0.5])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"),
        ("a.wav", "ffconcat version 1.0\nfile other.aac\n"),
        ("a.g722", "ffconcat version 1.0\nfile other.aac\n"),
    ],
)
def test_a_playlist_is_not_followed(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    path = write(tmp_path / name, text.format(encode(tmp_path / "other.aac", "adts", "aac", sweep(1))))
    with av.open(path) as unguarded:
        assert next(unguarded.decode(audio=0)).samples
    with pytest.raises(FedvoxError, match="playlist is never followed"):
        read_audio(path)


def test_a_name_is_never_taken_for_a_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "other.g722", "g722", "g722", sweep(1))
    with pytest.raises(FedvoxError, match="no audio file"):
        read_audio("concat:other.g722")
    encode(tmp_path / "concat:other.g722", "g722", "g722", sweep(0.5))
    assert len(read_audio("concat:other.g722")) == 8000
