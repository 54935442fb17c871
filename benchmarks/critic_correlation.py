"""How alike the critics' updates are, at the end of SWDG runs (the paper's Proposition 4.9).

python benchmarks/critic_correlation.py runs/swdg/halfcheetah_medium*/seed*

Independent networks share no coordinates, so an update is measured by how far it moves Q at some
logged actions. Training goes on from the last checkpoint, in memory: once with the run's window,
and once with every critic active, which also takes each minimum over all of them.

Only updates that both critics made count. As we read its proof, the paper's C counts the others as
0, which multiplies these figures by m(m − 1) / N(N − 1) whatever the critics learn. `inseparable`
is the mean over those pairs alone that enter and leave the window together.

Run it where the runs were started, for their `data.path`.
"""

import argparse
import json
import shutil
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from tensordict import TensorDictBase
from torch import Tensor

from offbeat.components import Batches, Hardware
from offbeat.components.runs.problem import Problem
from offbeat.components.runs.settings import assign
from offbeat.components.runs.stored_runs import read_config
from offbeat.components.training.checkpoints import Checkpoints
from offbeat.pipelines import SWDG

SETTLING = 200  # updates left out, in which Adam's momentum and the targets get used to the window


def mean_correlation(moves: Tensor, active: Tensor, inseparable: bool = False) -> float | None:
    """Pearson's r over the updates that two critics shared, averaged over rows and then pairs.

    `moves` is [updates, critics, rows], and `active` [updates, critics]. A pair weighs as much as
    the number of updates that it shared. With no such pair, there is no figure.
    """
    total, weight = 0.0, 0
    for pair in map(list, combinations(range(active.shape[1]), 2)):
        shared = moves[:, pair][active[:, pair].all(1)]
        if len(shared) > 2 and (not inseparable or torch.equal(*active[:, pair].T)):
            first, second = (shared - shared.mean(0)).unbind(1)
            total += len(shared) * torch.cosine_similarity(first, second, dim=0).mean().item()
            weight += len(shared)
    return round(total / weight, 3) if weight else None


def train_on(
    run: Path, settings: SWDG, logged: TensorDictBase, updates: int
) -> tuple[Tensor, Tensor]:
    """The moves of Q and the active critics, as `mean_correlation` takes them."""
    torch.manual_seed(0)
    batches = Batches(logged, settings.train.batch_size)
    probe = batches.sample()
    observation, action = probe["observation"], probe["action"]
    hardware = Hardware.choose("cpu", "fp32", compile=False)  # bfloat16 would round a move away
    _, stepper = settings.make_learner(observation.shape[1], action.shape[1], hardware)
    with TemporaryDirectory() as folder:  # restoring tidies up, and the run may still be saving
        copy = shutil.copytree(run / "checkpoints", Path(folder, "checkpoints"))
        if not Checkpoints(copy, {"optimization_stepper": stepper}).restore():
            raise SystemExit(f"{run} has no checkpoint.")
    for _ in range(SETTLING):
        stepper.update(batches.sample())
    critics, everyone = stepper.loss.qvalue_network, torch.arange(settings.critics.count)

    @torch.no_grad()
    def values() -> Tensor:
        return critics.ensemble(observation, action, everyone)

    seen, active = [values()], []
    for _ in range(updates):
        active.append(torch.isin(everyone, critics.window.active))
        stepper.update(batches.sample())
        seen.append(values())
    return torch.stack(seen).diff(dim=0), torch.stack(active)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--updates", type=int, default=300)
    arguments = parser.parse_args()
    for run in arguments.runs:
        assign(settings := SWDG(), read_config(run) or {})
        problem = Problem.load(settings.data, None)
        logged = settings.spanning(problem.scalers()(problem.dataset[:]))
        together = replace(settings, window=replace(settings.window, rate=1.0))
        own = everyone = train_on(run, settings, logged, arguments.updates)
        if together != settings:
            everyone = train_on(run, together, logged, arguments.updates)
        figures = {
            "as_trained": mean_correlation(*own),
            "inseparable": mean_correlation(*own, inseparable=True),
            "all_active": mean_correlation(*everyone),
        }
        print(json.dumps({"run": str(run)} | figures), flush=True)


if __name__ == "__main__":
    main()
