"""The migration that gives a run from before 0.4 an identity, which it did not record.

Its settings are described by the nearest of today's presets, and their departures from it.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any

import yaml

from offbeat import pipelines
from offbeat.components.runs.identity import is_told_elsewhere
from offbeat.components.runs.settings import flatten
from offbeat.pipelines.launch.presets import CONFIGS

METHODS = {"algorithm=swdg": "SWDG", "algorithm=edac": "EDAC", "algorithm=sac_n": "SAC-N"}


def class_of_older_run(settings: dict[str, Any]) -> str:
    """Return the name of the built-in class that a run's settings belong to."""
    if "window.rate" in settings:
        return "SWDG"
    return "Bandit" if "huber_threshold" in settings else "NEUBAY"


def identity_of_older_run(settings: dict[str, Any], dataset: str | None) -> dict[str, Any]:
    """Return its `algorithm`, `preset` and `overrides`.

    Args:
        settings: those of `run.json`, and `train.updates`.
        dataset: the benchmark that the data is of, if any.
    """
    told = {
        key: value
        for key, value in settings.items()
        if not (is_told_elsewhere(key) or key.startswith("baselines."))
    }
    if told.get("world.path"):  # each seed may have its own
        told["world.path"] = "reused"
    if told.get("window.rate") == 1:  # every target is then the minimum over all critics
        del told["target"]
    task = dataset or settings["data.name"]
    if settings["data.name"] != dataset:
        told["data.name"] = settings["data.name"]
    cls = class_of_older_run(settings)
    pipeline = "swdg" if cls == "SWDG" else "neubay"
    candidates = (
        ["bandit"]
        if cls == "Bandit"
        else [
            name for name in _files(pipeline) if name != "bandit" and _task_of(name) in (task, None)
        ]
    )
    options = []
    for preset, algorithm in product(candidates, _algorithms(told)):
        for profile in _profiles(pipeline, preset):
            base = _preset(cls, preset, (*algorithm, *profile))
            chosen = dict(choice.split("=") for choice in profile)
            chosen |= {"preset": preset} if preset == "custom" else {}
            if chosen and "algorithm=edac" in algorithm:  # our recipes drop EDAC's own term
                chosen["eta"] = told["eta"]
            changes = chosen | {key: value for key, value in told.items() if base.get(key) != value}
            name = METHODS[algorithm[0]] if algorithm else "NEUBAY"
            options.append({"algorithm": name, "preset": preset, "overrides": changes})
    return min(options, key=lambda option: (len(option["overrides"]), option["preset"] == "custom"))


def _algorithms(settings: dict[str, Any]) -> Sequence[tuple[str, ...]]:
    if "window.rate" not in settings:
        return [()]
    if settings["window.rate"] < 1:
        return [("algorithm=swdg",)]
    # Some of EDAC's presets have η = 0 too, and then only the number of critics tells.
    return [("algorithm=edac",)] + [("algorithm=sac_n",)] * (settings["eta"] == 0)


def _profiles(pipeline: str, preset: str) -> list[tuple[str, ...]]:
    """Return every mix of the choices that change many settings at once, such as `recipe=fast`."""
    profiles: list[tuple[str, ...]] = [()]
    for entry in _files(pipeline)[preset]["defaults"]:
        if isinstance(entry, dict) and "algorithm" not in entry:
            ((group, usual),) = entry.items()
            others = [name for name in _files(f"{pipeline}/{group}") if name != usual]
            profiles += [(*profile, f"{group}={name}") for profile in profiles for name in others]
    return profiles


def _task_of(preset: str) -> str | None:
    task: str | None = _files("shared/tasks")[preset]["data"].get("name")
    return task


@cache
def _files(folder: str) -> dict[str, dict[str, Any]]:
    paths = sorted((CONFIGS / folder).glob("*.yaml"))
    return {path.stem: yaml.safe_load(path.read_bytes()) for path in paths}


@cache
def _preset(cls: str, name: str, overrides: tuple[str, ...]) -> dict[str, Any]:
    return flatten(getattr(pipelines, cls).preset(name, *overrides))
