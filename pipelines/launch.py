"""Hydra, at the edge: from a command line to typed settings and a run folder's name."""

import argparse
import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import CompactHydraException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from offbeat import configs
from offbeat.components.errors import SettingError
from offbeat.pipelines.console import EXPECTED, console, describe
from offbeat.pipelines.settings import RunSettings, check, flatten

CONFIGS = Path(configs.__file__).parent
ANY_PRESET = "any_preset"
MAX_NAME = 120

Settings = TypeVar("Settings", bound=RunSettings)
Recipes = Mapping[type[Any], Callable[[Any], None]]


class SharedConfigs(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("offbeat", f"file://{CONFIGS / 'shared'}")


def presets(pipeline: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / pipeline).glob("*.yaml"))


def register(pipeline: str, schemas: Iterable[type[RunSettings]]) -> None:
    """Make the schemas known, and each preset a choice of the group `preset`, for sweeps."""
    Plugins.instance().register(SharedConfigs)
    store = ConfigStore.instance()
    for schema in schemas:
        store.store(f"{schema.__name__.removesuffix('Settings').lower()}_schema", schema)
    store.store(ANY_PRESET, {"defaults": [{"preset": "???"}]})
    store.repo.pop("preset", None)  # another pipeline's
    for name in presets(pipeline):
        store.store(name, {"defaults": [f"/{name}"]}, group="preset", package="_global_")


def load_preset(
    pipeline: str, schema: type[Settings], preset: str, overrides: Sequence[str] = ()
) -> Settings:
    """A preset's settings, for a program that has no command line."""
    register(pipeline, [schema])
    with hydra.initialize_config_dir(str(CONFIGS / pipeline), version_base="1.3"):
        return typed(hydra.compose(preset, list(overrides)), schema)


def launch(pipeline: str, recipes: Recipes) -> None:
    """For each job on the command line, call the recipe that goes with its preset's schema."""
    with console():
        _check_preset(pipeline, sys.argv[1:])
        register(pipeline, recipes)
        decorate = hydra.main(str(CONFIGS / pipeline), ANY_PRESET, version_base="1.3")

        def job(config: DictConfig) -> None:
            _job(pipeline, recipes, config)

        decorate(job)()


def _job(pipeline: str, recipes: Recipes, config: DictConfig) -> None:
    try:
        schema = min(recipes, key=lambda known: known is not OmegaConf.get_type(config))
        settings = typed(config, schema)
        if settings.run_dir is None:
            job = HydraConfig.get()
            preset = job.runtime.choices.get("preset") or Path(str(job.job.config_name)).stem
            settings.run_dir = str(default_run_dir(pipeline, preset, job.overrides.task, settings))
        recipes[schema](settings)
    except EXPECTED as error:
        if HydraConfig.get().mode == RunMode.RUN:
            print(describe(error), file=sys.stderr)
            sys.exit(1)
        # Hydra shows this kind without a traceback, and a sweep goes on to its other jobs.
        raise CompactHydraException(describe(error)) from None


def typed(config: DictConfig, schema: type[Settings]) -> Settings:
    try:
        # Merging again refuses keys that were forced in with "+".
        values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        settings = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), values))
    except OmegaConfBaseException as error:
        raise SettingError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    assert isinstance(settings, schema)
    check(settings)
    settings.check_together()
    return settings


def default_run_dir(
    pipeline: str, preset: str, overrides: Sequence[str], settings: RunSettings
) -> Path:
    """runs/<pipeline>/<preset>[-<overrides that affect learning>]/seed<seed>."""
    given = dict(override.lstrip("+").partition("=")[::2] for override in overrides)
    unnamed = (*settings.operational(), "seed", "preset", "device")
    defaults = (("algorithm", pipeline), ("precision", "auto"), ("size", "paper"))
    named = {key: value for key, value in given.items() if key not in unnamed}
    named = {key: value for key, value in named.items() if (key, value) not in defaults}
    for key, value in flatten(settings).items():
        if key.endswith(".path") and named.pop(key, "") and value:
            path = Path(value).expanduser().resolve()
            named[key] = f"{path.stem}-{_digest(str(path))}"
    name = "-".join([preset, *(f"{key}={value}" for key, value in sorted(named.items()))])
    # An override is the user's text, so it must stay one harmless, distinct folder name.
    safe = re.sub(r"[^A-Za-z0-9_.=+-]+", "_", name)[:MAX_NAME]
    folder = name if safe == name else f"{safe}-{_digest(name)}"
    return Path("runs", pipeline, folder, f"seed{settings.seed}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]


def _check_preset(pipeline: str, arguments: Sequence[str]) -> None:
    """Hydra's own words for these slips list its search path, and no preset."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--config-dir", "-cd", "--config-path", "-cp")
    parser.add_argument("--help", "-h", "--hydra-help", "--version", action="store_true")
    flags, overrides = parser.parse_known_args(arguments)
    has_key = any(override.startswith("preset=") for override in overrides)
    if flags.config_name and has_key:
        raise SettingError("--config-name and preset= are the same choice. Give one of them.")
    if has_key or flags.config_dir or flags.help:
        return
    name = (flags.config_name or "").removesuffix(".yaml")
    if name not in presets(pipeline):
        problem = f"There is no preset {name}." if name else "No preset was named."
        raise SettingError(f"{problem} Give --config-name one of: {', '.join(presets(pipeline))}.")
