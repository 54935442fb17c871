"""What a run adds to its bare updates, at a preset's own intervals.

python benchmarks/overhead.py swdg halfcheetah_medium [key=value ...]

The trainer's own work is timed around real updates. A checkpoint and an evaluation are timed once
and shared out over their intervals, with the evaluation scaled up to episodes of full length.
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch

from offbeat import components as parts
from offbeat import train
from offbeat.components.training.capture import CapturedStepper
from offbeat.pipelines import NEUBAY, SWDG

UPDATES, SKIPPED = 300, 20
BRIEF = {"swdg": [], "neubay": ["world.members=5", "world.elites=5", "world.max_epochs=2"]}


def main() -> None:
    pipeline, preset, *overrides = sys.argv[1:]
    algorithm: Any = {"swdg": SWDG, "neubay": NEUBAY}[pipeline]
    calls: dict[str, list[tuple[float, float, Any]]] = defaultdict(list)

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            start, result = time.perf_counter(), function(*arguments, **options)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            calls[name].append((start, time.perf_counter() - start, result))
            return result

        return call

    watched: dict[str, list[tuple[type, str]]] = {
        "update": [(parts.PhasedStepper, "step"), (CapturedStepper, "step")],
        "rollouts": [(parts.ImaginedBatches, "_imagine")],
        "logging": [(parts.OfflineTrainer, "_report")],
        "checkpoint": [(parts.OfflineTrainer, "_save")],
        "evaluation": [(parts.Evaluation, "__call__")],
    }
    with tempfile.TemporaryDirectory() as folder, ExitStack() as patches:
        for name, places in watched.items():
            for owner, method in places:
                patches.enter_context(
                    mock.patch.object(owner, method, timed(name, getattr(owner, method)))
                )
        brief = [f"train.updates={UPDATES}", "data.random_steps=20000", f"run_dir={folder}"]
        settings = algorithm.preset(preset, *BRIEF[pipeline], *brief, *overrides)
        train(settings)

    steady = calls["update"][SKIPPED:]
    update = sum(seconds for _, seconds, _ in steady[:-1]) / (len(steady) - 1)
    imagining = sum(seconds for start, seconds, _ in calls["rollouts"] if start > steady[0][0])
    _, seconds, metrics = calls["evaluation"][-1]
    longest = parts.Evaluation(settings.data.name).step_limit or metrics["length"]
    shares = {
        "trainer and sampling": (steady[-1][0] - steady[0][0] - imagining) / (len(steady) - 1)
        - update,
        "logging": calls["logging"][-1][1] / settings.log.every,
        "checkpoints": calls["checkpoint"][-1][1] / settings.checkpoint.every,
        "evaluation": seconds * longest / metrics["length"] / settings.eval.every,
    }
    print(f"{pipeline} {preset}: an update takes {1000 * update:.3g} ms")
    for name, share in (shares | {"in all": sum(shares.values())}).items():
        print(f"  {name}: {share / update:.2%}")


if __name__ == "__main__":
    main()
