"""Delimited text with a header, as programs and spreadsheets save it. Every cell stays a string."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path
from statistics import median_low

import regex

from fedvox.corpora.readers.listing import AUDIO_SUFFIXES
from fedvox.corpora.readers.tables.columns import TITLE_ROWS, Columns, position
from fedvox.errors import FedvoxError
from fedvox.text.lines import read_lines

EXTRA_CELLS_SKIP_REASON = "more cells than the header"

_CELL_LINES = 100
_NAMES_AUDIO = re.compile(rf"\.(?i:(?:{'|'.join(suffix[1:] for suffix in AUDIO_SUFFIXES)})(?![a-z]))")


@dataclass(frozen=True)
class Header:
    path: Path
    line: int
    delimiter: str
    titles: list[str]
    names: list[str]

    def rows(self, *columns: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...] | None]]:
        width, file, delimiter = len(self.names), str(self.path), self.delimiter
        pick = itemgetter(*(position(self, column) for column in columns))
        # Blank cells past the header are harmless if most rows have them. In one row they may mean that an
        # unquoted delimiter in the text has pushed the other cells along.
        usual = [len(_cells(record, delimiter)) for _, record in islice(self._records(), TITLE_ROWS)]
        widest = max(width, median_low(usual or [0]))
        for number, record in self._records():
            cells = _cells(record, delimiter) if '"' in record else record.split(delimiter)
            if len(cells) == width:
                cells.append("")
            else:
                if len(cells) < width == record.count("\t") + 1 and delimiter == "\t":
                    cells = record.split(
                        "\t"
                    )  # Stray quotation marks in two cells looked like one quoted cell.
                if len(cells) > widest or "".join(cells[width:]).strip():
                    yield f"{file}, line {number}", None
                    continue
                cells += [""] * (width + 1 - len(cells))
            yield f"{file}, line {number}", tuple(map(str.strip, pick(cells)))

    def _records(self) -> Iterator[tuple[int, str]]:
        """Lines that are not blank, joined where a quoted cell holds a line break."""
        start, record, blank = 0, "", f'{self.delimiter}" \t\n'
        for number, line in islice(enumerate(read_lines(self.path), 1), self.line, None):
            if '"' in record and not self._two_rows(record, line) and _inside_quotes(record, self.delimiter):
                record += line
                if number - start >= _CELL_LINES:
                    raise FedvoxError(
                        f"{self.path}, line {start} opens a quoted cell that runs on for more than "
                        f"{_CELL_LINES} lines. Close or remove the quotation mark."
                    )
            else:
                if record.lstrip(blank):
                    yield start, record
                start, record = number, line
        if record.lstrip(blank):
            yield start, record

    def _two_rows(self, *texts: str) -> bool:
        """A row names one audio file, so a quote that is never closed cannot swallow the next row."""
        named = [_NAMES_AUDIO.search(text) for text in texts]
        if any(named):
            return all(named)
        return all(text.count(self.delimiter) >= len(self.names) - 1 for text in texts)  # No suffixes.


def find_header(path: Path, *required: tuple[str, ...], columns: Columns | None = None) -> Header | None:
    """The first line that names all `required` columns. A title may stand above it."""
    if not path.is_file() or path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return None
    columns = columns or Columns()
    for number, line in enumerate(islice(read_lines(path), TITLE_ROWS), 1):
        for delimiter in "\t,;|":
            titles = list(map(str.strip, _cells(line, delimiter)))
            while titles and not titles[-1]:
                titles.pop()
            if names := columns.header(titles, *required):
                return Header(path, number, delimiter, titles, names)
    return None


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
