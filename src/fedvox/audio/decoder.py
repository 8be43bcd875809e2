"""Decoding a local file's main audio track with FFmpeg, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, dropwhile, islice, pairwise
from pathlib import PurePath
from typing import Any, cast

import av
import numpy as np
from av.codec.context import Flags2

from fedvox.audio.headers import Header, Length, read_header

# Formats whose timestamps count from the start without a break, so that a segment can be found by seeking.
_PLAIN = ("aiff", "au", "nistsphere", "w64", "wav")  # A header, and then the samples.
_TIMED = (*_PLAIN, "aac", "caf", "flac", "flv", "g722", "matroska", "mov", "mp3")
# Each holds its own audio. Playlists such as HLS, DASH and concat, which open other files, are not here.
_FORMATS = (
    *_TIMED,
    *(
        "ac3",
        "amr",
        "ape",
        "asf",
        "avi",
        "avr",
        "eac3",
        "epaf",
        "gsm",
        "iff",
        "ircam",
        "loas",
        "mpeg",
        "mpegts",
    ),
    *("ogg", "pvf", "shn", "tta", "voc", "wv"),
)
# Telephone audio that has no header is known only by its name: (codec, rate).
_HEADERLESS = {
    **dict.fromkeys((".au", ".snd"), ("pcm_mulaw", 8000)),
    **dict.fromkeys((".vox", ".vox8"), ("adpcm_ima_oki", 8000)),
    ".vox6": ("adpcm_ima_oki", 6000),
}
_LOCAL_ONLY = {"format_whitelist": ",".join(_FORMATS), "protocol_whitelist": "file"}
# Where the header describes the stream, opening the file need not decode any of it.
_HEADER_ONLY = {"probesize": "32", "codec_whitelist": "none"}
# A transport stream describes its sound only where that begins, and FFmpeg looks through the first seconds.
_LATE_SOUND = {"probesize": str(2**28), "analyzeduration": str(600 * 10**6)}  # bytes and microseconds
_PYAV_18 = av.__version__.startswith("18.")  # The last release for Python 3.11.
# PyAV 18 refuses a tag that is not UTF-8 unless told. PyAV 19 lacks the argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if _PYAV_18 else {}

_WAV_PACKET = 2**13  # Bytes. Larger packets are quicker to decode, but opening a file inspects the first.
_RUN_UP = {"opus": 0.3, "vorbis": 0.3, "flac": 0}  # Seconds that a codec needs to settle after a seek.
_OTHER_RUN_UP = 1
_MISTIMED_BY_SEEKING = ("adpcm_ima_wav", "adpcm_ms")  # Their earlier packets are read and dropped.
_G721_IN_WAV = "\x40\0\0\0"
_OGG_CHANNELS = ("FL", "FC", "FR", "SL", "SR", "BL", "BR", "BC", "LFE")  # In the order of the file.
_SEEK_FROM = 20  # Seconds. Where timestamps are rounded, decoding up to here is quick, and exact.
_GAP = 0.05  # Seconds. A timestamp that is later by less is only rounded.
_DAMAGED = 0.05  # The share of the packets that may fail to decode.


class Undecodable(Exception):
    """A file holds no sound that can be decoded. The argument says why."""


@contextmanager
def open_decoder(
    path: str, header: Header | None = None, wav_packet: int = _WAV_PACKET
) -> Iterator["Decoder"]:
    """A decoder for one pass over a regular file. Every failure is raised as `Undecodable`."""
    try:
        decoder = Decoder(path, header or read_header(path), wav_packet)
        try:
            yield decoder
        finally:
            decoder.container.close()
    except (av.FFmpegError, ValueError, OverflowError):
        raise Undecodable("its format is unknown, or it is damaged") from None
    except OSError as error:
        raise Undecodable(error.strerror) from None


class Decoder:
    """Gaps in the track's timestamps are silence, as in a player."""

    def __init__(self, path: str, header: Header, wav_packet: int) -> None:
        self._path, self._demuxer, self._length = path, header.demuxer, header.length
        self._wav_packet, self._probing = wav_packet, _HEADER_ONLY if header.demuxer else {}
        self._open()
        if not (self._codec.sample_rate or header.demuxer):
            self.container.close()
            self._probing = _LATE_SOUND
            self._open()
        stream, codec = self._stream, self._codec
        self.rate, self.channels = codec.sample_rate, codec.layout.nb_channels
        if not (self.rate and self.channels):
            raise Undecodable("its audio track is empty")
        self.tracks = len(self.container.streams.audio)  # Only the main one is read.
        self.floats = codec.name.startswith("pcm_f")  # They need not be finite or in range.
        self._tick = float(stream.time_base or 1)  # Seconds in a unit of the timestamps.
        self.stated_seconds = (stream.duration or 0) * self._tick or (self.container.duration or 0) / 1e6

        name, pcm = self.container.format.name.split(",")[0], codec.name.startswith("pcm_")
        # In Ogg files that were joined, the timestamps start again.
        whole_ogg = header == Header(Length.EXACT, "ogg")
        if whole_ogg and codec.name == "vorbis" and not _PYAV_18:
            # PyAV 19 times the first page, of up to 255 packets, from 0 even in a stream that starts later.
            packets = [packet for packet in islice(self.container.demux(stream), 257) if packet.size]
            whole_ogg = all((a.pts or 0) + (a.duration or 0) == b.pts for a, b in pairwise(packets))
            self.container.close()
            self._open()
            codec = self._codec
        self._timed = name in _TIMED or whole_ogg
        self._run_up = 0 if pcm else _RUN_UP.get(codec.name, _OTHER_RUN_UP)
        if whole_ogg and codec.name == "opus":  # FFmpeg counts from 0, and includes the pre-skip.
            pre_skip = int.from_bytes((codec.extradata or b"")[10:12], "little")
            self.stated_seconds -= (max(0, stream.start_time or 0) + pre_skip) / self.rate
        stated_bytes = self.stated_seconds * (codec.bit_rate or 0) / 8
        whole_pcm = pcm and name in _PLAIN and round(stated_bytes) < (self.container.size or 0)
        # Whether `stated_seconds` is right, so that nothing has to be decoded to know the length.
        self.exact = self._length is Length.EXACT and (whole_ogg or whole_pcm or name == "flac")
        self.exact &= self.stated_seconds > 0
        self._fit_to_header = self.exact and whole_ogg  # FFmpeg can end these some milliseconds off.

    def count(self) -> int:
        """The number of samples in a channel."""
        if self.exact:
            return round(self.stated_seconds * self.rate)
        return max((round(end) for _, end, _ in self._frames_from(0)), default=0)

    def delay(self) -> float:
        """The seconds of video before the first sample. This takes the decoder's one pass."""
        first = next(self._decoded(), None) if self.container.streams.video else None
        if first is None or first.pts is None:
            return 0
        return max(0, first.pts * self._tick - (self.container.start_time or 0) / 1e6)

    def blocks(self, start: int, stop: int, size: int) -> Iterator[np.ndarray]:
        """Float32 [samples, channels] from `start` to `stop` or the end, at most about `size` at a time."""
        stop = min(stop, self.count()) if self._fit_to_header else stop
        for position, joined in self._joined(start, stop, size):
            gap_end = min(position, stop)
            for silence in range(start, gap_end, size):
                yield np.zeros((min(size, gap_end - silence), self.channels), np.float32)
            samples = self._samples(joined)
            yield samples[max(0, start - position) : max(0, stop - position)]
            start = position + len(samples)
        if self._fit_to_header and 0 < stop - start < _GAP * self.rate:
            yield np.zeros((stop - start, self.channels), np.float32)

    def _open(self) -> None:
        options = _LOCAL_ONLY | self._probing
        if self._demuxer == "wav":
            options["max_size"] = str(self._wav_packet)
        if self._length is Length.TOO_SHORT:
            options["ignore_length"] = "1"
        # The prefix keeps a name from being taken for a URL. The extension counts only where the content
        # says nothing, as in raw G.722 and GSM.
        url, codec = f"file:{self._path}", None
        try:
            self.container = av.open(url, "r", self._demuxer, container_options=options, **_ANY_TAGS)
        except av.FFmpegError:
            if not (headerless := _HEADERLESS.get(PurePath(self._path).suffix.lower())):
                raise
            self.container = av.open(url, "r", "u8")  # This demuxer passes the bytes on as they are.
            codec = cast(av.AudioCodecContext, av.CodecContext.create(headerless[0], "r"))
            codec.sample_rate, codec.layout = headerless[1], "mono"
        tracks = [track for track in self.container.streams.audio if track.codec_context]
        if not tracks:
            raise Undecodable("it has no audio track in a known codec")
        default = av.stream.Disposition.default
        self._stream = next((track for track in tracks if track.disposition & default), tracks[0])
        self._codec = codec = codec or self._stream.codec_context
        if codec.name == "g726le" or (codec.name == "g726" and codec.codec_tag == _G721_IN_WAV):
            raise Undecodable("it is G.721 or G.723 ADPCM, which FFmpeg can turn into noise")
        if codec.name == "alac" and self.container.format.name == "caf":
            codec.flags2 |= Flags2.skip_manual  # FFmpeg would trim the last packet twice.

    def _decoded(self, from_tick: int | None = None) -> Iterator[av.AudioFrame]:
        """Like FFmpeg's own command, this passes over a bad packet, such as a tag between two frames."""
        packets = self.container.demux(self._stream)
        if from_tick is not None:  # A seek can land seconds early.
            packets = dropwhile(lambda p: p.duration and (p.pts or 0) + p.duration <= from_tick, packets)
        count = failures = 0
        # A stream that was broken off ends like this, and in PyAV so does one that gained a track on the way.
        with suppress(av.InvalidDataError, av.EOFError, IndexError):
            for packet in packets:
                count += 1
                try:
                    yield from self._codec.decode(packet)
                except av.FFmpegError:
                    failures += 1
        if failures > 2 + _DAMAGED * count:
            raise Undecodable(f"{failures} of its packets are damaged")

    def _frames_from(self, start: int, seek: bool = True) -> Iterator[tuple[float, float, av.AudioFrame]]:
        """(first sample, end, frame) for each frame from `start` or a little earlier."""
        frames = self._decoded()
        if (first := next(frames, None)) is None:
            return
        timed, origin = self._timed and first.pts is not None, self._timestamp(first)
        scale, gap = self._tick * self.rate, _GAP * self.rate  # Samples in a tick, and in the least gap.
        position, seconds = 0.0, start / self.rate - self._run_up
        if seek and timed and seconds > (_SEEK_FROM if round(scale, 3) > 1 else self._run_up):
            tick, first = origin + int(seconds / self._tick), None
            with suppress(av.FFmpegError):
                if self._codec.name not in _MISTIMED_BY_SEEKING:
                    self.container.seek(tick, stream=self._stream)
                first = next(frames := self._decoded(tick), None)
            position = round((self._timestamp(first) - origin) * scale) if first else -1
            if first is None or not 0 < position <= start - self._run_up * self.rate / 2:
                self.container.close()  # The file has no usable index.
                self._open()
                yield from self._frames_from(start, seek=False)
                return
        for frame in chain([first], frames):
            if timed and frame.pts is not None and (stamp := (frame.pts - origin) * scale) > position + gap:
                position = round(stamp)
            end = position + frame.samples * self.rate / frame.sample_rate
            yield position, end, frame
            position = end

    def _timestamp(self, frame: av.AudioFrame) -> int:
        # Where Vorbis changes its block size, PyAV 18 states only the end of a frame correctly.
        early = frame.samples - frame.duration if self._codec.name == "vorbis" and frame.duration else 0
        return (frame.pts or 0) - early

    def _joined(self, start: int, stop: int, size: int) -> Iterator[tuple[int, av.AudioFrame]]:
        """(first sample, neighbouring frames as one). Converting each frame alone would be slow."""
        queue, kind, begin, last_end = av.AudioFifo(), None, 0.0, 0.0
        for position, end, frame in self._frames_from(start):
            if end <= start:
                continue
            # It can change on the way, as in two MP3 files that were joined.
            this_kind = (frame.format.name, frame.layout.name, frame.sample_rate)
            if this_kind != kind or position != last_end or end - begin > size:
                if joined := queue.read():
                    yield round(begin), joined
                queue, kind, begin = av.AudioFifo(), this_kind, position
            frame.pts = None
            queue.write(frame)
            if (last_end := end) >= stop:
                break
        if joined := queue.read():
            yield round(begin), joined

    def _samples(self, frame: av.AudioFrame) -> np.ndarray:
        # PyAV makes no array of many planes, so they are interleaved first.
        if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels) or self.channels > 2:
            layout = frame.layout if frame.layout.nb_channels == self.channels else f"{self.channels}c"
            resampler = av.AudioResampler("flt", layout, self.rate)
            parts = [part.to_ndarray() for part in (*resampler.resample(frame), *resampler.resample(None))]
            samples = np.concatenate(parts, axis=1).reshape(-1, self.channels)
            names = [channel.name for channel in frame.layout.channels]
            if self._demuxer == "ogg" and len(set(names) & set(_OGG_CHANNELS)) == self.channels:
                # FFmpeg reorders them, and a row's channel number would then name another speaker.
                return samples[:, np.argsort([_OGG_CHANNELS.index(name) for name in names])]
            return samples
        array = frame.to_ndarray()
        return as_floats(array.T if frame.format.is_planar else array.reshape(-1, self.channels))


def as_floats(samples: np.ndarray) -> np.ndarray:
    """Float32, with the full scale of an integer type at 1. Python's own integers state no full scale."""
    floats = samples.astype(np.float32, copy=False)
    if samples.dtype.kind in "iu" and samples.itemsize < 8:
        floats *= 2.0 ** (1 - 8 * samples.itemsize)
        if samples.dtype.kind == "u":
            floats -= 1
    return floats
