"""Transitions that span several logged steps, and the value that the logged behaviour had."""

import torch
from tensordict import TensorDictBase

from offbeat.components.data.episodes import history_ends


def multi_step(transitions: TensorDictBase, steps: int, gamma: float) -> TensorDictBase:
    """Each row's `next` is up to `steps` later in its episode, with the discounted sum of rewards.

    `steps_to_next_obs` says how many, as TorchRL's estimators and ours expect. Nothing corrects
    for the logged actions between, so the values lean towards the logged behaviour's.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> logged = load_dataset(record("Pendulum-v1", steps=200))[:]
        >>> multi_step(logged, steps=3, gamma=0.99)["steps_to_next_obs"][-4:, 0]
        tensor([3., 3., 2., 1.])
    """
    ends, last = history_ends(transitions), torch.arange(len(transitions))
    rewards = transitions["next", "reward"]
    total, taken = rewards.clone(), torch.ones_like(rewards)
    for later in range(1, steps):
        goes_on = ~ends[last]
        last += goes_on
        total += gamma**later * rewards[last] * goes_on[:, None]
        taken += goes_on[:, None]
    following = transitions["next"][last].set("reward", total)
    return transitions.copy().set("next", following).set("steps_to_next_obs", taken)


def logged_value(transitions: TensorDictBase, gamma: float) -> float:
    """The one constant Q that meets the Bellman equation on average over single steps.

    Example:
        >>> from tensordict import TensorDict
        >>> paid = TensorDict(reward=torch.ones(4, 1), terminated=torch.zeros(4, 1).bool())
        >>> logged_value(TensorDict(next=paid), gamma=0.75)
        4.0
    """
    reward, ending = (
        transitions["next", key].double().mean().item() for key in ("reward", "terminated")
    )
    lost = 1 - gamma * (1 - ending)
    return reward / lost if lost > 0 else 0.0
