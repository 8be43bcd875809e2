"""One language of Common Voice's spontaneous speech: audios/, and one table whose rows name their split."""

import re
from pathlib import Path

from fedvox.corpora.readers.listing import Entry, Keep, Listing
from fedvox.corpora.readers.request import Request
from fedvox.corpora.readers.tables.columns import AUDIO, SPEAKER, TEXT, kept_in
from fedvox.corpora.readers.tables.delimited import EXTRA_CELLS_SKIP_REASON, Header, find_header
from fedvox.errors import FedvoxError, log
from fedvox.manifest.paths import absolute_from
from fedvox.text.language import LANGUAGE_CODE

_PREFIX = "ss-corpus-"
_SPLIT = ("split",)
_UNASSIGNED = "unassigned"


def read(path: Path, request: Request) -> list[Listing]:
    tables = sorted(path.glob(f"{_PREFIX}*.tsv")) if path.is_dir() else [path]
    headers = (
        find_header(table, AUDIO, TEXT, columns=request.columns)
        for table in tables
        if table.name.startswith(_PREFIX)
    )
    return [listing for header in headers if header for listing in _listings(header, request.keep)]


def _listings(header: Header, keep: Keep) -> list[Listing]:
    code = header.path.stem.removeprefix(_PREFIX)
    language = code if LANGUAGE_CODE.fullmatch(code) else None
    absolute, kept = absolute_from(header.path.parent), kept_in(header, keep)
    splits: dict[str, list[Entry]] = {}
    garbled = []
    for origin, cells in header.rows(AUDIO, TEXT, SPEAKER, _SPLIT, *kept.values()):
        if cells is None:
            garbled.append(Entry(origin, problem=EXTRA_CELLS_SKIP_REASON))
            continue
        clip, text, speaker, split, *values = cells
        if not re.fullmatch(r"[\w-]*", split):
            raise FedvoxError(f"{origin}: {split!r} cannot name a split. Write train, dev or test.")
        audio = clip and absolute(clip if "/" in clip else f"audios/{clip}")
        columns = {key: value for key, value in zip(kept, values, strict=True) if value}
        entry = Entry(origin, audio, text, speaker or None, kept=columns)
        splits.setdefault(split.lower() or _UNASSIGNED, []).append(entry)
    if len(splits) > 1 and (unassigned := splits.pop(_UNASSIGNED, None)):  # Nobody has confirmed these.
        log.warning(
            f"{header.path}: left out the rows that are in no split ({len(unassigned):,}). "
            "To use one, fill in its column `split`."
        )
    splits.setdefault(next(iter(splits), _UNASSIGNED), []).extend(garbled)
    return [
        Listing(name, header.path, entries, "common-voice", language, columns=kept)
        for name, entries in splits.items()
    ]
