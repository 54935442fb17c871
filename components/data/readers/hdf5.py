"""Open HDF5 files, and write replicas (re-recorded benchmark datasets) in D4RL's layout."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from offbeat.components.data.columns import Columns
from offbeat.components.errors import DataError
from offbeat.components.files import atomic, check_version

FORMAT_VERSION = 1


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open a file for reading, and report any damage found in the block as a `DataError`."""
    if not path.is_file():
        raise DataError(f"{path}: there is no such file.")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:  # h5py raises all three for damage
        if getattr(error, "errno", None):  # an operating system error, not a damaged file
            raise
        problem = "is cut off or damaged" if h5py.is_hdf5(path) else "is not an HDF5 file"
        hint = "" if h5py.is_hdf5(path) else " A table's name must end in .csv, .parquet or .npz."
        raise DataError(f"{path} {problem} ({error}). Copy or download it again.{hint}") from None


def arrays_in(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Return every array in the file by its path, without reading it."""
    names: list[str] = []
    file.visit_links(names.append)
    return {name: file[name] for name in names if isinstance(file.get(name), h5py.Dataset)}


def reads_other_files(file: h5py.File) -> bool:
    """Return whether any array is stored in another file, which this file's hash does not cover."""
    return any(
        array.file != file or array.is_virtual or array.external
        for array in arrays_in(file).values()
    )


def replica_of(path: Path, file: h5py.File) -> str | None:
    """Return the task that the file is a replica of, or None if it is not a replica."""
    if "offbeat_format" in file.attrs:
        check_version(path, file.attrs["offbeat_format"], FORMAT_VERSION)
    return str(file.attrs["replica_of"]) if "replica_of" in file.attrs else None


def write_replica(path: Path, columns: Columns, task: str, notes: Mapping[str, Any]) -> None:
    """Write columns in D4RL's layout, marked as a replica of `task`."""
    with atomic(path) as partial, h5py.File(partial, "w") as file:
        file.attrs.update({"offbeat_format": FORMAT_VERSION, "replica_of": task, **notes})
        for name, column in columns.items():
            file.create_dataset(name, data=column, track_times=False)
