"""A policy's return, estimated from logged data alone by whole episodes in a world ensemble.

The ensemble is believed only inside the data: where U is at most its threshold, and observations
and actions are within their logged ranges. The estimate pays the least logged reward for every step
outside. Two bounds believe nothing after the first such step, and fill the rest of the episode
with the least and with the greatest logged reward.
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

MARGIN = 0.1  # of a column's logged range, on each side


@dataclass(frozen=True)
class ImaginedReturn:
    """`member_low` and `member_high` hold each member's mean of the two bounds."""

    estimate: float
    imagined: float  # the model taken at its word, between the bounds
    member_low: list[float]
    member_high: list[float]
    leaves: float  # the share of episodes that leave the data
    leaves_after: float | None  # the median of their steps before that

    @property
    def low(self) -> float:
        return min(self.member_low)

    @property
    def high(self) -> float:
        return max(self.member_high)


class ImaginedEvaluation:
    """Undiscounted returns from the logged first steps. Every policy gets the same draws.

    An episode may last as long as the logged one that it starts as was allowed to. So its return
    can be set beside `logged_return`, the mean of the logged ones.

    Args:
        threshold: the U above which a step is outside the data, such as `Calibration`'s.
        step_limit: a longer logged episode counts as several.
        episodes: for each member.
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
        self._actions = _widened(*_extremes(logged["action"]))
        self._observations = _widened(self._low, self._high)
        seen = logged["next", "observation"]
        self._is_switch = ((seen == self._low) | (seen == self._high)).all(0)
        # What a termination pays, it pays once.
        rewards, is_terminal = logged["next", "reward"], logged["next", "terminated"]
        self._pay, self._last_pay = _pay(rewards[~is_terminal]), _pay(rewards[is_terminal])

        first, last = ends.roll(1).nonzero()[:, 0], ends.nonzero()[:, 0]
        self._limits = torch.zeros(len(ends), dtype=torch.int64)
        terminated = logged["next", "terminated"][last, 0]
        self._limits[first] = _time_allowed(last - first + 1, terminated, step_limit, seed)
        totals = logged["next", "reward"][:, 0].double().cumsum(0)[last]
        returns = totals.diff(prepend=totals.new_zeros(1))[is_first_attempt(logged)[first]]
        self.logged_return, self.longest = returns.mean().item(), int(self._limits.max())
        self.env = ImaginedEnv(
            world,
            logged,
            *(own.tolist() for own in self._actions),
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
            member, limit = state["member"][:, 0], self._limits[state["start"][:, 0]]
            cautious, imagined, believed, believed_steps, left = self._play(policy, state, limit)

        least, most = (own * (limit - believed_steps) * left for own in self._pay)
        if self.env.terminates is not None:  # the episode might end at once
            least = least.clamp(max=0) + min(0, self._last_pay[0]) * left
            most = most.clamp(min=0) + max(0, self._last_pay[1]) * left
        low, high = believed + least, believed + most
        members = [member == own for own in range(self.env.world_model.count)]
        return ImaginedReturn(
            estimate=cautious.clamp(low, high).mean().item(),
            imagined=imagined.clamp(low, high).mean().item(),
            member_low=[low[own].mean().item() for own in members],
            member_high=[high[own].mean().item() for own in members],
            leaves=left.double().mean().item(),
            leaves_after=believed_steps[left].quantile(0.5).item() if left.any() else None,
        )

    def _play(self, policy: AnyPolicy, state: TensorDictBase, limit: Tensor) -> tuple[Tensor, ...]:
        """Each episode's two returns; its return and steps before it left; whether it did."""
        cautious, imagined, believed, steps = torch.zeros(4, self.count, dtype=torch.float64)
        running = torch.ones(self.count, dtype=torch.bool)
        left = ~running
        while running.any():
            step = policy(state)
            step["next"] = following = self.env.transition(step)
            expected, ended = self._expected(step), following["terminated"][:, 0]
            reward, outside = following["reward"][:, 0], self._is_outside(step, expected)
            following["observation"] = self._without_stray_noise(following["observation"], expected)
            least = torch.where(ended, self._last_pay[0], self._pay[0])
            left |= running & outside
            cautious += running * torch.where(outside, least, reward)
            imagined += running * reward
            believed += torch.where(running & ~left, reward, 0)
            steps += running & ~left
            running &= ~ended & (following["step_count"][:, 0] < limit)
            state = step_mdp(step)
        return cautious, imagined, believed, steps, left

    def _expected(self, step: TensorDictBase) -> Tensor:
        """The next observation without noise, by each row's own member."""
        world = self.env.world_model
        rows = step["member"][:, 0].argsort().view(world.count, -1)
        means: Tensor = world.expected(step["observation"][rows], step["action"][rows])
        return means.flatten(0, 1)[rows.flatten().argsort()]

    def _is_outside(self, step: TensorDictBase, expected: Tensor) -> Tensor:
        following = step["next"]
        unsure = following["uncertainty"] > self.threshold
        outside: Tensor = (unsure | (following["ending"] == Ending.NON_FINITE))[:, 0]
        # Members can agree on a wrong extrapolation.
        for own, (low, high) in ((step["action"], self._actions), (expected, self._observations)):
            outside |= ((own < low) | (own > high)).any(-1)
        return outside

    def _without_stray_noise(self, drawn: Tensor, expected: Tensor) -> Tensor:
        """Gaussian noise would overfill a full tank, and leave a switch half on.

        Only the mean may take an observation past its logged range.
        """
        low, high = self._low, self._high
        switched = torch.where(low + (high - low) * torch.rand_like(drawn) < expected, high, low)
        kept = drawn.clamp(low.fmin(expected), high.fmax(expected))
        return torch.where(self._is_switch, switched, kept)


def _time_allowed(lengths: Tensor, terminated: Tensor, step_limit: int, seed: int) -> Tensor:
    """A termination hides when an episode would have been cut off, so that step is drawn.

    Its distribution is the Kaplan-Meier estimate from the episodes that were cut off.
    """
    cut, ended = (own.bincount(minlength=step_limit + 1) for own in (lengths[~terminated], lengths))
    at_risk = len(lengths) - ended.cumsum(0) + cut
    goes_on = (1 - cut.double() / at_risk.clamp(min=1)).cumprod(0)
    draws = torch.rand(len(lengths), generator=torch.Generator().manual_seed(seed))
    drawn = torch.searchsorted(-goes_on, -draws * goes_on[lengths - 1])
    return torch.where(terminated, drawn.clamp(max=step_limit), lengths)


def _extremes(*tables: Tensor) -> tuple[Tensor, Tensor]:
    low, high = torch.stack([end for rows in tables for end in rows.aminmax(dim=0)]).aminmax(dim=0)
    return low, high


def _widened(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    margin = MARGIN * torch.where(high > low, high - low, 1)  # a constant column has scale 1
    return low - margin, high + margin


def _pay(rewards: Tensor) -> list[float]:
    return [own.item() for own in rewards.aminmax()] if len(rewards) else [0.0, 0.0]
