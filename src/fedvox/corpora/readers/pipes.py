"""Reading, never running, the commands by which Kaldi and Lhotse convert a recording to WAV."""

import re
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple

import regex

from fedvox.errors import FedvoxError

MIXED = -1  # In place of a channel: the command averages all of them.

_STREAMS = ("-", "/dev/stdin", "/dev/stdout", "pipe:", "pipe:0", "pipe:1")
_TYPES = "wav|wavpcm|flac|mp3|ogg|vorbis|opus|sph|nist|aiff?|au|sox|caf|m4a|mp4|mov|aac|webm|matroska|amr"
_QUIET = re.compile(r"""('[^']*'|"[^"]*"|\\.)|\s(?:2> ?|< ?)/dev/null(?=[\s|]|$)""")  # Quoted text stays.
# A run of text in which a shell would do nothing but split words and remove quotes. It is for `regex`,
# because before Python 3.11.5 `re` matches a possessive repeat of a group wrongly.
_STAGE = r"""(?:'[^']*'|"[^"$`]*"|\\.|[^'"\\|;&<>$`()*?{}])++"""

# For each program: its options that leave the sound as it is, with a pattern for the value if one follows.
Options = dict[str, str | None]
_FLAC: Options = {"-[cdsfF]+|--(decode|stdout|silent|totally-silent|force|decode-through-errors)": None}
_SPH2PIPE: Options = {"-[pua]": None, "-f": "wav|rif|sph|au|aif|mac", "-c": "[12]"}
_SOX_INPUT: Options = {
    r"-[qRDGsLB12]|-V\d?|--(no-dither|no-show-progress|guard|ignore-length)": None,
    "-t|--type": f"\\.?({_TYPES})",
    "-[bc]|--bits|--channels": r"\d+",
    "-e|--encoding": r"[\w-]+",
}
_SOX_OUTPUT: Options = _SOX_INPUT | {"-r|--rate": r"[\d.]+k?", "--endian": "little|big"}
_SOX_EFFECTS = re.compile(
    r"(?:(?:rate(?: -[a-zA-Z])*(?: [\d.]+k?)?|dither(?: -[a-zA-Z])*"
    r"|channels [12]|remix (?:[1-9]\d*|-|1[,-]2))(?: |$))*"
)
_FFMPEG_INPUT: Options = {
    "-(y|vn|sn|dn|nostdin|nostats|hide_banner|bitexact)": None,
    "-(v|loglevel|threads)": r"[\w+-]+",
    "-f": _TYPES + "|g722",
}
_FFMPEG_OUTPUT: Options = _FFMPEG_INPUT | {
    "-(ar|ac|ab|b:a|sample_fmt|map_metadata|f?flags|flags:a)": r"[\w.+-]+",
    "-(acodec|c|c:a|codec:a)": r"pcm_\w+|flac|copy",
    "-map": "0:a(:0)?",
    "-map_channel": r"0\.0\.\d+",
    "-(af|filter:a|filter_complex)": ".+",
}
_SIDES = {"FL": 0, "FR": 1}


class Conversion(NamedTuple):
    path: str
    channel: int | None = None  # Counted from 0, or MIXED. None leaves the channels as they are.


class _DoesMore(Exception):
    """The argument is the part of a command that is not known to be a mere conversion."""


def parse_pipe(command: str, subject: str) -> Conversion:
    """The file that `command` converts. Any other command is refused, in a message that starts `subject`."""
    try:
        first, *later = map(_stage, _split(command))
        if first.path in _STREAMS or re.match(r"\w+://|concat:|\|", first.path):
            raise _DoesMore(first.path)
        for stage in later:
            if stage.path not in _STREAMS:
                raise _DoesMore(stage.path)
    except _DoesMore as part:
        raise FedvoxError(
            f"{subject} ({command.strip()}), and fedvox never runs one. It reads the file itself where flac, "
            f"sox, ffmpeg or sph2pipe only converts it, but cannot vouch for {str(part)!r}. "
            "Convert the recording to WAV or FLAC and list that file."
        ) from None
    channels = (stage.channel for stage in (first, *later) if stage.channel is not None)
    return Conversion(first.path, next(channels, None))


def _split(command: str) -> Iterator[list[str]]:
    command = _QUIET.sub(r"\1", command).strip().removesuffix("|")
    if not regex.fullmatch(rf"{_STAGE}(?:\|{_STAGE})*+", command):
        raise _DoesMore(regex.sub(_STAGE, "", command) or command)
    for stage in regex.findall(_STAGE, command):
        try:
            yield shlex.split(stage) if re.search(r"""['"\\]""", stage) else stage.split()  # shlex is slow.
        except ValueError:
            raise _DoesMore(stage) from None


def _stage(words: list[str]) -> Conversion:
    program = _PROGRAMS.get(words[0].rpartition("/")[2]) if words else None
    if not program:
        raise _DoesMore(words[0] if words else "|")
    return program(words[1:])


def _take_options(words: list[str], known: Options, stop: str = "-") -> list[tuple[str, str]]:
    """Remove the options at the start of `words`, and return them with their values."""
    taken = []
    while words and words[0].startswith("-") and words[0] not in ("-", stop):
        option, value = words.pop(0), ""
        if joined := re.fullmatch(r"(--[\w-]+)=(.+)|(-[bcr])(\d.*)|(-t)(wav)", option):
            option, attached = filter(None, joined.groups())
            words.insert(0, attached)
        name = next((name for name in known if re.fullmatch(name, option)), None)
        if name is None:
            raise _DoesMore(option)
        if pattern := known[name]:
            value = _take_word(words)
            if not re.fullmatch(pattern, value):
                raise _DoesMore(f"{option} {value}")
        taken.append((option, value))
    return taken


def _take_word(words: list[str], *allowed: str) -> str:
    if not words:
        raise _DoesMore("its missing argument")
    if allowed and words[0] not in allowed:
        raise _DoesMore(words[0])
    return words.pop(0)


def _single_input(words: list[str], known: Options) -> tuple[str, dict[str, str]]:
    options = _take_options(words, known)
    path = _take_word(words)
    options += _take_options(words, known)
    if words:
        raise _DoesMore(words[0])
    return path, dict(options)


def _flac(words: list[str]) -> Conversion:
    return Conversion(_single_input(words, _FLAC | {"-o": "-"})[0])


def _sph2pipe(words: list[str]) -> Conversion:
    path, options = _single_input(words, _SPH2PIPE)
    return Conversion(path, int(options["-c"]) - 1 if "-c" in options else None)


def _sox(words: list[str]) -> Conversion:
    """sox OPTIONS INPUT OPTIONS OUTPUT EFFECTS. A rate before the input would change its speed."""
    _take_options(words, _SOX_INPUT)
    path = _take_word(words)
    options = _take_options(words, _SOX_OUTPUT, stop="-p")
    _take_word(words, *_STREAMS, "-p")
    effects = " ".join(words)
    if not _SOX_EFFECTS.fullmatch(effects):
        raise _DoesMore(effects)
    if mix := re.search(r"remix (\S+)|channels 1", effects):
        return Conversion(path, int(mix[1]) - 1 if mix[1] and mix[1].isdecimal() else MIXED)
    return Conversion(path, MIXED if {("-c", "1"), ("--channels", "1")} & set(options) else None)


def _ffmpeg(words: list[str]) -> Conversion:
    _take_options(words, _FFMPEG_INPUT, stop="-i")
    _take_word(words, "-i")
    path = _take_word(words).removeprefix("file:")
    options = _take_options(words, _FFMPEG_OUTPUT)
    _take_word(words, *_STREAMS)
    _take_options(words, _FFMPEG_INPUT)
    if words:
        raise _DoesMore(words[0])
    if sum(option.startswith(("-af", "-filter")) for option, _ in options) > 1:  # One overrides another.
        raise _DoesMore("its several filter options")
    channels = []
    for option, value in options:
        if option == "-map_channel":
            channels.append(int(value.rpartition(".")[2]))
        elif option == "-af" or option.startswith("-filter"):
            channels += [
                _picked(step) for step in value.split(",") if not re.fullmatch(r"aresample=\d+", step)
            ]
    if len(channels) > 1:
        raise _DoesMore("its choice of several channels")
    return Conversion(path, channels[0] if channels else MIXED if ("-ac", "1") in options else None)


def _picked(step: str) -> int:
    """The channel that one of FFmpeg's filters passes on alone."""
    picks = re.fullmatch(
        r"pan=(?:mono|1c?)\|(?:c0|FC)[=<](?:c(\d+)|(F[LR]))"
        r"|channelmap=(?:map=)?(\d+|F[LR])(?:-(?:0|FC))?(?::(?:channel_layout=)?mono)?"
        r"|channelsplit=(?:channel_layout=)?stereo:(?:channels=)?(F[LR])",
        step.replace(" ", ""),
    )
    if not picks:
        raise _DoesMore(step)
    name = next(filter(None, picks.groups()))
    return _SIDES[name] if name in _SIDES else int(name)


_PROGRAMS: dict[str, Callable[[list[str]], Conversion]] = {
    "flac": _flac,
    "sox": _sox,
    "ffmpeg": _ffmpeg,
    "avconv": _ffmpeg,
    "sph2pipe": _sph2pipe,
}
