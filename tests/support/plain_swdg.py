"""SWDG transcribed from its equations with loops, sets and one Adam a critic.

It shares no code with the library.
"""

import copy
import math

import torch
from torch import nn


def network(weights, biases):
    layers = []
    for weight, bias in zip(weights, biases, strict=True):
        layer = nn.Linear(weight.shape[1], weight.shape[0])
        layer.weight, layer.bias = (nn.Parameter(x.detach().clone()) for x in (weight, bias))
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class PlainSWDG:
    def __init__(self, actor, critics, *, size, stride, target, eta, gamma, tau, lr, alpha):
        self.actor, self.critics, self.targets = actor, critics, copy.deepcopy(critics)
        self.log_alpha = torch.tensor(math.log(alpha), dtype=torch.float64, requires_grad=True)
        self.size, self.stride, self.target = size, stride, target
        self.eta, self.gamma, self.tau, self.time = eta, gamma, tau, 0
        groups = [list(part.parameters()) for part in (actor, *critics)] + [[self.log_alpha]]
        self.optimizers = [torch.optim.Adam(group, lr) for group in groups]

    def window(self, time):
        return {(time * self.stride + p) % len(self.critics) for p in range(self.size)}

    def sample(self, state):
        mean, log_std = self.actor(state).chunk(2, dim=1)
        log_std, noise = log_std.clamp(-5, 2), torch.randn_like(mean)
        action = torch.tanh(mean + log_std.exp() * noise)
        gaussian = -(noise**2) / 2 - log_std - math.log(2 * math.pi) / 2
        return action, (gaussian - torch.log(1 - action**2)).sum(1, keepdim=True)

    def losses(self, state, action, reward, next_state, terminated):
        now, before = self.window(self.time), self.window(self.time - 1)
        delayed = {"entering": (now - before) or now, "previous": before, "window": now}
        alpha = self.log_alpha.exp().item()

        def least(critics, members, *inputs):
            return torch.stack([critics[j](torch.cat(inputs, 1)) for j in members]).min(0).values

        with torch.no_grad():
            next_action, log_prob = self.sample(next_state)
            value = least(self.targets, delayed[self.target], next_state, next_action)
            y = reward + self.gamma * (1 - terminated.double()) * (value - alpha * log_prob)

        critic_loss, unit = 0, {}
        for i in now:
            own = action.clone().requires_grad_()
            q = self.critics[i](torch.cat([state, own], 1))
            critic_loss = critic_loss + ((q - y) ** 2).mean()
            (g,) = torch.autograd.grad(q.sum(), own, create_graph=True)
            unit[i] = g / (g.norm(dim=1, keepdim=True) + 1e-10)
        if self.size > 1:
            pairs = sum((unit[i] * unit[j]).sum(1) for i in now for j in now if i != j)
            critic_loss = critic_loss + self.eta * pairs.mean() / (self.size - 1)

        chosen, log_prob = self.sample(state)
        actor_loss = (alpha * log_prob - least(self.critics, now, state, chosen)).mean()
        alpha_loss = (-self.log_alpha * (log_prob.detach() - action.shape[1])).mean()
        return {"loss_qvalue": critic_loss, "loss_actor": actor_loss, "loss_alpha": alpha_loss}

    def backward(self, losses):
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        losses["loss_actor"].backward(inputs=list(self.actor.parameters()))
        losses["loss_qvalue"].backward()
        losses["loss_alpha"].backward()

    def step(self):
        for optimizer in self.optimizers:
            optimizer.step()  # does nothing to a critic that has no gradient
        with torch.no_grad():
            for target, critic in zip(self.targets, self.critics, strict=True):
                for old, new in zip(target.parameters(), critic.parameters(), strict=True):
                    old.copy_((1 - self.tau) * old + self.tau * new)
        self.time += 1
