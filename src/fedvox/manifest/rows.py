"""One line of a manifest: NeMo's keys, and the metadata that fedvox adds to them."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NotRequired

from pydantic import (
    AliasChoices,
    ConfigDict,
    Field,
    StrictInt,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from fedvox.errors import FedvoxError
from fedvox.text.language import language_code

FORMAT = 1
TEXT_RULES = 2
CHANNEL_KEYS = ("channel", "channel_selector")
# Well above what `prepare` can write from the longest line of a listing, so that no speaker's transcript
# makes a manifest unreadable. It stops a file that is no manifest from being read whole.
MAX_ROW_BYTES = 32_000_000

Marks = tuple[str | None, str | None, bool]  # corpus, lang, iid


@with_config(ConfigDict(allow_inf_nan=False, extra="allow"))
class Row(TypedDict):
    audio_filepath: Annotated[str, Field(pattern=r"^[^\x00]+$")]
    text: str
    duration: Annotated[float, Field(ge=0)]
    written: NotRequired[str | None]
    speaker: NotRequired[str | StrictInt | None]
    offset: NotRequired[Annotated[float, Field(ge=0)] | None]
    # Other tools' manifests use this key for other things too.
    channel: NotRequired[Annotated[Any, Field(validation_alias=AliasChoices(*CHANNEL_KEYS))]]
    # NeMo allows no header line. With the marks on every line, they also survive head, grep and shuf.
    fedvox: NotRequired[Annotated[int, Field(le=FORMAT)]]
    corpus: NotRequired[str | None]
    lang: NotRequired[str | None]
    iid: NotRequired[bool]
    true_speaker: NotRequired[str | None]
    label_by: NotRequired[Any]
    aligned_by: NotRequired[Any]
    untranscribed: NotRequired[Any]  # Without it, a blank `text` says that nothing is spoken.
    text_rules: NotRequired[Any]  # The version of the rules that normalised `text`.


parse_row = TypeAdapter(Row).validator.validate_json

OWN_KEYS = frozenset({*Row.__annotations__, *CHANNEL_KEYS})  # No kept column may have one of these names.

_CURES = {
    "duration": "Give seconds, or let `fedvox prepare` measure the clips.",
    "text": "Give a transcript, or let a model write one: with `fedvox label`, or as data.teacher.",
    "fedvox": "A newer fedvox wrote this manifest. Upgrade fedvox.",
}


def parse_row_to_label(line: str | bytes) -> Row:
    """Like `parse_row`, but a row whose `text` is absent or null is untranscribed, and no error."""
    with suppress(ValueError):
        if isinstance(row := from_json(line), dict) and row.get("text") is None:
            line = to_json(row | {"text": "", "untranscribed": True})
    return parse_row(line)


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


def kept_columns(row: Row) -> dict[str, Any]:
    """What a row holds beside fedvox's own keys, such as the speaker's age."""
    return {key: value for key, value in row.items() if key not in OWN_KEYS and value is not None}


def text_rules_mark(text: str, language: str | None) -> int | None:
    """A row's `text_rules`. Plain English has none."""
    return None if text.isascii() and language_code(language) in ("en", "") else TEXT_RULES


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
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"fedvox":' in file.readline(MAX_ROW_BYTES)


# A and B are the sides of a call.
_CHANNEL_NUMBER_BY_NAME = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_PREFIX = re.compile(r"^ch(?:annel)?[ _]?")
_MOST = 1024


def channel_number(stated: object) -> int | None:
    """The channel, counted from 0. None if `stated` names no single one, as "mono" and "BBC" do not."""
    if isinstance(stated, list) and len(stated) == 1:
        stated = stated[0]
    name = _PREFIX.sub("", str(stated).strip().lower())
    try:
        number = float(name.replace(",", "."))  # A spreadsheet may write 1 as 1.0.
    except ValueError:
        return _CHANNEL_NUMBER_BY_NAME.get(name)
    return int(number) if number.is_integer() and 0 <= number < _MOST else None
