"""Writing utterances as a manifest."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from fedvox.errors import FedvoxError
from fedvox.files import replacing
from fedvox.manifest.index import Utterance
from fedvox.manifest.paths import relative_to
from fedvox.manifest.rows import FORMAT, OWN_KEYS, text_rules_mark

_RARE_KEYS = ("offset", "channel", "true_speaker", "label_by", "aligned_by")
_rare_values = attrgetter(*_RARE_KEYS)


def write_manifest(
    path: str | Path,
    utterances: Iterable[Utterance],
    *,
    corpus: str | None = None,
    language: str | None = None,
    iid: bool = False,
) -> None:
    """Write an owner-only manifest, whole or not at all. `corpus` names the namespace of the speaker ids."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    relative = relative_to(path.parent)
    marks = _stated({"fedvox": FORMAT, "corpus": corpus, "lang": language, "iid": iid or None})
    with replacing(path, private=True) as scratch, scratch.open("wb", 1 << 20) as file:
        for utterance in utterances:
            row = _as_row(utterance, relative(utterance.audio))
            if kept := utterance.kept:
                if not OWN_KEYS.isdisjoint(utterance.kept):
                    name = min(OWN_KEYS.intersection(utterance.kept))
                    raise FedvoxError(
                        f"{path}: fedvox uses the key {name!r} itself. Rename that kept column."
                    )
                row.update(kept if None not in kept.values() else _stated(kept))
            row |= marks
            if rules := text_rules_mark(utterance.text, language):
                row["text_rules"] = rules
            file.write(to_json(row) + b"\n")


def _stated(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _as_row(utterance: Utterance, audio: str) -> dict[str, Any]:
    """The keys that have values, in the order in which every release has written them."""
    row: dict[str, Any] = {"audio_filepath": audio, "text": utterance.text}
    if utterance.written is not None:
        row["written"] = utterance.written
    row["duration"] = float(utterance.duration)
    if utterance.speaker is not None:
        row["speaker"] = utterance.speaker
    if (rare := _rare_values(utterance)).count(None) < len(rare):
        row |= _stated(dict(zip(_RARE_KEYS, rare, strict=True)))
    if utterance.untranscribed:
        row["untranscribed"] = True
    return row
