"""An algorithm's command line: one run, or a sweep, through Hydra."""

import argparse
import filecmp
import importlib
import inspect
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING
from unittest import mock

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.errors import CompactHydraException, HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from offbeat import pipelines
from offbeat.components.errors import NonFiniteError, SettingError
from offbeat.components.runs.algorithm import Algorithm
from offbeat.components.runs.user_code import import_function
from offbeat.pipelines.commands.console import (
    EXPECTED,
    console,
    describe,
    slow_imports,
    terminal_output,
)
from offbeat.pipelines.launch import presets
from offbeat.pipelines.launch.free_text import quoted
from offbeat.pipelines.launch.sweeps import Sweep, is_optimizing, register_launchers

if TYPE_CHECKING:
    from offbeat.components.runs.result import Result


def command_line(algorithm: type[Algorithm], *others: type[Algorithm]) -> None:
    """Train an algorithm as `sys.argv` says. Call it under `if __name__ == "__main__":`.

    Args:
        others: algorithms that a preset may name as its schema, such as `/bandit_schema`.
    """
    # From Python 3.14, argparse refuses one of Hydra 1.3's help texts, which is not a string.
    unchecked_help = mock.patch.object(argparse.ArgumentParser, "_check_help", create=True)
    with console(), unchecked_help, presets.shared_store():
        algorithm = _importable(algorithm)
        presets.register(algorithm, *others)
        register_launchers()
        sys.argv[1:] = map(quoted, sys.argv[1:])
        _read_preset_flags(algorithm, sys.argv[1:])
        sweep = Sweep(get_args_parser().parse_args().overrides)
        folder = str(presets.preset_folder(algorithm))

        @hydra.main(folder, presets.ANY_PRESET, version_base="1.3")
        def job(config: DictConfig) -> float | None:
            return _job(sweep, config)

        job()


def import_algorithm(name: str) -> type[Algorithm]:
    """Return the class in `FILE.py:CLASS` or `module:CLASS`, where a sweep's jobs find it too."""
    if ":" not in name:
        raise SettingError(f"Name an algorithm as FILE.py:CLASS or module:CLASS, not as {name}.")
    before = list(sys.path)
    algorithm, _ = import_function(name)
    if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)):
        raise SettingError(f"{name} is not a subclass of offbeat.Algorithm.")
    added = [folder for folder in sys.path if folder not in before]
    if paths := list(filter(None, [os.environ.get("PYTHONPATH"), *added])):
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    return algorithm


def _importable(algorithm: type[Algorithm]) -> type[Algorithm]:
    """Return a script's class as it is imported by name. An unchanged copy of ours is ours."""
    if algorithm.__module__ != "__main__":
        return algorithm
    file, name = Path(inspect.getfile(algorithm)), algorithm.__name__
    ours = Path(pipelines.__file__).with_name(file.name)
    if ours.is_file() and filecmp.cmp(file, ours, shallow=False):
        return getattr(importlib.import_module(f"offbeat.pipelines.{file.stem}"), name)
    return import_algorithm(f"{file}:{name}")


def _job(sweep: Sweep, config: DictConfig) -> float | None:
    """Train one job's run, and return the figure that an optimising sweeper maximises."""
    job = HydraConfig.get()
    try:
        algorithm = presets.algorithm_of(config, job, swept := list(sweep.axes()))
        with slow_imports():
            from offbeat.components.runs.run_names import job_dir
            from offbeat.components.runs.training import train

        shares_folder = "run_dir" not in swept and not OmegaConf.is_interpolation(config, "run_dir")
        if algorithm.run_dir is not None and swept and shares_folder:
            algorithm.run_dir = str(job_dir(algorithm))
        with terminal_output():
            print(result := sweep.run(lambda: train(algorithm)))
        return _objective(result) if is_optimizing(job) else None
    except EXPECTED as error:
        if job.mode == RunMode.RUN:
            print(describe(error), file=sys.stderr)
            sys.exit(1)
        # A sweep goes on to its other jobs, and then shows its first failure, with no traceback.
        which = " ".join(text for text in job.overrides.task if text.split("=")[0] in sweep.axes())
        print(f"Job {job.job.num} failed ({which}). {describe(error)}", file=sys.stderr)
        if isinstance(error, NonFiniteError) and is_optimizing(job):
            return -math.inf
        raise CompactHydraException(
            f"The sweep is incomplete. The first job to fail was {job.job.num} ({which}). "
            f"{describe(error)}"
        ) from None


def _objective(result: "Result") -> float:
    """Return the score, or the return where there is no scale. A diverged run is the worst."""
    if result.episode_return is None:
        raise SettingError("This run has no score to optimise. Set eval.env and eval.episodes.")
    if result.diverged:
        return -math.inf
    return result.episode_return if result.score is None else result.score


def _read_preset_flags(algorithm: type[Algorithm], arguments: list[str]) -> None:
    """Check the choice of a preset, and make the presets in a user's folder known."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--config-dir", "-cd", "--config-path", "-cp", type=Path)
    parser.add_argument("--help", "-h", "--hydra-help", "--version", action="store_true")
    flags, overrides = parser.parse_known_args(arguments)
    chosen = [override for override in overrides if override.startswith("preset=")]
    if flags.config_name and chosen:
        raise SettingError("--config-name and preset= are the same choice. Give one of them.")
    own = presets.register_own_presets(flags.config_dir.expanduser()) if flags.config_dir else []
    names = _preset_names(chosen[-1], [*presets.presets(algorithm), *own]) if chosen else []
    if flags.config_name and not flags.config_dir:
        names = [flags.config_name.removesuffix(".yaml")]
    elif not (names or flags.config_name or flags.help):
        names = [""]
    for name in (name for name in names if name not in own):
        presets.require_preset(algorithm, name)
    presets.register_default_preset(names[0] if names else "quickstart")


def _preset_names(override: str, known: list[str]) -> list[str]:
    """Return the presets that `preset=a`, `preset=a,b` or `preset=glob(a*)` stands for."""
    try:
        parsed = OverridesParser.create().parse_overrides([override])[0]
    except HydraException as error:
        raise SettingError(str(error)) from None
    if isinstance(value := parsed.value(), Glob):
        return value.filter(known)
    return list(parsed.sweep_string_iterator()) if parsed.is_discrete_sweep() else [str(value)]
