"""Read the sheets of an Excel or OpenDocument workbook as tables."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from offbeat.components.data.columns import require_room
from offbeat.components.data.readers.header import HEAD_ROWS, Header, best_header
from offbeat.components.data.readers.layout import Layout, Roles
from offbeat.components.data.readers.table import Table
from offbeat.components.errors import DataError

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def read_workbook(path: Path, layout: Layout) -> Iterator[tuple[str, Table, Roles]]:
    """Yield the name, the table and the roles of the sheets whose headers name the most roles."""
    sheets = _read_sheets(path)
    headers = {name: best_header(_rows_as_headers(rows), layout) for name, rows in sheets.items()}
    if not headers:
        raise DataError("it is empty.")
    found = {name: header.fit(layout)[0] for name, header in headers.items()}
    chosen = [name for name in sheets if found[name] == max(found.values())]
    for name in sorted(chosen, key=lambda name: 0 if found[name] else -len(sheets[name])):
        header = headers[name]
        roles, places = header.resolve(layout)
        rows = sheets[name][header.row :]
        columns = ((key, _column([row[place] for row in rows])) for key, place in places.items())
        table = Table(columns, np.arange(len(rows)) + header.row + 1)
        if others := [other for other in sheets if other not in chosen]:
            table.notes.append(f"Sheets that lack these columns are not used: {', '.join(others)}.")
        yield name, table, roles


def _read_sheets(path: Path) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                require_room(4 * sum(member.file_size for member in archive.infolist()))
        with CalamineWorkbook.from_path(path) as book:
            sheets = map(book.get_sheet_by_name, book.sheet_names)
            cells = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"it is damaged or locked, or is not a workbook ({error}).") from None
    return {name: rows for name, rows in cells.items() if rows}


def _rows_as_headers(rows: Sequence[Sequence[Any]]) -> Iterator[Header]:
    for row, cells in enumerate(rows[:HEAD_ROWS], start=1):
        yield Header([_text(cell).strip() for cell in cells], row)


def _column(cells: list[Any]) -> pa.ChunkedArray:
    """Return numbers as they are. Any other column becomes text, which is read as a CSV's is."""
    if all(cell == "" or type(cell) in (int, float) for cell in cells):
        return pa.chunked_array(
            [[None if cell == "" else float(cell) for cell in cells]], "float64"
        )
    return pa.chunked_array([list(map(_text, cells))], "string")


def _text(cell: Any) -> str:
    if hasattr(cell, "total_seconds"):
        cell = cell.total_seconds()
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
