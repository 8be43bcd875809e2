"""A folder for each speaker, with a text file beside each recording: SPEAKER/NAME.wav and NAME.txt."""

import os
from collections.abc import Iterator
from pathlib import Path

from fedvox.corpora.readers.listing import AUDIO_SUFFIXES, SPLIT_FOLDER, Entry, Keep, Listing, visible
from fedvox.corpora.readers.transcript_files import read_transcript
from fedvox.errors import log

_TRANSCRIPTS = (".txt", ".normalized.txt", ".lab")  # The others are LibriTTS's and Montreal Forced Aligner's.
_NO_PERSON = {
    "audio",
    "audios",
    "clips",
    "corpus",
    "data",
    "dataset",
    "recordings",
    "speakers",
    "wav",
    "wavs",
}
_DEPTH = 4
_SPEAKER_HELP = "Put each speaker's files in a folder of their own, and name the folder above those."


def read(path: Path, keep: Keep, untranscribed: bool = False) -> list[Listing]:
    folders = list(_folders(path, _DEPTH))
    if not any(audio and (text or untranscribed) for folder in folders for audio, text in _pairs(folder)):
        return []
    folders = [folder for folder in folders if any(audio for audio, _ in _pairs(folder))]
    tops = {folder: _without_containers(folder.relative_to(path).parts) for folder in folders}
    # Only if all of them are named like splits, because Val and Dev are people too.
    by_split = all(parts and SPLIT_FOLDER.fullmatch(parts[0].lower()) for parts in tops.values())
    splits: dict[str, dict[Path, tuple[str, ...]]] = {}
    for folder, parts in tops.items():
        splits.setdefault(parts[0] if by_split else path.name, {})[folder] = parts[by_split:]
    return [
        Listing(name, path, _entries(below), speaker_help=_SPEAKER_HELP) for name, below in splits.items()
    ]


def _without_containers(parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(part for part in parts if part.lower() not in _NO_PERSON)


def _folders(path: Path, depth: int) -> Iterator[Path]:
    yield path
    if depth:
        with os.scandir(path) as children:
            below = sorted(Path(child) for child in children if child.is_dir() and os.access(child, os.R_OK))
        for folder in filter(visible, below):
            yield from _folders(folder, depth - 1)


def _pairs(folder: Path) -> Iterator[tuple[str, str]]:
    """The names of each recording and of its transcript, with "" for one that is not there."""
    names = sorted(name for name in os.listdir(folder) if visible(Path(name)))  # noqa: PTH208
    texts = {name.lower(): name for name in names if name.lower().endswith(_TRANSCRIPTS)}
    exact, stems = set(texts.values()), set()
    for name in names:
        if name.lower().endswith(AUDIO_SUFFIXES):
            stem = name.rpartition(".")[0]
            stems |= {stem.lower(), name.lower()}
            wanted = [start + suffix for start in (name, stem) for suffix in _TRANSCRIPTS]
            found = (text if text in exact else texts.get(text.lower()) for text in wanted)
            yield name, next(filter(None, found), "")
    for lower, name in texts.items():
        if stems.isdisjoint((lower.rsplit(".", 1)[0], lower.rsplit(".", 2)[0])):
            yield "", name


def _entries(folders: dict[Path, tuple[str, ...]]) -> Iterator[Entry]:
    """`folders` gives each one's path below its split, whose first part is the speaker."""
    if nested := next((folder for folder, parts in folders.items() if len(parts) > 1), None):
        log.warning(
            f"The speaker of {nested} is taken to be {folders[nested][0]!r}, the uppermost folder. "
            "If that is no person, name the folder directly above the speakers."
        )
    for folder, parts in folders.items():
        listed: set[str] = set()
        for audio, text in _pairs(folder):
            origin, path = f"{folder}/{text or audio}", audio and f"{folder}/{audio}"
            if (name := text or audio.rpartition(".")[0]) in listed:  # The same recording in two formats.
                yield Entry(origin, path, problem="duplicate")
            else:
                listed.add(name)
                words = read_transcript(folder / text) if audio and text else ""
                speaker = parts[0] if parts else None
                yield Entry(origin, path, words, speaker, problem=None if audio else "missing audio")
