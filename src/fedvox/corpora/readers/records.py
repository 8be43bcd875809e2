"""JSON Lines that other tools wrote."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from fedvox.corpora.readers.tables.columns import Columns
from fedvox.manifest.rows import bad_row
from fedvox.text.lines import read_lines


class Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True)


class OpenRecord(Record):
    """A record whose other keys are in `model_extra`."""

    model_config = ConfigDict(extra="allow")


R = TypeVar("R", bound=Record)


def starts_with_key(path: Path, *keys: str) -> bool:
    """Whether `path` is a JSON file whose first lines hold one of the keys."""
    if not path.is_file() or not path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl")):
        return False
    lines = zip(range(20), read_lines(path), strict=False)
    return any(f'"{key}"' in line for _, line in lines for key in keys)


def read_records(path: Path, kind: type[R]) -> Iterator[tuple[str, R]]:
    """(file and line, record) for each line that is not blank."""
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            try:
                yield f"{path}, line {number}", kind.model_validate_json(line)
            except ValidationError as error:
                raise bad_row(path, number, error) from None


class JsonTable:
    """JSON Lines, read like a table whose columns are the keys."""

    def __init__(self, path: Path, columns: Columns) -> None:
        self.path = path
        records = read_records(path, OpenRecord)
        self.titles = list(dict.fromkeys(key for _, record in records for key in record.model_extra or ()))
        self.names = columns.names(self.titles)

    def rows(self, *columns: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
        for origin, cells in self._cells():
            yield (
                origin,
                tuple(next((cells[name] for name in names if name in cells), "") for names in columns),
            )

    def _cells(self) -> Iterator[tuple[str, dict[str, str]]]:
        names = dict(zip(self.titles, self.names, strict=True))
        for origin, record in read_records(self.path, OpenRecord):
            stated = (record.model_extra or {}).items()
            yield origin, {names[key]: str(value).strip() for key, value in stated if value is not None}
