"""Finding the runs under a folder, and reading the settings that one was started with."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from offbeat.components.errors import DataError
from offbeat.pipelines.settings import Columns, Data


def find_runs(folder: Path) -> list[Path]:
    """`folder` if it is a run's, and every run's below it."""
    if not folder.is_dir():
        raise DataError(f"{folder}: there is no such folder or file.")
    if not (runs := list(_walk(folder, set()))):
        raise DataError(f"There is no run in {folder} or below it.")
    return runs


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # a link that leads back
        return
    seen.add(folder.resolve())
    if is_run := (folder / "run.json").is_file():
        yield folder
    for inner in sorted(folder.glob("[!.]*")):
        if inner.is_dir() and os.access(inner, os.R_OK) and not (is_run and inner.name == "world"):
            yield from _walk(inner, seen)


def stored_config(run: Path) -> dict[str, Any] | None:
    """`config.yaml`, with its `data` typed. Only a pipeline's run has one, once it has begun."""
    if not (run / "config.yaml").is_file():
        return None
    try:
        settings: dict[str, Any] = yaml.safe_load((run / "config.yaml").read_text())
        columns = Columns(**settings["data"].get("columns", {}))
        settings["data"] = Data(**settings["data"] | {"columns": columns})
    except (yaml.YAMLError, KeyError, TypeError) as error:
        raise DataError(f"{run / 'config.yaml'} is damaged ({error}).") from None
    return settings
