"""Gather finished bandit runs into the paper's table and figure."""

import argparse
from collections import defaultdict
from pathlib import Path

import yaml

from offbeat.components import RunFolder, load_world
from offbeat.components.analysis.bandit import UNSEEN_PAYS, draw_bandit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="the first one's world model is drawn")
    parser.add_argument("--output", type=Path, default=Path("bandit.png"))
    arguments = parser.parse_args()

    runs = defaultdict(list)
    print("| Penalty | Seed |", " | ".join(map(str, UNSEEN_PAYS)), "|")
    print("| --- " * (2 + len(UNSEEN_PAYS)) + "|")
    for path in arguments.runs:
        result = RunFolder(path).result()
        if not result or not result.get("probe"):
            parser.error(f"{path} is not a finished and evaluated bandit run")
        penalty = yaml.safe_load((path / "config.yaml").read_text())["rollouts"]["penalty"]
        runs[f"penalty {penalty:g}"].append(result["probe"])
        returns = " | ".join(f"{value:.3f}" for value in result["probe"].values())
        print(f"| {penalty:g} | {result['seed']} | {returns} |")
    draw_bandit(load_world(arguments.runs[0]), runs, arguments.output)


if __name__ == "__main__":
    main()
