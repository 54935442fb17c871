"""Download, open and read Minari datasets."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from offbeat.components.data.columns import check_rows, read_columns, require_room
from offbeat.components.data.log import Log, format_items
from offbeat.components.data.shapes import Shape, unless_vector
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
    """Read the dataset's episodes, flattening each space. A discrete entry stays one number."""
    observation_shape, action_shape = map(_shape, (dataset.observation_space, dataset.action_space))
    rows = int(dataset.total_steps)
    check_rows(rows)
    require_room(3 * 4 * rows * (2 * _size(observation_shape) + _size(action_shape)))
    parts: dict[str, list[np.ndarray]] = {}
    incomplete = []
    for episode in dataset.iterate_episodes():
        observations, steps = (
            _flatten(observation_shape, episode.observations),
            len(episode.rewards),
        )
        actions = _flatten(action_shape, episode.actions)
        if len(actions) != steps or len(observations) - steps not in (0, 1):
            raise DataError(
                f"episode {episode.id} has {len(observations):,} observations, {len(actions):,} "
                f"actions and {steps:,} rewards. Leave it out with the dataset's filter_episodes."
            )
        observed = np.arange(1, steps + 1) < len(observations)
        if not observed.all():
            incomplete.append(episode.id)
        columns = {
            "observations": observations[:steps],
            "next_observations": observations[np.arange(steps) + observed],
            "actions": actions,
            "rewards": episode.rewards,
            "terminals": episode.terminations,
            "timeouts": np.append(episode.truncations[:-1], True),
            "observed": observed,
        }
        for name, values in columns.items():
            parts.setdefault(name, []).append(values)
    observed = np.concatenate(parts.pop("observed"))
    log = Log(read_columns({name: np.concatenate(parts.pop(name)) for name in list(parts)}))
    log.observation_shape = (
        observation_shape
        if isinstance(observation_shape, dict)
        else unless_vector(observation_shape)
    )
    log.action_shape = None if isinstance(action_shape, dict) else unless_vector(action_shape)
    if incomplete:
        log.columns["observed"] = observed
        log.notes.append(f"Episodes that lack their final observation: {format_items(incomplete)}.")
    return log


def _shape(space: Space[Any]) -> Shape:
    """Return the shape of a space's elements. A tuple's entries are named by their places."""
    if isinstance(space, Dict):
        return {key: _shape(part) for key, part in space.items()}
    if isinstance(space, Tuple):
        return {str(place): _shape(part) for place, part in enumerate(space)}
    if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        raise DataError(f"it has the space {space}, and Offbeat needs numbers of a fixed shape.")
    return tuple(space.shape or ())


def _size(shape: Shape) -> int:
    return sum(map(_size, shape.values())) if isinstance(shape, dict) else math.prod(shape)


def _flatten(shape: Shape, values: Any) -> np.ndarray:
    if not isinstance(shape, dict):
        return np.asarray(values, np.float32).reshape(len(values), -1)
    entries = [values[key] for key in shape] if isinstance(values, dict) else values
    return np.hstack(list(map(_flatten, shape.values(), entries)))
