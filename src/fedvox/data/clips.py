"""Finding out how long a recording is, or why it cannot be used."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fedvox.data.audio import NotFinite
from fedvox.data.decoders import open_decoder
from fedvox.data.headers import Length
from fedvox.data.unusable import Undecodable, Unusable
from fedvox.errors import FedvoxError

_TOLERANCE = 0.2  # Seconds. A listed length may be off by a codec's delay and a frame or two.
_FRAME = 0.1  # Seconds. No codec's frame is much longer.
_LOWEST_BYTE_RATE = 4000  # 32 kbit/s. Common Voice is encoded at higher rates.
_PLACEHOLDER = 1000  # A header that states this many times what there is never knew the length.


class Recording(NamedTuple):
    seconds: float
    channels: int = 1
    floats: bool = False  # Whether it stores floats, which need not be finite.


def measure(path: str, listed: float | None = None, verify: bool = False) -> Recording:
    """A `listed` length saves opening the file, unless `verify` is set or the file is too small for it."""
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
        with open_decoder(path) as (decoder, length):
            if length is Length.TRUNCATED:
                raise Unusable("truncated audio")
            seconds = decoder.count() / decoder.rate
    except (Undecodable, UnicodeEncodeError):
        raise Unusable("unreadable audio") from None
    if not seconds:
        raise Unusable("empty audio")
    short = seconds + _FRAME < decoder.stated_seconds < _PLACEHOLDER * seconds
    if (short and length is Length.PROMISED) or seconds < (listed or 0) - _TOLERANCE:
        raise Unusable("truncated audio")
    return Recording(seconds, decoder.channels, decoder.floats)


@contextmanager
def unusable_if_unreadable() -> Iterator[None]:
    """Turn an error in reading samples into the reason for skipping them."""
    try:
        yield
    except NotFinite:
        raise Unusable("samples that are not finite") from None
    except FedvoxError:
        raise Unusable("unreadable audio") from None
