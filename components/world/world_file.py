"""Save and load a fitted world ensemble as one file, with its dataset's hash."""

import os
from pathlib import Path

import torch

from offbeat.components.errors import DataError, SettingError
from offbeat.components.weights_file import read_weights, write_weights
from offbeat.components.world.ensemble import WorldEnsemble

FORMAT_VERSION = 1
WORLD_FOLDER = "world"
WORLD_FILE = "world.safetensors"
WHAT = "world model"


def save_world(
    world: WorldEnsemble, path: str | os.PathLike[str], *, sha256: str, elites: int | None = None
) -> None:
    """Save an ensemble whose members are ranked best first, with its dataset's hash.

    Example:
        >>> save_world(world, "world.safetensors", sha256=dataset.source.sha256)  # doctest: +SKIP
    """
    description = {
        "sizes": [world.count, world.observation_size, world.action_size],
        "hidden": world.hidden,
        "layer_norm": world.layer_norm,
        "measure": world.measure,
        "elites": elites or world.count,
        "dataset_sha256": sha256,
    }
    write_weights(Path(path), world, WHAT, FORMAT_VERSION, description)


def find_world(path: str | os.PathLike[str]) -> Path:
    """Return the model's file, given a run's folder, its `world` folder or the file itself."""
    path = Path(path).expanduser()
    for candidate in (path, path / WORLD_FILE, path / WORLD_FOLDER / WORLD_FILE):
        if candidate.is_file():
            return candidate
    raise DataError(
        f"There is no world model at {path}. Name the folder of a NEUBAY run that fitted one, "
        "such as runs/neubay/quickstart/seed0."
    )


def load_world(
    path: str | os.PathLike[str], *, sha256: str | None = None, elites: int | None = None
) -> WorldEnsemble:
    """Load the best members from a file or a run's folder: frozen, float32 and on the CPU.

    Args:
        sha256: `dataset.source.sha256`. A model that was fitted on other data is then refused.
        elites: how many members to load; by default, as many as the run that fitted them used.

    Example:
        >>> world = load_world("runs/neubay/hopper_medium/seed0", elites=5)  # doctest: +SKIP
    """
    path = find_world(path)
    with read_weights(path, WHAT, FORMAT_VERSION) as (description, tensors):
        count, observation_size, action_size = description["sizes"]
        options = {key: description[key] for key in ("hidden", "layer_norm", "measure")}
        world = WorldEnsemble(count, observation_size, action_size, **options)
        world.load_state_dict(tensors, assign=True)
        fitted_on = description["dataset_sha256"]
        elites = description["elites"] if elites is None else elites
    if sha256 is not None and fitted_on != sha256:
        raise DataError(
            f"{path} was fitted on other data: its SHA-256 was {fitted_on}, and this dataset's is "
            f"{sha256}. Give the same data, or fit a new world model."
        )
    if not 1 <= elites <= count:
        raise SettingError(f"{path} has {count} members, so {elites} elites cannot be chosen.")
    return world.select(torch.arange(elites))
