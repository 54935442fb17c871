"""Loading takes memory in proportion to the file."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from helpers import make_columns, python, write_hdf5

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MEASURE = """
import sys
from offbeat import load_dataset
def kilobytes(name):
    return int(open("/proc/self/status").read().split(name)[1].split()[0])
open("/proc/self/clear_refs", "w").write("5")
before = kilobytes("VmRSS:")
print(len(load_dataset(sys.argv[1])), 1024 * (kilobytes("VmHWM:") - before))
"""


@pytest.mark.parametrize("successors", [True, False])
def test_two_million_rows_take_at_most_twice_their_size(tmp_path, successors):
    columns = make_columns(("." * 999 + "x") * 2000, successors=successors, sizes=(17, 6))
    path = write_hdf5(tmp_path / "large.hdf5", columns)
    rows, peak = map(int, python("-c", MEASURE, path, cwd=tmp_path).stdout.split())
    path.unlink()
    assert rows == (2_000_000 if successors else 1_998_000)
    assert peak < 2 * sum(column.nbytes for column in columns.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["large.csv", "large.parquet"])
def test_ten_million_interleaved_rows_take_at_most_four_times_their_size(tmp_path, name):
    row, rng = np.arange(10_000_000), np.random.default_rng(0)
    numbers = (*(f"obs_{place}" for place in range(5)), "action_0", "action_1", "reward")
    table = {"episode": row % 10_000, "step": row // 10_000}
    table |= {column: rng.normal(size=len(row)).round(5) for column in numbers}
    path = tmp_path / name
    (pyarrow.csv.write_csv if "csv" in name else pyarrow.parquet.write_table)(pa.table(table), path)
    size = path.stat().st_size if "csv" in name else 8 * len(table) * len(row)
    rows, peak = map(int, python("-c", MEASURE, path, cwd=tmp_path).stdout.split())
    path.unlink()
    assert rows == 9_990_000
    assert peak < 4 * size
