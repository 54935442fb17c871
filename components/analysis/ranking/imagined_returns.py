"""Estimate a policy's return from logged data alone, by whole episodes in a world ensemble.

The ensemble is trusted only inside the data: where its uncertainty U is at most a threshold, and
observations and actions are within their logged ranges. The estimate gives every step outside the
minimum logged reward. A lower and an upper bound trust nothing from the first such step on, and
fill the rest of the episode with the minimum and the maximum logged reward.
"""

from dataclasses import dataclass

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type, step_mdp

from offbeat.components.data.episodes import history_ends, is_first_attempt, steps_since
from offbeat.components.errors import SettingError
from offbeat.components.world.ensemble import WorldEnsemble
from offbeat.components.world.imagined_env import AnyPolicy, AnyReward, Ending, ImaginedEnv
from offbeat.components.world.termination import Rule

MARGIN = 0.1  # the share of a column's logged range that is allowed beyond each end


@dataclass(frozen=True)
class ImaginedReturn:
    """A policy's estimated return, with each member's mean lower and upper bound."""

    estimate: float
    imagined: float  # the model's return with no penalty, clamped to the bounds
    member_low: list[float]
    member_high: list[float]
    leaves: float  # the share of episodes that leave the data
    leaves_after: float | None  # the median number of steps before they leave

    @property
    def low(self) -> float:
        return min(self.member_low)

    @property
    def high(self) -> float:
        return max(self.member_high)


class ImaginedEvaluation:
    """Estimates undiscounted returns by rollouts from the logged initial states.

    Every policy gets the same random draws. A rollout has the time limit of the logged episode that
    it starts from, so its return is comparable with `logged_return`, the mean logged return.

    Args:
        threshold: the uncertainty above which a step is outside the data, such as `Calibration`'s.
        step_limit: a longer logged episode counts as several.
        whole_episodes: false if the data holds only fragments. Every rollout may then last
            `step_limit` steps, and `logged_return` is estimated from the mean reward.
        episodes: the number of rollouts for each member.
        terminates, terminal_reward: as in `ImaginedEnv`.

    Example:
        >>> from offbeat import components as parts
        >>> logged = parts.load_dataset(parts.record("Pendulum-v1", steps=400))[:]
        >>> judge = ImaginedEvaluation(WorldEnsemble(3, 3, 1, [8]), logged, 0.0, step_limit=20)
        >>> policy = parts.Policy(parts.TanhGaussianActor(3, 1), parts.Scalers(3, [-2.0], [2.0]))
        >>> judge(policy).leaves  # nothing passes a threshold of 0
        1.0
    """

    def __init__(
        self,
        world: WorldEnsemble,
        transitions: TensorDictBase,
        threshold: float,
        *,
        step_limit: int = 1000,
        whole_episodes: bool = True,
        episodes: int = 20,
        terminates: Rule | None = None,
        terminal_reward: AnyReward | None = None,
        seed: int = 0,
    ) -> None:
        if world.count < 2 or min(episodes, step_limit) < 1:
            raise SettingError("An estimate needs 2 members, 1 episode and 1 step at the least.")
        self.threshold, self.seed, self.count = threshold, seed, episodes * world.count
        logged, ends = transitions[:].copy(), history_ends(transitions[:])
        ends |= steps_since(ends.roll(1)) % step_limit == step_limit - 1
        logged["next", "done"] = ends[:, None]
        self._low, self._high = _extremes(logged["observation"], logged["next", "observation"])
        self._action_range = _widened(*_extremes(logged["action"]))
        self._observation_range = _widened(self._low, self._high)
        next_observation = logged["next", "observation"]
        at_extreme = (next_observation == self._low) | (next_observation == self._high)
        self._is_switch = at_extreme.all(0)
        # A terminal reward comes only once, so it has a separate range.
        rewards, is_terminal = logged["next", "reward"], logged["next", "terminated"]
        self._reward_range = _reward_range(rewards[~is_terminal])
        self._terminal_range = _reward_range(rewards[is_terminal])

        first, last = ends.roll(1).nonzero()[:, 0], ends.nonzero()[:, 0]
        self._time_limits = torch.zeros(len(ends), dtype=torch.int64)
        terminated = logged["next", "terminated"][last, 0]
        self._time_limits[first] = _draw_time_limits(last - first + 1, terminated, step_limit, seed)
        totals = logged["next", "reward"][:, 0].double().cumsum(0)[last]
        returns = totals.diff(prepend=totals.new_zeros(1))[is_first_attempt(logged)[first]]
        self.logged_return, self.longest = returns.mean().item(), int(self._time_limits.max())
        if not whole_episodes:
            self._time_limits[first] = self.longest = step_limit
            survival = (1 - is_terminal.double().mean()) ** torch.arange(step_limit)
            self.logged_return = (rewards.double().mean() * survival.sum()).item()
        self.env = ImaginedEnv(
            world,
            logged,
            *(bound.tolist() for bound in self._action_range),
            step_limit=step_limit,
            terminates=terminates,
            terminal_reward=terminal_reward,
            from_first_step=True,
        )

    @torch.no_grad()
    def __call__(self, policy: AnyPolicy) -> ImaginedReturn:
        with torch.random.fork_rng(devices=[]), set_exploration_type(ExplorationType.DETERMINISTIC):
            torch.default_generator.manual_seed(self.seed)
            state = self.env.reset(TensorDict(batch_size=[self.count]))
            member, limit = state["member"][:, 0], self._time_limits[state["start"][:, 0]]
            pessimistic, imagined, trusted, steps, has_left = self._rollout(policy, state, limit)

        min_rest, max_rest = (reward * (limit - steps) * has_left for reward in self._reward_range)
        if self.env.terminates is not None:  # the episode might end at once
            min_rest = min_rest.clamp(max=0) + min(0, self._terminal_range[0]) * has_left
            max_rest = max_rest.clamp(min=0) + max(0, self._terminal_range[1]) * has_left
        low, high = trusted + min_rest, trusted + max_rest
        member_masks = [member == index for index in range(self.env.world_model.count)]
        return ImaginedReturn(
            estimate=pessimistic.clamp(low, high).mean().item(),
            imagined=imagined.clamp(low, high).mean().item(),
            member_low=[low[mask].mean().item() for mask in member_masks],
            member_high=[high[mask].mean().item() for mask in member_masks],
            leaves=has_left.double().mean().item(),
            leaves_after=steps[has_left].quantile(0.5).item() if has_left.any() else None,
        )

    def _rollout(
        self, policy: AnyPolicy, state: TensorDictBase, limit: Tensor
    ) -> tuple[Tensor, ...]:
        """Run all episodes, and return five tensors with one entry for each.

        They are the pessimistic return, the unpenalised return, the return and the number of steps
        before leaving the data, and whether the episode left it.
        """
        pessimistic, imagined, trusted, steps = torch.zeros(4, self.count, dtype=torch.float64)
        running = torch.ones(self.count, dtype=torch.bool)
        has_left = ~running
        while running.any():
            step = policy(state)
            step["next"] = next_step = self.env.transition(step)
            expected, terminated = self._mean_next_observation(step), next_step["terminated"][:, 0]
            reward, outside = next_step["reward"][:, 0], self._is_outside(step, expected)
            next_step["observation"] = self._constrain_noise(next_step["observation"], expected)
            min_reward = torch.where(terminated, self._terminal_range[0], self._reward_range[0])
            has_left |= running & outside
            pessimistic += running * torch.where(outside, min_reward, reward)
            imagined += running * reward
            trusted += torch.where(running & ~has_left, reward, 0)
            steps += running & ~has_left
            running &= ~terminated & (next_step["step_count"][:, 0] < limit)
            state = step_mdp(step)
        return pessimistic, imagined, trusted, steps, has_left

    def _mean_next_observation(self, step: TensorDictBase) -> Tensor:
        """Return the noise-free next observation, predicted by each row's member."""
        world = self.env.world_model
        rows = step["member"][:, 0].argsort().view(world.count, -1)
        means: Tensor = world.expected(step["observation"][rows], step["action"][rows])
        return means.flatten(0, 1)[rows.flatten().argsort()]

    def _is_outside(self, step: TensorDictBase, expected: Tensor) -> Tensor:
        next_step = step["next"]
        uncertain = next_step["uncertainty"] > self.threshold
        outside: Tensor = (uncertain | (next_step["ending"] == Ending.NON_FINITE))[:, 0]
        # Members can agree on a wrong extrapolation.
        checks = ((step["action"], self._action_range), (expected, self._observation_range))
        for values, (low, high) in checks:
            outside |= ((values < low) | (values > high)).any(-1)
        return outside

    def _constrain_noise(self, sampled: Tensor, expected: Tensor) -> Tensor:
        """Keep sampled observations within the logged range, and two-valued columns two-valued.

        Gaussian noise would overfill a full tank, or leave a switch half on. Only the predicted
        mean may take an observation past its logged range.
        """
        low, high = self._low, self._high
        switched = torch.where(low + (high - low) * torch.rand_like(sampled) < expected, high, low)
        clamped = sampled.clamp(low.fmin(expected), high.fmax(expected))
        return torch.where(self._is_switch, switched, clamped)


def _draw_time_limits(lengths: Tensor, terminated: Tensor, step_limit: int, seed: int) -> Tensor:
    """Return each episode's time limit: its length if truncated, and a draw if it terminated.

    A termination hides when the episode would have been truncated. The draw follows the
    Kaplan-Meier estimate of that step from the truncated episodes.
    """
    truncations, ended = (
        subset.bincount(minlength=step_limit + 1) for subset in (lengths[~terminated], lengths)
    )
    at_risk = len(lengths) - ended.cumsum(0) + truncations
    survival = (1 - truncations.double() / at_risk.clamp(min=1)).cumprod(0)
    uniform = torch.rand(len(lengths), generator=torch.Generator().manual_seed(seed))
    drawn = torch.searchsorted(-survival, -uniform * survival[lengths - 1])
    return torch.where(terminated, drawn.clamp(max=step_limit), lengths)


def _extremes(*tables: Tensor) -> tuple[Tensor, Tensor]:
    low, high = torch.stack([end for rows in tables for end in rows.aminmax(dim=0)]).aminmax(dim=0)
    return low, high


def _widened(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    margin = MARGIN * torch.where(high > low, high - low, 1)  # a constant column has scale 1
    return low - margin, high + margin


def _reward_range(rewards: Tensor) -> list[float]:
    return [bound.item() for bound in rewards.aminmax()] if len(rewards) else [0.0, 0.0]
