"""The environment and the reference returns that a Minari dataset names."""

import dataclasses
import importlib

import gymnasium
from gymnasium.envs.registration import EnvSpec

from offbeat.components.data.readers.minari_store import open_minari
from offbeat.components.envs.task import Task
from offbeat.components.errors import SettingError, needs_extra

# Not those that render, and so write files.
WRAPPERS = tuple(
    f"gymnasium.wrappers.{module}:"
    for kind in ("observation", "action", "reward")
    for module in ("common", f"transform_{kind}", f"stateful_{kind}")
)


def minari_task(name: str) -> Task:
    with open_minari(name) as dataset:
        metadata = dataset.storage.metadata
        own = metadata.get("eval_env_spec")
        spec = dataset.env_spec if own is None else EnvSpec.from_json(own)
    if spec is None:
        raise SettingError(f"The Minari dataset {name} names no environment.")
    if str(spec.entry_point).startswith("gymnasium_robotics."):
        with needs_extra("adroit"):
            importlib.import_module("gymnasium_robotics")
    # A dataset does not get to choose what is imported.
    known = gymnasium.registry.get(spec.id)
    foreign = [w.entry_point for w in spec.additional_wrappers if not _is_gymnasiums(w.entry_point)]
    if known is None or foreign:
        raise SettingError(
            f"The Minari dataset {name} needs {foreign[0] if foreign else spec.id}, which is not "
            "registered with Gymnasium, and Offbeat imports no code that a dataset names."
        )
    reference = (metadata.get("ref_min_score"), metadata.get("ref_max_score"))
    is_scored = None not in reference and reference[0] != reference[1]
    options = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    spec = dataclasses.replace(spec, entry_point=known.entry_point, kwargs=options)
    return Task(spec.id, reference if is_scored else None, spec)


def _is_gymnasiums(entry_point: str) -> bool:
    wrapper = entry_point.rpartition(":")[2]
    return entry_point.startswith(WRAPPERS) and wrapper in gymnasium.wrappers.__all__
