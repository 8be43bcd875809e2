"""A Kaldi data folder: wav.scp and text, and optionally utt2spk and segments."""

from collections.abc import Iterator
from pathlib import Path

from fedvox.data.lines import read_lines
from fedvox.data.paths import search_in
from fedvox.data.readers.listing import Entry, Listing
from fedvox.errors import FedvoxError


def read(path: Path) -> list[Listing]:
    folder = path.parent if path.name == "wav.scp" else path
    if not (folder / "wav.scp").is_file():
        return []
    if not (folder / "text").is_file():
        raise FedvoxError(f"{folder} has a wav.scp but no file `text`. Add one: an id and its words a line.")
    # The folders around it say nothing sure of its corpus, so its ids are compared with all others.
    return [Listing(folder.name, folder, _entries(folder))]


def keyed_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """(file and line, first word, the rest) for each line that is not blank."""
    for number, line in enumerate(read_lines(path), 1):
        if words := line.strip().split(maxsplit=1):
            yield f"{path}, line {number}", words[0], "".join(words[1:])


def _entries(folder: Path) -> Iterator[Entry]:
    recordings = _mapping(folder / "wav.scp")
    for key, value in recordings.items():
        if value.endswith("|"):
            raise FedvoxError(
                f"{folder / 'wav.scp'}: {key} is a shell pipe ({value}), and fedvox never runs one. "
                "Convert the recording to WAV or FLAC and list that file."
            )
    speakers, segments = _mapping(folder / "utt2spk"), _mapping(folder / "segments")
    if len(speakers) > 1 and all(key == speaker for key, speaker in speakers.items()):
        speakers = {}  # Kaldi's way to say that speakers are unknown. A user per clip is not user-level DP.
    # Kaldi runs from the recipe's root, which is usually one or two levels up.
    search = search_in(folder.parent, folder.parent.parent, folder, Path.cwd())

    untranscribed = dict.fromkeys(segments or recordings)
    for origin, key, text in keyed_lines(folder / "text"):
        untranscribed.pop(key, None)
        recording, offset, duration = _segment(folder, key, segments) if segments else (key, None, None)
        audio = search(recordings.get(recording, ""))
        yield Entry(origin, audio, text, speakers.get(key) or None, offset, duration)
    for key in untranscribed:
        yield Entry(f"{folder}, utterance {key}")


def _mapping(path: Path) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for origin, key, value in keyed_lines(path) if path.is_file() else ():
        if mapping.setdefault(key, value) != value:
            raise FedvoxError(f"{origin} gives {key} a second, different value. Keep the right one.")
    return mapping


def _segment(folder: Path, key: str, segments: dict[str, str]) -> tuple[str, float | None, float | None]:
    if key not in segments:
        return "", None, None
    try:
        recording, start, end = segments[key].split()
        return recording, float(start), None if float(end) == -1 else float(end) - float(start)
    except ValueError:
        raise FedvoxError(
            f"{folder / 'segments'}: cannot read '{key} {segments[key]}'. "
            "Give an utterance, a recording, and the start and end in seconds, such as 1.5."
        ) from None
