"""The studies train the speakers of published corpora many times, which no privacy budget would allow."""

from pathlib import Path

import fedvox
from fedvox.corpora.prepare import Prepared


def prepare_public(source: Path, out: Path, language: str | None = None) -> Prepared:
    prepared = fedvox.prepare(source, out, language=language)
    for part in prepared.splits.values():
        fedvox.budget.set(part.path, public=True)
    return prepared
