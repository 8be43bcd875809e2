"""Recognising a corpus. A reader takes a path and returns its splits, or [] if it is not of its kind."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from fedvox.corpora.readers import (
    audio_folder,
    common_voice,
    kaldi,
    lhotse,
    librispeech,
    multilingual_librispeech,
    nemo,
    parquet_dataset,
    speaker_folders,
    speech_commands,
    spontaneous_speech,
    table,
)
from fedvox.corpora.readers.listing import Listing, visible
from fedvox.corpora.readers.request import Request
from fedvox.corpora.readers.tables.columns import HEADER_HELP
from fedvox.errors import FedvoxError
from fedvox.manifest.rows import written_by_fedvox

Reader = Callable[[Path, Request], list[Listing]]

READERS: dict[str, Reader] = {
    "Common Voice's spontaneous speech": spontaneous_speech.read,
    "Common Voice": common_voice.read,
    "Kaldi": kaldi.read,
    "LibriSpeech": librispeech.read,
    "Multilingual LibriSpeech": multilingual_librispeech.read,
    "Speech Commands": speech_commands.read,
    "Lhotse": lhotse.read,
    "NeMo": nemo.read,
    "a Hugging Face metadata file": audio_folder.read_file,
    "Parquet files with audio in them": parquet_dataset.read,
    "a table in CSV, TSV, Excel, OpenDocument or Parquet": table.read,
}
# These take a whole tree, and would find something in many a corpus above, so they are asked last.
TREE_READERS: dict[str, Reader] = {
    "a Hugging Face audio folder": audio_folder.read,
    "recordings beside their .txt, subtitles, TextGrid, ELAN or STM": speaker_folders.read,
    "a table of such recordings": table.read_beside_transcripts,
}

_DEPTH = 3  # `download` puts a part at OUT/NAME/LibriSpeech/PART.


def find_listings(source: Path, request: Request | None = None) -> list[Listing]:
    """The splits at `source` or in the folders below it; failing that, those of the files in it."""
    request = request or Request()
    if not source.exists():
        raise FedvoxError(f"There is no file or folder {source}. Check the path.")
    source = source.resolve() if source.is_dir() else source.absolute()
    of_path, of_tree = (partial(_recognise, readers.values(), request) for readers in (READERS, TREE_READERS))
    listings = _search(source, _DEPTH, of_path)
    if not listings and source.is_dir():
        files = [path for path in sorted(source.iterdir()) if visible(path) and path.is_file()]
        in_files = (listing for path in files for listing in of_path(path))
        listings = [listing for listing in in_files if not written_by_fedvox(listing.source)]
    listings = listings or of_tree(source)
    if not listings:
        raise FedvoxError(
            f"Found no corpus at {source}. fedvox reads {'; '.join(READERS | TREE_READERS)}. Unpack an "
            "archive first, name a table or a manifest in a subfolder directly, and for a transcript name "
            "its folder. Save a Word or PDF transcript as plain text (.txt). " + HEADER_HELP
        )
    named: dict[str, Listing] = {}
    for listing in listings:
        other = named.setdefault(listing.name, listing)
        if other.source != listing.source:
            raise FedvoxError(
                f"{other.source} and {listing.source} would both become {listing.name}.jsonl. "
                "Prepare one at a time, each with its own --out."
            )
    return list(named.values())


def _recognise(readers: Iterable[Reader], request: Request, path: Path) -> list[Listing]:
    return next(filter(None, (read(path, request) for read in readers)), [])


def _search(path: Path, depth: int, recognise: Callable[[Path], list[Listing]]) -> list[Listing]:
    listings = recognise(path)
    if listings or not depth or not path.is_dir():
        return listings
    with os.scandir(path) as children:
        folders = sorted(Path(child) for child in children if child.is_dir() and os.access(child, os.R_OK))
    return [
        listing for folder in filter(visible, folders) for listing in _search(folder, depth - 1, recognise)
    ]
