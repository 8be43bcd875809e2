"""Recognising a corpus. A reader takes a path and returns its splits, or [] if it is not of its kind."""

import os
from collections.abc import Callable, Sequence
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
    speaker_folders,
    speech_commands,
    spontaneous_speech,
    table,
)
from fedvox.corpora.readers.columns import HEADER_HELP
from fedvox.corpora.readers.listing import Keep, Listing, columns_to_keep, visible
from fedvox.errors import FedvoxError
from fedvox.manifest.rows import written_by_fedvox

Reader = Callable[[Path, Keep], list[Listing]]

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
    "a CSV or TSV table": table.read,
}
# These take a whole tree, and would find something in many a corpus above, so they are asked last.
TREE_READERS: dict[str, Reader] = {
    "a Hugging Face audio folder": audio_folder.read,
    "speakers' folders with a .txt beside each recording": speaker_folders.read,
}
# These know a corpus by its transcripts, or refuse one that has none. Their variants do neither.
_WITHOUT_TEXT: dict[Reader, Reader] = {
    read: partial(read, untranscribed=True)
    for read in (
        common_voice.read,
        kaldi.read,
        audio_folder.read_file,
        table.read,
        audio_folder.read,
        speaker_folders.read,
    )
}

_DEPTH = 3  # `download` puts a part at OUT/NAME/LibriSpeech/PART.


def find_listings(source: Path, keep: Sequence[str] = (), untranscribed: bool = False) -> list[Listing]:
    """The splits at `source` or in the folders below it; failing that, those of the files in it.

    Their entries carry the columns in `keep`, beside age, gender, accent and site. With
    `untranscribed`, a corpus without any text is found too.
    """
    if not source.exists():
        raise FedvoxError(f"There is no file or folder {source}. Check the path.")
    source = source.resolve() if source.is_dir() else source.absolute()
    columns = columns_to_keep(keep)
    variants = _WITHOUT_TEXT if untranscribed else {}
    of_path, of_tree = (
        partial(_recognise, [variants.get(read, read) for read in readers.values()], columns)
        for readers in (READERS, TREE_READERS)
    )
    listings = _search(source, _DEPTH, of_path)
    if not listings and source.is_dir():
        files = (path for path in sorted(source.iterdir()) if visible(path) and path.is_file())
        found = (listing for path in files for listing in of_path(path))
        listings = [listing for listing in found if not written_by_fedvox(listing.source)]
        listings = listings or of_tree(source)
    if not listings:
        raise FedvoxError(
            f"Found no corpus at {source}. fedvox reads {', '.join(READERS | TREE_READERS)}. "
            "Unpack an archive first, name a table or a manifest in a subfolder directly, and save a "
            "workbook or a Parquet file as 'CSV UTF-8'. " + HEADER_HELP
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


def _recognise(readers: list[Reader], keep: Keep, path: Path) -> list[Listing]:
    return next(filter(None, (read(path, keep) for read in readers)), [])


def _search(path: Path, depth: int, recognise: Callable[[Path], list[Listing]]) -> list[Listing]:
    listings = recognise(path)
    if listings or not depth or not path.is_dir():
        return listings
    with os.scandir(path) as children:
        folders = sorted(Path(child) for child in children if child.is_dir() and os.access(child, os.R_OK))
    return [
        listing for folder in filter(visible, folders) for listing in _search(folder, depth - 1, recognise)
    ]
