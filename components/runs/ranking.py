"""Ranking stored policies on a dataset, in a world ensemble that none of them was trained in."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from offbeat.components.analysis.ranking.imagined_returns import ImaginedEvaluation
from offbeat.components.analysis.ranking.termination_checks import doubt_about_episodes
from offbeat.components.analysis.ranking.verdict import Ranking
from offbeat.components.data.dataset import OfflineDataset, load_dataset
from offbeat.components.envs.tasks import TASKS
from offbeat.components.errors import OffbeatError, SettingError
from offbeat.components.files import sha256
from offbeat.components.progress import progress_bar
from offbeat.components.runs import termination_choice
from offbeat.components.runs.candidates import Candidate, find_candidates
from offbeat.components.runs.data_loading import load_data
from offbeat.components.runs.episode_limit import logged_step_limit
from offbeat.components.runs.judge import fit_judge, load_judge
from offbeat.components.runs.problem import Problem, find_simulator
from offbeat.components.runs.sections import Data
from offbeat.components.runs.stored_runs import stored_config
from offbeat.components.world.termination import RULES, termination_rule
from offbeat.components.world.world_file import find_world

LONGEST = 1000  # steps of an episode, where neither a task nor the user says
FRAGMENTS = (
    "the rows do not form whole episodes, so the logged return is only an estimate from the mean "
    "reward. The order still holds, for episodes that start at any logged step."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RankOptions:
    """The options of `offbeat rank`, which docs/ranking.md explains."""

    data: str | None = None
    snapshots: bool = False
    termination: str | None = None
    steps: int | None = None
    episodes: int = 20
    world: Path | None = None
    epochs: int | None = None
    device: str = "auto"
    seed: int = 0


def rank_policies(
    paths: Sequence[Path], options: RankOptions, edit_data: Callable[[Data | None], Data]
) -> dict[str, Any]:
    """Return what `offbeat rank --json` prints.

    Args:
        paths: runs, folders of runs, or policy files.
        edit_data: gives the data's settings, from the first run's if there is candidate.
    """
    candidates = find_candidates(paths, options.snapshots)
    configs = (stored_config(candidate.run) for candidate in candidates if candidate.run)
    config: dict[str, Any] = next(filter(None, configs), {})
    problem = _problem(options, candidates, config.get("data"), edit_data(config.get("data")))
    termination_choice.check_choice(options.termination, "--termination")
    rule = termination_choice.choose_rule(
        problem, options.termination or _usual_rule(problem, config)
    )

    dataset, histories, seed = problem.dataset, problem.histories, options.seed
    logged = histories.in_order(dataset[:])
    step_limit = options.steps or logged_step_limit(problem, LONGEST, "--steps 200")
    if histories.were_shuffled:
        log.warning(histories.describe())
    path = find_world(options.world or fit_judge(dataset, seed, options.epochs, options.device))
    world, threshold = load_judge(path, dataset, cache=options.world is None)
    judge = ImaginedEvaluation(
        world,
        logged,
        threshold,
        step_limit=step_limit,
        whole_episodes=histories.are_whole,
        episodes=options.episodes,
        terminates=rule,
        terminal_reward=termination_choice.terminal_reward(problem),
        seed=seed,
    )
    returns = {}
    with progress_bar("Ranking", "policy", len(candidates)) as bar:
        for candidate in candidates:
            returns[candidate.name] = judge(candidate.policy)
            bar.update()

    digest = sha256(path)
    at_home = [
        candidate.name
        for candidate in candidates
        if options.world and candidate.may_be_trained_in(digest)
    ]
    doubt = doubt_about_episodes(logged, rule, world) if histories.are_whole else FRAGMENTS
    diverged = [candidate.name for candidate in candidates if candidate.has_diverged]
    ranking = Ranking.of(returns, judge.logged_return, at_home, doubt, diverged)
    return {
        "data": str(dataset.source),
        "members": world.count,
        "episodes": judge.count,
        "steps": judge.longest,
        "logged_return": judge.logged_return,
        "policies": [
            {"name": name, "low": returns[name].low, "high": returns[name].high}
            | asdict(returns[name])
            | {"trained_in_this_model": name in at_home, "diverged": name in diverged}
            for name in ranking.order
        ],
    } | {key: getattr(ranking, key) for key in ("choice", "rivals", "verdict")}


def _problem(
    options: RankOptions, candidates: list[Candidate], stored: Data | None, data: Data
) -> Problem:
    """Load the data, which is the first run's (`stored`) by default. Nothing stored is imported."""
    if options.data:
        dataset = load_dataset(options.data, **data.reading(), warn=False)
    elif stored and data.columns == stored.columns:
        dataset = _stored_data(data)
    else:
        raise SettingError("Name the data with --data.")
    if dataset[:]["next", "terminated"].all():
        raise SettingError("Every row of the data is terminal. Ranking needs longer episodes.")
    for candidate in candidates:
        candidate.check_fits(dataset)
    for note in dict.fromkeys(
        note for candidate in candidates for note in candidate.notes(dataset)
    ):
        log.warning("%s", note)
    named = (data.name, *(getattr(candidate.policy, "task", None) for candidate in candidates))
    benchmark = next((name for name in named if name in TASKS), None)
    task, spaces = find_simulator(benchmark, dataset)
    problem = Problem(replace(data, name=task), dataset, task, None, spaces)
    problem.report()
    problem.refuse_open_questions(may_terminate=bool(options.termination))
    return problem


def _stored_data(data: Data) -> OfflineDataset:
    try:
        return load_data(data)
    except (OffbeatError, OSError) as error:
        raise SettingError(
            f"The first run's data cannot be read, so name it with --data. {error}"
        ) from None


def _usual_rule(problem: Problem, config: dict[str, Any]) -> str | None:
    if (stored := config.get("rollouts", {}).get("termination")) in RULES:
        return str(stored)
    has_rule = problem.task and termination_rule(problem.task)
    if has_rule or not problem.dataset[:]["next", "terminated"].any():
        return None
    log.info("Learning when episodes terminate. If you know the rule, give --termination.")
    return "learned"
