"""Hydra, at the edge: from a command line to typed settings, and a recipe's call for each job."""

import argparse
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import hydra
from hydra._internal.utils import get_args_parser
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
from offbeat.components.runs.run_names import default_run_dir, job_dir, naming_overrides
from offbeat.components.runs.settings import RunSettings, check
from offbeat.pipelines.commands.console import EXPECTED, console, describe, terminal_output
from offbeat.pipelines.launch.origin import Command
from offbeat.pipelines.launch.sweeps import Sweep, register_launchers

CONFIGS = Path(configs.__file__).parent
ANY_PRESET = "any_preset"

Settings = TypeVar("Settings", bound=RunSettings)
Recipes = Mapping[type[Any], Callable[[Any, Command], None]]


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
    # From Python 3.14, argparse refuses one of Hydra 1.3's help texts, which is not a string.
    unchecked_help = mock.patch.object(argparse.ArgumentParser, "_check_help", create=True)
    with console(), unchecked_help:
        _check_preset(pipeline, sys.argv[1:])
        register(pipeline, recipes)
        register_launchers()
        sweep = Sweep(get_args_parser().parse_args().overrides)
        decorate = hydra.main(str(CONFIGS / pipeline), ANY_PRESET, version_base="1.3")

        def job(config: DictConfig) -> None:
            _job(pipeline, recipes, sweep, config)

        decorate(job)()


def _job(pipeline: str, recipes: Recipes, sweep: Sweep, config: DictConfig) -> None:
    job = HydraConfig.get()
    try:
        schema = min(recipes, key=lambda known: known is not OmegaConf.get_type(config))
        settings = typed(config, schema)
        preset = job.runtime.choices.get("preset") or Path(str(job.job.config_name)).stem
        overrides, swept, named = job.overrides.task, sweep.axes(), None
        if settings.run_dir is None:
            named = sorted(naming_overrides(pipeline, overrides, settings, swept))
            settings.run_dir = str(default_run_dir(pipeline, preset, overrides, settings, swept))
        elif swept and "run_dir" not in swept and not OmegaConf.is_interpolation(config, "run_dir"):
            settings.run_dir = str(job_dir(preset, overrides, settings, swept))
        command = Command.of_job(preset, named, built_in=CONFIGS)
        with terminal_output():
            sweep.run(partial(recipes[schema], settings, command))
    except EXPECTED as error:
        if job.mode == RunMode.RUN:
            print(describe(error), file=sys.stderr)
            sys.exit(1)
        # A sweep goes on to its other jobs, and then shows its first failure, with no traceback.
        which = " ".join(own for own in job.overrides.task if own.split("=")[0] in sweep.axes())
        print(f"Job {job.job.num} failed ({which}). {describe(error)}", file=sys.stderr)
        raise CompactHydraException(
            f"The sweep is incomplete. The first job to fail was {job.job.num} ({which}). "
            f"{describe(error)}"
        ) from None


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
