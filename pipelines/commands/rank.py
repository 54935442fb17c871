"""Estimate policies' returns from data alone, and say which to choose, if the data can tell."""

import argparse
import json
import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from offbeat.components import (
    ImaginedEvaluation,
    OfflineDataset,
    Ranking,
    load_dataset,
    termination_rule,
)
from offbeat.components.analysis.markup import Table
from offbeat.components.analysis.ranking.termination_checks import doubt_about_episodes
from offbeat.components.envs.tasks import TASKS
from offbeat.components.errors import OffbeatError, SettingError
from offbeat.components.files import sha256
from offbeat.components.progress import progress_bar
from offbeat.components.runs import termination_choice as endings
from offbeat.components.runs.candidates import Candidate, find_candidates
from offbeat.components.runs.judge import fit_judge, load_judge
from offbeat.components.runs.problem import Problem, find_simulator, load_data
from offbeat.components.runs.settings import Data
from offbeat.components.runs.stored_runs import stored_config
from offbeat.components.world.termination import RULES
from offbeat.components.world.world_file import find_world
from offbeat.pipelines.commands.console import console
from offbeat.pipelines.commands.data_options import USAGE, is_data_option, with_options

LONGEST = 1000  # steps of an episode, where neither a task nor --steps says
MOST_EPISODES = 10_000

log = logging.getLogger("offbeat.pipelines")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "runs", nargs="+", help=f"runs, folders of them or policy files; and {USAGE}"
    )
    parser.add_argument("--data", help="a file or a dataset's name; the first run's by default")
    parser.add_argument("--snapshots", action="store_true", help="also runs' earlier policies")
    parser.add_argument("--termination", help="as rollouts.termination; the task's, or learned")
    parser.add_argument("--steps", type=int, help="the most in an episode; the task's by default")
    parser.add_argument("--episodes", type=int, default=20, help="for each member; 20 by default")
    parser.add_argument("--world", type=Path, help="a NEUBAY run's world model, to save fitting")
    parser.add_argument("--epochs", type=int, help="of fitting; about 20,000 batches by default")
    parser.add_argument("--device", default="auto", help="for fitting: auto, cpu, cuda or cuda:N")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_intermixed_args()
    counts = [own for own in (arguments.steps, arguments.epochs) if own is not None]
    if min(arguments.episodes, *counts, 1) < 1 or arguments.episodes > MOST_EPISODES:
        parser.error(f"--steps and --epochs are at least 1, and --episodes 1 to {MOST_EPISODES}")
    if not 0 <= arguments.seed < 2**32:
        parser.error("--seed must be from 0 to 2**32 - 1")

    with console():
        outcome = rank(arguments)
        print(json.dumps(outcome) if arguments.json else _describe(outcome))


def rank(arguments: argparse.Namespace) -> dict[str, Any]:
    paths = [Path(own) for own in arguments.runs if not is_data_option(own)]
    candidates = find_candidates(paths, arguments.snapshots)
    configs = (stored_config(own.run) for own in candidates if own.run)
    config: dict[str, Any] = next(filter(None, configs), {})
    problem = _problem(arguments, candidates, config.get("data"))
    endings.check_choice(arguments.termination, "--termination")
    rule = endings.choose_rule(problem, arguments.termination or _usual_rule(problem, config))

    dataset, seed = problem.dataset, arguments.seed
    path = find_world(
        arguments.world or fit_judge(dataset, seed, arguments.epochs, arguments.device)
    )
    world, threshold = load_judge(path, dataset)
    judge = ImaginedEvaluation(
        world,
        dataset[:],
        threshold,
        step_limit=arguments.steps
        or problem.spaces.step_limit
        or min(problem.longest_episode, LONGEST),
        episodes=arguments.episodes,
        terminates=rule,
        terminal_reward=endings.terminal_reward(problem),
        seed=seed,
    )
    returns = {}
    with progress_bar("Ranking", "policy", len(candidates)) as bar:
        for candidate in candidates:
            returns[candidate.name] = judge(candidate.policy)
            bar.update()

    digest = sha256(path)
    at_home = [own.name for own in candidates if arguments.world and own.may_be_trained_in(digest)]
    doubt = doubt_about_episodes(dataset[:], rule, world)
    diverged = [own.name for own in candidates if own.has_diverged]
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
    arguments: argparse.Namespace, candidates: list[Candidate], own: Data | None
) -> Problem:
    """`own` is the first run's data. Nothing that a stored file names is imported."""
    data = with_options(own, list(filter(is_data_option, arguments.runs)))
    if arguments.data:
        dataset = load_dataset(arguments.data, **data.reading(), warn=False)
    elif own and data.columns == own.columns:
        dataset = _own_data(data)
    else:
        raise SettingError("Name the data with --data.")
    if dataset[:]["next", "terminated"].all():
        raise SettingError("Every row of the data is terminal. Ranking needs longer episodes.")
    for candidate in candidates:
        candidate.check_fits(dataset)
    for note in dict.fromkeys(note for one in candidates for note in one.notes(dataset)):
        log.warning("%s", note)
    named = (data.name, *(getattr(one.policy, "task", None) for one in candidates))
    benchmark = next((name for name in named if name in TASKS), None)
    task, spaces = find_simulator(benchmark, dataset)
    problem = Problem(replace(data, name=task), dataset, task, None, spaces)
    problem.report()
    problem.refuse_open_questions(may_terminate=bool(arguments.termination))
    return problem


def _own_data(data: Data) -> OfflineDataset:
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


def _describe(outcome: dict[str, Any]) -> str:
    def leaving(policy: dict[str, Any]) -> str:
        if not policy["leaves"]:
            return "never"
        return f"in {policy['leaves']:.1%} of episodes, after {policy['leaves_after']:.0f} steps"

    def marked_name(policy: dict[str, Any]) -> str:
        marks = {"trained_in_this_model": "may be trained in this model", "diverged": "diverged"}
        return policy["name"] + "".join(f" ({mark})" for key, mark in marks.items() if policy[key])

    rows: list[list[Any]] = [
        [
            marked_name(own),
            *(own[key] for key in ("estimate", "low", "high", "imagined")),
            leaving(own),
        ]
        for own in outcome["policies"]
    ]
    rows.append(["the logged behaviour", outcome["logged_return"], None, None, None, ""])
    rows.sort(key=lambda row: -row[1])
    table = Table(
        "", "", ["Policy", "Estimate", "Low", "High", "Imagined", "Leaves the data"], rows
    )
    heading = (
        "{episodes:,} imagined episodes of up to {steps:,} steps, in {members} models of {data}"
    )
    return f"{heading.format(**outcome)}\n\n{table.text()}\n{outcome['verdict']}"


if __name__ == "__main__":
    main()
