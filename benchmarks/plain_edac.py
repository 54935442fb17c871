"""The baseline: EDAC in eager float32 PyTorch, with every gradient from autograd."""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus


class Critics(nn.Module):
    def __init__(self, count: int, inputs: int) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for rows, columns in pairwise((inputs, 256, 256, 256, 1)):
            self.weights.append(torch.empty(count, rows, columns).uniform_(-1, 1) / rows**0.5)
            self.biases.append(torch.full((count, 1, columns), 0.1))

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        hidden = torch.cat([observation.expand(*action.shape[:-1], -1), action], dim=-1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = (hidden.relu() if layer else hidden) @ weight + bias
        return hidden  # [N, B, 1]


class PlainEDAC(nn.Module):
    def __init__(self, count: int, observation_size: int, action_size: int) -> None:
        super().__init__()
        self.count = count
        self.actor = nn.Sequential()
        for inputs, outputs in pairwise((observation_size, 256, 256, 256)):
            self.actor.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        self.actor.append(nn.Linear(256, 2 * action_size))
        self.critics = Critics(count, observation_size + action_size)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = nn.Parameter(torch.zeros(()))
        self.actor_optimizer = torch.optim.Adam([*self.actor.parameters(), self.log_alpha], 3e-4)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), 3e-4)

    def act(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.actor(observation).chunk(2, dim=-1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp(), validate_args=False)
        draw = normal.rsample()
        log_slope = 2 * (0.6931472 - draw - softplus(-2 * draw))
        return draw.tanh(), (normal.log_prob(draw) - log_slope).sum(-1, keepdim=True)

    def update(
        self, observation: Tensor, action: Tensor, reward: Tensor, successor: Tensor, ended: Tensor
    ) -> None:
        alpha = self.log_alpha.detach().exp()
        chosen, log_prob = self.act(observation)
        actor_loss = (alpha * log_prob - self.critics(observation, chosen).min(0).values).mean()
        alpha_loss = -self.log_alpha * (log_prob.detach() - action.shape[-1]).mean()
        self.actor_optimizer.zero_grad()
        (actor_loss + alpha_loss).backward()

        with torch.no_grad():
            next_action, log_prob = self.act(successor)
            soft_value = self.targets(successor, next_action).min(0).values - alpha * log_prob
            target = reward + 0.99 * ~ended * soft_value
        error = (self.critics(observation, action) - target).square().mean((1, 2)).sum()
        actions = action.repeat(self.count, 1, 1).requires_grad_()
        values = self.critics(observation, actions)
        (slopes,) = torch.autograd.grad(values.sum(), actions, create_graph=True)
        slopes = slopes / (slopes.norm(dim=-1, keepdim=True) + 1e-10)
        pairs = slopes.sum(0).square().sum(-1) - slopes.square().sum((0, 2))
        self.critic_optimizer.zero_grad()
        (error + pairs.mean() / (self.count - 1)).backward()

        self.actor_optimizer.step()
        self.critic_optimizer.step()
        with torch.no_grad():
            for old, new in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
                old.lerp_(new, 0.005)
