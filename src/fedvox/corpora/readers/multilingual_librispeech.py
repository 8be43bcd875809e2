"""A split of Multilingual LibriSpeech: transcripts.txt, and audio/SPEAKER/BOOK/SPEAKER_BOOK_N.flac."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fedvox.corpora.readers.librispeech import genders
from fedvox.corpora.readers.listing import AUDIO_SUFFIXES, Entry, Listing
from fedvox.corpora.readers.request import Request
from fedvox.manifest.paths import absolute_from
from fedvox.text.lines import keyed_lines

_ID = re.compile(r"(\d+)_(\d+)_\d+")
_LANGUAGES = {
    "dutch": "nl",
    "english": "en",
    "french": "fr",
    "german": "de",
    "italian": "it",
    "polish": "pl",
    "portuguese": "pt",
    "spanish": "es",
}


def read(path: Path, request: Request) -> list[Listing]:
    transcripts = path / "transcripts.txt"
    if not transcripts.is_file() or not (path / "audio").is_dir():
        return []
    if not any(_ID.fullmatch(key) for _, key, _ in islice(keyed_lines(transcripts), 20)):
        return []
    language = _LANGUAGES.get(path.parent.name.lower().removeprefix("mls_").removesuffix("_opus"))
    # No corpus of its own: its readers are LibriVox's, like LibriSpeech's, so their ids must be compared.
    return [Listing(path.name, path, _entries(path), language=language)]


def _entries(folder: Path) -> Iterator[Entry]:
    absolute, kept = absolute_from(folder), genders(folder.parent / "metainfo.txt")
    for origin, key, text in keyed_lines(folder / "transcripts.txt"):
        if named := _ID.fullmatch(key):
            stem = absolute(f"audio/{named[1]}/{named[2]}/{key}")
            audio = next(filter(os.path.isfile, (stem + suffix for suffix in AUDIO_SUFFIXES)), f"{stem}.flac")
            yield Entry(origin, audio, text, named[1], kept=kept.get(named[1], {}))
        else:
            yield Entry(origin, problem="missing audio")
