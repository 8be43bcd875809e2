"""Speech Commands: WORD/SPEAKER_nohash_N.wav, with or without the two lists of held-out clips."""

import hashlib
from pathlib import Path

from fedvox.corpora.readers.listing import AUDIO_SUFFIXES, Entry, Listing, visible
from fedvox.corpora.readers.request import Request
from fedvox.manifest.paths import absolute_from
from fedvox.text.lines import read_lines

_LISTS = {"dev": "validation_list.txt", "test": "testing_list.txt"}


def read(path: Path, request: Request) -> list[Listing]:
    # Keyed without the suffix, so that the lists still fit a copy in another audio format.
    clips = {
        f"{clip.parent.name}/{clip.stem}": f"{clip.parent.name}/{clip.name}"
        for clip in sorted(path.glob("*/*_nohash_*"))
        if clip.suffix.lower() in AUDIO_SUFFIXES and visible(clip)
    }
    if not clips:
        return []
    listed = {}
    for split, file in _LISTS.items():
        lines = read_lines(path / file) if (path / file).is_file() else ()
        for name in filter(None, map(str.strip, lines)):
            key = name.replace("\\", "/").rsplit(".", 1)[0]
            listed[key] = split
            clips.setdefault(key, name)  # So that it is reported as missing.

    has_list = set(listed.values())
    absolute = absolute_from(path)
    splits: dict[str, list[Entry]] = {"train": [], "dev": [], "test": []}
    for key, name in clips.items():
        word, _, stem = key.rpartition("/")
        speaker = stem.partition("_nohash_")[0]
        by_hash = _split_by_hash(speaker)
        split = listed.get(key, "train" if by_hash in has_list else by_hash)
        splits[split].append(Entry(str(path), absolute(name), word, speaker))
    return [Listing(split, path, entries, "speech-commands", "en") for split, entries in splits.items()]


def _split_by_hash(speaker: str) -> str:
    """The corpus's own rule, from which its lists were made."""
    percent = int(hashlib.sha1(speaker.encode()).hexdigest(), 16) % 2**27 * 100 / (2**27 - 1)
    return "dev" if percent < 10 else "test" if percent < 20 else "train"
