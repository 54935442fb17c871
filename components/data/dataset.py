"""A dataset as a TorchRL replay buffer that knows where it came from."""

import difflib
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from torchrl.data import ImmutableDatasetWriter, TensorDictReplayBuffer, TensorStorage
from torchrl.data.datasets import D4RLExperienceReplay

from offbeat.components.data.columns import Columns, read_columns
from offbeat.components.data.download import catalogue, fetch
from offbeat.components.data.episodes import to_transitions
from offbeat.components.data.hdf5 import read_hdf5
from offbeat.components.errors import DataError
from offbeat.components.files import sha256


@dataclass(frozen=True)
class Source:
    """Where a dataset came from. `kind` is `"d4rl"` only if its checksum is a published one."""

    name: str
    kind: Literal["d4rl", "replica", "file", "arrays"]
    sha256: str
    path: Path | None = None
    task: str | None = None  # known for D4RL's files and for replicas

    def __str__(self) -> str:
        notes = {
            "d4rl": "the published D4RL file",
            "replica": f"a replica of {self.task}, not the published data",
            "file": "a local file that matches no published checksum",
            "arrays": "arrays in memory",
        }
        return f"{self.name} ({notes[self.kind]})"


class OfflineDataset(D4RLExperienceReplay):
    """TorchRL's D4RL buffer, filled by Offbeat's episode rules. `load_dataset` makes one.

    The parent's own converter zeroes the next observation at time-outs and drops the last row,
    so it is never run. The transitions are in memory, and no converted copy is kept on disk.

    Example:
        >>> dataset = load_dataset({
        ...     "observations": [[0.0], [1.0], [2.0]], "actions": [[0.0]] * 3,
        ...     "rewards": [1, 1, 1], "terminals": [0, 0, 0], "timeouts": [0, 0, 1],
        ... })
        >>> dataset.rows_read, len(dataset), dataset.rows_dropped, dataset.source.kind
        (3, 2, 1, 'arrays')
    """

    def __init__(
        self, columns: Columns, source: Source, batch_size: int = 256, **buffer_options: Any
    ) -> None:
        self.source, self.dataset_id = source, source.name
        self.root = source.path.parent if source.path else None
        self.rows_read = len(columns["rewards"])
        transitions = to_transitions(columns)
        self.rows_dropped = self.rows_read - len(transitions)
        if len(transitions) == 0:
            raise DataError(
                f"{source.path or source.name}: every row is a time-out with no stored successor, "
                "so there is no transition to learn from. Check the column 'timeouts'."
            )
        TensorDictReplayBuffer.__init__(
            self,
            storage=TensorStorage(transitions),
            writer=ImmutableDatasetWriter(),
            batch_size=batch_size,
            **buffer_options,
        )

    @property
    def _dataset_path(self) -> Path | None:
        return self.source.path

    def _is_downloaded(self) -> bool:
        return True

    def delete(self) -> None:
        """Do nothing: there is no converted copy, and the source file is the user's."""


def load_dataset(
    source: str | os.PathLike[str] | Mapping[str, Any], batch_size: int = 256, **buffer_options: Any
) -> OfflineDataset:
    """Load a D4RL name, the path of an HDF5 file in D4RL's layout, or a dictionary of its columns.

    `buffer_options`, such as `sampler` or `transform`, go to TorchRL's replay buffer.

    Example:
        >>> buffer = load_dataset("hopper-medium-v2")  # doctest: +SKIP
        >>> buffer.sample()["next", "observation"].shape  # doctest: +SKIP
        torch.Size([256, 11])
    """
    if isinstance(source, Mapping):
        columns = read_columns(source, "the dictionary")
        origin = Source("dictionary", "arrays", _hash_columns(columns))
    elif isinstance(source, str) and source in catalogue():
        path = fetch(source)
        columns, _ = read_hdf5(path)
        origin = Source(source, "d4rl", catalogue()[source].sha256, path, task=source)
    else:
        path = _existing(source)
        columns, replica_of = read_hdf5(path)
        origin = _identify(path, replica_of)
    return OfflineDataset(columns, origin, batch_size, **buffer_options)


def _existing(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if isinstance(source, str) and not path.exists():
        close = difflib.get_close_matches(source.lower(), catalogue(), n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise DataError(f"{source} is neither a file nor a dataset that Offbeat knows.{hint}")
    return path


def _identify(path: Path, replica_of: str | None) -> Source:
    digest = sha256(path)
    for name, download in catalogue().items():
        if download.sha256 == digest:
            return Source(name, "d4rl", digest, path, task=name)
    return Source(path.name, "replica" if replica_of else "file", digest, path, task=replica_of)


def _hash_columns(columns: Columns) -> str:
    digest = hashlib.sha256()
    for name, column in columns.items():
        digest.update(f"{name}{column.shape}".encode())
        digest.update(column.data)
    return digest.hexdigest()
