"""From the data settings to what is to be learned: the data, its simulator, limits and units."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from offbeat.components.analysis.jumps import describe_jumps
from offbeat.components.data import MINARI
from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.data.log import format_items
from offbeat.components.data.rewards import why_rewards_cannot_rank
from offbeat.components.envs.data_fit import check_data_fits, describe_actions_outside
from offbeat.components.envs.spaces import (
    Spaces,
    logged_levels,
    logged_spaces,
    shaped_like,
    spaces_of,
)
from offbeat.components.envs.tasks import TASKS, find_task
from offbeat.components.errors import DataError, SettingError
from offbeat.components.policies.input_shapes import describe_shape
from offbeat.components.policies.scalers import Scalers
from offbeat.components.runs.data_loading import load_data
from offbeat.components.runs.sections import Data
from offbeat.components.runs.user_code import import_simulator
from offbeat.components.world.histories import Histories

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Problem:
    """A dataset with the simulator, the limits and the units that a run's settings give it."""

    data: Data
    dataset: OfflineDataset
    task: str | None  # gives the limits and the termination rule
    scored_on: str | None
    spaces: Spaces
    simulator_fault: str | None = None  # why the simulator that the data names is not used

    @classmethod
    def load(cls, data: Data, eval_env: str | None, dataset: OfflineDataset | None = None) -> Self:
        scored_on = eval_env and import_simulator(eval_env)
        data = replace(data, name=data.name and import_simulator(data.name))
        for name in filter(None, (scored_on, data.name)):
            if not name.startswith(MINARI):  # which may be yet to download
                spaces_of(find_task(name), for_scoring=True)  # fails early
        dataset = load_data(data) if dataset is None else dataset
        task, spaces, fault = _find_simulator_or_fault(data.name, dataset)
        if scored_on:
            check_data_fits(dataset, scored_on, _scoring_spaces(scored_on, dataset))
        return cls(data, dataset, task, scored_on or task, _limited(spaces, data, dataset), fault)

    @property
    def is_benchmark(self) -> bool:
        return self.task in TASKS

    @cached_property
    def histories(self) -> Histories:
        """The order and the length of the logged episodes, even if their rows are shuffled."""
        return Histories.of(self.dataset[:])

    @property
    def longest_episode(self) -> int | None:
        return self.histories.episode_length

    @property
    def labels(self) -> dict[str, Any]:
        """The labels that a policy trained on it carries in its file."""
        return {
            "task": self.scored_on,
            "trained_on": str(self.dataset.source),
            "observation_names": self.dataset.observation_names,
            "action_names": self.dataset.action_names,
            "observation_shape": self.dataset.observation_shape,
            "action_shape": self.dataset.action_shape,
        }

    def scalers(self, *, may_terminate: bool = False) -> Scalers:
        """Fit the scalers. `may_terminate` says that episodes can, even if no logged one did."""
        data, spaces, logged = self.data, self.spaces, self.dataset[:]
        limits = (spaces.action_low, spaces.action_high)
        scalers = Scalers(spaces.observation_size, *limits, self._whole, self._levels)
        if data.standardize:
            # Any outlier that is still in the data was confirmed, or comes from a simulator.
            scalers.standardize(logged["observation"], keep_outliers=True)
        if data.rewards:
            may_terminate = may_terminate or bool(logged["next", "terminated"].any())
            center = data.rewards == "standardize" or not may_terminate
            scalers.scale_rewards(logged["next", "reward"], center=center)
        scalers.reward_mean -= (data.reward_shift or 0) * scalers.reward_scale
        return scalers

    def questions(self, *, may_terminate: bool = False) -> list[str]:
        """Return what would make a policy wrong, each with the setting that answers it."""
        dataset, data = self.dataset, self.data
        if dataset.source.kind in ("d4rl", "neorl", "neorl2", "validation"):
            return []
        questions = [] if data.random_steps and not data.path else list(dataset.questions)
        if not questions and not self.is_benchmark:
            logged = dataset[:]
            if data.rewards == "standardize" or data.reward_shift:  # a constant may become 0
                logged = self.scalers(may_terminate=may_terminate)(logged)
            if why := why_rewards_cannot_rank(logged, may_terminate):
                questions.append(
                    f"The rewards cannot tell one policy from another: {why}, among the rows that "
                    f"are learned from. Check column '{dataset.reward_name}'. If what counts is "
                    "how an episode ends, set data.last_rows=terminated or add a column "
                    "'terminated'."
                )
        for name in dict.fromkeys(filter(None, (self.task, self.scored_on))):
            spaces = _limited(_scoring_spaces(name, dataset), data, dataset)
            questions += describe_actions_outside(dataset, name, spaces)
        return questions

    def refuse_open_questions(self, *, may_terminate: bool = False) -> None:
        if questions := self.questions(may_terminate=may_terminate):
            source = self.dataset.source
            raise DataError(f"{source.path or source.name}: " + "\n".join(questions))

    def report(self) -> None:
        """Log what was loaded, and whatever looks odd in it."""
        dataset = self.dataset
        dropped = "".join(
            f"; {rows:,} rows dropped ({why})" for why, rows in dataset.dropped.items()
        )
        log.info("Data: %s, %s transitions%s", dataset.source, f"{len(dataset):,}", dropped)
        if dataset.observation_names and dataset.action_names:
            actions = [
                f"{name} ({self._describe_action(place)})"
                for place, name in enumerate(dataset.action_names)
            ]
            log.info("Observations: %s", ", ".join(dataset.observation_names))
            log.info("Actions: %s", ", ".join(actions))
        if isinstance(dataset.observation_shape, dict):
            log.info(
                "An observation is %s. As a vector, from a simulator too, it must have that order.",
                describe_shape(dataset.observation_shape),
            )
        for note in [*dataset.notes, *([] if self.task else describe_jumps(dataset))]:
            log.warning(note)

    def _describe_action(self, place: int) -> str:
        if levels := self._levels[place]:
            return "only " + format_items([f"{level:g}" for level in levels])
        limits = f"{self.spaces.action_low[place]:g} to {self.spaces.action_high[place]:g}"
        return f"{limits}, whole" if self._whole[place] else limits

    @property
    def _keeps_to_logged_values(self) -> bool:
        """A simulator says whether its actions are continuous, whatever the log holds."""
        if self.data.whole_actions is not None:
            return self.data.whole_actions
        return self.task is None or self.spaces.has_discrete_actions

    @cached_property
    def _whole(self) -> list[bool]:
        """For each action, whether it was only ever logged as a whole number."""
        columns, applies = self.dataset[:]["action"].T, self._keeps_to_logged_values
        return [applies and bool((column == column.round()).all()) for column in columns]

    @cached_property
    def _levels(self) -> list[list[float] | None]:
        """For each action, the few values that it was logged at, if there are only a few."""
        columns, applies = self.dataset[:]["action"].T, self._keeps_to_logged_values
        return [logged_levels(column.numpy()) if applies else None for column in columns]


def find_simulator(name: str | None, dataset: OfflineDataset) -> tuple[str | None, Spaces]:
    """Return the named task, or else the one that the data names, and its spaces."""
    return _find_simulator_or_fault(name, dataset)[:2]


def _find_simulator_or_fault(
    name: str | None, dataset: OfflineDataset
) -> tuple[str | None, Spaces, str | None]:
    """Also return why the data's own simulator is passed over, if it is broken or differs."""
    task = name or dataset.source.task
    if task is None:
        return None, logged_spaces(dataset[:]), None
    try:
        if task == dataset.source.task and task.startswith(MINARI):
            from offbeat.components.envs.minari_tasks import try_own_simulator  # it needs an extra

            try_own_simulator(task.removeprefix(MINARI), dataset[:1]["action"][0].numpy().copy())
        spaces = spaces_of(shaped_like(find_task(task), dataset.observation_shape))
    except SettingError as error:
        if task != dataset.source.task or task in TASKS:
            raise
        log.warning("%s Training goes on without this simulator.", error)
        return None, logged_spaces(dataset[:]), str(error)
    check_data_fits(dataset, task, spaces)
    return task, spaces, None


def _scoring_spaces(name: str, dataset: OfflineDataset) -> Spaces:
    """Return a simulator's spaces, once they are flattened like the data."""
    task = shaped_like(find_task(name), dataset.observation_shape)
    return spaces_of(task, for_scoring=True, names=dataset.observation_names)


def _limited(spaces: Spaces, data: Data, dataset: OfflineDataset) -> Spaces:
    """Apply the action limits that the settings give, which must hold the logged actions."""
    limits: dict[str, Any] = {}
    for key, sign in (("action_low", -1), ("action_high", 1)):
        if (given := getattr(data, key)) is None:
            continue
        try:
            limit = np.broadcast_to(np.asarray_chkfinite(given, np.float32), spaces.action_size)
        except (ValueError, TypeError):
            raise SettingError(
                f"data.{key} must be a number or a list of {spaces.action_size}, not {given}."
            ) from None
        logged = getattr(logged_spaces(dataset[:]), key)
        if (sign * logged > sign * limit).any():
            reached = ", ".join(f"{value:g}" for value in logged)
            raise SettingError(f"data.{key} is {given}, but the logged actions reach {reached}.")
        limits[key] = limit.copy()
    return replace(spaces, **limits)
