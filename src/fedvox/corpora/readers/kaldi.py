"""A Kaldi data folder: wav.scp and text, and optionally speakers, segments and their channels."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedvox.corpora.readers.listing import Entry, Keep, Listing, column_name
from fedvox.corpora.readers.pipes import MIXED, Conversion, parse_pipe
from fedvox.corpora.readers.request import Request
from fedvox.errors import FedvoxError, log
from fedvox.manifest.paths import search_in
from fedvox.manifest.rows import channel_number
from fedvox.text.lines import keyed_lines

_SPEAKER_HELP = "Add a file utt2spk: an utterance's id and its speaker's on each line."
_SIDES = {"A": 0, "1": 0, "B": 1, "2": 1}  # As NIST's scoring files name them.
_CHAPTER = re.compile(r"((?:lbi-)?\d+)[-_]\d+")
_ABSENT = Conversion("")


def read(path: Path, request: Request) -> list[Listing]:
    folder = path.parent if path.name == "wav.scp" else path
    if not (folder / "wav.scp").is_file():
        return []
    if not (request.untranscribed or (folder / "text").is_file()):
        raise FedvoxError(
            f"{folder} has a wav.scp but no file `text`. Add one: an id and its words a line. If nobody has "
            "transcribed the audio, give --untranscribed."
        )
    # The folders around it say nothing sure of its corpus, so its ids are compared with all others.
    return [Listing(folder.name, folder, _entries(folder, request.keep), speaker_help=_SPEAKER_HELP)]


def _entries(folder: Path, keep: Keep) -> Iterator[Entry]:
    recordings, sides = _recordings(folder / "wav.scp"), _sides(folder / "reco2file_and_channel")
    speakers, segments = _speakers(folder), _mapping(folder / "segments")
    by_speaker, by_utterance = _columns(folder, "spk2", keep), _columns(folder, "utt2", keep)
    # Kaldi runs from the recipe's root, which is usually one or two levels up.
    search = search_in(folder.parent, folder.parent.parent, folder, Path.cwd())

    for origin, key, text in _transcripts(folder, segments or recordings):
        recording, offset, duration, channel = _segment(folder, key, segments)
        path, piped = recordings.get(recording, _ABSENT)
        if piped is not None:  # A segment's channel counts among those that the pipe leaves.
            channel = None if piped == MIXED else piped
        elif channel is None:
            channel = sides.get(recording)
        speaker = speakers.get(key) or None
        kept = {name: values[speaker] for name, values in by_speaker if speaker and values.get(speaker)}
        kept |= {name: values[key] for name, values in by_utterance if values.get(key)}
        yield Entry(origin, search(path), text, speaker, offset, duration, channel, kept)


def _transcripts(folder: Path, keys: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """(origin, utterance, text) for each line of `text`, and then with no text for the other `keys`."""
    untranscribed = dict.fromkeys(keys)
    for origin, key, text in keyed_lines(folder / "text") if (folder / "text").is_file() else ():
        untranscribed.pop(key, None)
        yield origin, key, text
    for key in untranscribed:
        yield f"{folder}, utterance {key}", key, ""


def _mapping(path: Path) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for origin, key, value in keyed_lines(path) if path.is_file() else ():
        if mapping.setdefault(key, value) != value:
            raise FedvoxError(f"{origin} gives {key} a second, different value. Keep the right one.")
    return mapping


def _recordings(path: Path) -> dict[str, Conversion]:
    return {
        key: parse_pipe(value, f"{path}: {key} is a shell pipe") if value.endswith("|") else Conversion(value)
        for key, value in _mapping(path).items()
    }


def _sides(path: Path) -> dict[str, int | None]:
    """Each recording's side of its call. Recipes without calls put A or 1 everywhere, which says nothing."""
    sides = {key: _SIDES.get(value.split()[-1].upper()) for key, value in _mapping(path).items() if value}
    return sides if 1 in sides.values() else {}


def _speakers(folder: Path) -> dict[str, str]:
    speakers = _mapping(folder / "utt2spk") or {
        key: speaker for speaker, keys in _mapping(folder / "spk2utt").items() for key in keys.split()
    }
    if len(speakers) > 1 and all(key == speaker for key, speaker in speakers.items()):
        return {}  # Kaldi's way to say that speakers are unknown. A user per clip is not user-level DP.
    _warn_of_chapters(folder, dict.fromkeys(speakers.values()))
    return speakers


def _warn_of_chapters(folder: Path, speakers: Iterable[str]) -> None:
    """Kaldi's LibriSpeech recipe makes a speaker of each chapter."""
    readers: dict[str, str] = {}
    for speaker in speakers:
        if (named := _CHAPTER.fullmatch(speaker)) and readers.setdefault(named[1], speaker) != speaker:
            log.warning(
                f"{folder}: the speaker ids {readers[named[1]]} and {speaker} look like chapters of one "
                "reader. Each id is one user, so the privacy guarantee would cover a chapter, not a person. "
                f"If they are one person, give both the id {named[1]} in utt2spk."
            )
            return


def _columns(folder: Path, prefix: str, keep: Keep) -> list[tuple[str, dict[str, str]]]:
    """(key in the manifest, values by id) for files such as spk2gender and utt2accent."""
    files = {column_name(file.name.removeprefix(prefix)): file for file in folder.glob(f"{prefix}*")}
    return [(key, _mapping(files[name])) for key in keep for name in keep[key][::-1] if name in files]


def _segment(
    folder: Path, key: str, segments: dict[str, str]
) -> tuple[str, float | None, float | None, int | None]:
    """Recording, offset, duration and channel, as Kaldi's extract-segments reads them."""
    if key not in segments:
        return "" if segments else key, None, None, None
    try:
        recording, start, end, *rest = segments[key].split()
        channel = channel_number(rest)
        if rest and channel is None:
            raise ValueError
        return recording, float(start), None if float(end) == -1 else float(end) - float(start), channel
    except ValueError:
        raise FedvoxError(
            f"{folder / 'segments'}: cannot read '{key} {segments[key]}'. Give an utterance, a recording, "
            "the start and end in seconds, such as 1.5, and optionally a channel, counted from 0."
        ) from None
