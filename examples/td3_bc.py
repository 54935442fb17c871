"""A loss that Offbeat does not ship: a TD3+BC actor on SWDG's windowed critics."""

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from torchrl.modules import MLP, Actor
from torchrl.objectives import LossModule, SoftUpdate

from offbeat import components as parts


class WindowedTD3BC(LossModule):
    critics_params: TensorDictParams
    target_critics_params: TensorDictParams
    critics: parts.WindowedEnsemble

    def __init__(self, actor: Actor, critics: parts.WindowedEnsemble) -> None:
        super().__init__()
        self.actor = actor
        self.convert_to_functional(critics, "critics", create_target_params=True)
        self.estimator = parts.DelayedMinEstimator(critics, gamma=0.99)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        batch = batch.copy()
        action = self.actor(batch["next"])["action"]
        noise = (0.2 * torch.randn_like(action)).clamp(-0.5, 0.5)
        batch["next", "action"] = (action + noise).clamp(-1, 1)
        target = self.estimator.value_estimate(batch, self.target_critics_params)  # [B, 1]
        errors = self.critics(batch)["state_action_value"] - target[:, None]  # [B, m, 1]

        acted = self.actor(batch.select("observation"))
        value = self.critics.minimum(acted)  # its gradient reaches the actor alone
        cloning = (acted["action"] - batch["action"]).square().mean()
        # The logged actions are random, so Q gets far more weight than TD3+BC's usual 2.5.
        loss_actor = cloning - 1000 * value.mean() / value.detach().abs().mean()
        return TensorDict(loss_critics=errors.square().sum(1).mean(), loss_actor=loss_actor)


torch.manual_seed(0)
dataset = parts.load_dataset(parts.record("Pendulum-v1", steps=50_000))
scalers = parts.Scalers(observation_size=3, action_low=[-2.0], action_high=[2.0])

window = parts.SlidingWindow(critics=6, size=4, stride=2)
critics = parts.WindowedEnsemble(parts.FastReluEnsemble(6, 3, 1, hidden=(64, 64)), window)
network = torch.nn.Sequential(MLP(3, 1, num_cells=[64, 64]), torch.nn.Tanh())
loss = WindowedTD3BC(Actor(network), critics)
optimizers = [
    parts.WindowedAdam(critics.parameters(), window, lr=2e-3),
    torch.optim.Adam(network.parameters(), lr=1e-3),
]
stepper = parts.GradientStepper(loss, optimizers, after=[SoftUpdate(loss, tau=0.02), window])
parts.OfflineTrainer(stepper, parts.Batches(scalers(dataset[:])), updates=4000).train()

policy = Actor(lambda observation: scalers.user_action(network(observation)))
print("return", parts.Evaluation("Pendulum-v1")(policy)["return"])
