"""Draw how fitted world models err along logged actions, and how uncertain they are."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from offbeat.components import load_dataset, load_world, replay_open_loop
from offbeat.components.analysis.diagnostics import Diagnosis, draw_diagnostics
from offbeat.components.errors import DataError
from offbeat.pipelines.console import console


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="NEUBAY runs' folders, or world models")
    parser.add_argument(
        "--data", required=True, help="the file or dataset name they were fitted on"
    )
    parser.add_argument("--replay", help="the data whose actions are replayed; --data by default")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--output", type=Path, default=Path("diagnostics.png"), help=".png, .svg or .pdf"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    arguments = parser.parse_args()
    if arguments.output.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error("--output must end in .png, .svg or .pdf")
    if arguments.episodes < 1 or not 0 <= arguments.seed < 2**32:
        parser.error("--episodes must be at least 1, and --seed from 0 to 2**32 - 1")

    with console():
        data = load_dataset(arguments.data)
        replayed = load_dataset(arguments.replay) if arguments.replay else data
        for key in ("observation", "action"):
            found, needed = (tuple(own[:][key].shape[1:]) for own in (replayed, data))
            if found != needed:
                raise DataError(f"--replay has {key}s of shape {found}, and --data has {needed}.")
        worlds = [load_world(run, sha256=data.source.sha256) for run in arguments.runs]
        labels = [f"{'with' if world.layer_norm else 'without'} LayerNorm" for world in worlds]
        if len(set(labels)) < len(labels):
            labels = [f"{number}: {label}" for number, label in enumerate(labels, start=1)]
        diagnoses = {}
        for label, world in zip(labels, worlds, strict=True):
            torch.manual_seed(arguments.seed)
            open_loop = replay_open_loop(world, replayed[:], arguments.episodes)
            diagnoses[label] = Diagnosis(
                open_loop, world.uncertainty(data[:], progress=True).numpy()
            )
        title = f"Fitted on {data.source}\nReplaying {replayed.source}"
        draw_diagnostics(diagnoses, arguments.output, title)

        figures = {label: diagnosis.figures() for label, diagnosis in diagnoses.items()}
        if arguments.json:
            sources = {"data": str(data.source), "replay": str(replayed.source)}
            print(json.dumps(sources | {"models": _finite(figures)}))
            return
        print(title)
        for run, (label, own) in zip(arguments.runs, figures.items(), strict=True):
            print(f"\n{run} ({label})")
            for name, value in own.items():
                print(f"  {name:<32} {value:.3g}")
        print(f"\nThe figure is in {arguments.output}")


def _finite(figures: dict[str, dict[str, float]]) -> dict[str, Any]:
    """JSON has no infinity, so an overflow becomes null."""
    return {
        label: {name: value if np.isfinite(value) else None for name, value in own.items()}
        for label, own in figures.items()
    }


if __name__ == "__main__":
    main()
