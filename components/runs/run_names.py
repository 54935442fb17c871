"""Naming a run's folder after its command line."""

import hashlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from offbeat.components.runs.settings import RunSettings, flatten

MAX_NAME = 120


def default_run_dir(
    pipeline: str,
    preset: str,
    overrides: Sequence[str],
    settings: RunSettings,
    swept: Collection[str] = (),
) -> Path:
    """runs/<pipeline>/<preset>[-<overrides that affect learning, or are swept>]/seed<seed>."""
    named = naming_overrides(pipeline, overrides, settings, swept)
    return Path("runs", pipeline, _name([preset], named), f"seed{settings.seed}")


def naming_overrides(
    pipeline: str, overrides: Sequence[str], settings: RunSettings, swept: Collection[str] = ()
) -> dict[str, str]:
    """Return the overrides that go into the name of a run's folder."""
    unnamed = {*settings.operational(), "device"}.difference(swept)
    defaults = [("algorithm", pipeline), ("precision", "auto"), ("size", "paper")]
    if pipeline == "neubay":  # SWDG's `custom` has another recipe
        defaults.append(("recipe", "paper"))
    return {
        key: value
        for key, value in _given(overrides, settings).items()
        if key not in unnamed and (key, value) not in defaults
    }


def job_dir(
    preset: str, overrides: Sequence[str], settings: RunSettings, swept: Collection[str]
) -> Path:
    """<run_dir>[/<what is swept>]/seed<seed>, for jobs that were all given one `run_dir`."""
    named = {key: value for key, value in _given(overrides, settings).items() if key in swept}
    name = _name([preset] if "preset" in swept else [], named)
    return Path(str(settings.run_dir), name, f"seed{settings.seed}")


def _given(overrides: Sequence[str], settings: RunSettings) -> dict[str, str]:
    given = dict(override.lstrip("+").partition("=")[::2] for override in overrides)
    for key, value in flatten(settings).items():
        if key.endswith(".path") and given.pop(key, "") and value:
            path = Path(value).expanduser().resolve()
            given[key] = f"{path.stem}-{_digest(str(path))}"
    return {key: value for key, value in given.items() if key not in ("seed", "preset", "run_dir")}


def _name(start: list[str], named: dict[str, str]) -> str:
    name = "-".join([*start, *(f"{key}={value}" for key, value in sorted(named.items()))])
    # An override is the user's text, so it must stay one harmless, distinct folder name.
    safe = re.sub(r"[^A-Za-z0-9_.=+-]+", "_", name)[:MAX_NAME]
    return name if safe == name else f"{safe}-{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]
