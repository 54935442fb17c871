"""N-step transitions, and an estimate of the behaviour policy's value."""

import torch
from tensordict import TensorDictBase

from offbeat.components.data.episodes import history_ends


def multi_step(transitions: TensorDictBase, steps: int, gamma: float) -> TensorDictBase:
    """Return n-step transitions: `next` is up to `steps` later, with the discounted reward sum.

    No transition crosses an episode's end. `steps_to_next_obs` holds the number of steps, as
    TorchRL's estimators and Offbeat's expect. There is no off-policy correction for the actions in
    between, so values are biased towards the behaviour policy's.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> logged = load_dataset(record("Pendulum-v1", steps=200))[:]
        >>> multi_step(logged, steps=3, gamma=0.99)["steps_to_next_obs"][-4:, 0]
        tensor([3., 3., 2., 1.])
    """
    ends, last = history_ends(transitions), torch.arange(len(transitions))
    rewards = transitions["next", "reward"]
    reward_sum, steps_taken = rewards.clone(), torch.ones_like(rewards)
    for offset in range(1, steps):
        not_done = ~ends[last]
        last += not_done
        reward_sum += gamma**offset * rewards[last] * not_done[:, None]
        steps_taken += not_done[:, None]
    next_step = transitions["next"][last].set("reward", reward_sum)
    return transitions.copy().set("next", next_step).set("steps_to_next_obs", steps_taken)


def logged_value(transitions: TensorDictBase, gamma: float) -> float:
    """Return the constant Q that satisfies the one-step Bellman equation on average.

    Example:
        >>> from tensordict import TensorDict
        >>> paid = TensorDict(reward=torch.ones(4, 1), terminated=torch.zeros(4, 1).bool())
        >>> logged_value(TensorDict(next=paid), gamma=0.75)
        4.0
    """
    mean_reward, terminal_share = (
        transitions["next", key].double().mean().item() for key in ("reward", "terminated")
    )
    denominator = 1 - gamma * (1 - terminal_share)
    return mean_reward / denominator if denominator > 0 else 0.0
