"""Describe a dataset before training on it, and suggest which method to try first."""

import argparse
import json
import math
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offbeat.components.data.log import format_rows
from offbeat.components.errors import DataError, MissingColumnError
from offbeat.components.runs.sections import Data
from offbeat.components.runs.user_code import import_simulator
from offbeat.pipelines.commands.console import console, slow_imports
from offbeat.pipelines.commands.data_options import USAGE, with_options

if TYPE_CHECKING:
    from offbeat.components import OfflineDataset

NO_REWARD = (
    "There is no reward, which training needs. Name its column with data.columns.reward=NAME, or "
    'give a formula, such as data.reward="-abs(next_temperature - 60)".'
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "source", help="a file, a folder, a quoted glob, a dataset's name, or minari:ID"
    )
    parser.add_argument("options", nargs="*", help=f"{USAGE}, as in training")
    parser.add_argument("--task", help="the dataset name or simulator that the data belongs to")
    parser.add_argument(
        "--reference",
        nargs=2,
        type=float,
        metavar=("POOR", "GOOD"),
        help="the returns that score 0 and 100; the task's by default",
    )
    parser.add_argument("--output", type=Path, help="SOURCE-inspect.png by default; .svg, .pdf")
    parser.add_argument("--json", action="store_true", help="print JSON; draw only with --output")
    arguments = parser.parse_intermixed_args()
    if arguments.output and arguments.output.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error("--output must end in .png, .svg or .pdf")
    if (
        arguments.reference
        and not -math.inf < arguments.reference[0] < arguments.reference[1] < math.inf
    ):
        parser.error("--reference takes a poor return, and then a higher one")

    with console():
        with slow_imports():
            from offbeat.components import find_task, profile_dataset
            from offbeat.components.analysis.profile.figure import draw_profile
            from offbeat.components.runs.problem import Problem, find_simulator

        data = with_options(None, arguments.options)
        dataset, has_reward = _load(arguments.source, data, arguments.options)
        task, spaces = find_simulator(arguments.task and import_simulator(arguments.task), dataset)
        reference = arguments.reference or (find_task(task).reference if task else None)
        profile = profile_dataset(dataset, reference, spaces, has_reward=has_reward)
        if has_reward:
            profile["questions"] = Problem(data, dataset, task, None, spaces).questions()
        else:
            profile["questions"] = [*profile["questions"], NO_REWARD]
        print(json.dumps(profile) if arguments.json else "\n".join(_describe(profile)))
        if arguments.output or not arguments.json:
            output = arguments.output or Path(f"{Path(dataset.source.name).stem}-inspect.png")
            draw_profile(dataset, profile, output.expanduser())
            if not arguments.json:
                print(f"\nThe figure is in {output}")


def _load(source: str, data: Data, options: list[str]) -> tuple["OfflineDataset", bool]:
    """Return the dataset and whether it has rewards, or stop with a list of its columns."""
    from offbeat.components import load_dataset

    try:
        return load_dataset(source, **data.reading(), warn=False), True
    except MissingColumnError as error:
        if error.role == "reward" and data.reward is None:
            return _load(source, replace(data, reward="0"), options)[0], False
        raise DataError("\n".join([str(error), *_survey(source, options)])) from None


def _survey(source: str, options: list[str]) -> Iterator[str]:
    from offbeat.components.analysis.profile.survey import suggest_settings, survey

    try:
        columns = survey(source)
    except DataError as error:
        yield f"Besides, {error}"
        return
    width = max(len(column.name) for column in columns) + 2
    yield f"\n{'Column':<{width}}{'Guess':<14}What it holds"
    yield from (f"{x.name:<{width}}{x.role or '-':<14}{x.content}" for x in columns)
    yield "\nThe roles are guesses. Correct them, and above all which columns are actions, and run:"
    command = shlex.join(["offbeat", "inspect", source, *options])
    yield " ".join([command, *suggest_settings(columns, options)])


def _describe(profile: dict[str, Any]) -> Iterator[str]:
    rows, episodes, quality, coverage = (
        profile[key] for key in ("rows", "episodes", "quality", "coverage")
    )
    dropped = ", ".join(f"{count:,} dropped ({why})" for why, count in rows["dropped"].items())
    action_coverage = coverage["actions"]
    facts = {
        "Rows": f"{rows['read']:,} read, {rows['kept']:,} kept, {dropped or 'none dropped'}",
        "Episodes": "{count:,}: {terminated:,} terminated, {truncated:,} cut off".format(
            **episodes
        ),
        **{
            key.title(): ", ".join(f"{name} {value:.5g}" for name, value in profile[key].items())
            for key in ("returns", "lengths")
            if profile[key]
        },
        "Jumps": _describe_rows(profile["jumps"], "observations change suspiciously much"),
        "Breaks": _describe_rows(profile["breaks"], "the next row is not the stored successor"),
        "Constant": ", ".join(profile["constant_columns"]) or "none",
        "Quality": _describe_quality(quality) if quality else "unknown without a reward",
        "Coverage": ("unmeasured" if action_coverage is None else f"{action_coverage:.2f}")
        + " of uniform actions in a given state; observations spread in "
        f"{coverage['state_dimensions']:.1f} of {len(profile['observations'])} directions",
    }
    yield profile["source"]["description"] + "\n"
    yield from (f"{label:<10}{text}" for label, text in facts.items())
    yield from (f"{'Note':<10}{note}" for note in profile["notes"])
    yield from (f"{'Question':<10}{question}" for question in profile["questions"])
    yield ""
    columns = [*profile["observations"], *profile["actions"], profile["reward"]]
    yield from _column_table(list(filter(None, columns)))
    yield "\nTry `offbeat {method}` first: {reason}.".format(**profile["suggestion"])
    yield textwrap.fill(profile["suggestion"]["basis"], 100)


def _describe_quality(quality: dict[str, Any]) -> str:
    score = quality["score"]
    return (
        f"{'no score without --reference' if score is None else f'score {score:.1f}'}; a typical "
        f"row's episode returns {quality['typical_return']:.5g}, and the best tenth "
        f"{quality['best_tenth_return']:.5g}"
    )


def _describe_rows(found: dict[str, Any], what: str) -> str:
    return (
        f"{what} after {format_rows(found['rows'], found['count'])}" if found["count"] else "none"
    )


def _column_table(columns: list[dict[str, Any]]) -> Iterator[str]:
    width = max(len(column["name"]) for column in columns)
    statistics, shares = ("min", "max", "mean", "std"), ("at_low", "at_high")
    yield " " * width + "".join(f"{key.replace('_', ' '):>12}" for key in (*statistics, *shares))
    for column in columns:
        cells = [f"{column[key]:>12.5g}" for key in statistics]
        cells += [f"{column[key]:>12.1%}" for key in shares if key in column]
        yield column["name"].ljust(width) + "".join(cells)


if __name__ == "__main__":
    main()
