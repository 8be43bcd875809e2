"""Dividing a manifest's rows by speaker, or by a kept column such as the accent."""

import json
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fedvox.errors import FedvoxError
from fedvox.manifest.index import Manifest
from fedvox.plugins import suggestion

NOT_GIVEN, OTHERS = "(not given)", "(others)"
# Any other kept column may be a name, an id or a path.
PUBLISHED_KEYS = ("accent", "age", "gender", "site")
MOST_PUBLISHED = 20  # values of a key
# Common Voice's names for ages, in its own spelling.
_DECADES = ("teens", "twenties", "thirties", "fourties", "fifties", "sixties", "seventies", "eighties")

Groups = dict[str, np.ndarray]  # row numbers by value: the largest group first, and NOT_GIVEN last


def speakers_by_row(manifest: Manifest) -> list[str | None]:
    """Who spoke, also where an IID reshuffle has replaced the ids."""
    return [each.true_speaker or each.speaker for each in manifest]


def group_rows(manifest: Manifest, key: str) -> Groups:
    """By `speaker`, `lang` or a kept column."""
    values: list[Any] = []
    keys: set[str] = set()
    for utterance in manifest:
        row = {
            "speaker": utterance.true_speaker or utterance.speaker,
            "lang": utterance.language,
            **utterance.kept,
        }
        keys.update(name for name, value in row.items() if value is not None)
        values.append(
            row.get(key, next((row[name] for name in row if name.casefold() == key.casefold()), None))
        )
    if key.casefold() not in map(str.casefold, keys):
        there = f" It can be grouped by {', '.join(map(repr, sorted(keys)))}." if keys else ""
        raise FedvoxError(
            f"No row of {manifest.path} has a key {key!r} to group by.{suggestion(key, keys)}{there} "
            "`fedvox prepare --keep COLUMN` copies another column from the corpus."
        )
    return _groups(values if key.casefold() == "speaker" else _labels(values))


def publishable_groups(manifest: Manifest, speakers: Sequence[str | None]) -> dict[str, Groups]:
    """By each of PUBLISHED_KEYS that divides the rows. Ages in years become decades.

    A value goes into OTHERS unless two known speakers share it, because it might describe one person.
    """
    columns: dict[str, list[Any]] = {key: [] for key in PUBLISHED_KEYS}
    for each in manifest:
        for key, values in columns.items():
            values.append(each.kept.get(key))
    found = {}
    for key, values in columns.items():
        labels = _labels(values)
        groups = _with_others(_groups(map(_decade, labels) if key == "age" else labels), speakers)
        if len(groups) > 1 and groups.keys() - {NOT_GIVEN, OTHERS}:
            found[key] = groups
    return found


def _with_others(groups: Mapping[str, np.ndarray], speakers: Sequence[str | None]) -> Groups:
    shared = [
        label
        for label, rows in groups.items()
        if label not in (NOT_GIVEN, OTHERS) and len({speakers[row] for row in rows.tolist()} - {None}) > 1
    ]
    kept = {label: groups[label] for label in sorted(shared[:MOST_PUBLISHED], key=_first_year)}
    if others := [rows for label, rows in groups.items() if label not in kept and label != NOT_GIVEN]:
        kept[OTHERS] = np.concatenate(others)
    return kept | ({NOT_GIVEN: groups[NOT_GIVEN]} if NOT_GIVEN in groups else {})


def _first_year(label: str) -> float:
    """As a sort key, it puts decades in order and leaves other words as they are."""
    if label in _DECADES:
        return 10 + 10 * _DECADES.index(label)
    start = label.partition("–")[0]
    return float(start) if start.isdecimal() else math.inf


def _groups(labels: Iterable[str | None]) -> Groups:
    rows: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        rows.setdefault(label or NOT_GIVEN, []).append(row)
    order = sorted(rows, key=lambda label: (label == NOT_GIVEN, -len(rows[label]), label))
    return {label: np.array(rows[label]) for label in order}


def _labels(values: Iterable[Any]) -> list[str]:
    """Values that differ only in case or spacing get the first one's spelling."""
    spellings: dict[str, str] = {}
    return [spellings.setdefault(text.casefold(), text) for text in map(_as_text, values)]


def _as_text(value: Any) -> str:
    """Empty for no value. pandas writes a gap as NaN, and the integers beside it as floats."""
    if value in (None, [], {}) or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    return " ".join(unicodedata.normalize("NFC", text).split())


def _decade(age: str) -> str:
    try:
        start = int(float(age)) // 10 * 10
    except (ValueError, OverflowError):  # such as Common Voice's "twenties"
        return age
    return f"{start}–{start + 9}"
