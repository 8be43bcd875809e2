"""Decoding with FFmpeg, through PyAV, for what libsndfile cannot read or would cut short."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from fedvox.data.unusable import Undecodable

# Formats whose timestamps count from the start without a break, so that a segment can be found by seeking.
_TIMED = ("aac", "caf", "flac", "flv", "g722", "matroska", "mov", "mp3", "wav")
# Each holds its own audio. Playlists such as HLS, DASH and concat, which open other files, are not here.
_FORMATS = (
    *_TIMED,
    *("ac3", "aiff", "amr", "ape", "asf", "au", "avi", "eac3", "loas", "mpeg", "mpegts", "nistsphere"),
    *("ogg", "shn", "tta", "w64", "wv"),
)
_SEEK_FROM = 20  # Seconds. Decoding up to here is quick, and exact where timestamps are in milliseconds.
_RUN_UP = 1  # Seconds that a decoder needs to settle after a seek.
_GAP = 0.05  # Seconds. A timestamp that is later by less is only rounded.
_DAMAGED = 0.05  # The share of the packets that may fail to decode.
# PyAV 18, the last for Python 3.11, refuses a tag that is not UTF-8 unless told. PyAV 19 lacks the argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


class FFmpegDecoder:
    """The main audio track of one local file. Gaps in its timestamps are silence, as in a player."""

    exact = False

    def __init__(self, path: str, *, past_stated_end: bool = False) -> None:
        self._path = path
        self._options = {"format_whitelist": ",".join(_FORMATS), "protocol_whitelist": "file"}
        if past_stated_end:
            self._options["ignore_length"] = "1"
        self._open = ExitStack()
        try:
            with _reporting():
                self._rewind()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._open.close()

    def count(self) -> int:
        """The number of samples in a channel."""
        with _reporting():
            return max(position + self._samples(frame) for position, frame in self._placed(0))

    def read(self, start: int, count: int) -> np.ndarray:
        """Float32 [samples, channels], fewer than `count` where the recording ends."""
        blocks: list[tuple[int, np.ndarray]] = []  # Each with its position after `start`.
        with _reporting():
            converter, end = _Converter(self._first), 0
            for position, frame in self._placed(start):
                end = position + self._samples(frame) - start
                if end > 0:
                    blocks += converter.convert(frame, position - start, end)
                if end >= count:
                    break
        return self._assembled(blocks, 0, max(0, min(count, end)))

    def blocks(self, count: int) -> Iterator[np.ndarray]:
        """The whole recording in one pass, because not every format can be searched."""
        waiting: list[tuple[int, np.ndarray]] = []
        with _reporting():
            converter, start, end = _Converter(self._first), 0, 0
            for position, frame in self._placed(0):
                end = position + self._samples(frame)
                waiting += converter.convert(frame, position, end)
                while end >= start + count + self.rate:  # A change of rate holds a few samples back.
                    yield self._assembled(waiting, start, count)
                    start += count
                    waiting = [(at, block) for at, block in waiting if at + block.shape[1] > start]
        for rest in range(start, end, count):
            yield self._assembled(waiting, rest, min(count, end - rest))

    def _assembled(self, blocks: list[tuple[int, np.ndarray]], start: int, count: int) -> np.ndarray:
        samples = np.zeros((self.channels, count), np.float32)
        for position, block in blocks:
            at = position - start
            target = samples[:, max(0, at) : max(0, at + block.shape[1])]
            target[:] = block[:, max(0, -at) :][:, : target.shape[1]]
        return samples.T

    def _rewind(self) -> None:
        self.close()
        # The prefix keeps a name from being taken for a URL. The extension counts only where the content
        # says nothing, as in raw G.722.
        self._container: InputContainer = self._open.enter_context(
            av.open(f"file:{self._path}", "r", container_options=self._options, **_ANY_TAGS)
        )
        tracks = self._container.streams.audio
        if not tracks:
            raise Undecodable("it has no audio track")
        default = av.stream.Disposition.default
        self._stream = next((track for track in tracks if track.disposition & default), tracks[0])
        self._frames = self._decoded()
        if (first := next(self._frames, None)) is None:
            raise Undecodable("its audio track is empty")
        self._first, self._origin, self._at_start = first, first.time or 0, True
        self._timed = self._container.format.name.split(",")[0] in _TIMED and first.pts is not None
        self.rate, self.channels, self.tracks = first.rate, first.layout.nb_channels, len(tracks)
        self.floats = self._stream.codec_context.name.startswith("pcm_f")
        stream = self._stream
        stated = stream.duration * stream.time_base if stream.duration and stream.time_base else None
        self.stated_seconds = float(stated or (self._container.duration or 0) / av.time_base)

    def _decoded(self) -> Iterator[av.AudioFrame]:
        """Like FFmpeg's own command, this passes over a bad packet, such as a tag between two frames."""
        packets = failures = 0
        # A stream that was broken off ends like this, and in PyAV so does one that gained a track on the way.
        with suppress(av.InvalidDataError, av.EOFError, IndexError):
            for packet in self._container.demux(self._stream):
                packets += 1
                try:
                    yield from packet.decode()
                except av.FFmpegError:
                    failures += 1
        if failures > 2 + _DAMAGED * packets:
            raise Undecodable(f"{failures} of its packets are damaged")

    def _placed(self, start: int) -> Iterator[tuple[int, av.AudioFrame]]:
        """(position in samples, frame), from `start` or earlier."""
        if not self._at_start:
            self._rewind()
        first = self._seek(start) if self._timed and start > _SEEK_FROM * self.rate else self._first
        self._at_start = False
        position, timed, gap = self._stamp(first), self._timed, _GAP * self.rate
        for frame in chain([first], self._frames):
            if timed and (stamp := self._stamp(frame)) > position + gap:
                position = stamp
            yield position, frame
            position += self._samples(frame)

    def _seek(self, start: int) -> av.AudioFrame:
        """A frame well before `start`; the first of all if the file cannot be searched."""
        seconds = self._origin + start / self.rate - _RUN_UP
        with suppress(av.FFmpegError):
            self._container.seek(int(seconds / (self._stream.time_base or 1)), stream=self._stream)
            self._frames = self._decoded()
            frame = next(self._frames, None)
            if frame is not None and 0 < self._stamp(frame) <= start - _RUN_UP * self.rate / 2:
                return frame
        self._rewind()
        return self._first

    def _stamp(self, frame: av.AudioFrame) -> int:
        return round((frame.time - self._origin) * self.rate) if self._timed and frame.time is not None else 0

    def _samples(self, frame: av.AudioFrame) -> int:
        return frame.samples * self.rate // frame.rate


class _Converter:
    """Turns frames into float32 [channels, samples] with the rate and the channels of the first."""

    def __init__(self, first: av.AudioFrame) -> None:
        self._layout, self._rate = first.layout, first.rate
        self._ready = ("fltp", first.layout.nb_channels, first.rate)
        self._kind: tuple[str, int, int] | None = None
        self._lag = 0  # Samples that a change of rate still holds back.

    def convert(self, frame: av.AudioFrame, start: int, end: int) -> Iterator[tuple[int, np.ndarray]]:
        """(position, samples) for a frame that lies from `start` to `end`."""
        kind = (frame.format.name, frame.layout.nb_channels, frame.rate)
        if kind == self._ready and kind[1] <= 2:  # Most lossy codecs. The resampler would triple their time.
            planes: Sequence[Any] = frame.planes  # PyAV's stubs don't say that they are buffers.
            yield start, np.array([np.frombuffer(plane, np.float32, frame.samples) for plane in planes])
            return
        if kind != self._kind:  # It can change on the way, as in two MP3 files that were joined.
            self._kind, self._lag = kind, 0
            self._resampler = av.AudioResampler("flt", self._layout, self._rate)
        start -= self._lag
        for converted in self._resampler.resample(frame):
            yield start, converted.to_ndarray().reshape(converted.samples, -1).T
            start += converted.samples
        self._lag = end - start


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, ValueError, OverflowError):
        raise Undecodable("its format is unknown, or it is damaged") from None
