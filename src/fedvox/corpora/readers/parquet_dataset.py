"""A dataset of the Hugging Face hub: Parquet shards with the audio inside them."""

import re
from collections import defaultdict
from itertools import chain, islice
from pathlib import Path

from fedvox.corpora.readers import table
from fedvox.corpora.readers.listing import Listing, visible
from fedvox.corpora.readers.request import Request
from fedvox.corpora.readers.tables.columns import kept_in
from fedvox.corpora.readers.tables.parquet import ParquetTable
from fedvox.errors import FedvoxError
from fedvox.text.language import LANGUAGE_CODE

# train-00000-of-00004-9a1f.parquet and train_00001.parquet name their split. In train/0000.parquet and
# train/part-0.parquet, the folder does.
_SHARD = re.compile(r"[-_.]?\d+-of-\d+.*|(?:^|[-_.])\d{4,}$|^(?:part|shard|data)[-_.]?\d.*|^\d+$")


def read(path: Path, request: Request) -> list[Listing]:
    files = sorted(filter(visible, path.glob("*.parquet"))) if path.is_dir() else [path]
    splits: defaultdict[str, list[ParquetTable]] = defaultdict(list)
    for file in files:
        if (
            file.suffix == ".parquet"
            and (shard := ParquetTable(file, request.columns, request.audio_folder)).embeds_audio
        ):
            request.columns.header(shard.titles)
            if not request.untranscribed and set(request.beside_audio).isdisjoint(shard.names):
                raise FedvoxError(
                    f"{file} has no column of text that fedvox knows. Name one of {', '.join(shard.titles)} "
                    "with --column text=NAME, or give --untranscribed."
                )
            splits[_SHARD.sub("", file.stem) or file.parent.name].append(shard)
    # The times in such a dataset tell where each clip was cut from.
    whole_clips = "start" not in request.columns.roles
    return [
        Listing(
            name,
            shards[0].path,
            chain.from_iterable(table.entries(shard, request, whole_clips=whole_clips) for shard in shards),
            language=_locale(shards[0]),
            columns=kept_in(shards[0], request.keep),
            speaker_help=table.SPEAKER_HELP,
        )
        for name, shards in splits.items()
    ]


def _locale(shard: ParquetTable) -> str | None:
    """As Common Voice states it."""
    if "locale" not in shard.names:
        return None
    locales = {cells[0] for _, cells in islice(shard.rows(("locale",)), 1000)}
    return locales.pop() if len(locales) == 1 and LANGUAGE_CODE.fullmatch(min(locales)) else None
