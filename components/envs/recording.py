"""Record a simulator's transitions in D4RL's columns."""

import numpy as np

from offbeat.components.data.columns import MAX_ROWS, Columns
from offbeat.components.envs.snapshots import PolicySnapshot
from offbeat.components.envs.spaces import make_simulator, spaces_of
from offbeat.components.envs.tasks import find_task
from offbeat.components.errors import SettingError
from offbeat.components.free_memory import free_memory, require_memory
from offbeat.components.progress import progress_bar


def record(
    name: str,
    steps: int,
    policy: PolicySnapshot | None = None,
    *,
    seed: int = 0,
    progress: bool = False,
) -> Columns:
    """Record exactly `steps` steps of the task `name`, with uniform actions if `policy` is None.

    Example:
        >>> columns = record("Pendulum-v1", steps=400)
        >>> columns["observations"].shape, int(columns["timeouts"].sum())
        ((400, 3), 2)
    """
    task = find_task(name)
    spaces = spaces_of(task)
    sizes = (spaces.observation_size, spaces.action_size)
    if not 0 < steps <= MAX_ROWS:
        raise SettingError(f"The number of steps must be 1 to {MAX_ROWS:,}, not {steps:,}.")
    if policy and (policy.observation_size, policy.action_size) != sizes:
        raise SettingError(
            f"{policy.origin} maps ({policy.observation_size},) to ({policy.action_size},), and "
            f"{name} needs ({sizes[0]},) to ({sizes[1]},). Choose this robot's policy."
        )
    needed_bytes = 4 * steps * (2 * sizes[0] + sizes[1] + 2)
    require_memory(needed_bytes, free_memory(), what="The recording", fix="Record fewer steps.")

    observations, next_observations = np.empty((2, steps, spaces.observation_size), np.float32)
    actions = np.empty((steps, spaces.action_size), np.float32)
    rewards = np.empty(steps, np.float32)
    terminals, timeouts = np.empty((2, steps), bool)
    low, high = spaces.action_low, spaces.action_high
    rng = np.random.default_rng(seed)
    bar = progress_bar("Recording", "step", steps, show=progress)
    with bar, make_simulator(task) as env:
        observation, _ = env.reset(seed=int(rng.integers(2**32)))
        for row in range(steps):
            bar.update()
            observations[row] = observation
            action = policy(observation, rng) if policy else rng.uniform(low, high)
            actions[row] = action.clip(low, high)
            observation, reward, terminated, truncated, _ = env.step(actions[row])
            next_observations[row], rewards[row] = observation, reward
            terminals[row], timeouts[row] = terminated, truncated and not terminated
            if terminated or truncated:
                observation, _ = env.reset()
    return {
        "observations": observations,
        "actions": actions,
        "next_observations": next_observations,
        "rewards": rewards,
        "terminals": terminals,
        "timeouts": timeouts,
    }
