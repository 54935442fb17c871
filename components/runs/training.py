"""`train`: from an algorithm and its data to a finished run."""

import copy
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torchrl.record.loggers import Logger

from offbeat.components.data import MINARI
from offbeat.components.data.dataset import OfflineDataset, load_dataset
from offbeat.components.data.readers.download import catalogue
from offbeat.components.data.readers.file_lists import is_file_list, is_glob
from offbeat.components.errors import SettingError
from offbeat.components.runs import resuming
from offbeat.components.runs.agent_training import train_agent
from offbeat.components.runs.algorithm import Algorithm
from offbeat.components.runs.data_loading import remember
from offbeat.components.runs.identity import bound_source, present_origin
from offbeat.components.runs.origin import Command
from offbeat.components.runs.problem import Problem
from offbeat.components.runs.result import Result
from offbeat.components.runs.result_file import ResultFile
from offbeat.components.runs.run import Run
from offbeat.components.runs.run_names import default_run_dir, naming_overrides
from offbeat.components.runs.settings import assign
from offbeat.components.runs.stored_runs import stored_scalers
from offbeat.components.training.metrics import check_logger
from offbeat.components.training.random_state import RandomState
from offbeat.components.training.run_folder import RunFolder
from offbeat.components.training.seeds import stream_seed

log = logging.getLogger(__name__)


def train(algorithm: Algorithm, data: Any = None, /, **settings: Any) -> Result:
    """Train an algorithm in a folder of its own, or resume or report the run that is there.

    Args:
        algorithm: such as `SWDG.preset("hopper_medium")`. It is left as it was.
        data: a dataset's name, a path, arrays, a data frame or the result of `load_dataset`; by
            default, what the algorithm's `data` settings name.
        settings: changes to the algorithm's, such as `seed=1` or `train={"updates": 5000}`.
            `updates=` is short for the latter, and `logger=` also takes a TorchRL `Logger`.

    Example:
        >>> from offbeat.pipelines import SWDG
        >>> result = train(SWDG.preset("quickstart"), seed=1)  # doctest: +SKIP
        >>> result.episode_return, result.policy, result.folder  # doctest: +SKIP
    """
    if not isinstance(algorithm, Algorithm):
        raise SettingError(f"train takes an instance of an Algorithm, not {algorithm!r}.")
    algorithm = copy.deepcopy(algorithm)
    logger = settings.pop("logger") if isinstance(settings.get("logger"), Logger) else None
    if "updates" in settings and not hasattr(algorithm, "updates"):
        settings["train.updates"] = settings.pop("updates")
    if "data" in settings and data is None and not _is_data_settings(settings["data"], algorithm):
        data = settings.pop("data")
    assign(algorithm, settings)
    algorithm.check()
    dataset = _take_data(algorithm, data)
    algorithm.origin = present_origin(algorithm)
    with _start(algorithm, dataset) as run:
        return ResultFile(run).if_finished() or train_agent(run, logger)


def _is_data_settings(value: Any, algorithm: Algorithm) -> bool:
    """Return whether `data=` holds settings, such as `{"standardize": False}`, and not arrays."""
    names = vars(algorithm.data).keys()
    return type(value) is type(algorithm.data) or (type(value) is dict and value.keys() <= names)


def _take_data(algorithm: Algorithm, data: Any) -> OfflineDataset | None:
    """Put a name or a path into the settings, and return any other data as a dataset."""
    settings = algorithm.data
    if data is None:
        return None
    settings.path, settings.random_steps = None, 0
    if isinstance(data, str) and (data in catalogue() or data.startswith(MINARI)):
        settings.name = data
    elif is_file_list(data):
        settings.path = list(map(str, data))
    elif isinstance(data, str | os.PathLike):
        if not (Path(data).expanduser().exists() or is_glob(data)):
            load_dataset(data)  # raises, and suggests the nearest name
        settings.path = str(data)
    else:
        if not isinstance(data, OfflineDataset):
            data = load_dataset(data, **settings.reading(), warn=False)
        remember(data)
        return data
    return None


@contextmanager
def _start(algorithm: Algorithm, given: OfflineDataset | None) -> Iterator[Run]:
    """Load the data, find and take the run's folder, and seed the global random streams.

    A run that has begun changes `algorithm` to the settings that it began with.
    """
    check_logger(algorithm.logger)
    inputs = algorithm.input_files() | bound_source(algorithm)
    dataset = algorithm.own_dataset() if given is None else given
    problem = Problem.load(algorithm.data, algorithm.eval.env, dataset)

    named = sorted(naming_overrides(algorithm)) if algorithm.run_dir is None else None
    command = Command.of(algorithm.origin, named)
    if algorithm.run_dir is None:
        data_name = None if given is None else f"{given.source.name}-{given.source.fingerprint[:8]}"
        algorithm.run_dir = str(default_run_dir(algorithm, data_name))
    path = resuming.find_run(
        algorithm, command, resuming.affecting_learning(algorithm, problem) | inputs
    )
    algorithm.run_dir, began = str(path), {}
    if resuming.has_begun(path):
        began = RunFolder(path).settings()
        kept = resuming.keep_settings(algorithm, command, ["data.path", "data.name", *inputs])
        if any(key.startswith("data.") for key in kept):
            problem = Problem.load(algorithm.data, algorithm.eval.env, dataset)
        resuming.keep_unlinked_identity(problem.dataset, began)
        problem = resuming.keep_without_simulator(algorithm, problem, began)

    problem.report()
    may_terminate = algorithm.may_terminate(problem.task)
    if not began:
        problem.refuse_open_questions(may_terminate=may_terminate)
    for question in problem.questions(may_terminate=may_terminate) if began else ():
        log.warning(
            "Warning: %s This run goes on as it began. An answer starts a new one.", question
        )

    torch.compiler.reset()  # earlier runs in this process would use up the limit on recompiling
    hardware = resuming.choose_hardware(algorithm, began.get("precision"))
    with RunFolder(path) as folder:
        bound = resuming.affecting_learning(algorithm, problem) | inputs
        bound |= {"device": hardware.device.type, "precision": hardware.precision}
        may_change = resuming.may_change(algorithm, problem)
        folder.bind(bound, may_change=may_change, command=asdict(command))
        log.info("Run: %s (%s; threads: %d)", folder.path, hardware, torch.get_num_threads())
        scalers = stored_scalers(folder) or problem.scalers(may_terminate=may_terminate)
        RandomState(hardware.device).seed(stream_seed(algorithm.seed, "learning"))
        yield Run(algorithm, folder, hardware, scalers, problem)
