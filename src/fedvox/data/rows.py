"""One line of a manifest: NeMo's keys, and the metadata that fedvox adds to them."""

from pathlib import Path
from typing import Annotated, NotRequired

from pydantic import ConfigDict, Field, StrictInt, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from fedvox.data.audio import MAX_CLIP_SECONDS
from fedvox.data.lines import MAX_LINE
from fedvox.errors import FedvoxError

FORMAT = 1

Marks = tuple[str | None, str | None, bool]  # corpus, lang, iid


@with_config(ConfigDict(allow_inf_nan=False))
class Row(TypedDict):
    audio_filepath: Annotated[str, Field(pattern=r"^[^\x00]+$")]
    text: str
    duration: Annotated[float, Field(ge=0, le=MAX_CLIP_SECONDS)]
    written: NotRequired[str | None]
    speaker: NotRequired[str | StrictInt | None]
    offset: NotRequired[Annotated[float, Field(ge=0)] | None]
    # NeMo allows no header line. With the marks on every line, they also survive head, grep and shuf.
    fedvox: NotRequired[Annotated[int, Field(le=FORMAT)]]
    corpus: NotRequired[str | None]
    lang: NotRequired[str | None]
    iid: NotRequired[bool]
    true_speaker: NotRequired[str | None]


parse_row = TypeAdapter(Row).validator.validate_json

_CURES = {
    "duration": f"Give seconds, at most {MAX_CLIP_SECONDS}, or let `fedvox prepare` measure the clips.",
    "fedvox": "A newer fedvox wrote this manifest. Upgrade fedvox.",
}


def bad_row(path: Path, number: int, error: ValidationError) -> FedvoxError:
    """The message for a line that `parse_row` refused."""
    first = error.errors()[0]
    if not first["loc"]:
        return FedvoxError(
            f"{path}, line {number} is not a JSON object in UTF-8 ({first['msg']}). A manifest has one "
            "object on each line; `fedvox prepare` makes one from a corpus or a table."
        )
    key = str(first["loc"][0])
    cure = _CURES.get(key, "Correct or remove the line.")
    return FedvoxError(f"{path}, line {number}, key {key!r}: {first['msg']}. {cure}")


def speaker_id(value: str | int | None) -> str | None:
    """NeMo's own corpora number their speakers. A blank id is no speaker."""
    return None if value is None else str(value).strip() or None


def common_marks(marks: set[Marks]) -> Marks:
    """The marks of a whole file: a corpus and a language if all rows agree, and IID if any row is."""
    corpora, languages, reshuffled = map(set, zip(*marks, strict=True))
    return (
        corpora.pop() if len(corpora) == 1 else None,
        languages.pop() if len(languages) == 1 else None,
        any(reshuffled),
    )


def written_by_fedvox(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"fedvox":' in file.readline(MAX_LINE)
