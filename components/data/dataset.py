"""A dataset as a TorchRL replay buffer that knows where it came from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torchrl.data import ImmutableDatasetWriter, TensorDictReplayBuffer, TensorStorage
from torchrl.data.datasets import D4RLExperienceReplay

from offbeat.components.data.episodes import to_transitions
from offbeat.components.data.layout import Layout
from offbeat.components.data.log import Log
from offbeat.components.data.sources import Source, read_source
from offbeat.components.errors import DataError


class OfflineDataset(D4RLExperienceReplay):
    """TorchRL's D4RL buffer, filled by Offbeat's episode rules. `load_dataset` makes one.

    The parent's own converter zeroes the next observation at time-outs and drops the last row,
    so it is never run. The transitions are in memory, and no converted copy is kept on disk.

    Attributes:
        observation_names, action_names: a table's columns, in the order of the vectors.
        dropped: how many rows were left out, for each reason.
        notes: what the reader found worth telling, such as missing steps.
        source_rows: for each transition, the number of its row in the source.

    Example:
        >>> dataset = load_dataset({
        ...     "observations": [[0.0], [1.0], [2.0]], "actions": [[0.0]] * 3,
        ...     "rewards": [1, 1, 1], "terminals": [0, 0, 0], "timeouts": [0, 0, 1],
        ... })
        >>> dataset.rows_read, len(dataset), dataset.rows_dropped, dataset.source.kind
        (3, 2, 1, 'arrays')
    """

    def __init__(
        self, log: Log, source: Source, batch_size: int = 256, **buffer_options: Any
    ) -> None:
        self.source, self.dataset_id = source, source.name
        self.root = source.path.parent if source.path else None
        self.observation_names, self.action_names = log.observation_names, log.action_names
        count = len(log.columns["rewards"])
        log.columns.setdefault("rows", np.arange(count, dtype=np.int32))
        transitions = to_transitions(log.columns)
        dropped = log.dropped | {"no successor": count - len(transitions)}
        self.dropped = {reason: rows for reason, rows in dropped.items() if rows}
        self.rows_dropped = sum(self.dropped.values())
        self.rows_read = len(transitions) + self.rows_dropped
        self.source_rows, self.notes = log.columns["rows"], log.notes
        if len(transitions) == 0:
            raise DataError(
                f"{source.path or source.name}: every row is an episode's last and has no stored "
                "successor, so there is no transition to learn from. Check the columns that give "
                "the episodes and their ends."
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
    source: Any,
    batch_size: int = 256,
    *,
    columns: Layout | Mapping[str, Any] | None = None,
    **buffer_options: Any,
) -> OfflineDataset:
    """Load a published dataset, a file, or arrays in memory.

    Args:
        source: a D4RL or NeoRL name; `minari:` and a Minari id; the path of a CSV, Parquet, NPZ or
            HDF5 file, or of a Minari folder; a dictionary of arrays, or a data frame.
        columns: a table's names for the roles of `Layout`, where they are not the usual ones.
        buffer_options: go to TorchRL's replay buffer, such as `sampler` or `transform`.

    Example:
        >>> table = dict(run=[7, 8, 7, 8], obs_0=[0, 5, 1, 6], valve=[1] * 4, reward=[0] * 4)
        >>> buffer = load_dataset(table, columns={"episode": "run", "actions": "valve"})
        >>> buffer[:]["next", "observation"].tolist(), buffer.action_names
        ([[1.0], [6.0]], ['valve'])
    """
    layout = columns if isinstance(columns, Layout) else Layout.of(columns or {})
    return OfflineDataset(*read_source(source, layout), batch_size, **buffer_options)
