"""How well `offbeat rank` orders policies whose true returns a simulator can tell.

python benchmarks/ranking.py hopper-medium-v2 --data replica.hdf5 --policies POLICY.npz ...
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from offbeat.components import PolicySnapshot, find_task
from offbeat.components.envs.spaces import make_simulator


def true_return(task: str, path: str, episodes: int) -> float:
    """With the mean action, as in the ranking."""
    policy, total = PolicySnapshot.load(path), 0.0
    with make_simulator(find_task(task)) as env:
        for seed in range(episodes):
            (observation, _), done = env.reset(seed=seed), False
            while not done:
                observation, reward, *ends, _ = env.step(policy(observation, None))
                total, done = total + float(reward), any(ends)
    return total / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--policies", nargs="+", required=True)
    parser.add_argument("--true-episodes", type=int, default=20)
    arguments, for_rank = parser.parse_known_args()

    command = [
        sys.executable,
        "-m",
        "offbeat.pipelines.commands.rank",
        *arguments.policies,
        "--json",
    ]
    ranked = json.loads(subprocess.check_output([*command, *for_rank]))
    rows = [
        {"name": Path(own["name"]).stem}
        | {"true": true_return(arguments.task, own["name"], arguments.true_episodes)}
        | {
            key: own[key]
            for key in ("estimate", "imagined", "low", "high", "leaves", "leaves_after")
        }
        for own in ranked["policies"]
    ]
    true, estimate, low, high = (
        np.array([row[key] for row in rows]) for key in ("true", "estimate", "low", "high")
    )
    summary = {
        "data": ranked["data"],
        "logged_return": ranked["logged_return"],
        "rank_correlation": spearmanr(true, estimate).statistic,
        "imagined_correlation": spearmanr(true, [row["imagined"] for row in rows]).statistic,
        "regret": true.max() - true[0],
        "best": true.max(),
        "intervals_hold": int(((low <= true) & (true <= high)).sum()),
        "lower_ends_hold": int((low <= true).sum()),
        "choice": ranked["choice"] and Path(ranked["choice"]).stem,
        "policies": rows,
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
