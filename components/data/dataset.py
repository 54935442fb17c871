"""A dataset as a TorchRL replay buffer that knows where it came from."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tensordict import TensorDictBase
from torchrl.data import ImmutableDatasetWriter, TensorDictReplayBuffer, TensorStorage
from torchrl.data.datasets import D4RLExperienceReplay

from offbeat.components.data import bad_cells
from offbeat.components.data.episodes import cuts, ends_and_observed, to_transitions
from offbeat.components.data.log import Log, format_rows
from offbeat.components.data.missing import MISSING, describe_missing, refuse_lost_terminations
from offbeat.components.data.readers.layout import Layout
from offbeat.components.data.readers.reading import Reading, Reward
from offbeat.components.data.readers.sources import Source, read_source
from offbeat.components.data.repairs import Repairs
from offbeat.components.data.rewards import lost_final_rewards
from offbeat.components.errors import DataError
from offbeat.components.text import printable

logger = logging.getLogger(__name__)


class OfflineDataset(D4RLExperienceReplay):
    """TorchRL's D4RL buffer, filled by Offbeat's episode rules. `load_dataset` makes one.

    The parent's own converter zeroes the next observation at time-outs and drops the last row,
    so it is never run. The transitions are in memory, and no converted copy is kept on disk.

    Attributes:
        observation_names, action_names: a table's columns, in the order of the vectors.
        observation_shape, action_shape: as the source gave one step's, if that was not a vector.
        dropped: how many rows were left out, for each reason.
        notes: what the reader found worth telling, such as missing steps.
        source_rows: for each transition, the number of its row in the source. Among several
            files, it grows by a billion with each file.
        questions: what would make training go wrong, each with the setting that answers it.

    Example:
        >>> dataset = load_dataset({
        ...     "observations": [[0.0], [1.0], [2.0]], "actions": [[0.0]] * 3,
        ...     "rewards": [1, 1, 1], "terminals": [0, 0, 0], "timeouts": [0, 0, 1],
        ... })
        >>> dataset.rows_read, len(dataset), dataset.rows_dropped, dataset.source.kind
        (3, 2, 1, 'arrays')
    """

    def __init__(
        self,
        log: Log,
        source: Source,
        batch_size: int = 256,
        repairs: Repairs | None = None,
        **buffer_options: Any,
    ) -> None:
        self.source, self.dataset_id, self.repairs = source, source.name, repairs or Repairs()
        self.root = source.path.parent if source.path else None
        self.observation_names, self.action_names = log.observation_names, log.action_names
        self.observation_shape, self.action_shape = log.observation_shape, log.action_shape
        self.reward_name, self.notes, self._doubts = log.reward_name, log.notes, log.doubts
        count = len(log.columns["rewards"])
        log.columns.setdefault("rows", np.arange(count, dtype=np.int32))
        self._settle_last_rows(log)
        transitions = to_transitions(log.columns)
        self.source_rows = log.columns["rows"]
        dropped = log.dropped | {"no successor": count - len(transitions)}
        transitions = self._settle_bad_cells(log, transitions, dropped)
        self.dropped = {reason: rows for reason, rows in dropped.items() if rows}
        self.rows_dropped = sum(self.dropped.values())
        self.rows_read = len(transitions) + self.rows_dropped
        if len(transitions) == 0:
            raise DataError(
                f"{source.path or source.name}: every row is an episode's last and has no stored "
                "successor, so there is no transition to learn from. Check the columns that give "
                "the episodes and their ends, or set data.last_rows=terminated if they are final."
            )
        TensorDictReplayBuffer.__init__(
            self,
            storage=TensorStorage(transitions),
            writer=ImmutableDatasetWriter(),
            batch_size=batch_size,
            **buffer_options,
        )

    def __getitem__(self, index: Any) -> Any:
        """Read rows as the parent does, except that transforms work on a copy of them.

        A slice is a view of the storage, which a transform would otherwise change at every read.
        """
        if not isinstance(index, slice | int):
            return super().__getitem__(index)
        rows = self.storage[index]
        return self.transform(rows.clone()) if len(self.transform) else rows.copy()

    @cached_property
    def questions(self) -> list[str]:
        """Published and recorded files come from a simulator, and raise none."""
        if self._is_simulated:
            return []
        questions = [doubt[:1].upper() + doubt[1:] for doubt in self._doubts]
        if len(self._lost_rewards) and self.repairs.last_rows is None:
            questions.append(
                f"Column '{self.reward_name}' pays something else on an episode's last row "
                f"({format_rows(self._lost_rewards)}). Such a row has no successor, so its reward "
                "would not be learned from. If the episodes ended there for good, set "
                "data.last_rows=terminated, or add a column 'terminated' if only some did. If the "
                "recording merely stopped, set data.last_rows=truncated to drop those rows."
            )
        if self._outliers:
            places = (self.source_rows, self._successor_row)
            questions.append(bad_cells.describe_bad_cells(self._outliers, *places))
        return questions

    @property
    def _is_simulated(self) -> bool:
        return self.source.kind in ("d4rl", "neorl", "neorl2", "validation", "replica")

    def _settle_bad_cells(
        self, log: Log, transitions: TensorDictBase, dropped: dict[str, int]
    ) -> TensorDictBase:
        """Cut at codes for missing readings, apply `outliers`, and keep the others to ask about."""
        answer, rows = self.repairs.outliers, len(transitions) + sum(dropped.values())
        is_searched = answer == "cut" or (answer is None and not self._is_simulated)
        found = self._bad_cells(transitions) if is_searched else []
        codes = bad_cells.codes_among(found) if answer is None else []
        log.missing += bad_cells.as_missing(codes, self.source_rows, self._successor_row)
        lost, lost_ends, all_ends = log.spoiled_steps, 0, 0
        if cut := found if answer == "cut" else codes:
            kept = bad_cells.cut_at(transitions, cut)
            terminal = transitions["next", "terminated"].numpy()
            lost_ends = 0 if answer else int(terminal.sum() - terminal[kept].sum())
            all_ends = int(terminal.sum())
            reason, count = "outlier" if answer else MISSING, len(transitions) - len(kept)
            dropped[reason] = dropped.get(reason, 0) + count
            transitions, self.source_rows = transitions[kept], self.source_rows[kept]
            if answer:
                self._note_repair("outliers=cut")
            else:
                found, lost = self._bad_cells(transitions), lost + count
        self._outliers = [] if answer else found
        try:
            refuse_lost_terminations(log.missing, lost_ends, all_ends)
            self.notes += describe_missing(log.missing, lost, rows)
        except DataError as error:
            fix = " If such values are real, set data.outliers=keep." if codes else ""
            raise DataError(f"{self.source.path or self.source.name}: {error}{fix}") from None
        return transitions

    def _settle_last_rows(self, log: Log) -> None:
        """Apply `last_rows`, and note what the episode rules are about to drop."""
        columns = log.columns
        last_steps = cuts(columns) if log.last_steps is None else log.last_steps
        ends, observed = ends_and_observed(columns)
        if self.repairs.last_rows == "terminated" and (last_steps & ~columns["terminals"]).any():
            columns |= {"terminals": columns["terminals"] | last_steps, "observed": observed}
            self._note_repair("last_rows=terminated")
        is_dropped = ~observed & ~columns["terminals"]
        lost = lost_final_rewards(columns["rewards"], is_dropped & last_steps, ends | is_dropped)
        self._lost_rewards = columns["rows"][lost]
        # Without stored successors, an episode's final observation comes from a dropped row.
        final = np.flatnonzero(is_dropped[1:] & ("next_observations" not in columns))
        self._final_rows = (columns["rows"][final], columns["rows"][final + 1])

    def _successor_row(self, row: int) -> int:
        """Return the source's row that holds the final observation after `row`."""
        before, final = self._final_rows
        return int(next(iter(final[before == row]), row))

    def _bad_cells(self, transitions: TensorDictBase) -> list[bad_cells.BadCells]:
        names = (self.observation_names, self.action_names, self.reward_name)
        return bad_cells.find_bad_cells(transitions, *names) if len(transitions) else []

    def _note_repair(self, repair: str) -> None:
        self.source = replace(self.source, repairs=(*self.source.repairs, repair))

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
    reward: Reward | None = None,
    time_format: str | None = None,
    last_rows: str | None = None,
    outliers: str | None = None,
    warn: bool = True,
    **buffer_options: Any,
) -> OfflineDataset:
    """Load a published dataset, a file, or arrays in memory.

    Args:
        source: a D4RL or NeoRL name; `minari:` and a Minari id; the path of a CSV, Excel, Parquet,
            NPZ or HDF5 file, or of a Minari folder; a folder, a glob or a list of such files; a
            dictionary of arrays, or a data frame.
        columns: a table's names for the roles of `Layout`, where they are not the usual ones.
        reward: a formula such as `"-abs(next_temp - setpoint)"`, or a function that is given whole
            columns by the same names: `lambda step: -abs(step["next_temp"] - step["setpoint"])`.
        time_format: how dates are written, such as `"%d/%m/%Y"`, where that is ambiguous.
        last_rows: `"terminated"` makes every episode's last step terminal, so that its reward is
            learned from. `"truncated"` confirms that the recording merely stopped there.
        outliers: `"keep"` confirms that they are real. `"cut"` drops the transitions that hold one.
        warn: log the dataset's `questions`, and raise one about the columns' roles. The commands
            refuse to train while any is open.
        buffer_options: go to TorchRL's replay buffer, such as `sampler` or `transform`.

    Example:
        >>> table = dict(run=[7, 8, 7, 8], obs_0=[0, 5, 1, 6], valve=[1] * 4, reward=[0] * 4)
        >>> buffer = load_dataset(table, columns={"episode": "run", "actions": "valve"})
        >>> buffer[:]["next", "observation"].tolist(), buffer.action_names
        ([[1.0], [6.0]], ['valve'])
    """
    layout = columns if isinstance(columns, Layout) else Layout.of(columns or {})
    repairs = Repairs(last_rows, outliers)
    log, origin = read_source(source, Reading(layout, reward, time_format, outliers == "keep"))
    if warn and log.doubts:
        raise DataError(f"{origin.path or 'the arrays'}: {log.doubts[0]}")
    dataset = OfflineDataset(log, origin, batch_size, repairs, **buffer_options)
    for question in dataset.questions if warn else ():
        logger.warning("%s", printable(question))
    return dataset
