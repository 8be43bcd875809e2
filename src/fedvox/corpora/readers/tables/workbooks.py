"""The sheets of Excel and OpenDocument workbooks."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from fedvox.corpora.readers.tables.columns import TITLE_ROWS, Columns, as_cell, position
from fedvox.errors import FedvoxError, first_line

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PADDED = re.compile(r"00+")  # the number format that shows 36 as 0036
_PADDED_CELL = re.compile(
    rb'office:value-type="float"([^<>]*?) office:value="\d+"([^<>]*>\s*<text:p>0\d+</text:p>)'
)


@dataclass(frozen=True)
class Sheet:
    path: Path
    title: str
    titles: list[str]
    names: list[str]
    cells: list[tuple[int, list[str]]]  # each row below the header, with its number

    def rows(self, *columns: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
        places = [position(self, column) for column in columns]
        for number, cells in self.cells:
            if any(cells):
                picked = tuple(cells[place] if place < len(cells) else "" for place in places)
                yield f"{self.path}, sheet {self.title}, row {number}", picked


def find_sheets(path: Path, columns: Columns, *required: tuple[str, ...]) -> list[Sheet]:
    """The visible sheets that have all `required` columns. A title may stand above the header."""
    if not path.is_file() or path.suffix.lower() not in SUFFIXES:
        return []
    sheets = []
    for title, rows in _read(path).items():
        numbered = list(enumerate(rows, 1))
        for number, cells in [row for row in numbered if any(row[1])][:TITLE_ROWS]:
            if names := columns.header(cells, *required):
                sheets.append(Sheet(path, title, cells, names, numbered[number:]))
                break
    return sheets


def _read(path: Path) -> dict[str, list[list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_object(_with_zeros_as_text(path) or path) as book:
            sheets = [
                book.get_sheet_by_name(sheet.name)
                for sheet in book.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
            ]
    except (CalamineError, OSError, BadZipFile) as error:
        raise FedvoxError(
            f"Cannot read {path} as a workbook: {first_line(error)}. Save it again, without a password."
        ) from None
    cells = {sheet.name: [list(map(_shown, row)) for row in sheet.to_python(False)] for sheet in sheets}
    _restore_zeros(path, cells)
    for sheet in sheets:  # A speaker's id is often merged over all of their rows.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in cells[sheet.name][top + 1 : bottom + 1]:
                row[left : left + 1] = cells[sheet.name][top][left : left + 1]
    return cells


def _shown(value: Any) -> str:
    if isinstance(value, timedelta):
        return as_cell(value.total_seconds())
    return as_cell(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else as_cell(value)


def _with_zeros_as_text(path: Path) -> io.BytesIO | None:
    """OpenDocument stores what a cell shows beside its number, but calamine reads only the number."""
    if path.suffix.lower() != ".ods":
        return None
    with ZipFile(path) as original, ZipFile(content := io.BytesIO(), "w") as copy:
        for name in original.namelist():
            copy.writestr(name, _PADDED_CELL.sub(rb'office:value-type="string"\1\2', original.read(name)))
    content.seek(0)
    return content


def _restore_zeros(path: Path, cells: dict[str, list[list[str]]]) -> None:
    """Only openpyxl gives a cell's number format. It is slow, so it is asked only if such a format exists."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return
    with ZipFile(path) as archive:
        styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b""
    if not re.search(rb'formatCode="00+"', styles):
        return
    import openpyxl

    book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    for title, rows in cells.items():
        for cell in (cell for row in book[title].iter_rows() for cell in row):
            if type(cell.value) is int and _PADDED.fullmatch(cell.number_format):
                rows[cell.row - 1][cell.column - 1] = str(cell.value).zfill(len(cell.number_format))
    book.close()
