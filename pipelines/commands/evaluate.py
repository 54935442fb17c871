"""Score a saved policy in its simulator. By default this repeats the run's last evaluation."""

import argparse
import json
from pathlib import Path

from offbeat.components.errors import SettingError
from offbeat.components.runs.user_code import import_simulator
from offbeat.pipelines.commands.console import console, slow_imports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run's folder, or a policy file")
    parser.add_argument("--episodes", type=int, help="the run's number by default, or else 10")
    parser.add_argument("--seed", type=int, help="the run's evaluation seed by default, or else 0")
    parser.add_argument(
        "--task", help="a dataset name, a Gymnasium id or FILE.py:ID; the run's by default"
    )
    parser.add_argument("--video", type=Path, help="film the first episode: FILE.mp4 or FILE.gif")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    if arguments.seed is not None and not 0 <= arguments.seed < 2**32:
        parser.error("--seed must be from 0 to 2**32 - 1")

    with console():
        with slow_imports():
            from offbeat.components import Evaluation, RunFolder, find_task
            from offbeat.components.runs.stored_runs import open_policy

        policy = open_policy(arguments.run)
        task = import_simulator(arguments.task) if arguments.task else policy.task
        if task is None:
            raise SettingError(f"{arguments.run} names no task. Give one with --task.")
        result = RunFolder(arguments.run).result() or {}
        defaults = result.get("evaluation") or {"episodes": 10, "seed": 0}
        episodes = defaults["episodes"] if arguments.episodes is None else arguments.episodes
        seed = defaults["seed"] if arguments.seed is None else arguments.seed
        longest_episode = result.get("dataset", {}).get("longest_episode")
        metrics = Evaluation(task, episodes, seed, longest_episode)(policy, arguments.video)

        simulator = find_task(task).simulator
        if arguments.json:
            context = {
                "episodes": episodes,
                "simulator": simulator,
                "trained_on": policy.trained_on,
                "diverged": bool(policy.divergence),
            }
            print(json.dumps({"score": None} | metrics | context))
            return
        score = f", score {metrics['score']:.1f}" if "score" in metrics else ""
        print(
            f"return {metrics['return']:.1f} ± {metrics['return_std']:.1f}{score} "
            f"over {episodes} episodes of {simulator}"
        )
        if policy.trained_on:
            print(f"Trained on {policy.trained_on}")
        if arguments.video:
            print(f"The first episode is in {arguments.video}")


if __name__ == "__main__":
    main()
