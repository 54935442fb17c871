"""Evaluate a policy in its task's simulator."""

import copy
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from tensordict.nn import TensorDictModuleBase
from torchrl._utils import seed_generator
from torchrl.collectors import Evaluator

from offbeat.components.envs.simulator import as_torchrl
from offbeat.components.envs.spaces import (
    flatten_spaces,
    make_rendering_simulator,
    make_simulator,
    shaped_like,
    spaces_of,
)
from offbeat.components.envs.tasks import find_task
from offbeat.components.envs.video import filming
from offbeat.components.errors import SettingError
from offbeat.components.policies.policy import Policy
from offbeat.components.policies.recurrent_policy import RecurrentPolicy


@dataclass
class Evaluation:
    """A callable that plays episodes with the mean action, from the same starts each call.

    A copy of the policy runs on the CPU, and PyTorch's random state is left unchanged.

    Args:
        task: a dataset name or a Gymnasium id. Other spaces are flattened like the policy's data.
        step_limit: ends the episodes of a simulator that has no limit of its own.

    Example:
        >>> from offbeat.components import Policy, Scalers, TanhGaussianActor
        >>> policy = Policy(TanhGaussianActor(3, 1), Scalers(3, [-2.0], [2.0]))
        >>> Evaluation("Pendulum-v1", episodes=2)(policy)["length"]
        200.0
    """

    task: str
    episodes: int = 10
    seed: int = 0
    step_limit: int | None = None

    def __post_init__(self) -> None:
        self._task = find_task(self.task)
        self.step_limit = spaces_of(self._task, for_scoring=True).step_limit or self.step_limit
        if self.step_limit is None:
            raise SettingError(f"{self.task} has no step limit. Register it with one to score it.")
        if self.episodes < 1:
            raise SettingError(f"An evaluation needs at least 1 episode, not {self.episodes}.")

    def __call__(self, policy: TensorDictModuleBase, video: Path | None = None) -> dict[str, float]:
        """Return the episodes' mean `return`, its `return_std` and their mean `length`.

        The normalised `score` is added if the task has reference returns. If `video` names an
        `.mp4` or a `.gif`, the first episode is recorded there.
        """
        # TorchRL's Evaluator accepts any policy, but is several times slower per step.
        play = self._play if type(policy) in (Policy, RecurrentPolicy) else self._play_in_torchrl
        all_gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        # The Evaluator seeds the GPUs too, so fork the random state of those in use.
        gpus = [gpu for gpu in all_gpus if torch.cuda.memory_reserved(gpu)]
        make = make_rendering_simulator if video else make_simulator
        task = shaped_like(self._task, getattr(policy, "observation_shape", None))
        simulator = make(task, max_episode_steps=self.step_limit)
        camera = filming(simulator, Path(video).expanduser()) if video else nullcontext(simulator)
        with torch.random.fork_rng(devices=gpus), torch.no_grad(), simulator, camera as filmed:
            env = flatten_spaces(filmed, getattr(policy, "observation_names", None))
            returns, lengths = np.array(
                list(play(env, copy.deepcopy(policy).cpu().eval())), float
            ).T
        metrics = {
            "return": float(returns.mean()),
            "return_std": float(returns.std()),
            "length": float(lengths.mean()),
        }
        score = self._task.score(metrics["return"])
        return metrics if score is None else metrics | {"score": score}

    def _play(self, env: gymnasium.Env[Any, Any], policy: Any) -> Iterator[tuple[float, int]]:
        """Yield each episode's return and length, from the starts that TorchRL would draw."""
        seed = self.seed
        for _ in range(self.episodes):
            torch.default_generator.manual_seed(seed)
            env.reset(seed=seed)
            (observation, _), seed = env.reset(), seed_generator(seed)
            history: tuple[Any, ...] = ()
            rewards, done = [], False
            while not done:
                outcome = policy.act(observation, *history)
                action = outcome if isinstance(policy, Policy) else outcome[0]
                observation, reward, terminated, truncated, _ = env.step(action.numpy().copy())
                history = () if isinstance(policy, Policy) else (outcome[1], action, reward)
                rewards.append(float(reward))
                done = terminated or truncated
            yield sum(rewards), len(rewards)

    def _play_in_torchrl(
        self, env: gymnasium.Env[Any, Any], policy: Any
    ) -> Iterator[tuple[float, int]]:
        evaluator = Evaluator(
            as_torchrl(env),
            policy,
            num_trajectories=self.episodes,
            max_steps=self.step_limit,
            episode_sampling="per_env",
            dump_video=False,
        )
        try:
            episodes = evaluator.evaluate_episodes(seed=self.seed)
        finally:
            evaluator.shutdown()
        outcomes = (episodes[f"episode_{key}"].flatten().tolist() for key in ("reward", "length"))
        return zip(*outcomes, strict=True)
