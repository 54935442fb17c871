import h5py
import numpy as np
import pytest

from helpers import make_columns, write_hdf5
from offbeat import OffbeatError, load_dataset
from offbeat.components.data import columns as module


def changed(name, row, value):
    column = make_columns("....T...x.", successors=True)[name].astype(np.float64)
    column[row] = value
    return {name: column}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": None}, "column 'rewards' is missing"),
        ({"timeouts": None, "next_observations": None}, "column 'timeouts' is missing"),
        ({"actions": np.zeros((9, 1))}, r"'actions' has shape \(9, 1\).*\(10, 2\)"),
        ({"next_observations": np.zeros((10, 3))}, r"\(10, 3\).*\(10, 2\)"),
        ({"rewards": np.zeros((10, 2))}, r"'rewards' has shape \(10, 2\)"),
        ({"rewards": np.float32(1)}, r"'rewards' has shape \(\)"),
        ({"observations": np.zeros((10, 0))}, r"'observations' has shape \(10, 0\)"),
        ({"terminals": np.array([b"no"] * 10)}, "'terminals' holds .* where numbers"),
        (changed("observations", 7, np.nan), "'observations' holds nan at row 7"),
        (changed("next_observations", 9, -np.inf), "'next_observations' holds -inf at row 9"),
        (changed("rewards", 0, 1e300), r"'rewards' holds 1e\+300 at row 0"),
        (changed("terminals", 3, 0.5), "'terminals' holds 0.5 at row 3"),
        (changed("timeouts", 5, np.nan), "'timeouts' holds nan at row 5"),
        (
            {"timeouts": np.ones(10), "terminals": np.zeros(10), "next_observations": None},
            "no transition",
        ),
    ],
)
def test_bad_columns_are_named(tmp_path, monkeypatch, change, message):
    monkeypatch.setattr(module, "BLOCK_ROWS", 4)
    columns = make_columns("....T...x.", successors=True) | change
    columns = {name: column for name, column in columns.items() if column is not None}
    with pytest.raises(OffbeatError, match=f"logs.hdf5: .*{message}"):
        load_dataset(write_hdf5(tmp_path / "logs.hdf5", columns))
    with pytest.raises(OffbeatError, match=message):
        load_dataset(columns)


def test_bad_files_are_named(tmp_path):
    path = write_hdf5(tmp_path / "logs.hdf5", make_columns("." * 1000))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(OffbeatError, match=r"logs\.hdf5 is cut off"):
        load_dataset(path)
    for content in ("<html>Not found</html>", ""):
        path.write_text(content)
        with pytest.raises(OffbeatError, match=r"logs\.hdf5 is not an HDF5 file"):
            load_dataset(str(path))
    with pytest.raises(OffbeatError, match="no such file"):
        load_dataset(tmp_path)
    with pytest.raises(OffbeatError, match="Did you mean hopper-medium-v2"):
        load_dataset("hopper_medium")


@pytest.mark.parametrize(
    ("rows", "size", "message"),
    [(0, 2, "0 rows"), (10**9, 2, "1 to 100,000,000"), (10**8, 10**6, "GB")],
)
def test_sizes_are_refused_before_reading(tmp_path, rows, size, message):
    with h5py.File(tmp_path / "huge.hdf5", "w") as file:
        for name, column in make_columns(".").items():
            file.create_dataset(name, (rows, size)[: column.ndim], column.dtype)
    with pytest.raises(OffbeatError, match=message):
        load_dataset(tmp_path / "huge.hdf5")
