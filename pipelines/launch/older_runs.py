"""A run's settings as a method, the nearest of today's presets, and the departures from it."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any

import yaml

from offbeat.components.runs.settings import RunSettings, flatten
from offbeat.pipelines.launch.launcher import CONFIGS, load_preset, presets
from offbeat.pipelines.neubay_settings import BanditSettings, NEUBAYSettings
from offbeat.pipelines.swdg_settings import SWDGSettings

METHODS = {"algorithm=swdg": "SWDG", "algorithm=edac": "EDAC", "algorithm=sac_n": "SAC-N"}
# These are told elsewhere in a report, or only feed other settings.
UNTOLD = (
    "seed",
    "device",
    "precision",
    "baselines.",
    "data.columns.",
    "data.path",
    "data.random",
    "data.last_rows",
    "data.outliers",
)


def describe_settings(
    settings: dict[str, Any], dataset: str | None
) -> tuple[str, str, dict[str, Any]]:
    """The method, the preset and the changes, from `run.json`'s settings and `train.updates`.

    `dataset` is the benchmark that the data is of, if any.
    """
    own = {key: value for key, value in settings.items() if not key.startswith(UNTOLD)}
    if own.get("world.path"):  # each seed may have its own
        own["world.path"] = "reused"
    if own.get("window.rate") == 1:  # every target is then the minimum over all critics
        del own["target"]
    task = dataset or own["data.name"]
    if own["data.name"] == dataset:
        del own["data.name"]
    pipeline = "swdg" if "window.rate" in own else "neubay"
    candidates = [
        name for name, file in _files(pipeline).items() if file["data"]["name"] in (task, None)
    ]
    options = []
    for preset, algorithm in product(candidates, _algorithms(own)):
        for profile in _profiles(pipeline, preset):
            base = _preset(pipeline, preset, (*algorithm, *profile))
            chosen = dict(choice.split("=") for choice in profile)
            chosen |= {"preset": preset} if preset == "custom" else {}
            if chosen and "algorithm=edac" in algorithm:  # our recipes drop EDAC's own term
                chosen["eta"] = own["eta"]
            changes = chosen | {key: value for key, value in own.items() if base.get(key) != value}
            options.append((METHODS[algorithm[0]] if algorithm else "NEUBAY", preset, changes))
    return min(options, key=lambda option: (len(option[2]), option[1] == "custom"))


def _algorithms(settings: dict[str, Any]) -> Sequence[tuple[str, ...]]:
    if "window.rate" not in settings:
        return [()]
    if settings["window.rate"] < 1:
        return [("algorithm=swdg",)]
    # Some of EDAC's presets have η = 0 too, and then only the number of critics tells.
    return [("algorithm=edac",)] + [("algorithm=sac_n",)] * (settings["eta"] == 0)


def _profiles(pipeline: str, preset: str) -> list[tuple[str, ...]]:
    """Every mix of the choices that change many settings at once, such as `recipe=fast`."""
    profiles: list[tuple[str, ...]] = [()]
    for entry in _files(pipeline)[preset]["defaults"]:
        if isinstance(entry, dict) and "algorithm" not in entry:
            ((group, usual),) = entry.items()
            others = [name for name in presets(f"{pipeline}/{group}") if name != usual]
            profiles += [(*own, f"{group}={name}") for own in profiles for name in others]
    return profiles


@cache
def _files(pipeline: str) -> dict[str, dict[str, Any]]:
    paths = (CONFIGS / pipeline / f"{name}.yaml" for name in presets(pipeline))
    return {path.stem: yaml.safe_load(path.read_bytes()) for path in paths}


@cache
def _preset(pipeline: str, name: str, overrides: tuple[str, ...]) -> dict[str, Any]:
    schemas: dict[str, type[RunSettings]] = {"swdg": SWDGSettings, "neubay": NEUBAYSettings}
    schema = BanditSettings if name == "bandit" else schemas[pipeline]
    return flatten(load_preset(pipeline, schema, name, overrides))
