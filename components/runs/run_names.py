"""Naming a run's folder after its algorithm, its preset and its overrides."""

import hashlib
import re
from pathlib import Path

from offbeat.components.runs.algorithm import Algorithm
from offbeat.components.runs.identity import is_built_in
from offbeat.components.runs.settings import flatten

MAX_NAME = 120


def default_run_dir(algorithm: Algorithm, data_name: str | None = None) -> Path:
    """Return runs/<algorithm>/<preset>[-<overrides that affect learning or are swept>]/seed<seed>.

    Args:
        data_name: names data that is in memory, and so in no setting.
    """
    cls = type(algorithm)
    family = (cls.published_presets if is_built_in(cls) else None) or _name(
        [cls.__name__], {}
    ).lower()
    start = [name for name in (algorithm.origin.preset, data_name) if name]
    name = _name(start, naming_overrides(algorithm)) or "defaults"
    return Path("runs", family, name, f"seed{algorithm.seed}")


def naming_overrides(algorithm: Algorithm) -> dict[str, str]:
    """Return the overrides that go into the name of a run's folder."""
    unnamed = {*algorithm.operational(), "device"}.difference(algorithm.origin.swept)
    usual = {"precision": "auto", **algorithm.usual_choices}
    overrides = _overrides(algorithm).items()
    return {key: text for key, text in overrides if key not in unnamed and usual.get(key) != text}


def job_dir(algorithm: Algorithm) -> Path:
    """Return <run_dir>[/<what is swept>]/seed<seed>, for jobs that were all given one `run_dir`."""
    origin = algorithm.origin
    swept = {key: text for key, text in _overrides(algorithm).items() if key in origin.swept}
    name = _name([str(origin.preset)] if "preset" in origin.swept else [], swept)
    return Path(str(algorithm.run_dir), name, f"seed{algorithm.seed}")


def _overrides(algorithm: Algorithm) -> dict[str, str]:
    given = dict(algorithm.origin.overrides)
    for key, value in flatten(algorithm).items():
        if key.endswith(".path") and given.pop(key, "") and value:
            listed = value if isinstance(value, list | tuple) else [value]
            paths = [Path(str(path)).expanduser().resolve() for path in listed]
            given[key] = f"{paths[0].stem}-{_digest(' '.join(map(str, paths)))}"
    return {key: text for key, text in given.items() if key not in ("seed", "preset", "run_dir")}


def _name(start: list[str], named: dict[str, str]) -> str:
    name = "-".join([*start, *(f"{key}={value}" for key, value in sorted(named.items()))])
    # An override is the user's text, so it must stay one harmless, distinct folder name.
    safe = re.sub(r"[^A-Za-z0-9_.=+-]+", "_", name)[:MAX_NAME]
    return name if safe == name else f"{safe}-{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]
