"""The `offbeat` command, which hands its arguments to an algorithm or a subcommand."""

import argparse
import importlib
import sys
from functools import partial
from importlib.metadata import version

import offbeat
from offbeat import pipelines
from offbeat.pipelines.commands.console import console, slow_imports

# Each command's purpose, and its algorithms in `offbeat.pipelines`.
ALGORITHMS = {
    "swdg": ("train SWDG, EDAC or SAC-N", ["SWDG"]),
    "neubay": ("train NEUBAY", ["NEUBAY", "Bandit"]),
}
COMMANDS = {name: purpose for name, (purpose, _) in ALGORITHMS.items()} | {
    "train": "train an algorithm of your own",
    "inspect": "describe a dataset, and suggest a method",
    "record": "record a replica of a dataset",
    "evaluate": "score a saved policy, and film it",
    "report": "turn runs into a page and tables",
    "rank": "estimate policies' returns from data alone",
    "export": "write a policy as ONNX or .pt2",
    "diagnose": "draw a world model's error and uncertainty",
}
MODULES = {"inspect": "inspect_data"}  # a script called inspect.py would hide Python's own


def main() -> None:
    parser = argparse.ArgumentParser(prog="offbeat", description="Offline reinforcement learning.")
    parser.add_argument("--version", action="version", version=version("offbeat"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    command = parser.parse_args(sys.argv[1:2]).command

    sys.argv = [f"offbeat {command}", *sys.argv[2:]]
    with console(), slow_imports():  # which may take long enough for a Ctrl-C
        if command in ALGORITHMS:
            algorithms = [getattr(pipelines, name) for name in ALGORITHMS[command][1]]
            run = partial(offbeat.command_line, *algorithms)
        else:
            module = MODULES.get(command, command)
            run = importlib.import_module(f"offbeat.pipelines.commands.{module}").main
    run()


if __name__ == "__main__":
    main()
