"""A TorchRL environment whose dynamics are a world ensemble.

Its rollouts are those of NEUBAY (Ni et al., arXiv 2512.04341).
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import torch
from numpy.typing import ArrayLike
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Binary, Bounded, Composite, Unbounded
from torchrl.envs import ModelBasedEnvBase, step_mdp
from torchrl.modules import RandomPolicy

from offbeat.components.data.episodes import history_ends, is_first_attempt, steps_since
from offbeat.components.world.ensemble import WorldEnsemble
from offbeat.components.world.termination import Rule, apply_rule, require_rule, rule_for_device

AnyPolicy = Callable[[TensorDictBase], TensorDictBase]
AnyReward = Callable[[TensorDictBase], Tensor]


class Ending(IntEnum):
    """The reason a rollout ended. If several apply, the last in this list wins."""

    NONE = 0
    UNCERTAIN = 1
    HORIZON = 2
    STEP_LIMIT = 3
    TERMINATED = 4
    NON_FINITE = 5


class ImaginedEnv(ModelBasedEnvBase):
    """An environment that continues a logged episode from a uniformly drawn step, in raw units.

    A rollout keeps one ensemble member to its end. Any batch shape works, since each row carries
    its `member`, its `start` in the logged transitions and its `step_count`. A step also reports
    its `uncertainty` and `ending`. A non-finite prediction leaves the observation unchanged and
    truncates the rollout.

    Args:
        transitions: logged episodes in order, such as `dataset[:]`.
        step_limit: truncates an episode, its real prefix included.
        terminates: the task's termination rule. Only termination stops bootstrapping. A rule that
            fails on a GPU is run on the CPU.
        threshold: truncates after a step whose uncertainty exceeds it.
        horizon: truncates after this many imagined steps.
        penalty: `reward` is lowered by penalty × uncertainty. `previous_reward` is not penalised.
        from_first_step: start only at the first step of a logged episode.
        cut_long: start only within the first `step_limit` steps of a logged episode, as on the
            paper's benchmarks. By default, a new history begins every `step_limit` steps.
        terminal_reward: gives the reward of a terminating step, in place of the world model.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> logged = load_dataset(record("Pendulum-v1", steps=400))[:]
        >>> env = ImaginedEnv(WorldEnsemble(5, 3, 1), logged, [-2.0], [2.0], step_limit=200)
        >>> env.rollout(1000)["next", "step_count"][-1]
        tensor([200])
    """

    def __init__(
        self,
        world: WorldEnsemble,
        transitions: TensorDictBase,
        action_low: ArrayLike,
        action_high: ArrayLike,
        *,
        step_limit: int,
        terminates: Rule | None = None,
        threshold: float = math.inf,
        horizon: int | None = None,
        penalty: float = 0.0,
        from_first_step: bool = False,
        cut_long: bool = False,
        terminal_reward: AnyReward | None = None,
    ) -> None:
        super().__init__(world, device=world.input_mean.device)
        transitions = transitions[:]  # accepts a dataset too
        require_rule(terminates, transitions)
        if terminates is not None:
            test_rows = transitions["next", "observation"][:8].to(self.device)
            terminates = rule_for_device(terminates, test_rows)
        self._recurrent_policies: tuple[Any, ...] = ()
        self.step_limit, self.terminates, self.threshold = step_limit, terminates, threshold
        self.horizon, self.penalty = horizon, penalty
        self.terminal_reward = terminal_reward
        for module in self.children():
            module.to(self.device)
        # Plain assignment would register the TensorDict as part of the module.
        self.__dict__["logged"] = transitions.to(self.device)

        episode_step = steps_since(history_ends(self.logged).roll(1))
        self.prefix_lengths = episode_step % step_limit
        may_start = is_first_attempt(self.logged)
        if from_first_step or cut_long:
            may_start &= episode_step < (1 if from_first_step else step_limit)
        self._starts = may_start.nonzero()[:, 0]

        self.action_spec = Bounded(
            torch.tensor(action_low), torch.tensor(action_high), dtype=torch.float32
        )
        self.observation_spec = Composite(
            observation=Unbounded(transitions["observation"].shape[1:]),
            previous_action=Unbounded(self.action_spec.shape),
            previous_reward=Unbounded(1),
            uncertainty=Unbounded(1),
            is_init=Binary(1, dtype=torch.bool),
            real=Binary(1, dtype=torch.bool),
            **{
                key: Unbounded(1, dtype=torch.int64)
                for key in ("member", "start", "step_count", "ending")
            },
        )
        self.reward_spec = Unbounded(1)
        flags = ("done", "terminated", "truncated")
        self.full_done_spec = Composite({key: Binary(1, dtype=torch.bool) for key in flags})

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        shape = torch.Size() if tensordict is None else tensordict.batch_size
        count, members = shape.numel(), self.world_model.count
        start = self._starts[torch.randint(len(self._starts), (count,), device=self.device)]
        slot = torch.arange(count, device=self.device) % members  # split the rows evenly
        state = self.full_done_spec.zero([count]).update(self._logged_step(start))
        state["member"] = torch.randperm(members, device=self.device)[slot, None]
        state["start"], state["step_count"] = start[:, None], self.prefix_lengths[start, None]
        state["is_init"] = torch.ones_like(state["is_init"])  # unless a memory is filled below
        state["uncertainty"] = torch.zeros_like(state["previous_reward"])
        state["ending"] = torch.zeros_like(state["start"])
        state["real"] = torch.zeros_like(state["is_init"])
        for policy in self._recurrent_policies:
            self._burn_in(policy, state)
        return state.reshape(shape) if shape else state[0]

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self.transition(tensordict)

    @torch.no_grad()
    def transition(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Return what `step` puts under `next`, without reading any value on the host."""
        sample = self.world_model(tensordict.select("observation", "action", "member"))
        outcome = [sample["next", "observation"], sample["next", "reward"], sample["uncertainty"]]
        finite = torch.cat(outcome, dim=-1).isfinite().all(-1, keepdim=True)
        observation = torch.where(finite, outcome[0], tensordict["observation"])
        reward, uncertainty = (torch.where(finite, value, 0) for value in outcome[1:])

        start, step_count = tensordict["start"], tensordict["step_count"] + 1
        ending = torch.where(uncertainty > self.threshold, Ending.UNCERTAIN, Ending.NONE)
        if self.horizon is not None:
            ending.masked_fill_(
                step_count - self.prefix_lengths[start] >= self.horizon, Ending.HORIZON
            )
        ending.masked_fill_(step_count >= self.step_limit, Ending.STEP_LIMIT)
        if self.terminates is not None:
            sample["next", "observation"] = observation
            ending.masked_fill_(apply_rule(self.terminates, sample), Ending.TERMINATED)
        ending.masked_fill_(~finite, Ending.NON_FINITE)
        done, terminated = ending != Ending.NONE, ending == Ending.TERMINATED
        if self.terminal_reward is not None:
            reward = torch.where(terminated, self.terminal_reward(sample), reward)
        return TensorDict(
            observation=observation,
            reward=reward - self.penalty * uncertainty,
            previous_action=tensordict["action"].detach(),
            previous_reward=reward,
            uncertainty=uncertainty,
            is_init=torch.zeros_like(done),
            real=torch.zeros_like(done),
            member=tensordict["member"],
            start=start,
            step_count=step_count,
            ending=ending,
            done=done,
            terminated=terminated,
            truncated=done & ~terminated,
            batch_size=tensordict.batch_size,
            device=self.device,
        )

    def _set_seed(self, seed: int | None) -> None:
        """Do nothing: all draws use PyTorch's global generator, which `set_seed` has seeded."""

    def rollout(self, max_steps: int, policy: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Roll out as TorchRL does, but a recurrent policy reads the real prefix at each reset."""
        with self.acting(policy):
            return super().rollout(max_steps, policy, *args, **kwargs)

    @contextmanager
    def acting(self, policy: AnyPolicy | None) -> Iterator[None]:
        """Make every reset in the block run `policy` over the real prefix, to fill its memory.

        `rollout` and `imagine` use this. Wrap a collector or a `TransformedEnv`'s rollout in it
        too: otherwise the policy is told that its episode begins at the drawn step.
        """
        previous = self._recurrent_policies
        self._recurrent_policies = (policy,) if _may_be_recurrent(policy) else ()
        try:
            yield
        finally:
            self._recurrent_policies = previous

    @torch.no_grad()
    def _burn_in(self, policy: AnyPolicy, state: TensorDictBase) -> None:
        """Run `policy` over each row's real prefix, and write its recurrent state into `state`."""
        start = state["start"].flatten()
        lengths = self.prefix_lengths[start]
        memory = TensorDict(batch_size=[len(start)], device=self.device)
        # Prefixes are aligned at their ends. A shorter one is padded with its episode's first step.
        for steps_back in range(int(lengths.max()), 0, -1):
            step = memory.update(self._logged_step(start - lengths.clamp(max=steps_back)))
            step = policy(step.set("next", step.empty()))
            memory = step_mdp(step)
        state.update(memory.exclude(*state.keys()).set("is_init", lengths[:, None] == 0))

    def _logged_step(self, row: Tensor) -> TensorDictBase:
        """Return the policy's inputs at these logged rows."""
        logged, is_init = self.logged, self.prefix_lengths[row, None] == 0
        return TensorDict(
            observation=logged["observation"][row],
            previous_action=torch.where(is_init, 0, logged["action"][row - 1]),
            previous_reward=torch.where(is_init, 0, logged["next", "reward"][row - 1]),
            is_init=is_init,
            batch_size=[len(row)],
        )


def _may_be_recurrent(policy: Any) -> bool:
    """Return whether the policy may be recurrent.

    A TensorDict module is recurrent if it reads `is_init`. A plain function may wrap anything.
    """
    if hasattr(policy, "in_keys"):
        return "is_init" in policy.in_keys
    return policy is not None and not isinstance(policy, torch.nn.Module | RandomPolicy)
