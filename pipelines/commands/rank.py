"""Estimate policies' returns from data alone, and say which to choose, if the data can tell."""

import argparse
import json
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from offbeat.components.analysis.markup import Table
from offbeat.pipelines.commands.console import console, slow_imports
from offbeat.pipelines.commands.data_options import USAGE, is_data_option, with_options

MOST_EPISODES = 10_000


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
    counts = [count for count in (arguments.steps, arguments.epochs) if count is not None]
    if min(arguments.episodes, *counts, 1) < 1 or arguments.episodes > MOST_EPISODES:
        parser.error(f"--steps and --epochs are at least 1, and --episodes 1 to {MOST_EPISODES}")
    if not 0 <= arguments.seed < 2**32:
        parser.error("--seed must be from 0 to 2**32 - 1")

    with console():
        with slow_imports():
            from offbeat.components.runs.ranking import RankOptions, rank_policies

        paths = [Path(text) for text in arguments.runs if not is_data_option(text)]
        edit_data = partial(with_options, overrides=list(filter(is_data_option, arguments.runs)))
        options = RankOptions(*(getattr(arguments, spec.name) for spec in fields(RankOptions)))
        outcome = rank_policies(paths, options, edit_data)
        print(json.dumps(outcome) if arguments.json else _describe(outcome))


def _describe(outcome: dict[str, Any]) -> str:
    def describe_leaving(policy: dict[str, Any]) -> str:
        if not policy["leaves"]:
            return "never"
        return f"in {policy['leaves']:.1%} of episodes, after {policy['leaves_after']:.0f} steps"

    def marked_name(policy: dict[str, Any]) -> str:
        marks = {"trained_in_this_model": "may be trained in this model", "diverged": "diverged"}
        return policy["name"] + "".join(f" ({mark})" for key, mark in marks.items() if policy[key])

    rows: list[list[Any]] = [
        [
            marked_name(policy),
            *(policy[key] for key in ("estimate", "low", "high", "imagined")),
            describe_leaving(policy),
        ]
        for policy in outcome["policies"]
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
