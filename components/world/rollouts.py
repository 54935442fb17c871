"""A round of imagined rollouts, each joined to its real prefix."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type, step_mdp
from torchrl.modules import RandomPolicy

from offbeat.components.kernels.cuda_graphs import Replayed
from offbeat.components.world.imagined_env import AnyPolicy, Ending, ImaginedEnv

STEPS_BETWEEN_LOOKS = 16
STORED = (
    "observation",
    "action",
    *(("next", key) for key in ("observation", "reward", "previous_reward", "terminated")),
)


@dataclass
class Rollouts:
    """`episodes` has every step, prefix first, with `real` and `("next", "done")` marked."""

    episodes: TensorDictBase
    horizons: Tensor  # the imagined steps of each rollout
    endings: Tensor  # each one's `Ending`
    starts: Tensor  # the logged step that each one began at

    def summary(self) -> dict[str, float]:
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


Steps = tuple[
    TensorDictBase, Tensor, Tensor
]  # in time order; each one's rollout; each rollout's end
Unroll = Callable[[ImaginedEnv, AnyPolicy, TensorDictBase], Steps]


def unroll_shrinking(env: ImaginedEnv, policy: AnyPolicy, state: TensorDictBase) -> Steps:
    """A finished rollout leaves the batch, and costs no more compute."""
    running = torch.arange(len(state), device=env.device)
    endings, steps, owners = torch.zeros_like(running), [], []
    while len(running):
        step = env.step(policy(state))
        ending = endings[running] = step["next", "ending"][:, 0]
        kept, owner, state = step.select(*STORED), running, step_mdp(step)
        if ending.any():
            finite, goes_on = ending != Ending.NON_FINITE, ending == Ending.NONE
            kept, owner = kept[finite], owner[finite]
            state, running = state[goes_on], running[goes_on]
        steps.append(kept)
        owners.append(owner)
    return TensorDict.cat(steps), torch.cat(owners), endings


class UnrollCaptured:
    """For a GPU: the batch keeps its size, each step is one graph, and finished rows are cut later.

    One of these serves one environment, one policy and one number of rollouts.
    """

    def __init__(self) -> None:
        self._step: Replayed | None = None

    def __call__(self, env: ImaginedEnv, policy: AnyPolicy, state: TensorDictBase) -> Steps:
        def step(state: TensorDictBase) -> TensorDictBase:
            acted = policy(state)
            acted["next"] = acted.get("next", acted.empty()).update(env.transition(acted))
            kept = acted.select(*STORED, ("next", "ending"))
            return TensorDict(kept=kept, state=step_mdp(acted), batch_size=state.batch_size)

        self._step = self._step or Replayed(step, env.device)
        outcome = step(state)  # only after this one does the state have the policy's memory
        steps, finished = [outcome["kept"]], outcome["kept", "next", "ending"] != Ending.NONE
        while len(steps) % STEPS_BETWEEN_LOOKS or not finished.all():
            outcome = self._step(outcome["state"]).clone()
            steps.append(outcome["kept"])
            finished |= outcome["kept", "next", "ending"] != Ending.NONE
        stacked = TensorDict.stack(steps)
        ending = stacked.pop(("next", "ending"))[..., 0]
        ends = (ending != Ending.NONE).long()
        is_running = ends.cumsum(0) == ends
        kept = is_running & (ending != Ending.NON_FINITE)
        return stacked[kept], kept.nonzero()[:, 1], (ending * is_running).sum(0)


@torch.no_grad()
def imagine(
    env: ImaginedEnv, policy: AnyPolicy | None, count: int = 100, unroll: Unroll = unroll_shrinking
) -> Rollouts:
    """Roll `policy` out `count` times to the end.

    The step that ends a rollout is kept, unless its prediction is not finite.

    Example:
        >>> rollouts = imagine(env, policy, count=100)  # doctest: +SKIP
        >>> buffer.extend(scalers(rollouts.episodes))  # doctest: +SKIP
    """
    with set_exploration_type(ExplorationType.RANDOM), env.acting(policy):
        if policy is None or isinstance(policy, RandomPolicy):  # which draws for one row only
            policy = env.rand_action
        state = env.reset(TensorDict(batch_size=[count], device=env.device))
        start = state["start"][:, 0]
        steps, owners, endings = unroll(env, policy, state)

    prefix, prefix_owner = _logged_steps(env, start, env.prefix_lengths[start])
    owner, order = torch.cat([prefix_owner, owners]).sort(stable=True)
    episodes = TensorDict.cat([prefix, steps])[order]
    episodes["real"] = order[:, None] < len(prefix)
    episodes["next", "done"] = owner.diff(append=owner.new_tensor([count]))[:, None] != 0
    return Rollouts(episodes, owners.bincount(minlength=count), endings, start)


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
    """Return the `lengths` logged steps before each of `stops`, and which stop each is of."""
    owner = torch.repeat_interleave(lengths)
    rows = torch.arange(len(owner), device=owner.device) + (stops - lengths.cumsum(0))[owner]
    steps = env.logged[rows]
    steps["next", "previous_reward"] = steps["next", "reward"]
    return steps.select(*STORED), owner
