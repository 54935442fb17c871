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

from offbeat.components.data import MINARI
from offbeat.components.data.columns import Columns
from offbeat.components.data.log import Log, format_items
from offbeat.components.data.missing import MAX_LOST_SHARE, MISSING
from offbeat.components.data.readers import file_lists
from offbeat.components.data.readers.csv_file import read_csv
from offbeat.components.data.readers.download import catalogue, checksum, fetch
from offbeat.components.data.readers.hdf5 import arrays_in, open_hdf5, reads_other_files, replica_of
from offbeat.components.data.readers.in_memory import read_in_memory
from offbeat.components.data.readers.layout import Layout
from offbeat.components.data.readers.npz import read_npz
from offbeat.components.data.readers.parquet import read_parquet
from offbeat.components.data.readers.reading import Reading
from offbeat.components.data.readers.sequencing import read_episodes
from offbeat.components.data.readers.workbook import WORKBOOKS, read_workbook
from offbeat.components.data.reward_formula import with_reward
from offbeat.components.errors import DataError, NoRowsError, SettingError
from offbeat.components.files import sha256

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
    repairs: tuple[str, ...] = ()  # the other settings that changed the data, as key=value

    def __str__(self) -> str:
        return f"{self.name} ({KINDS[self.kind].format(task=self.task)})"

    @property
    def fingerprint(self) -> str:
        """A hash of the file and of everything else that decides which transitions it gives."""
        layout = "" if self.layout == Layout() else str(self.layout)
        if extras := "".join([layout, self.linked, *self.repairs]):
            return hashlib.sha256(f"{self.sha256}{extras}".encode()).hexdigest()
        return self.sha256


def read_source(source: Any, reading: Reading) -> tuple[Log, Source]:
    """Read a dataset name, files or in-memory arrays, and return the rows with their origin."""
    log, origin = _read(source, reading)
    if reading.reward is not None:
        rewards = _hash_columns({"rewards": log.columns["rewards"]})
        formula = reading.reward if isinstance(reading.reward, str) else rewards
        # With other rewards, it is no longer the benchmark that published scores are for.
        kind: Any = "arrays" if origin.kind == "arrays" else "file"
        origin = replace(origin, repairs=(f"reward={formula}",), kind=kind, task=None)
    if reading.time_format:
        origin = replace(origin, repairs=(*origin.repairs, f"time_format={reading.time_format}"))
    return log, origin


def _read(source: Any, reading: Reading) -> tuple[Log, Source]:
    if any(kind.__name__ == "MinariDataset" for kind in type(source).__mro__):
        return _read_minari(source, reading)
    if file_lists.is_file_list(source):
        return _read_files(source, reading)
    if not isinstance(source, str | os.PathLike):
        with _prefix_errors("the arrays"):
            log = read_in_memory(source, reading)
        return log, Source("dictionary", "arrays", _hash_columns(log.columns))
    if isinstance(source, str) and source.startswith(MINARI):
        return _read_minari(source.removeprefix(MINARI), reading)
    path = fetch(source) if isinstance(source, str) and source in catalogue() else _locate(source)
    if file_lists.is_minari_folder(path):
        return _read_minari(str(path.resolve()), reading)
    return _read_file(path, reading) if path.is_file() else _read_files(path, reading)


def _read_files(source: Any, reading: Reading) -> tuple[Log, Source]:
    """Read a folder, a glob or a list. A file that is a copy of another is left out."""
    files = file_lists.find_files(source)
    if len(files) == 1:
        return _read_file(files[0], reading)
    folder = Path(os.path.commonpath([file.absolute() for file in files]))
    logs, first_names, copies = dict[str, Log](), dict[str, str](), []
    unusable: list[NoRowsError] = []
    for file in files:
        try:
            log, origin = _read_file(file, replace(reading, is_part=True))
        except NoRowsError as error:
            unusable.append(error)
            continue
        name = str(file.absolute().relative_to(folder))
        if first_names.setdefault(origin.sha256 + origin.linked, name) == name:
            logs[name] = log
        else:
            copies.append(name)
    lost = sum(error.rows for error in unusable)
    rows = lost + sum(len(log.columns["rewards"]) for log in logs.values())
    if not logs or lost > MAX_LOST_SHARE * rows:
        raise max(unusable, key=lambda error: error.rows)
    with _prefix_errors(folder):
        log = file_lists.join_logs(logs)
    if unusable:
        log.notes.append(f"Left out: {len(unusable):,} files with no usable row. {unusable[0]}")
        log.dropped[MISSING] = log.dropped.get(MISSING, 0) + lost
    if copies:
        log.notes.append(f"Copies of other files are left out: {format_items(copies)}.")
    digest = hashlib.sha256(" ".join(first_names).encode()).hexdigest()
    return log, Source(folder.name, "file", digest, folder, layout=reading.layout)


def _read_file(path: Path, reading: Reading) -> tuple[Log, Source]:
    if (table := _read_table(path, reading)) is not None:
        return table, replace(_identify(path), layout=reading.layout)
    with open_hdf5(path) as file:
        task, arrays = replica_of(path, file), arrays_in(file)
        with _prefix_errors(path):
            log = read_in_memory(arrays, reading)
        linked = _hash_columns(log.columns) if reads_other_files(file) else ""
    return log, replace(_identify(path, task), layout=reading.layout, linked=linked)


@contextmanager
def _prefix_errors(origin: object) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        error.args = (f"{origin}: {error}",)
        raise


def _read_table(path: Path, reading: Reading) -> Log | None:
    """Read a file by its suffix. Return None for an unknown one, which is taken for HDF5."""
    suffix = file_lists.suffix_of(path)
    arrays = read_npz(path) if suffix == ".npz" else None
    with _prefix_errors(path):
        if suffix in file_lists.TEXT:
            return read_episodes(*read_csv(path, reading.layout), reading)
        if suffix in WORKBOOKS:
            return _read_sheets(path, reading)
        if suffix in file_lists.PARQUET:
            return read_in_memory(read_parquet(path), reading)
        return None if arrays is None else read_in_memory(arrays, reading)


def _read_sheets(path: Path, reading: Reading) -> Log:
    logs = {}
    for name, table, roles in read_workbook(path, reading.layout):
        with _prefix_errors(f"sheet '{name}'"):
            logs[name] = read_episodes(table, roles, reading)
    return file_lists.join_logs(logs)


def _read_minari(source: Any, reading: Reading) -> tuple[Log, Source]:
    """Read a Minari dataset, given by its id, by its absolute path or as an object."""
    from offbeat.components.data.readers import minari_store  # it needs an extra

    if reading.layout != Layout():
        raise SettingError("A Minari dataset has no columns to name. Leave data.columns alone.")
    if isinstance(source, str):
        minari_store.fetch_minari(source)
        name = source
        opened: AbstractContextManager[Any] = minari_store.open_minari(source)
    else:
        name, opened = str(Path(source.storage.data_path).resolve().parent), nullcontext(source)
    with opened as dataset, _prefix_errors(name):
        log, folder = minari_store.read_minari(dataset), minari_store.data_folder(name).parent
        log = with_reward(log, reading.reward)
    return log, Source(dataset.id, "minari", _hash_columns(log.columns), folder, MINARI + name)


def _locate(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if isinstance(source, str) and not path.exists() and not file_lists.is_glob(source):
        close = [name for name in catalogue() if name.lower() == source.lower()]
        close += difflib.get_close_matches(source.lower(), catalogue(), n=1)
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
