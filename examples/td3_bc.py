"""A loss that Offbeat does not ship: a TD3+BC actor on SWDG's windowed critics.

offbeat train examples/td3_bc.py:WindowedTD3BC --config-name quickstart
"""

from dataclasses import dataclass

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from torchrl.modules import MLP, Actor
from torchrl.objectives import LossModule, SoftUpdate

from offbeat import Agent, Algorithm, Run, train
from offbeat import components as parts


class WindowedTD3BCLoss(LossModule):
    critics: parts.WindowedEnsemble
    critics_params: TensorDictParams
    target_critics_params: TensorDictParams

    def __init__(self, actor: Actor, critics: parts.WindowedEnsemble, alpha: float) -> None:
        super().__init__()
        self.actor, self.alpha = actor, alpha
        self.convert_to_functional(critics, "critics", create_target_params=True)
        self.estimator = parts.DelayedMinEstimator(critics, gamma=0.99)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        batch = batch.copy()
        action = self.actor(batch["next"])["action"]
        noise = (0.2 * torch.randn_like(action)).clamp(-0.5, 0.5)
        batch["next", "action"] = (action + noise).clamp(-1, 1)
        target = self.estimator.value_estimate(batch, self.target_critics_params)  # [B, 1]
        q = self.critics(batch)["state_action_value"]  # [B, m, 1]
        loss_critics = (q - target[:, None]).square().sum(1).mean()

        acted = self.actor(batch.select("observation"))
        min_q = self.critics.minimum(acted)  # its gradient reaches the actor alone
        cloning = (acted["action"] - batch["action"]).square().mean()
        loss_actor = cloning - self.alpha * min_q.mean() / min_q.detach().abs().mean()
        return TensorDict(loss_critics=loss_critics, loss_actor=loss_actor, q=q.detach().mean())


@dataclass
class WindowedTD3BC(Algorithm):
    alpha: float = 1000.0  # TD3+BC has 2.5, but the quickstart's logged actions are random
    hidden: tuple[int, ...] = (64, 64)

    def build(self, run: Run) -> Agent:
        sizes = (run.observation_size, run.action_size)
        window = parts.SlidingWindow(critics=6, size=4, stride=2, device=run.device)
        ensemble = parts.FastReluEnsemble(6, *sizes, self.hidden)
        critics = parts.WindowedEnsemble(ensemble, window).to(run.device)
        network = torch.nn.Sequential(MLP(*sizes, num_cells=self.hidden), torch.nn.Tanh())
        actor = Actor(network).to(run.device)
        loss = WindowedTD3BCLoss(actor, critics, self.alpha)
        optimizers = [
            parts.WindowedAdam(critics.parameters(), window, lr=2e-3),
            torch.optim.Adam(actor.parameters(), lr=1e-3),
        ]
        stepper = parts.GradientStepper(loss, optimizers, [SoftUpdate(loss, tau=0.02), window])
        return Agent(actor, stepper, run.batches())


if __name__ == "__main__":
    print("return", train(WindowedTD3BC.preset("quickstart")).episode_return)
