"""The bandit of the NEUBAY paper: python pipelines/neubay.py --config-name bandit

The log pulls only one of two arms. A recurrent double DQN, trained in an ensemble that is unsure of
the other arm, learns to try it and to keep to whichever pays more. See docs/neubay.md.
"""

from __future__ import annotations

import copy
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from offbeat import Agent, command_line
from offbeat import components as parts  # each loads on first use, so that --help is quick
from offbeat.components import (
    Data,
    Encoder,
    Eval,
    Network,
    Rounds,
    SettingError,
    Train,
    World,
    WorldAlgorithm,
    section,
    setting,
    stream_seed,
)
from offbeat.components.envs.bandit import bandit_log
from offbeat.components.envs.tasks import BANDIT, BANDIT_PULLS

if TYPE_CHECKING:
    from tensordict.nn import TensorDictSequential


@dataclass
class Head(Network):
    decay: bool = True  # the learning rates fall to 0 on a cosine over `train.updates`


@dataclass
class Exploration:
    """ε falls from 1 to `final` over `updates`."""

    final: float = setting(0.1, low=0, high=1)
    updates: int = setting(500, low=1)


@dataclass(kw_only=True)
class Bandit(WorldAlgorithm):
    """The paper's bandit agent, with a smaller network that learns faster."""

    data: Data = section(Data, name=BANDIT, standardize=False)
    train: Train = section(Train, updates=5000, batch_size=1000)
    eval: Eval = section(Eval, every=1000, episodes=20)
    world: World = section(
        World, hidden=[16, 16], weight_decay=1e-4, batch_size=128, max_epochs=500
    )
    rollouts: Rounds = section(Rounds, update_ratio=0.01, buffer_rows=1_000_000)
    memory: str = setting("lstm", choices=("lstm", "lru", "none"))
    gamma: float = setting(0.99, low=0, high=1)
    tau: float = setting(0.03, above=0, high=1)  # the Polyak rate
    max_grad_norm: float = setting(1.0, above=0)
    huber_threshold: float = setting(100.0, above=0)
    initial_value: float = 48.0  # of Q: about the log's mean reward / (1 − γ)
    encoder: Encoder = section(Encoder, width=32, lr=1e-3)
    head: Head = section(Head, hidden=[32, 32], lr=1e-3)
    exploration: Exploration = section(Exploration)

    published_presets: ClassVar = "neubay"

    def build(self, run: parts.Run) -> Agent:
        import torch
        from tensordict.nn import TensorDictSequential
        from torch.optim.lr_scheduler import CosineAnnealingLR
        from torchrl.data import OneHot
        from torchrl.modules import EGreedyModule
        from torchrl.objectives import SoftUpdate

        from offbeat.components.analysis.bandit import returns_per_pull

        torch.manual_seed(stream_seed(self.seed, "agent"))  # apart from the world model's stream
        encoder = self.encoder.build(self.memory, run.observation_size, run.action_size)
        network = parts.RecurrentQNetwork(encoder, self.head.hidden, self.initial_value)
        network.to(run.device)
        loss = parts.RecurrentDQNLoss(network, self.gamma, self.huber_threshold)
        adam = torch.optim.Adam(network.parameter_groups(self.head.lr, self.encoder.lr), fused=True)
        decay = [CosineAnnealingLR(adam, self.train.updates)] if self.head.decay else []
        arms, (final, updates) = (
            OneHot(run.action_size, dtype=torch.float32),
            astuple(self.exploration),
        )
        epsilon = EGreedyModule(arms, 1.0, final, updates, device=run.device)
        stepper = parts.GradientStepper(
            loss,
            [adam],
            after=[SoftUpdate(loss, tau=self.tau), epsilon, *decay],
            max_grad_norm=self.max_grad_norm,
            compile=run.hardware.compile,
        )
        greedy = parts.RecurrentPolicy(network, copy.deepcopy(run.scalers).to(run.device))
        return Agent(
            network,
            stepper,
            partial(self._imagined_pulls, run, TensorDictSequential(greedy, epsilon)),
            probe=partial(returns_per_pull, seed=stream_seed(self.seed, "evaluation")),
            on_finish=partial(self._draw, run),
        )

    def own_dataset(self) -> parts.OfflineDataset:
        dataset = parts.load_dataset(bandit_log())
        dataset.source = replace(dataset.source, name="pulls of the bandit's first arm")
        return dataset

    def _reward_model(self, run: parts.Run) -> parts.WorldEnsemble:
        stopping = {"criterion": "nll", "min_gain": 0.001}
        return self.world_model(run, has_state=False, standardize=False, stopping=stopping)

    def _imagined_pulls(
        self, run: parts.Run, explorer: TensorDictSequential
    ) -> parts.ImaginedBatches | None:
        self.require_room(run, BANDIT_PULLS)
        world, spaces = self._reward_model(run), run.problem.spaces
        if self.world.only:
            return None
        env = parts.ImaginedEnv(
            world,
            run.dataset[:],
            spaces.action_low,
            spaces.action_high,
            step_limit=BANDIT_PULLS,
            penalty=self.rollouts.penalty,
            from_first_step=True,
        )
        return self.batches_from(run, env, explorer, tapes=self.memory != "none")

    def _draw(self, run: parts.Run, result: dict[str, Any]) -> None:
        from offbeat.components.analysis.bandit import draw_bandit

        if result["probe"]:
            returns = {f"penalty {self.rollouts.penalty:g}": [result["probe"]]}
            draw_bandit(self._reward_model(run), returns, run.folder.path / "bandit.png")

    def method_name(self) -> str:
        return "NEUBAY"

    def operational(self) -> set[str]:
        return super().operational() - ({"train.updates"} if self.head.decay else set())

    def check(self) -> None:
        super().check()
        if self.data.path or self.data.random_steps or self.data.name != BANDIT:
            raise SettingError("The bandit makes its own log, so leave the data settings alone.")


if __name__ == "__main__":
    command_line(Bandit)
