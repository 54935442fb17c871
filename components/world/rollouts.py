"""Imagine a round of rollouts, and join each to its real prefix.

The procedure is that of NEUBAY (Ni et al., arXiv 2512.04341).
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type, step_mdp
from torchrl.modules import RandomPolicy

from offbeat.components.kernels.cuda_graphs import CudaGraphFunction
from offbeat.components.world.imagined_env import AnyPolicy, Ending, ImaginedEnv

STEPS_BETWEEN_LOOKS = 16  # between checks that all rollouts have ended, which stall a GPU
STORED = (
    "observation",
    "action",
    *(("next", key) for key in ("observation", "reward", "previous_reward", "terminated")),
)


@dataclass
class Rollouts:
    """One round of rollouts.

    `episodes` holds every step, each prefix before its rollout, with `real` and `("next", "done")`.
    """

    episodes: TensorDictBase
    horizons: Tensor  # the number of imagined steps in each rollout
    endings: Tensor  # each rollout's `Ending`
    starts: Tensor  # the logged row at which each rollout began

    def summary(self) -> dict[str, float]:
        """Return quantiles of the horizon, and the fraction of rollouts with each ending."""
        quantiles = {
            "horizon_q25": 0.25,
            "horizon_median": 0.5,
            "horizon_q75": 0.75,
            "horizon_max": 1,
        }
        horizons = self.horizons.double()
        return {name: horizons.quantile(q).item() for name, q in quantiles.items()} | {
            f"ended_{ending.name.lower()}": (self.endings == ending).double().mean().item()
            for ending in Ending
            if ending != Ending.NONE
        }


# The steps in time order, each step's rollout index, and each rollout's `Ending`.
Steps = tuple[TensorDictBase, Tensor, Tensor]
Unroll = Callable[[ImaginedEnv, AnyPolicy, TensorDictBase], Steps]


def unroll_shrinking(env: ImaginedEnv, policy: AnyPolicy, state: TensorDictBase) -> Steps:
    """Step every rollout to its end, dropping finished ones from the batch to save compute."""
    running = torch.arange(len(state), device=env.device)
    endings, steps, rollout_ids = torch.zeros_like(running), [], []
    while len(running):
        step = env.step(policy(state))
        ending = endings[running] = step["next", "ending"][:, 0]
        stored, ids, state = step.select(*STORED), running, step_mdp(step)
        if ending.any():
            finite, not_done = ending != Ending.NON_FINITE, ending == Ending.NONE
            stored, ids = stored[finite], ids[finite]
            state, running = state[not_done], running[not_done]
        steps.append(stored)
        rollout_ids.append(ids)
    return TensorDict.cat(steps), torch.cat(rollout_ids), endings


class UnrollCaptured:
    """An unroller for a GPU, which replays each step as one CUDA graph.

    The batch keeps its size, and steps past the end of a rollout are dropped afterwards. An
    instance serves one environment, one policy and one number of rollouts.
    """

    def __init__(self) -> None:
        self._step: CudaGraphFunction | None = None

    def __call__(self, env: ImaginedEnv, policy: AnyPolicy, state: TensorDictBase) -> Steps:
        def step(state: TensorDictBase) -> TensorDictBase:
            acted = policy(state)
            acted["next"] = acted.get("next", acted.empty()).update(env.transition(acted))
            stored = acted.select(*STORED, ("next", "ending"))
            return TensorDict(stored=stored, state=step_mdp(acted), batch_size=state.batch_size)

        self._step = self._step or CudaGraphFunction(step, env.device)
        outcome = step(state)  # not captured: it adds the policy's memory to the state
        steps, finished = [outcome["stored"]], outcome["stored", "next", "ending"] != Ending.NONE
        while len(steps) % STEPS_BETWEEN_LOOKS or not finished.all():
            outcome = self._step(outcome["state"]).clone()
            steps.append(outcome["stored"])
            finished |= outcome["stored", "next", "ending"] != Ending.NONE
        stacked = TensorDict.stack(steps)
        ending = stacked.pop(("next", "ending"))[..., 0]
        ends = (ending != Ending.NONE).long()
        is_running = ends.cumsum(0) == ends
        valid = is_running & (ending != Ending.NON_FINITE)
        return stacked[valid], valid.nonzero()[:, 1], (ending * is_running).sum(0)


@torch.no_grad()
def imagine(
    env: ImaginedEnv, policy: AnyPolicy | None, count: int = 100, unroll: Unroll = unroll_shrinking
) -> Rollouts:
    """Run `count` rollouts of `policy` to their ends.

    The step that ends a rollout is stored, unless its prediction is not finite.

    Example:
        >>> rollouts = imagine(env, policy, count=100)  # doctest: +SKIP
        >>> buffer.extend(scalers(rollouts.episodes))  # doctest: +SKIP
    """
    with set_exploration_type(ExplorationType.RANDOM), env.acting(policy):
        if policy is None or isinstance(policy, RandomPolicy):  # RandomPolicy draws one row only
            policy = env.rand_action
        state = env.reset(TensorDict(batch_size=[count], device=env.device))
        start = state["start"][:, 0]
        steps, step_ids, endings = unroll(env, policy, state)

    prefix, prefix_ids = _logged_steps(env, start, env.prefix_lengths[start])
    rollout_ids, order = torch.cat([prefix_ids, step_ids]).sort(stable=True)
    episodes = TensorDict.cat([prefix, steps])[order]
    episodes["real"] = order[:, None] < len(prefix)
    is_last = rollout_ids.diff(append=rollout_ids.new_tensor([count])) != 0
    episodes["next", "done"] = is_last[:, None]
    return Rollouts(episodes, step_ids.bincount(minlength=count), endings, start)


def terminated_episodes(env: ImaginedEnv, starts: Tensor) -> TensorDictBase:
    """Return the whole logged episode of each start that is a terminal step.

    A prefix ends before its rollout's start, so it never holds a logged termination.
    """
    last = starts[env.logged["next", "terminated"][starts, 0]]
    episodes, _ = _logged_steps(env, last + 1, env.prefix_lengths[last] + 1)
    episodes["next", "done"] = episodes["next", "terminated"]
    return episodes.set("real", torch.ones_like(episodes["next", "done"]))


def _logged_steps(
    env: ImaginedEnv, stops: Tensor, lengths: Tensor
) -> tuple[TensorDictBase, Tensor]:
    """Return the `lengths` logged steps before each of `stops`, and each step's stop index."""
    ids = torch.repeat_interleave(lengths)
    rows = torch.arange(len(ids), device=ids.device) + (stops - lengths.cumsum(0))[ids]
    steps = env.logged[rows]
    steps["next", "previous_reward"] = steps["next", "reward"]
    return steps.select(*STORED), ids
