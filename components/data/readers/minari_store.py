"""Download, open and read Minari datasets."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from gymnasium.spaces import Box, Dict, Space, flatdim

from offbeat.components.data.columns import check_rows, read_columns, require_room
from offbeat.components.data.log import Log
from offbeat.components.errors import DataError, OffbeatError, needs_extra

with needs_extra("minari"):
    import minari
    from minari.dataset.minari_dataset import DATASET_ID_RE
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage import get_dataset_path


def data_folder(name: str) -> Path:
    """Return the data folder of a Minari id, or of a dataset given by its absolute path."""
    if not (Path(name).is_absolute() or DATASET_ID_RE.fullmatch(name)):
        raise DataError(f"{name} is not a Minari id, which looks like mujoco/hopper/medium-v0.")
    return Path(get_dataset_path(name), "data")


def fetch_minari(name: str) -> None:
    """Download a hosted dataset, unless a complete copy is already on disk."""
    folder = data_folder(name).parent
    unfinished = folder.with_name(f".{folder.name}.unfinished")
    if Path(name).is_absolute() or (folder.exists() and not unfinished.exists()):
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(unfinished.with_suffix(".lock")):
        if unfinished.exists() or not folder.exists():
            unfinished.touch()
            try:
                with redirect_stdout(sys.stderr):
                    minari.download_dataset(name, force_download=folder.exists())
            except Exception as error:  # each storage backend raises different errors
                if not folder.exists():
                    unfinished.unlink()
                raise DataError(
                    f"Minari has no {name} in {get_dataset_path()}, and could not download it: "
                    f"{error}"
                ) from None
            unfinished.unlink()


@contextmanager
def open_minari(name: str) -> Iterator[Any]:
    """Open a local dataset without running any code that it names."""
    folder = data_folder(name)
    try:
        # Without stored spaces, Minari would import and run the environment that the dataset names.
        if (
            not {"observation_space", "action_space"}
            <= MinariStorage.read_raw_metadata(folder).keys()
        ):
            raise ValueError("its metadata does not state its spaces")
        yield minari.MinariDataset(folder)
    except OffbeatError:
        raise
    except (ValueError, OSError, LookupError, AssertionError, TypeError) as error:
        raise DataError(f"The Minari dataset in {folder.parent} cannot be read: {error}") from None


def read_minari(dataset: Any) -> Log:
    """Read all episodes, flattening `Box` and `Dict` spaces as Gymnasium does."""
    spaces = {"observations": dataset.observation_space, "actions": dataset.action_space}
    if not (_has_only_boxes(spaces["observations"]) and isinstance(spaces["actions"], Box)):
        raise DataError(f"it has the spaces {spaces}, and Offbeat needs boxes.")
    rows, (observation_size, action_size) = int(dataset.total_steps), map(flatdim, spaces.values())
    check_rows(rows)
    require_room(3 * 4 * rows * (2 * observation_size + action_size))
    parts: dict[str, list[np.ndarray]] = {}
    for episode in dataset.iterate_episodes():
        observations = _flatten(spaces["observations"], episode.observations)
        columns = {
            "observations": observations[:-1],
            "next_observations": observations[1:],
            "actions": _flatten(spaces["actions"], episode.actions),
            "rewards": episode.rewards,
            "terminals": episode.terminations,
            "timeouts": np.append(episode.truncations[:-1], True),
        }
        for name, values in columns.items():
            parts.setdefault(name, []).append(values)
    return Log(read_columns({name: np.concatenate(parts.pop(name)) for name in list(parts)}))


def _has_only_boxes(space: Space[Any]) -> bool:
    return (
        all(map(_has_only_boxes, space.values()))
        if isinstance(space, Dict)
        else isinstance(space, Box)
    )


def _flatten(space: Space[Any], values: Any) -> np.ndarray:
    if isinstance(space, Dict):
        return np.hstack([_flatten(part, values[key]) for key, part in space.items()])
    return np.asarray(values, np.float32).reshape(len(values), -1)
