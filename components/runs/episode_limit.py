"""Choose the logged histories that imagined episodes go on from, and how long those may last."""

import logging
from typing import Any

from tensordict import TensorDictBase

from offbeat.components.data.episodes import history_ends, steps_since
from offbeat.components.errors import SettingError
from offbeat.components.runs.problem import Problem
from offbeat.components.runs.run import Run
from offbeat.components.world.histories import MIN_ESTIMATE

ROLLOUTS_FILE = "rollouts.json"

log = logging.getLogger(__name__)


def logged_step_limit(problem: Problem, most: int, setting: str) -> int:
    """Return the simulator's step limit, or else the length of the data's episodes up to `most`.

    Args:
        setting: what the user is asked to give if the data does not say.
    """
    if problem.spaces.step_limit:
        return problem.spaces.step_limit
    histories = problem.histories
    if histories.episode_length is None:
        raise SettingError(
            f"{histories.describe()} So nothing says how long an imagined episode should last. "
            f"Give the steps of a real one, as in {setting}."
        )
    limit = min(histories.episode_length, most)
    if not histories.are_whole:
        log.warning(
            "Imagined episodes last up to %s steps, an estimate from the flags and the longest "
            "run of rows. If you know the real length, give it, as in %s.",
            f"{limit:,}",
            setting,
        )
    return limit


def histories_and_limit(
    run: Run, step_limit: int | None, horizon: int | None
) -> tuple[TensorDictBase, int]:
    """Return a run's transitions in the order of their episodes, and an episode's step limit.

    A run keeps the limit that it began with, even if its simulator has since come or gone.

    Args:
        step_limit, horizon: the settings of those names, which may be None.
    """
    problem, folder = run.problem, run.folder
    logged, histories = problem.dataset[:], problem.histories
    tape_steps = max(1, run.algorithm.train.batch_size - 1)

    if folder.has_trained and not (folder.path / ROLLOUTS_FILE).exists():
        # A run from before 0.4 took the rows in the order of the file, and resumes that way.
        longest = int(steps_since(history_ends(logged).roll(1)).max()) + 1
        limit = step_limit or problem.spaces.step_limit or min(longest, tape_steps)
        if histories.were_shuffled:
            log.warning(
                "Warning: the rows are shuffled, and this run goes on as it began, with imagined "
                "episodes of up to %d steps. A new run would look for the real episodes.",
                limit,
            )
        return logged, limit

    def choose() -> dict[str, Any]:
        if step_limit:
            return {"step_limit": step_limit}
        if horizon and not (problem.spaces.step_limit or histories.episode_length):
            return {"step_limit": MIN_ESTIMATE + horizon}  # every real prefix is shorter than that
        return {"step_limit": logged_step_limit(problem, tape_steps, "rollouts.step_limit=200")}

    if histories.were_shuffled and (step_limit or histories.episode_length):
        log.warning(histories.describe())
    return histories.in_order(logged), folder.remember(ROLLOUTS_FILE, choose)["step_limit"]
