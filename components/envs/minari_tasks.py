"""Build a task from the environment and reference returns in a Minari dataset's metadata."""

import dataclasses
import importlib

import gymnasium
from gymnasium.envs.registration import EnvSpec

from offbeat.components.data.readers.minari_store import open_minari
from offbeat.components.envs.task import Task
from offbeat.components.errors import SettingError, needs_extra

# The allowed wrapper modules. Rendering wrappers are excluded, because they write files.
WRAPPERS = tuple(
    f"gymnasium.wrappers.{module}:"
    for kind in ("observation", "action", "reward")
    for module in ("common", f"transform_{kind}", f"stateful_{kind}")
)


def minari_task(name: str) -> Task:
    """Return a Minari dataset's task, preferring its evaluation environment if it has one."""
    with open_minari(name) as dataset:
        metadata = dataset.storage.metadata
        eval_spec = metadata.get("eval_env_spec")
        spec = dataset.env_spec if eval_spec is None else EnvSpec.from_json(eval_spec)
    if spec is None:
        raise SettingError(f"The Minari dataset {name} names no environment.")
    if str(spec.entry_point).startswith("gymnasium_robotics."):
        with needs_extra("adroit"):
            importlib.import_module("gymnasium_robotics")
    # Use the registry's entry point, so that a dataset cannot choose what is imported.
    registered = gymnasium.registry.get(spec.id)
    refused = [
        w.entry_point for w in spec.additional_wrappers if not _is_allowed_wrapper(w.entry_point)
    ]
    if registered is None or refused:
        raise SettingError(
            f"The Minari dataset {name} needs {refused[0] if refused else spec.id}, which is not "
            "registered with Gymnasium, and Offbeat imports no code that a dataset names."
        )
    reference = (metadata.get("ref_min_score"), metadata.get("ref_max_score"))
    is_scored = None not in reference and reference[0] != reference[1]
    options = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    spec = dataclasses.replace(spec, entry_point=registered.entry_point, kwargs=options)
    return Task(spec.id, reference if is_scored else None, spec)


def _is_allowed_wrapper(entry_point: str) -> bool:
    wrapper = entry_point.rpartition(":")[2]
    return entry_point.startswith(WRAPPERS) and wrapper in gymnasium.wrappers.__all__
