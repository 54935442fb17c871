"""Scoring a policy in its simulator."""

import copy
from dataclasses import dataclass

import torch
from tensordict.nn import TensorDictModuleBase
from torchrl.collectors import Evaluator

from offbeat.components.envs.simulator import as_torchrl
from offbeat.components.envs.spaces import make_simulator, spaces_of, with_vectors
from offbeat.components.envs.tasks import find_task
from offbeat.components.errors import SettingError


@dataclass
class Evaluation:
    """Whole episodes of a task with the mean action, from the same starts at every call.

    A copy of the policy runs on the CPU, and PyTorch's random streams are left as they were.

    Args:
        task: a dataset name or a Gymnasium id. Its spaces are made vectors if they are not.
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

    def __call__(self, policy: TensorDictModuleBase) -> dict[str, float]:
        """The mean `return`, `return_std` and `length`, and `score` if the task has references."""
        with torch.random.fork_rng(devices=[]):
            simulator = make_simulator(self._task, max_episode_steps=self.step_limit)
            evaluator = Evaluator(
                as_torchrl(with_vectors(simulator, getattr(policy, "observation_names", None))),
                copy.deepcopy(policy).cpu(),
                num_trajectories=self.episodes,
                max_steps=self.step_limit,
                episode_sampling="per_env",
                dump_video=False,
            )
            try:
                episodes = evaluator.evaluate_episodes(seed=self.seed)
            finally:
                evaluator.shutdown()
        returns = episodes["episode_reward"].double()
        metrics = {
            "return": returns.mean().item(),
            "return_std": returns.std(correction=0).item(),
            "length": episodes["episode_length"].double().mean().item(),
        }
        score = self._task.score(metrics["return"])
        return metrics if score is None else metrics | {"score": score}
