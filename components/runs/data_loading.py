"""Loading the data that a run's settings name. Runs in one process share the last dataset."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import gymnasium

from offbeat.components.data import MINARI
from offbeat.components.data.dataset import OfflineDataset, load_dataset
from offbeat.components.data.readers.download import catalogue, dataset_folder
from offbeat.components.data.readers.file_lists import as_paths, find_files, is_minari_folder
from offbeat.components.envs.recording import record
from offbeat.components.envs.tasks import find_task
from offbeat.components.errors import SettingError
from offbeat.components.files import sha256
from offbeat.components.runs.sections import Data

_last: dict[Hashable, OfflineDataset] = {}  # at most one, under what it was loaded from


def load_data(data: Data) -> OfflineDataset:
    """Return the dataset of these settings. The last one is reused if its source is the same."""
    key = _content_key(data)
    if key is not None and key in _last and not _last[key].source.linked:
        return _last[key]
    _last.clear()
    _last[key] = _load(data)
    return _last[key]


def remember(dataset: OfflineDataset) -> None:
    """Keep a dataset that was given in memory, so that `last_dataset` finds it."""
    if dataset is not last_dataset():
        _last.clear()
        _last[None] = dataset


def last_dataset() -> OfflineDataset | None:
    return next(iter(_last.values()), None)


def _content_key(data: Data) -> Hashable:
    """Return what decides the dataset's content, or None where that cannot be told cheaply."""
    reading = repr(data.reading())
    if data.path is not None:
        if is_minari_folder(paths := as_paths(data.path)):
            return None
        files = tuple((file, file.resolve(), sha256(file)) for file in find_files(paths))
        return str(data.path), files, reading
    if data.name is None or data.name.startswith(MINARI):
        return None
    if data.random_steps:
        spec = gymnasium.spec(find_task(data.name).simulator)
        return data.name, data.random_steps, repr(spec), id(spec), reading
    return data.name, dataset_folder(), reading


def _load(data: Data) -> OfflineDataset:
    if data.path is not None:
        return load_dataset(as_paths(data.path), **data.reading(), warn=False)
    options: dict[str, Any] = data.reading() | {"columns": None, "warn": False}
    if data.name is None:
        raise SettingError("Name your data: data.path=FILE, or data.name=minari:ID.")
    if data.random_steps:
        dataset = load_dataset(record(data.name, data.random_steps, progress=True), **options)
        dataset.source = replace(dataset.source, name=f"random steps of {data.name}")
        return dataset
    if data.name not in catalogue() and not data.name.startswith(MINARI):
        raise SettingError(f"{data.name} has no download. Set data.path or data.random_steps.")
    return load_dataset(data.name, **options)
