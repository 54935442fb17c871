"""Reading and writing D4RL's HDF5 layout."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from offbeat.components.data.columns import Columns, read_columns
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
        raise DataError(f"{path} {problem}. Copy or download it again. ({error})") from None


def read_hdf5(path: Path) -> tuple[Columns, str | None]:
    """A file's checked columns, and the task that it is a replica of, if it is one."""
    with open_hdf5(path) as file:
        if "offbeat_format" in file.attrs:
            check_version(path, file.attrs["offbeat_format"], FORMAT_VERSION)
        replica_of = file.attrs.get("replica_of")
        return read_columns(file, str(path)), None if replica_of is None else str(replica_of)


def write_replica(path: Path, columns: Columns, task: str, notes: Mapping[str, Any]) -> None:
    """Write columns in D4RL's layout, marked as a replica of `task`."""
    with atomic(path) as partial, h5py.File(partial, "w") as file:
        file.attrs.update({"offbeat_format": FORMAT_VERSION, "replica_of": task, **notes})
        for name, column in columns.items():
            file.create_dataset(name, data=column, track_times=False)
