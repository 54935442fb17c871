"""Read a CSV file: detect its encoding, separator and header, then parse it with Arrow."""

import csv
import io
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv

from offbeat.components.data.columns import require_room
from offbeat.components.data.readers.layout import Layout, Roles, in_use
from offbeat.components.data.readers.table import Table
from offbeat.components.errors import DataError

SEPARATORS = ",;\t|"
PACKED = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference: one "°" misleads a detector
HEAD_BYTES, HEAD_ROWS = 1 << 20, 100  # the header lies within both
ROW_BYTES, CELL_BYTES = 80, 12  # peak memory while loading, besides the text


@dataclass(frozen=True)
class _Header:
    names: list[str]
    separator: str
    row: int  # from 1, as in a spreadsheet
    lines: int  # lines of text up to the header's end; a quoted cell may span several


def read_csv(path: Path, layout: Layout) -> tuple[Table, Roles]:
    """Return the columns that `layout` uses as a table of text, and the columns of each role."""
    compression = PACKED.get(path.suffix.lower())
    require_room(2 * path.stat().st_size)
    with pa.input_stream(path, compression) as stream:
        try:
            head = stream.read(HEAD_BYTES).rstrip(bytes(range(128, 256)))  # drop a split character
        except OSError as error:
            raise DataError(f"it is cut off or damaged ({error}).") from None
    decodings = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=2)
    text = min(decodings, key=lambda decoding: ENCODINGS.index(decoding.encoding), default=None)
    if not head.strip():
        raise DataError("it is empty.")
    if text is None or "\0" in str(text):
        raise DataError("it is not a text file in UTF-8, UTF-16 or Windows-1252.")
    header = _find_header(str(text), layout)
    roles = layout.resolve(header.names)
    _require_room(path, compression, len(in_use(roles)))
    arrow_names = {name: str(index) for index, name in enumerate(header.names)}
    included = [arrow_names[name] for name in in_use(roles)]
    blank_rows: list[pyarrow.csv.InvalidRow] = []
    invalid_rows: list[pyarrow.csv.InvalidRow] = []

    def on_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        is_blank = not row.text.strip(f' "{SEPARATORS}')
        (blank_rows if is_blank else invalid_rows).append(row)
        return "skip" if is_blank else "error"

    try:
        cells = pyarrow.csv.read_csv(
            pa.input_stream(path, compression),
            pyarrow.csv.ReadOptions(
                use_threads=False,  # Arrow numbers invalid rows only on one thread
                block_size=HEAD_BYTES,
                skip_rows=header.lines,
                column_names=[str(index) for index in range(len(header.names))],
                encoding=text.encoding,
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
        )
    except (pa.ArrowException, UnicodeError, OSError) as error:
        if not invalid_rows:
            raise DataError(f"it cannot be read as a table ({error}).") from None
        row = invalid_rows[0]
        raise DataError(
            f"row {row.number - header.lines + header.row} has {row.actual_columns} cells, and the "
            f"header has {row.expected_columns}: {row.text[:80]!r}. Mend or delete that row."
        ) from None
    skipped = [row.number - header.lines - 1 for row in blank_rows]
    rows = np.delete(np.arange(len(cells) + len(skipped)), skipped) + header.row + 1
    stored = cells.columns
    del cells  # so that each column is freed as soon as it has been cleaned
    columns = ((name, stored.pop(0)) for name in in_use(roles))
    return Table(columns, rows, points_by_default=header.separator == ","), roles


def _require_room(path: Path, compression: str | None, columns: int) -> None:
    """Check free memory against the decompressed size and row count, which the file size hides."""
    text_bytes = rows = 0
    with pa.input_stream(path, compression) as stream, suppress(OSError):  # parsing reports it
        while block := stream.read(16 * HEAD_BYTES):
            text_bytes += len(block)
            rows += block.count(b"\n") or block.count(b"\r")
            require_room(2 * text_bytes + rows * (ROW_BYTES + CELL_BYTES * columns))


def _find_header(head: str, layout: Layout) -> _Header:
    """Return the first row that names the most required columns, preferring wider rows."""
    candidates = []
    for separator in SEPARATORS:
        reader = csv.reader(
            io.StringIO(head, newline=None), delimiter=separator, skipinitialspace=True
        )
        rows: list[tuple[list[str], int]] = []
        with suppress(csv.Error):  # the wrong separator may make one endless cell
            rows.extend((cells, reader.line_num) for cells in islice(reader, HEAD_ROWS))
        for row, (cells, lines) in enumerate(rows, start=1):
            below = next((other for other, _ in rows[row:] if "".join(other).strip()), cells)
            if not "".join([*cells[len(below) :], *below[len(cells) :]]).strip():
                cells = [*cells, *below[len(cells) :]][: len(below)]  # one has a trailing separator
            candidates.append(
                _Header([cell.strip().removeprefix("# ") for cell in cells], separator, row, lines)
            )
    if not candidates:
        raise DataError("it has no header row.")
    return max(candidates, key=lambda header: (layout.found_in(header.names), len(header.names)))
