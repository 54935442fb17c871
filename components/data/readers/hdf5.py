"""Opening HDF5 files, and writing replicas in D4RL's layout."""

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
    if not path.is_file():
        raise DataError(f"{path}: there is no such file.")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:  # all three are h5py's words for damage
        if getattr(error, "errno", None):  # the system's refusal, not the file's content
            raise
        problem = "is cut off or damaged" if h5py.is_hdf5(path) else "is not an HDF5 file"
        other = "" if h5py.is_hdf5(path) else " A table's name must end in .csv, .parquet or .npz."
        raise DataError(f"{path} {problem} ({error}). Copy or download it again.{other}") from None


def arrays_in(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Every array, still unread, under its path in the file."""
    names: list[str] = []
    file.visit_links(names.append)
    return {name: file[name] for name in names if isinstance(file.get(name), h5py.Dataset)}


def reads_other_files(file: h5py.File) -> bool:
    """Return whether any array lies elsewhere, so that the file's own hash does not cover it."""
    return any(
        array.file != file or array.is_virtual or array.external
        for array in arrays_in(file).values()
    )


def replica_of(path: Path, file: h5py.File) -> str | None:
    """The task that a file is a replica of, if it is one."""
    if "offbeat_format" in file.attrs:
        check_version(path, file.attrs["offbeat_format"], FORMAT_VERSION)
    return str(file.attrs["replica_of"]) if "replica_of" in file.attrs else None


def write_replica(path: Path, columns: Columns, task: str, notes: Mapping[str, Any]) -> None:
    """Write columns in D4RL's layout, marked as a replica of `task`."""
    with atomic(path) as partial, h5py.File(partial, "w") as file:
        file.attrs.update({"offbeat_format": FORMAT_VERSION, "replica_of": task, **notes})
        for name, column in columns.items():
            file.create_dataset(name, data=column, track_times=False)
