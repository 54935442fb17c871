"""What a run is, as it is recorded: its algorithm, its preset and its overrides."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from offbeat.components.runs.algorithm import Algorithm
from offbeat.components.runs.origin import Origin
from offbeat.components.runs.settings import flatten
from offbeat.components.runs.source_hash import source_sha256
from offbeat.components.text import show

SOURCE_KEY = "the algorithm's source"
# A report tells runs apart by these in its own ways: by dataset, by seed or in a note.
TOLD_ELSEWHERE = (
    *("seed", "device", "precision", SOURCE_KEY, "data.columns"),
    *("data.name", "data.path", "data.random_steps", "data.last_rows", "data.outliers"),
    "data.time_format",
)


def is_built_in(cls: type[Algorithm]) -> bool:
    return cls.__module__.startswith("offbeat.pipelines.")


def is_told_elsewhere(key: str) -> bool:
    return any(f"{key}.".startswith(f"{told}.") for told in TOLD_ELSEWHERE)


def present_origin(algorithm: Algorithm) -> Origin:
    """Return its origin, in which whatever Python has changed since counts as an override."""
    origin = algorithm.origin
    composed = origin.composed or _class_defaults(algorithm)
    changed = _differences(flatten(algorithm), composed)
    overrides = {**origin.overrides, **{key: show(value) for key, value in changed.items()}}
    return dataclasses.replace(
        origin, overrides=overrides, base=origin.base or _class_defaults(algorithm)
    )


def identity(algorithm: Algorithm) -> dict[str, Any]:
    """Return the entries of `result.json` that say what was trained. Reports group runs by them."""
    cls, origin, settings = type(algorithm), algorithm.origin, flatten(algorithm)
    base, unrelated = origin.base or {}, algorithm.operational() - {"train.updates"}
    overrides = dict(origin.unusual_choices)
    if is_built_in(cls):
        overrides.pop("algorithm", None)  # `method_name` says it
    is_for_this_data = origin.base_preset and base["data.name"] == settings["data.name"]
    if origin.base_preset == "custom" or (cls.published_presets and not is_for_this_data):
        overrides["preset"] = origin.base_preset or "none"
    for key, value in _differences(settings, base).items():
        if key not in unrelated and not is_told_elsewhere(key):
            is_file = key.endswith(".path") and value  # each seed may have its own
            overrides[key] = "reused" if is_file else value
    return {
        "algorithm": algorithm.method_name() if is_built_in(cls) else _own_name(algorithm),
        "algorithm_class": cls.__name__,
        "source_sha256": None if is_built_in(cls) else source_sha256(cls),
        "preset": origin.preset,
        "overrides": overrides,
    }


def bound_source(algorithm: Algorithm) -> dict[str, str]:
    """Return the entry of `run.json` that keeps a run from resuming under a user's edited code."""
    cls = type(algorithm)
    return {} if is_built_in(cls) else {SOURCE_KEY: f"{cls.__name__} {source_sha256(cls)[:16]}"}


def _own_name(algorithm: Algorithm) -> str:
    """A user's subclass does not inherit the name of a published method."""
    namer = next(cls for cls in type(algorithm).__mro__ if "method_name" in vars(cls))
    return type(algorithm).__name__ if is_built_in(namer) else algorithm.method_name()


def _differences(settings: Mapping[str, Any], base: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in base or base[key] != value}


def _class_defaults(algorithm: Algorithm) -> dict[str, Any]:
    """Return the defaults of its class. A field that has none is left out."""
    required = {
        spec.name: getattr(algorithm, spec.name)
        for spec in dataclasses.fields(algorithm)
        if spec.default is spec.default_factory  # both are `MISSING`
    }
    defaults = flatten(type(algorithm)(**required))
    return {key: value for key, value in defaults.items() if key.split(".")[0] not in required}
