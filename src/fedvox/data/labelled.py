"""Writing a manifest again, with a model's labels in the rows that had no text."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from fedvox.data.manifest import Manifest, Utterance
from fedvox.data.paths import relative_to
from fedvox.data.rows import text_rules_mark
from fedvox.data.text import normalise

Labelled = tuple[Utterance, str]  # a row's clip or one of its segments, and the text; "" if it has none


def write_labelled(path: Path, source: Manifest, labels: Mapping[int, Sequence[Labelled]], by: str) -> None:
    """Each row that `labels` has by number gives way to its clips. In the others only the path changes."""
    relative = relative_to(path.parent)
    with path.open("wb") as file:
        for number in range(len(source)):
            stored = source.as_stored(number) | {"audio_filepath": relative(source.audio_path(number))}
            rows = _rows(stored, labels[number], by) if number in labels else [stored]
            file.writelines(to_json(row, inf_nan_mode="null") + b"\n" for row in rows)
    source.check_unedited()


def _rows(stored: dict[str, Any], clips: Sequence[Labelled], by: str) -> Iterator[dict[str, Any]]:
    for clip, written in clips:
        text = normalise(written, clip.language)
        changes = {
            "text": text,
            "written": written if written != text else None,
            "duration": clip.duration,
            "offset": clip.offset,
            "label_by": by if text else None,
            "untranscribed": None if text else True,
            "text_rules": text_rules_mark(text, clip.language),
        }
        yield {key: value for key, value in (stored | changes).items() if value is not None}
