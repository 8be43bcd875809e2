"""Delimited text with a header, as programs and spreadsheets save it. Every cell stays a string."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path
from statistics import median_low
from typing import Protocol

import regex

from fedvox.corpora.readers.listing import AUDIO_SUFFIXES, Keep, column_name
from fedvox.errors import FedvoxError
from fedvox.text.lines import read_lines

# The names that a column goes by, best first, in lower case and without spaces or punctuation.
AUDIO = (
    "audiofilepath",
    "audiopath",
    "path",
    "filepath",
    "filename",
    "wavfilename",
    "audiofile",
    "audio",
    "file",
    "wav",
    "clip",
    "audiofilename",
)
TEXT = ("text", "sentence", "transcript", "transcription", "normalizedtext")
SPEAKER = ("speaker", "speakerid", "clientid", "spkid", "spk", "speakername", "userid", "user")

HEADER_HELP = (
    "A table needs a header that names the columns path, text and speaker. "
    "Audio without any text needs --untranscribed."
)
EXTRA_CELLS = "more cells than the header"

_TITLE_LINES = 20
_CELL_LINES = 100
_NAMES_AUDIO = re.compile(f"(?:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})(?![a-z])", re.IGNORECASE)


class Table(Protocol):
    @property
    def path(self) -> Path: ...
    @property
    def names(self) -> list[str]: ...
    def rows(self, *columns: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...] | None]]: ...


@dataclass(frozen=True)
class Header:
    path: Path
    line: int
    delimiter: str
    names: list[str]

    def rows(self, *columns: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...] | None]]:
        """(file and line, the cells of two or more `columns`) for each row that is not blank.

        An absent column reads as "". The cells are None where a row has too many to tell which is which.
        """
        width, file = len(self.names), str(self.path)
        pick = itemgetter(*map(self._position, columns))
        # Blank cells past the header are harmless if most rows have them. In one row they may mean that an
        # unquoted delimiter in the text has pushed the other cells along.
        usual = [len(_cells(record, self.delimiter)) for _, record in islice(self._filled(), _TITLE_LINES)]
        widest = max(width, median_low(usual or [0]))
        for number, record in self._filled():
            cells = _cells(record, self.delimiter)
            if len(cells) < width == record.count("\t") + 1 and self.delimiter == "\t":
                cells = record.split("\t")  # Stray quotation marks in two cells looked like one quoted cell.
            if len(cells) > widest or "".join(cells[width:]).strip():
                yield f"{file}, line {number}", None
            else:
                cells += [""] * (width + 1 - len(cells))
                yield f"{file}, line {number}", tuple(map(str.strip, pick(cells)))

    def _position(self, column: tuple[str, ...]) -> int:
        for name in column:
            if self.names.count(name) > 1:
                raise FedvoxError(f"{self.path}, line {self.line} has two columns {name!r}. Rename one.")
            if name in self.names:
                return self.names.index(name)
        return len(self.names)

    def _filled(self) -> Iterator[tuple[int, str]]:
        blank = f'{self.delimiter}" \t\n'
        return ((number, record) for number, record in self._records() if record.strip(blank))

    def _records(self) -> Iterator[tuple[int, str]]:
        """Lines, joined where a quoted cell holds a line break."""
        start, record = 0, ""
        for number, line in islice(enumerate(read_lines(self.path), 1), self.line, None):
            if '"' in record and not self._two_rows(record, line) and _inside_quotes(record, self.delimiter):
                record += line
                if number - start >= _CELL_LINES:
                    raise FedvoxError(
                        f"{self.path}, line {start} opens a quoted cell that runs on for more than "
                        f"{_CELL_LINES} lines. Close or remove the quotation mark."
                    )
            else:
                yield start, record
                start, record = number, line
        yield start, record

    def _two_rows(self, *texts: str) -> bool:
        """A row names one audio file, so a quote that is never closed cannot swallow the next row."""
        named = [_NAMES_AUDIO.search(text) for text in texts]
        if any(named):
            return all(named)
        return all(text.count(self.delimiter) >= len(self.names) - 1 for text in texts)  # No suffixes.


def find_header(path: Path, *required: tuple[str, ...]) -> Header | None:
    """The first line that names all `required` columns. A title may stand above it."""
    if not path.is_file() or path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return None
    for number, line in enumerate(islice(read_lines(path), _TITLE_LINES), 1):
        for delimiter in "\t,;|":
            names = [column_name(cell) for cell in _cells(line, delimiter)]
            if all(set(column) & set(names) for column in required):
                while not names[-1]:
                    names.pop()
                return Header(path, number, delimiter, names)
    return None


def beside_audio(untranscribed: bool) -> tuple[str, ...]:
    """The columns of which a table needs one. A list of files and nothing else is no corpus."""
    return TEXT + SPEAKER if untranscribed else TEXT


def kept_in(table: Table, keep: Keep) -> Keep:
    """Those of the columns to keep that the table has."""
    return {key: names for key, names in keep.items() if set(names) & set(table.names)}


def _cells(record: str, delimiter: str) -> list[str]:
    if '"' in record:
        try:
            return next(csv.reader([record], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            pass  # Not quoting, then, but quotation marks in a sentence.
    return record.split(delimiter)


def _inside_quotes(record: str, delimiter: str) -> bool:
    cell = f' *+(?:"(?:[^"]|"")*+"|(?!"))[^{delimiter}]*+[{delimiter}]'
    # Before Python 3.11.5, `re` matches a possessive repeat of a group wrongly.
    return regex.fullmatch(f'(?:{cell})*+ *"(?:[^"]|"")*+', record) is not None
