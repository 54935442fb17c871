"""Several files as one dataset: a folder, a glob or a list."""

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.components.data.columns import check_rows
from offbeat.components.data.episodes import cuts, ends_and_observed
from offbeat.components.data.log import FILE_ROWS, NAMED, Log, format_items
from offbeat.components.data.readers.csv_file import PACKED
from offbeat.components.data.readers.layout import natural_key
from offbeat.components.data.readers.workbook import WORKBOOKS
from offbeat.components.errors import DataError

TEXT = {".csv", ".tsv", ".txt"}
PARQUET = {".parquet", ".pq"}
DATA_FILES = TEXT | PARQUET | WORKBOOKS | {".npz", ".h5", ".hdf5"}
HIDDEN = (".", "~$", "__MACOSX")  # Excel keeps a lock file beside an open workbook


def suffix_of(path: Path) -> str:
    """Return a file's suffix in lower case, and that of the text inside a packed file."""
    suffix, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    return inner if suffix in PACKED and inner in TEXT else suffix


def is_file_list(source: Any) -> bool:
    """Return whether `source` is a list of paths."""
    is_list = isinstance(source, list | tuple) and len(source) > 0
    return is_list and all(isinstance(path, str | os.PathLike) for path in source)


def as_paths(setting: Any) -> Path | list[Path]:
    """Return the path or the paths that `data.path` holds."""
    is_list = isinstance(setting, list | tuple)
    return [Path(str(path)) for path in setting] if is_list else Path(str(setting))


def is_minari_folder(source: Any) -> bool:
    return isinstance(source, Path) and (source.expanduser() / "data/metadata.json").is_file()


def is_glob(source: str | os.PathLike[str]) -> bool:
    return glob.escape(str(source)) != str(source) and not Path(source).expanduser().exists()


def find_files(source: Any) -> list[Path]:
    """Return the files of a path, a folder, a glob or a list of these. A list keeps its order."""
    if isinstance(source, list | tuple):
        if not source:
            raise DataError("The list of files is empty.")
        return list(dict.fromkeys(file for part in source for file in find_files(part)))
    path = Path(source).expanduser()
    if path.is_dir():
        inside = (file.relative_to(path) for file in path.rglob("*"))
        files = [path / file for file in inside if _is_data(file)]
        files = [file for file in files if suffix_of(file) != ".txt"] or files  # as a README.txt
    elif is_glob(source):
        files = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        files = [file for file in files if not file.name.startswith(HIDDEN)]
    elif path.is_file():
        return [path]
    else:
        raise DataError(f"{path}: there is no such file.")
    if not (files := [file for file in files if file.is_file()]):
        raise DataError(f"{path}: there is no such file of data, such as a CSV or Parquet file.")
    return sorted(files, key=lambda file: natural_key(str(file)))


def _is_data(relative: Path) -> bool:
    is_hidden = any(part.startswith(HIDDEN) for part in relative.parts)
    return suffix_of(relative) in DATA_FILES and not is_hidden


def join_logs(logs: Mapping[str, Log]) -> Log:
    """Join the logs of several named files or sheets. Each starts a new episode."""
    (first_name, first), *_ = logs.items()
    if len(logs) == 1:
        return first
    check_rows(sum(len(log.columns["rewards"]) for log in logs.values()))
    for number, (name, log) in enumerate(logs.items(), start=1):
        if difference := _difference(log, first):
            raise DataError(f"{name} has {difference[0]}, and {first_name} has {difference[1]}.")
        _close(log, number)
    parts = list(logs.values())
    columns = {
        key: np.concatenate([log.columns.pop(key) for log in parts]) for key in list(first.columns)
    }
    reasons = {reason for log in parts for reason in log.dropped}
    return replace(
        first,
        columns=columns,
        last_steps=np.concatenate([np.asarray(log.last_steps) for log in parts]),
        dropped={reason: sum(log.dropped.get(reason, 0) for log in parts) for reason in reasons},
        notes=[f"The files or sheets are, in order: {format_items(list(logs))}.", *_notes(logs)],
        doubts=[f"{name}: {doubt}" for name, log in logs.items() for doubt in log.doubts][:1],
        missing=[cells for log in parts for cells in log.missing],
        spoiled_steps=sum(log.spoiled_steps for log in parts),
    )


def _difference(log: Log, first: Log) -> tuple[str, str] | None:
    """Describe the first way in which two logs' columns differ."""
    for own, expected in zip(_outline(log), _outline(first), strict=True):
        if own.casefold() != expected.casefold():
            return own, expected
    return None


def _outline(log: Log) -> list[str]:
    def described(role: str, names: Sequence[str] | None, shape: object) -> str:
        listed = ", ".join(names) if names else f"of shape {shape or log.columns[role].shape[1:]}"
        return f"the {role} {listed}"

    return [
        described("observations", log.observation_names, log.observation_shape),
        described("actions", log.action_names, log.action_shape),
        f"{'' if 'next_observations' in log.columns else 'no '}stored next observations",
        f"{'' if 'episode' in log.columns else 'no '}trajectories that pass a terminal row",
    ]


def _close(log: Log, number: int) -> None:
    """Spell out what a log's end and its flags imply, which its neighbour would change."""
    columns = log.columns
    _, observed = ends_and_observed(columns)
    timeouts = cuts(columns).copy()
    log.last_steps = timeouts.copy() if log.last_steps is None else log.last_steps
    timeouts[-1] = True
    rows = columns.get("rows", np.arange(len(timeouts))) + np.int64(number * FILE_ROWS)
    columns |= {"observed": observed, "timeouts": timeouts, "rows": rows}
    if "episode" in columns:
        columns["episode"] = columns["episode"] + np.int64(number * FILE_ROWS)
    log.missing = [replace(cells, row=cells.row + number * FILE_ROWS) for cells in log.missing]


def _notes(logs: Mapping[str, Log]) -> list[str]:
    """Give a note that all files share once, and the first few others with their file's name."""
    shared = set.intersection(*(set(log.notes) for log in logs.values()))
    notes = [note for note in next(iter(logs.values())).notes if note in shared]
    others = [f"{name}: {x}" for name, log in logs.items() for x in log.notes if x not in shared]
    more = [f"There are {len(others) - NAMED:,} more such notes."] if len(others) > NAMED else []
    return [*notes, *others[:NAMED], *more]
