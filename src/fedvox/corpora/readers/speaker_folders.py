"""Recordings with their transcripts beside them, in a folder for each speaker or with named turns."""

import os
from collections.abc import Iterator
from pathlib import Path

from fedvox.corpora.readers.listing import AUDIO_SUFFIXES, SPLIT_FOLDER, Entry, Listing, visible
from fedvox.corpora.readers.request import Request
from fedvox.corpora.readers.transcripts.cues import Cue
from fedvox.corpora.readers.transcripts.files import ELAN, STM, Transcripts, cue_entries, transcript_entries
from fedvox.corpora.readers.transcripts.stm import read_stm
from fedvox.corpora.readers.transcripts.tiers import elan_media
from fedvox.errors import log

_OF_TRANSCRIPTS = {
    "transcripts",
    "transcriptions",
    "subtitles",
    "annotations",
    "textgrids",
    "srt",
    "vtt",
    "stm",
}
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
_NO_PERSON |= {"sph", "video", "videos", "media", *_OF_TRANSCRIPTS}
_DEPTH = 4
_SPEAKER_HELP = (
    "Put each speaker's files in a folder of their own, and name the folder above those. Or give "
    "--speakers a table with the columns recording and speaker."
)


def read(path: Path, request: Request) -> list[Listing]:
    if not path.is_dir():
        return []
    folders = (_Folder(folder, path) for folder in _folders(path, _DEPTH))
    with_audio = [folder for folder in folders if folder.recordings]
    if not (with_audio and request.untranscribed) and not any(folder.has_text() for folder in with_audio):
        return []
    tops = {folder: _without_containers(folder.path.relative_to(path).parts) for folder in with_audio}
    # Only if all of them are named like splits, because Val and Dev are people too.
    by_split = all(parts and SPLIT_FOLDER.fullmatch(parts[0].lower()) for parts in tops.values())
    splits: dict[str, dict[_Folder, tuple[str, ...]]] = {}
    for folder, parts in tops.items():
        splits.setdefault(parts[0] if by_split else path.name, {})[folder] = parts[by_split:]
    return [
        Listing(name, path, _entries(below, request.language), speaker_help=_SPEAKER_HELP)
        for name, below in splits.items()
    ]


class _Folder:
    """Its recordings, and the transcripts that lie among them or in a folder such as `transcripts` nearby."""

    def __init__(self, path: Path, root: Path) -> None:
        self.path, self._names = path, _names(path)
        self.recordings = [name for name in self._names if name.lower().endswith(AUDIO_SUFFIXES)]
        self._nearby = [path / name for name in self._names if name.lower() in _OF_TRANSCRIPTS]
        if path != root and path.name.lower() in _NO_PERSON:
            self._nearby += [
                path.with_name(name) for name in _names(path.parent) if name.lower() in _OF_TRANSCRIPTS
            ]

    def has_text(self) -> bool:
        transcripts = self._transcripts()
        named = any(transcripts.candidates(self.path / name) for name in self.recordings)
        return named or any(file.suffix.lower() in (STM, ELAN) for file in transcripts.files)

    def entries(self, speaker: str | None, language: str | None) -> Iterator[Entry]:
        transcripts, recordings = self._transcripts(), [self.path / name for name in self.recordings]
        unused = dict.fromkeys(file for file in transcripts.files if file.parent == self.path)
        for audio in recordings:
            for file, _ in transcripts.candidates(audio):
                unused.pop(file, None)
        # These two name their recordings inside themselves.
        marks: dict[str, tuple[Path, list[Cue]]] = {
            Path(name).name.lower(): (file, cues)
            for file in transcripts.files
            if file.suffix.lower() == STM
            for name, cues in read_stm(file).items()
        }
        linked = {name: file for file in unused if file.suffix.lower() == ELAN for name in elan_media(file)}
        listed: set[Path | str] = set()
        for audio in recordings:
            entry = Entry(str(audio), str(audio), speaker=speaker)
            transcript = transcripts.of(audio, language) or linked.get(audio.name)
            marked = marks.get(audio.stem.lower()) or marks.get(audio.name.lower())
            if (key := audio.stem if marked or not transcript else transcript) in listed:  # in two formats
                yield entry._replace(origin=str(transcript or audio), problem="duplicate")
            elif marked:
                unused.pop(marked[0], None)
                yield from cue_entries(*marked, entry)
            elif transcript:
                unused.pop(transcript, None)
                yield from transcript_entries(transcript, entry._replace(origin=str(transcript)))
            else:
                yield entry
            listed.add(key)
        yield from (Entry(str(file), problem="missing audio") for file in unused)
        there = {name.lower() for audio in recordings for name in (audio.stem, audio.name)}
        for name, (file, _) in marks.items():
            if (
                name not in there
                and file not in unused
                and (len(marks) > 1 or file.stem.lower() not in there)
            ):
                yield Entry(f"{file}, recording {name}", problem="missing audio")

    def _transcripts(self) -> Transcripts:
        nearby = [folder / name for folder in self._nearby if folder != self.path for name in _names(folder)]
        return Transcripts([*map(self.path.joinpath, self._names), *nearby])


def _names(folder: Path) -> list[str]:
    names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208
    return sorted(name for name in names if visible(Path(name)))


def _without_containers(parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(part for part in parts if part.lower() not in _NO_PERSON)


def _folders(path: Path, depth: int) -> Iterator[Path]:
    yield path
    if depth:
        with os.scandir(path) as children:
            below = sorted(Path(child) for child in children if child.is_dir() and os.access(child, os.R_OK))
        for folder in filter(visible, below):
            yield from _folders(folder, depth - 1)


def _entries(folders: dict[_Folder, tuple[str, ...]], language: str | None) -> Iterator[Entry]:
    """`folders` gives each one's path below its split, whose first part is the speaker."""
    if nested := next((folder for folder, parts in folders.items() if len(parts) > 1), None):
        log.warning(
            f"The speaker of {nested.path} is taken to be {folders[nested][0]!r}, the uppermost folder. "
            "If that is no person, name the folder directly above the speakers."
        )
    for folder, parts in folders.items():
        yield from folder.entries(parts[0] if parts else None, language)
