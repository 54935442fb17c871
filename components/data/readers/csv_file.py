"""Finding the table in a CSV file. Arrow parses it."""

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
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits; a lone "°" misleads a guess
HEAD_BYTES, HEAD_ROWS = 1 << 20, 100  # the header lies within both
ROW_BYTES, CELL_BYTES = 80, 12  # of memory at the peak of loading, besides the text


@dataclass(frozen=True)
class _Header:
    names: list[str]
    separator: str
    row: int  # from 1, as in a spreadsheet
    lines: int


def read_csv(path: Path, layout: Layout) -> tuple[Table, Roles]:
    packing = PACKED.get(path.suffix.lower())
    require_room(2 * path.stat().st_size)
    with pa.input_stream(path, packing) as stream:
        try:
            head = stream.read(HEAD_BYTES).rstrip(bytes(range(128, 256)))  # no half of a character
        except OSError as error:
            raise DataError(f"it is cut off or damaged ({error}).") from None
    readings = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=2)
    text = min(readings, key=lambda reading: ENCODINGS.index(reading.encoding), default=None)
    if not head.strip():
        raise DataError("it is empty.")
    if text is None or "\0" in str(text):
        raise DataError("it is not a text file in UTF-8, UTF-16 or Windows-1252.")
    header = _find_header(str(text), layout)
    roles = layout.resolve(header.names)
    _require_room(path, packing, len(in_use(roles)))
    place = {name: str(index) for index, name in enumerate(header.names)}
    wanted = [place[name] for name in in_use(roles)]
    skipped: list[pyarrow.csv.InvalidRow] = []
    misfits: list[pyarrow.csv.InvalidRow] = []

    def on_misfit(row: pyarrow.csv.InvalidRow) -> str:
        is_blank = not row.text.strip(f' "{SEPARATORS}')
        (skipped if is_blank else misfits).append(row)
        return "skip" if is_blank else "error"

    try:
        cells = pyarrow.csv.read_csv(
            pa.input_stream(path, packing),
            pyarrow.csv.ReadOptions(
                use_threads=False,  # or else it would not number the rows
                block_size=HEAD_BYTES,
                skip_rows=header.lines,
                column_names=[str(index) for index in range(len(header.names))],
                encoding=text.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_misfit,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())
            ),
        )
    except (pa.ArrowException, UnicodeError, OSError) as error:
        if not misfits:
            raise DataError(f"it cannot be read as a table ({error}).") from None
        row = misfits[0]
        raise DataError(
            f"row {row.number - header.lines + header.row} has {row.actual_columns} cells, and the "
            f"header has {row.expected_columns}: {row.text[:80]!r}. Mend or delete that row."
        ) from None
    absent = [row.number - header.lines - 1 for row in skipped]
    rows = np.delete(np.arange(len(cells) + len(absent)), absent) + header.row + 1
    stored = cells.columns
    del cells  # so that each column is freed as soon as it has been tidied
    columns = ((name, stored.pop(0)) for name in in_use(roles))
    return Table(columns, rows, points_by_default=header.separator == ","), roles


def _require_room(path: Path, packing: str | None, columns: int) -> None:
    """Count the text and its rows as they unpack, since a file's own size says little of either."""
    text_bytes = rows = 0
    with pa.input_stream(path, packing) as stream, suppress(OSError):  # Arrow will name the damage
        while block := stream.read(16 * HEAD_BYTES):
            text_bytes += len(block)
            rows += block.count(b"\n") or block.count(b"\r")
            require_room(2 * text_bytes + rows * (ROW_BYTES + CELL_BYTES * columns))


def _find_header(head: str, layout: Layout) -> _Header:
    """The first row that names the most of the needed columns; failing that, the widest."""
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
