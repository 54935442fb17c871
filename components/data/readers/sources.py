"""Choose the reader for a dataset name, a file or arrays, and record where the data came from."""

import difflib
import hashlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from offbeat.components.data import MINARI
from offbeat.components.data.columns import Columns, check_rows, require_room
from offbeat.components.data.log import Log
from offbeat.components.data.readers.csv_file import PACKED, read_csv
from offbeat.components.data.readers.download import catalogue, checksum, fetch
from offbeat.components.data.readers.hdf5 import arrays_in, open_hdf5, reads_other_files, replica_of
from offbeat.components.data.readers.in_memory import read_in_memory
from offbeat.components.data.readers.layout import Layout
from offbeat.components.data.readers.npz import read_npz
from offbeat.components.data.readers.sequencing import read_episodes
from offbeat.components.errors import DataError, SettingError
from offbeat.components.files import sha256

TEXT = {".csv", ".tsv", ".txt"}
SPREADSHEETS = {".xlsx", ".xls", ".ods"}
KINDS = {
    "d4rl": "the published D4RL file",
    "neorl": "the published NeoRL file",
    "neorl2": "the published NeoRL-2 file",
    "validation": "NeoRL-2's validation file, not the training set",
    "minari": "a Minari dataset",
    "replica": "a replica of {task}, not the published data",
    "file": "a local file that matches no published checksum",
    "arrays": "arrays in memory",
}


@dataclass(frozen=True)
class Source:
    """The origin of a dataset. Its `kind` is a benchmark's only with a published checksum."""

    name: str
    kind: Literal["d4rl", "neorl", "neorl2", "validation", "minari", "replica", "file", "arrays"]
    sha256: str
    path: Path | None = None
    task: str | None = None  # known for published files, replicas and Minari's datasets
    layout: Layout = field(default_factory=Layout)
    linked: str = ""  # the hash of the data, where an HDF5 file takes some from other files
    repairs: tuple[str, ...] = ()  # the repairs that changed the data, as key=value

    def __str__(self) -> str:
        return f"{self.name} ({KINDS[self.kind].format(task=self.task)})"

    @property
    def fingerprint(self) -> str:
        """A hash of the file and of everything else that decides which transitions it gives."""
        layout = "" if self.layout == Layout() else str(self.layout)
        if extras := "".join([layout, self.linked, *self.repairs]):
            return hashlib.sha256(f"{self.sha256}{extras}".encode()).hexdigest()
        return self.sha256


def read_source(source: Any, layout: Layout) -> tuple[Log, Source]:
    """Read a dataset name, a path or in-memory arrays, and return the rows with their origin."""
    if any(kind.__name__ == "MinariDataset" for kind in type(source).__mro__):
        return _read_minari(source, layout)
    if not isinstance(source, str | os.PathLike):
        with _prefix_errors("the arrays"):
            log = read_in_memory(source, layout)
        return log, Source("dictionary", "arrays", _hash_columns(log.columns))
    if isinstance(source, str) and source.startswith(MINARI):
        return _read_minari(source.removeprefix(MINARI), layout)
    path = fetch(source) if isinstance(source, str) and source in catalogue() else _locate(source)
    if path.is_dir() and (path / "data" / "metadata.json").is_file():
        return _read_minari(str(path.resolve()), layout)
    if not path.is_file():
        hint = (
            " It is a folder, and not a Minari dataset's. Name one file." if path.is_dir() else ""
        )
        raise DataError(f"{path}: there is no such file.{hint}")
    if (table := _read_table(path, layout)) is not None:
        return table, replace(_identify(path), layout=layout)
    with open_hdf5(path) as file:
        task, arrays = replica_of(path, file), arrays_in(file)
        with _prefix_errors(path):
            log = read_in_memory(arrays, layout)
        linked = _hash_columns(log.columns) if reads_other_files(file) else ""
    return log, replace(_identify(path, task), layout=layout, linked=linked)


@contextmanager
def _prefix_errors(origin: object) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{origin}: {error}") from None


def _read_table(path: Path, layout: Layout) -> Log | None:
    """Read a CSV, Parquet or NPZ file by its suffix. Return None for any other, taken for HDF5."""
    suffix = path.suffix.lower()
    if suffix in SPREADSHEETS:
        raise DataError(f"{path} is a spreadsheet. Save its table as CSV.")
    if suffix in TEXT or (Path(path.stem).suffix.lower() in TEXT and suffix in PACKED):
        with _prefix_errors(path):
            return read_episodes(*read_csv(path, layout))
    if suffix in (".parquet", ".pq"):
        with _prefix_errors(path):
            return read_in_memory(_read_parquet(path), layout)
    if suffix == ".npz":
        arrays = read_npz(path)
        with _prefix_errors(path):
            return read_in_memory(arrays, layout)
    return None


def _read_parquet(path: Path) -> pa.Table:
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


def _read_minari(source: Any, layout: Layout) -> tuple[Log, Source]:
    """Read a Minari dataset, given by its id, by its absolute path or as an object."""
    from offbeat.components.data.readers import minari_store  # it needs an extra

    if layout != Layout():
        raise SettingError("A Minari dataset has no columns to name. Leave data.columns alone.")
    if isinstance(source, str):
        minari_store.fetch_minari(source)
        name = source
        opened: AbstractContextManager[Any] = minari_store.open_minari(source)
    else:
        name, opened = str(Path(source.storage.data_path).resolve().parent), nullcontext(source)
    with opened as dataset, _prefix_errors(name):
        log, folder = minari_store.read_minari(dataset), minari_store.data_folder(name).parent
    return log, Source(dataset.id, "minari", _hash_columns(log.columns), folder, MINARI + name)


def _locate(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if isinstance(source, str) and not path.exists():
        close = difflib.get_close_matches(source.lower(), catalogue(), n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        hint = (
            f" If it is Minari's, write {MINARI}{source}."
            if "/" in source and not path.suffix
            else hint
        )
        raise DataError(f"{source} is neither a file nor a dataset that Offbeat knows.{hint}")
    return path


def _identify(path: Path, replica_of: str | None = None) -> Source:
    """Describe a file, recognising a published dataset by its checksum."""
    digest = sha256(path)
    checksums = {f"sha256:{digest}"}
    if path.suffix.lower() == ".npz":  # NeoRL publishes only MD5 checksums
        checksums.add(checksum(path, "md5"))
    for name, download in catalogue().items():
        if download.checksum in checksums:
            return Source(name, download.kind, digest, path, task=name)
    return Source(path.name, "replica" if replica_of else "file", digest, path, task=replica_of)


def _hash_columns(columns: Columns) -> str:
    digest = hashlib.sha256()
    for name, column in columns.items():
        digest.update(f"{name}{column.shape}".encode())
        digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()
