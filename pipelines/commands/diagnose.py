"""Draw how fitted world models err along logged actions, and how uncertain they are."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from offbeat import components as parts
from offbeat.components.envs.tasks import BANDIT
from offbeat.components.errors import DataError
from offbeat.pipelines.commands.console import console, slow_imports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="NEUBAY runs' folders, or world models")
    parser.add_argument("--data", help="what they were fitted on; the first run's by default")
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
        with slow_imports():
            import torch

            from offbeat.components.analysis.diagnostics import Diagnosis, draw_diagnostics

        settings = _settings_of(arguments.runs[0])
        read_options = settings["data"].reading() if settings else {}
        data = (
            parts.load_dataset(arguments.data, **read_options)
            if arguments.data
            else _data_of(arguments.runs[0])
        )
        replayed = data
        if arguments.replay:
            replayed = parts.load_dataset(arguments.replay, **read_options)
        for key in ("observation", "action"):
            found, needed = (tuple(dataset[:][key].shape[1:]) for dataset in (replayed, data))
            if found != needed:
                raise DataError(f"--replay has {key}s of shape {found}, and --data has {needed}.")
        worlds = [_world_of(run, data) for run in arguments.runs]
        labels = [f"{'with' if world.layer_norm else 'without'} LayerNorm" for world in worlds]
        if len(set(labels)) < len(labels):
            labels = [f"{number}: {label}" for number, label in enumerate(labels, start=1)]
        diagnoses = {}
        for label, world in zip(labels, worlds, strict=True):
            torch.manual_seed(arguments.seed)
            open_loop = parts.replay_open_loop(world, replayed[:], arguments.episodes)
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
        for run, (label, statistics) in zip(arguments.runs, figures.items(), strict=True):
            print(f"\n{run} ({label})")
            for name, value in statistics.items():
                print(f"  {name:<32} {value:.3g}")
        print(f"\nThe figure is in {arguments.output}")


def _settings_of(run: Path) -> dict[str, Any] | None:
    """Return a NEUBAY run's settings, or None for a bare world model."""
    from offbeat.components.runs.stored_runs import stored_config

    if (settings := stored_config(run)) is None:
        return None
    if "world" not in settings or settings["data"].name == BANDIT:
        raise DataError(f"{run} has no model of dynamics. Name a NEUBAY run other than the bandit.")
    return settings


def _data_of(run: Path) -> "parts.OfflineDataset":
    from offbeat.components.runs.data_loading import load_data
    from offbeat.components.world.world_file import find_world

    if settings := _settings_of(run):
        return load_data(settings["data"])
    raise DataError(f"{find_world(run)} is not a run's folder, so name its data with --data.")


def _world_of(run: Path, data: "parts.OfflineDataset") -> "parts.WorldEnsemble":
    """Load a run's world model, with the elites and the uncertainty measure that the run used."""
    settings = _settings_of(run)
    if settings is None:
        return parts.load_world(run, sha256=data.source.fingerprint)
    path, elites = settings["world"]["path"], settings["world"]["elites"]
    world = parts.load_world(path or run, sha256=data.source.fingerprint, elites=elites)
    world.measure = settings["rollouts"]["uncertainty"]
    return world


def _finite(figures: dict[str, dict[str, float]]) -> dict[str, Any]:
    """Replace values that are not finite with None, since JSON has no infinity."""
    return {
        label: {name: value if np.isfinite(value) else None for name, value in statistics.items()}
        for label, statistics in figures.items()
    }


if __name__ == "__main__":
    main()
