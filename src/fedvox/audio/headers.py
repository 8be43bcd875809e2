"""Whether the length in a file's header can be believed, judged from a few bytes at either end.

A program that writes to a pipe cannot go back to fill the length in. It leaves zero, a huge number or a
guess, and the file is whole all the same. A file that was cut short has a true length and too few bytes.
"""

import math
import os
import re
import struct
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

_UNKNOWN_WAV_SIZE = 0x3FFF0000  # Bytes. Programs that write to a pipe state about 1, 2 or 4 GiB.
_CHUNKS = 100  # Real WAV files have a handful before their samples.
_BOXES = 100_000  # An MP4 file in fragments has two for each second or so.
_PADDING = 1024  # Bytes after the samples that are too few to be lost speech.
_HEADER_SLACK = 64  # Bytes. Programs disagree on whether a size counts the header.
_CAF_HEADER = 8192  # Bytes. Apple's programs pad it to 4,096.
_METADATA = 4096  # Bytes at the start of an ASF or FLV file, among which it states its size.
_ASF, _ASF_PROPERTIES = bytes.fromhex("3026b2758e66cf11"), bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_OGG_PAGE = 2**16  # No page is longer.
_OGG_CODECS = (b"OpusHead", b"\1vorbis")  # How their first packets begin.

Read = Callable[[int, int], bytes]  # (how many bytes, from where)


class Length(Enum):
    EXACT = auto()  # Nothing speaks against it.
    UNKNOWN = auto()  # The decoder has to count.
    TOO_SHORT = auto()  # A WAV file goes on after its stated end.
    PROMISED = auto()  # The decoder has to count. If it finds less, the file was cut short.
    TRUNCATED = auto()


class Header(NamedTuple):
    length: Length
    demuxer: str | None = None  # FFmpeg's name for the format, if the header describes the stream in full.


def read_header(path: str) -> Header:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path costs more than the call itself.
        size = os.fstat(file.fileno()).st_size

        def read(count: int, position: int) -> bytes:
            return os.pread(file.fileno(), count, max(0, position))

        head = read(36, 0)
        if head[:4] == b"RIFF" and head[8:12] == b"WAVE":
            return Header(_wav(read, size), "wav")
        if _stated_size(head, read) > size + _HEADER_SLACK:
            return Header(Length.TRUNCATED)
        if head[:4] == b"RF64" and not any(read(8, 28)):  # The size of its samples is in its first chunk.
            return Header(Length.TOO_SHORT, "wav")
        if head[:4] == b"fLaC":
            return Header(_flac(read, size), "flac")
        if head[:4] == b"OggS":
            return Header(_ogg(read, size), "ogg" if head[28:].startswith(_OGG_CODECS) else None)
        if head[:4] == b"\x1a\x45\xdf\xa3":
            return Header(_matroska(read, size))
        if head[4:8] == b"ftyp":
            return Header(_mp4(read, size))
        if head[:4] in (b"wvpk", b"TTA1", b"MAC "):  # These lossless formats state a number of samples.
            return Header(Length.PROMISED)
        if re.match(rb"ID3|\xff[\xe0-\xff]", head):
            return Header(_mp3(read, size))
        return Header(Length.EXACT)


def _stated_size(head: bytes, read: Read) -> int:
    """The file's size in bytes, in the formats that simply state it. Otherwise 0."""
    stated = 0
    if head[:4] == b"FORM":  # AIFF
        stated = 8 + int.from_bytes(head[4:8])
    elif head[:4] == b"RIFF":  # AVI
        stated = 8 + int.from_bytes(head[4:8], "little")
    elif head[:4] == b"riff":  # Wave64
        stated = int.from_bytes(head[16:24], "little")
    elif head[:4] == b"RF64":
        stated = 8 + int.from_bytes(head[20:28], "little")
    elif head[:4] == b".snd":
        stated = int.from_bytes(head[4:8]) + int.from_bytes(head[8:12])
    elif head[:4] == b"caff" and (data := read(_CAF_HEADER, 0).find(b"data")) > 0:
        stated = data + 12 + int.from_bytes(read(8, data + 4))
    elif head[:7] == b"NIST_1A" and b"embedded" not in (fields := read(1024, 0)):
        counts = re.findall(rb"(?:sample_count|sample_n_bytes|channel_count) -\w+ (\d+)", fields)
        stated = 1024 + math.prod(map(int, counts))
    elif head[:8] == _ASF:  # WMA and WMV. A broadcast, which has the lowest flag, states no true size.
        fields = read(_METADATA, 0).partition(_ASF_PROPERTIES)[2]
        stated = 0 if int.from_bytes(fields[72:73]) & 1 else int.from_bytes(fields[24:32], "little")
    elif head[:4] == b"FLV\1" and (field := re.search(rb"filesize\0(.{8})", read(_METADATA, 0), re.DOTALL)):
        (size,) = struct.unpack(">d", field[1])
        stated = int(size) if math.isfinite(size) else 0
    return stated if stated < _UNKNOWN_WAV_SIZE else 0


def _wav(read: Read, size: int) -> Length:
    """A chunk is a name of four characters, a size of four bytes, and the content, padded to even."""
    end = 12
    for _ in range(_CHUNKS):
        chunk = read(8, end)
        stated = int.from_bytes(chunk[4:], "little")
        end += 8 + stated
        if chunk[:4] == b"data":
            break
        end += stated % 2
    else:
        return Length.EXACT
    if end > size:
        return Length.EXACT if stated >= _UNKNOWN_WAV_SIZE else Length.TRUNCATED  # FFmpeg goes by the size.
    if size - end <= (_PADDING if stated else 0):
        return Length.EXACT
    if stated and not any(read(_PADDING, end) + read(_PADDING, size - _PADDING)):
        return Length.EXACT  # Recorders fill their last block with zeros.
    after = re.match(rb"ID3|APETAGEX|\0?[A-Za-z_][\w ]{3}(.{4})", read(9, end), re.DOTALL)
    return Length.EXACT if after and int.from_bytes(after[1] or b"", "little") < size else Length.TOO_SHORT


def _flac(read: Read, size: int) -> Length:
    """The stated length is right if the file ends with the frame that it implies (RFC 9639, 8.2 and 9.1)."""
    info = read(34, 8)
    block, largest_frame = int.from_bytes(info[2:4]), int.from_bytes(info[7:10])
    samples = int.from_bytes(info[13:18]) % 2**36
    if block and largest_frame and 0 <= (last := (samples - 1) // block) <= 0x10FFFF:
        number = chr(last).encode(errors="surrogatepass")  # Frame numbers are coded like UTF-8.
        tail = read(largest_frame, size - largest_frame)
        if any(tail.startswith(number, sync.start() + 4) for sync in re.finditer(b"\xff\xf8", tail)):
            return Length.EXACT
    return Length.PROMISED if any(info[18:]) else Length.UNKNOWN  # The checksum is filled in last.


def _ogg(read: Read, size: int) -> Length:
    """A page (RFC 3533) is 27 bytes of header, a table of segment sizes, and the segments."""
    tail = read(_OGG_PAGE, size - _OGG_PAGE)
    earlier, mark, rest = tail.rpartition(b"OggS\0")
    page = mark + rest if mark else b""
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        return Length.TRUNCATED
    ended, chained = page[5] & 4, page[14:18] != read(4, 14)  # Each stream has its own serial number.
    so_far = int.from_bytes(earlier.rpartition(b"OggS\0")[2][1:9], "little", signed=True)  # Samples.
    samples = int.from_bytes(page[6:14], "little")
    plausible = max(1, so_far) <= samples < 2000 * size  # Opus's silence has some 480 in a byte.
    return Length.EXACT if ended and plausible and not chained else Length.UNKNOWN


def _mp4(read: Read, size: int) -> Length:
    """A box starts with its size: 0 is the rest of the file, and 1 says that a wider one follows."""
    end, kinds = 0, set()
    for _ in range(_BOXES):
        box = read(16, end)
        stated = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
        end += stated
        kinds.add(box[4:8])
        if not stated or end >= size:
            break
    if end > size and box[4:8] in (b"moof", b"mdat") and b"moof" in kinds:
        return Length.TRUNCATED  # A file in fragments states no whole length that the decoder could miss.
    return Length.PROMISED if end > size else Length.UNKNOWN


def _matroska(read: Read, size: int) -> Length:
    """The segment's size is a number whose leading zeros give its width. All ones mean unknown (RFC 8794)."""
    segment = read(128, 0).partition(b"\x18\x53\x80\x67")[2]
    width = 9 - int.from_bytes(segment[:1]).bit_length()
    stated = int.from_bytes(segment[:width]) % 2 ** (7 * width)
    return Length.PROMISED if size < stated < 2 ** (7 * width) - 1 else Length.UNKNOWN


def _mp3(read: Read, size: int) -> Length:
    """Only a first frame marked Xing or Info states a length: flags, then frames and bytes if flagged."""
    tag = read(10, 0)
    start = 10 + sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1])) if tag[:3] == b"ID3" else 0
    xing = re.search(rb"(?:Xing|Info)\0\0\0(.).{4}(.{4})", read(64, start), re.DOTALL)
    if not xing or not xing[1][0] & 1:
        return Length.UNKNOWN
    whole = xing[1][0] & 2 and int.from_bytes(xing[2]) <= size - start
    return Length.UNKNOWN if whole else Length.PROMISED
