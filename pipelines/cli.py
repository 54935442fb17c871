"""The `offbeat` command, which hands its arguments to one of the pipelines."""

import argparse
import importlib
import sys
from importlib.metadata import version

from offbeat.pipelines.commands.console import console

COMMANDS = {
    "swdg": "train SWDG, EDAC or SAC-N",
    "neubay": "train NEUBAY",
    "inspect": "describe a dataset, and suggest a method",
    "record": "record a replica of a dataset",
    "evaluate": "score a saved policy, and film it",
    "report": "turn runs into a page and tables",
    "rank": "estimate policies' returns from data alone",
    "export": "write a policy as ONNX or .pt2",
    "diagnose": "draw a world model's error and uncertainty",
}
MODULES = {"swdg": "swdg", "neubay": "neubay", "inspect": "commands.inspect_data"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="offbeat", description="Offline reinforcement learning.")
    parser.add_argument("--version", action="version", version=version("offbeat"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    command = parser.parse_args(sys.argv[1:2]).command

    sys.argv = [f"offbeat {command}", *sys.argv[2:]]
    with console():  # importing PyTorch takes long enough for a Ctrl-C
        pipeline = importlib.import_module(
            f"offbeat.pipelines.{MODULES.get(command, 'commands.' + command)}"
        )
    pipeline.main()
