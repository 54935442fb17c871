"""Read a CSV file as a table of text."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from offbeat.components.data.columns import require_room
from offbeat.components.data.readers.header import HEAD_ROWS, Header, best_header
from offbeat.components.data.readers.layout import Layout, Roles
from offbeat.components.data.readers.table import Table
from offbeat.components.errors import DataError, NoRowsError

SEPARATORS = ",;\t|"
PACKED = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
ENCODINGS = ["utf-8", "windows-1252"]  # for a file with no byte-order mark
BLOCK = 1 << 20  # bytes; the header lies within the first
ROW_BYTES, CELL_BYTES = 80, 12  # peak memory while loading, besides the text


def read_csv(path: Path, layout: Layout) -> tuple[Table, Roles]:
    """Return a file's columns as a table of text, and the columns of each role."""
    from bs4 import UnicodeDammit

    try:
        size, lines, not_ascii = _scan(path)
        encoding = str(UnicodeDammit(not_ascii or b" ", user_encodings=ENCODINGS).original_encoding)
        del not_ascii
        with io.TextIOWrapper(_open(path), encoding, "replace") as text:
            head = text.read(BLOCK).removeprefix("\N{BYTE ORDER MARK}")
    except OSError as error:
        if error.errno:  # an operating system error, not a damaged file
            raise
        raise DataError(f"it is cut off or damaged ({error}).") from None
    if "\0" in head:
        raise DataError("it is not a text file in UTF-8, UTF-16 or Windows-1252.")
    if not head.strip():
        raise NoRowsError("it is empty.")
    header = best_header(_rows_as_headers(head), layout)
    roles, places = header.resolve(layout)
    require_room(2 * size + lines * (ROW_BYTES + CELL_BYTES * len(places)))
    return _read_cells(path, encoding, header, places), roles


def _open(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, PACKED.get(path.suffix.lower()))


def _scan(path: Path) -> tuple[int, int, bytes]:
    """Return the text's size, its lines and its blocks that are not ASCII, if it fits in memory."""
    require_room(2 * path.stat().st_size)
    size, lines, not_ascii = 0, 0, []
    with _open(path) as stream:
        while block := stream.read(BLOCK):
            size += len(block)
            lines += block.count(b"\n") or block.count(b"\r")
            not_ascii += [] if block.isascii() else [block]
            require_room(2 * size + lines * ROW_BYTES)
    return size, lines, b"".join(not_ascii)


def _rows_as_headers(head: str) -> Iterator[Header]:
    """Yield each of the first rows, as each separator would split it."""
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
        rows: list[tuple[list[str], int]] = []
        with suppress(csv.Error):  # the wrong separator may make one endless cell
            rows.extend((cells, reader.line_num) for cells in islice(reader, HEAD_ROWS))
        for row, (cells, lines) in enumerate(rows, start=1):
            below = next((other for other, _ in rows[row:] if "".join(other).strip()), cells)
            if not "".join([*cells[len(below) :], *below[len(cells) :]]).strip():
                cells = [*cells, *below[len(cells) :]][: len(below)]  # one has a trailing separator
            names = [cell.strip().removeprefix("# ") for cell in cells]
            if names[:1] == [""] and re.match(r"\d{4}-\d\d-\d\d", "".join(below[:1])):
                names[0] = "index"  # pandas leaves an index of times unnamed
            yield Header(names, row, separator, lines)


def _read_cells(path: Path, encoding: str, header: Header, places: dict[str, int]) -> Table:
    included = list(map(str, places.values()))
    blank: list[int] = []
    uneven: list[pyarrow.csv.InvalidRow] = []  # only the last may be, cut short or a footer

    def on_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f' "{SEPARATORS}'):
            blank.append(row.number)
            return "skip"
        uneven.append(row)
        return "skip" if len(uneven) == 1 and row.actual_columns < row.expected_columns else "error"

    def refusal(row: pyarrow.csv.InvalidRow) -> DataError:
        return DataError(
            f"row {row.number - header.lines + header.row} has {row.actual_columns} cells, and the "
            f"header has {row.expected_columns}: {row.text[:80]!r}. Mend or delete that row."
        )

    try:
        stored = pyarrow.csv.read_csv(
            _open(path),
            pyarrow.csv.ReadOptions(
                use_threads=False,  # Arrow numbers invalid rows only on one thread
                block_size=BLOCK,
                skip_rows=header.lines,
                column_names=[str(index) for index in range(len(header.names))],
                encoding=encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=included, column_types=dict.fromkeys(included, pa.string())
            ),
        ).columns
    except (pa.ArrowException, UnicodeError, OSError) as error:
        problem = DataError(f"it cannot be read as a table ({error}).")
        raise (refusal(uneven[0]) if uneven else problem) from None
    skipped = np.array([*blank, *(row.number for row in uneven)], int) - header.lines - 1
    rows = np.delete(np.arange(len(stored[0]) + len(skipped)), skipped) + header.row + 1
    columns = ((name, stored.pop(0)) for name in places)  # each is freed once it has been cleaned
    table = Table(columns, rows, points_by_default=header.separator == ",")
    for row in uneven:
        if row.number - header.lines + header.row < table.rows[-1]:
            raise refusal(row)
        table.notes.append(f"The last row has too few cells, and is left out: {row.text[:80]!r}.")
    return table
