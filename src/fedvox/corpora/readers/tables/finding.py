"""Opening a table in whichever format it has."""

from pathlib import Path

from fedvox.corpora.readers.tables.columns import Columns, Table
from fedvox.corpora.readers.tables.delimited import find_header
from fedvox.corpora.readers.tables.parquet import ParquetTable
from fedvox.corpora.readers.tables.workbooks import find_sheets


def find_tables(path: Path, columns: Columns, audio_folder: Path, *required: tuple[str, ...]) -> list[Table]:
    """The tables in a file that have all `required` columns. Only a workbook has several."""
    if path.suffix.lower() == ".parquet" and path.is_file():
        table = ParquetTable(path, columns, audio_folder)
        if not all(set(column) & set(table.names) for column in required):
            return []
        columns.header(table.titles)
        return [table]
    header = find_header(path, *required, columns=columns)
    return [header] if header else [*find_sheets(path, columns, *required)]
