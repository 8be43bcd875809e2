"""Reading recordings of any common format, rate and channel count as the samples that models take."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import ArrayLike

from fedvox.audio.decoder import Decoder, Undecodable, as_floats, open_decoder
from fedvox.audio.headers import Length, read_header
from fedvox.errors import FedvoxError, Unusable, log, summarised

SAMPLE_RATE = 16000
MAX_CLIP_SECONDS = 600
TRUNCATED = "truncated audio"

_BLOCK_SECONDS = 60
_RATES, _MOST_CHANNELS = (1_000, 1_000_000), 64  # of an array
_FOREVER = 10**9  # Seconds. A manifest may state any time, and this one still fits a count of samples.
_CANCELLED = 0.2  # The share that is left of the energy which the mean of unrelated channels would have.
_FULL_SCALES = (2**15, 2**23, 2**31)
_TOLERANCE = 0.2  # Seconds. A listed length may be off by a codec's delay and a frame or two.
_FRAME = 0.1  # Seconds. No codec's frame is much longer.
_LOWEST_BYTE_RATE = 4000  # 32 kbit/s. Common Voice is encoded at higher rates.
_PLACEHOLDER = 1000  # A header that states this many times what there is never knew the length.
_FILES_NAMED = 20  # For each kind of warning.
_warned: defaultdict[str, set[str]] = defaultdict(set)


class NotFinite(FedvoxError):
    """A clip holds NaN or infinity."""


class Truncated(FedvoxError):
    """A recording's end is missing."""


class Recording(NamedTuple):
    seconds: float
    channels: int = 1
    floats: bool = False  # Whether it stores floats, which need not be finite.


def read_audio(
    path: str | Path, offset: float | None = None, duration: float | None = None, channel: int | None = None
) -> np.ndarray:
    """Float32 mono samples at `SAMPLE_RATE`, in [-1, 1].

    With no `offset` this is the whole file, whatever `duration` says: listed durations are rounded.
    `channel` counts from 0. Without it the channels are averaged.
    """
    samples, rate = read_mono(str(path), offset, duration, channel)
    if rate != SAMPLE_RATE:
        samples = soxr.resample(samples, rate, SAMPLE_RATE)
    return samples.clip(-1, 1)


def read_mono(
    path: str, offset: float | None, duration: float | None, channel: int | None
) -> tuple[np.ndarray, int]:
    """Like `read_audio`, but at the file's own rate, which it returns too."""
    with _opened(path) as decoder:
        samples = _clip(path, decoder, offset or 0, None if offset is None else duration)
    if channel is not None:
        samples = _one_channel(path, samples, channel)
    return _mono(path, samples, decoder.floats), decoder.rate


def stream_file(path: str | Path) -> Iterator[np.ndarray]:
    """What `read_audio` gives, for a file of any length, about a minute at a time."""
    check_whole(str(path))
    with _opened(str(path)) as decoder:
        blocks = decoder.blocks(0, _FOREVER * decoder.rate, _BLOCK_SECONDS * decoder.rate)
        yield from _resampled((_mono(str(path), block, decoder.floats) for block in blocks), decoder.rate)


def video_delay(path: str | Path) -> float:
    """Where a file's first sample lies on a player's clock, in seconds. Offsets count from that sample."""
    with _opened(str(path)) as decoder:
        return decoder.delay()


def check_whole(path: str, listed: float = 0) -> None:
    """Refuse a recording that ends before its header says, or before the `listed` seconds."""
    try:
        length = read_header(path).length
        if listed or length in (Length.TRUNCATED, Length.PROMISED):
            measure(path, listed, verify=True)
    except (OSError, ValueError):
        pass  # Reading it will name the cause.
    except Unusable as fault:
        if str(fault) == TRUNCATED or length is Length.PROMISED:
            raise Truncated(
                f"{path} is truncated: its end is missing, as after a broken download or copy. Restore it. "
                "To use the part that is there, convert that to a new file, for example with ffmpeg."
            ) from None


def stream_array(name: str, array: ArrayLike, rate: float) -> Iterator[np.ndarray]:
    """Like `stream_file`, for floats in [-1, 1] or integers. Of two axes, the shorter is the channels."""
    if not (isinstance(rate, Real) and _RATES[0] <= float(rate) <= _RATES[1]):
        raise FedvoxError(f"The sample rate of {name} is {rate!r}. Give it in hertz, such as 16000.")
    samples = np.asarray(array)
    if samples.ndim == 1:
        samples = samples[:, None]
    elif samples.ndim == 2 and 0 < samples.shape[0] < samples.shape[1]:
        samples = samples.T
    if samples.ndim != 2 or not 0 < samples.shape[1] <= _MOST_CHANNELS or samples.dtype.kind not in "fiu":
        raise FedvoxError(
            f"{name} holds {samples.dtype} in the shape {np.shape(array)}. Give one recording's samples, "
            f"with at most {_MOST_CHANNELS} channels."
        )
    count = round(_BLOCK_SECONDS * rate)
    blocks = (as_floats(samples[at : at + count]) for at in range(0, len(samples), count))
    return _resampled((_mono(name, block, True) for block in blocks), rate)


def measure(path: str, listed: float | None = None, verify: bool = False) -> Recording:
    """How long a recording is. `Unusable` says why it cannot be used.

    A `listed` length saves opening the file, unless `verify` is set or the file is too small for it.
    """
    try:
        size = os.stat(path).st_size  # noqa: PTH116 - a Path costs more than the call itself.
    except (OSError, ValueError):
        raise Unusable("missing audio") from None
    if not size:
        raise Unusable("empty audio")
    if listed and not verify and size >= listed * _LOWEST_BYTE_RATE:
        return Recording(listed)
    try:
        path.encode()  # A manifest could not hold any other name.
        if (header := read_header(path)).length is Length.TRUNCATED:
            raise Unusable(TRUNCATED)
        with open_decoder(path, header, wav_packet=1024) as decoder:
            seconds = decoder.count() / decoder.rate
    except (OSError, Undecodable, UnicodeEncodeError):
        raise Unusable("unreadable audio") from None
    if not seconds:
        raise Unusable("empty audio")
    short = seconds + _FRAME < decoder.stated_seconds < _PLACEHOLDER * seconds
    if (short and header.length is Length.PROMISED) or seconds < (listed or 0) - _TOLERANCE:
        raise Unusable(TRUNCATED)
    return Recording(seconds, decoder.channels, decoder.floats)


@contextmanager
def _opened(path: str) -> Iterator[Decoder]:
    if not Path(path).is_file():
        raise FedvoxError(f"There is no audio file {path}. Check the path.")
    try:
        with open_decoder(path) as decoder:
            yield decoder
    except Undecodable as error:
        raise FedvoxError(
            f"Cannot read {path} as audio: {error}. Use a whole recording, such as a WAV, FLAC, MP3, Ogg, "
            "M4A or WebM file. A playlist is never followed."
        ) from None
    if decoder.tracks > 1:
        _warn(path, "has several audio tracks, and only the main one is read.")


def _mono(path: str, samples: np.ndarray, floats: bool) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise NotFinite(f"{path} holds samples that are not finite numbers. Export it again.")
    return _mix(path, _to_full_scale(path, samples, floats))


def _resampled(blocks: Iterator[np.ndarray], rate: float) -> Iterator[np.ndarray]:
    if rate == SAMPLE_RATE:
        yield from (block.clip(-1, 1) for block in blocks)
        return
    resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
    for block in blocks:
        yield resampler.resample_chunk(block).clip(-1, 1)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True).clip(-1, 1)


def _clip(path: str, decoder: Decoder, offset: float, duration: float | None) -> np.ndarray:
    rate, limit = decoder.rate, MAX_CLIP_SECONDS * decoder.rate
    start = round(min(offset, _FOREVER) * rate)
    count = round(min(_FOREVER if duration is None else duration, _FOREVER) * rate)
    stated = min(count / rate, decoder.stated_seconds - offset)
    if not decoder.exact or stated <= MAX_CLIP_SECONDS:
        blocks = list(decoder.blocks(start, start + min(count, limit + 1), limit)) if start >= 0 else []
        nothing = np.zeros((0, decoder.channels), np.float32)
        samples = blocks[0] if len(blocks) == 1 else np.concatenate([nothing, *blocks])
        if start and count and not len(samples):
            with open_decoder(path) as again:
                raise FedvoxError(
                    f"{path} lasts {again.count() / rate:.2f} s, so no segment starts at {offset} s. "
                    "Correct the offset."
                )
        if len(samples) <= limit:
            return samples
    # Counting the rest could take minutes, so the header has to do here.
    lasts = f"{stated:.0f} s" if stated > MAX_CLIP_SECONDS else "too long"
    raise FedvoxError(
        f"{path}: the clip lasts {lasts}, and the limit is {MAX_CLIP_SECONDS} s. "
        "Cut it up. A manifest can also list its parts, each with an offset and a duration."
    )


def _one_channel(path: str, samples: np.ndarray, channel: int) -> np.ndarray:
    channels = samples.shape[1]
    if 0 <= channel < channels:
        return samples[:, channel : channel + 1]
    if channels > 1:
        raise FedvoxError(f"{path} has no channel {channel}. Its {channels} channels are counted from 0.")
    # A call that was split into two files often keeps its sides' numbers.
    _warn(path, "has one channel, which is read although its row names another.")
    return samples


def _to_full_scale(path: str, samples: np.ndarray, floats: bool) -> np.ndarray:
    peak = max(samples.max(initial=0), -samples.min(initial=0))
    if peak > 128 and np.mean(np.abs(samples) > 4) > 0.01:  # More than a click.
        _warn(path, "holds floats far out of the range -1 to 1. They are scaled down, as integers would be.")
        return samples / np.float32(next((scale for scale in _FULL_SCALES if peak <= 2 * scale), peak))
    if peak > (1.05 if floats else 2):  # Lossy codecs overshoot.
        _warn(path, "holds samples out of the range -1 to 1, which are clipped. Export it more quietly.")
    return samples


def _mix(path: str, samples: np.ndarray) -> np.ndarray:
    channels = samples.shape[1]
    if channels == 1:
        return np.ascontiguousarray(samples[:, 0])
    mean, energies = samples.mean(axis=1), np.einsum("sc,sc->c", samples, samples)
    if np.square(mean).sum() >= _CANCELLED * energies.sum() / channels**2:
        return mean
    _warn(path, "has channels that cancel each other, as when one is inverted. Only the loudest is read.")
    return np.ascontiguousarray(samples[:, np.argmax(energies >= 0.99 * energies.max())])


def _warn(path: str, problem: str) -> None:
    """Training reads a file many times, and a whole corpus may share a flaw."""
    named = _warned[problem]
    if path not in named and len(named) < _FILES_NAMED:
        named.add(path)
        last = " No further files of this kind are named." * (len(named) == _FILES_NAMED)
        log.warning(f"{path} {problem}{last}", extra=summarised(f"A recording {problem}"))
