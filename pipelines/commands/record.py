"""Record a replica of a dataset in its simulator."""

import argparse
from importlib.metadata import version
from pathlib import Path

import numpy as np

from offbeat.components import PolicySnapshot, find_task, record
from offbeat.components.data.readers.hdf5 import write_replica
from offbeat.components.errors import SettingError
from offbeat.pipelines.commands.console import console


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", help="a dataset name, such as hopper-medium-v2, or a Gymnasium id")
    parser.add_argument(
        "--policy", required=True, help="random, a D4RL file with metadata/policy, or an .npz"
    )
    parser.add_argument("--steps", type=int, required=True, help="how many rows to write")
    parser.add_argument("--output", type=Path, required=True, help="a new HDF5 file")
    parser.add_argument("--seed", type=int, default=0, help="0 by default")
    arguments = parser.parse_args()
    if arguments.seed < 0:
        parser.error("--seed must be 0 or more")

    with console():
        task, output = find_task(arguments.task), arguments.output.expanduser()
        policy = None if arguments.policy == "random" else PolicySnapshot.load(arguments.policy)
        _refuse_to_overwrite(output)
        output.parent.mkdir(parents=True, exist_ok=True)
        columns = record(
            arguments.task, arguments.steps, policy, seed=arguments.seed, progress=True
        )
        notes = {
            "simulator": task.simulator,
            "policy": Path(arguments.policy).name,
            "seed": str(arguments.seed),
            "mujoco": version("mujoco"),
        }
        _refuse_to_overwrite(output)  # again, since recording takes minutes
        write_replica(output, columns, arguments.task, notes)

        print(f"Wrote {arguments.steps:,} steps to {output}, a replica of {arguments.task}.")
        ends = np.flatnonzero(columns["terminals"] | columns["timeouts"])
        if len(ends):
            mean = float(columns["rewards"][: ends[-1] + 1].sum(dtype=np.float64)) / len(ends)
            score = "" if task.reference is None else f", score {task.score(mean):.1f}"
            print(f"{len(ends):,} whole episodes: mean return {mean:.1f}{score}")


def _refuse_to_overwrite(output: Path) -> None:
    if output.exists():
        raise SettingError(f"{output} already exists. Delete it, or choose another --output.")


if __name__ == "__main__":
    main()
