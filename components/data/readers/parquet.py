"""Read a Parquet file, if it fits in memory."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from offbeat.components.data.columns import check_rows, require_room
from offbeat.components.errors import DataError


def read_parquet(path: Path) -> pa.Table:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_rows(file.metadata.num_rows)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
            # A column of lists has more values than rows.
            require_room(
                sum(24 * chunk.num_values + chunk.total_uncompressed_size for chunk in chunks)
            )
            return file.read()
    except pa.ArrowException as error:
        raise DataError(f"it is damaged, or is not a Parquet file ({error}).") from None
