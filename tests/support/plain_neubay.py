"""NEUBAY's equations, one member and one step at a time. Only weights come from the library."""

import math

import torch


def normalized(x, gain, shift):
    return (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt() * gain + shift


def leaky(x):
    return torch.where(x > 0, x, 0.01 * x)


def member(stack, index, x):
    for block in range(len(stack.weights) - 1):
        x = x @ stack.weights[block][index] + stack.biases[block][index, 0]
        if len(stack.gains):
            x = normalized(x, stack.gains[block][index, 0], stack.shifts[block][index, 0])
        x = leaky(x)
    return x @ stack.weights[-1][index] + stack.biases[-1][index, 0]


def blocks(layers, x):
    layers = list(layers)
    while len(layers) >= 3:
        linear, norm, _, *layers = layers
        x = leaky(normalized(linear.weight @ x + linear.bias, norm.weight, norm.bias))
    return layers[0].weight @ x + layers[0].bias if layers else x


def lstm(memory, xs):
    net, outputs = memory.lstm, []
    h = c = torch.zeros_like(xs[0])
    for x in xs:
        gates = net.weight_ih_l0 @ x + net.bias_ih_l0 + net.weight_hh_l0 @ h + net.bias_hh_l0
        i, f, g, o = gates.chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        outputs.append(x + h)
    return outputs


def lru(memory, xs):
    for layer in memory.layers:
        decay = torch.exp(-layer.nu.exp() + 1j * layer.theta.exp())
        b, c = torch.view_as_complex(layer.b).T, torch.view_as_complex(layer.c)
        h, outputs = 0, []
        for x in xs:
            u = normalized(x, layer.norm.weight, layer.norm.bias)
            h = decay * h + layer.log_gain.exp() * (b @ (u + 0j))
            y = (c @ h).real + layer.d * u
            y = y * (1 + torch.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3))) / 2
            value, gate = (layer.gate.weight @ y + layer.gate.bias).chunk(2)
            outputs.append(x + value * gate.sigmoid())
        xs = outputs
    return xs


def features(encoder, episode):
    """For the T + 1 observations of an episode of T steps."""
    observations = [*episode["observation"], episode["next", "observation"][-1]]
    if encoder.memory is None:
        return observations
    past = [episode["action"]] + [episode["next", "previous_reward"]] * encoder.sees_reward
    past = torch.cat(past, dim=1)
    past = [torch.zeros_like(past[0]), *past]
    xs = [blocks(encoder.block, torch.cat(pair)) for pair in zip(observations, past, strict=True)]
    return (lstm if hasattr(encoder.memory, "lstm") else lru)(encoder.memory, xs)


def act(actor, feature, noise):
    mean, log_std = blocks(actor.head, feature).chunk(2)
    log_std = log_std.clamp(-5, 2)
    action = torch.tanh(mean + log_std.exp() * noise)
    log_prob = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi) - torch.log(1 - action**2)
    return action, log_prob.sum()


def huber(error):
    return 0.5 * error**2 if abs(error) < 1 else abs(error) - 0.5


def losses(actor, critic, target, log_alpha, steps, heads, noises, *, weight, gamma):
    """`steps` maps a row of the batch to (episode, time). `noises` are for a′ and for ã."""

    def q(network, index, feature, action):
        return member(network.head, index, torch.cat([feature, action]))[0]

    alpha, terms = log_alpha.exp(), {True: [], False: []}
    for row, (episode, t) in steps.items():
        mine, theirs, old = (features(net.encoder, episode) for net in (actor, critic, target))
        with torch.no_grad():
            action, log_prob = act(actor, mine[t + 1], noises[0][row])
            soft = min(q(target, i, old[t + 1], action) for i in heads) - alpha * log_prob
            y = episode["next", "reward"][t, 0]
            y = y if episode["next", "terminated"][t] else y + gamma * soft
        everyone = range(critic.count)
        errors = [huber(q(critic, i, theirs[t], episode["action"][t]) - y) for i in everyone]
        action, log_prob = act(actor, mine[t], noises[1][row])
        value = sum(q(critic, i, theirs[t], action) for i in everyone) / critic.count
        own = [
            sum(errors) / critic.count,
            alpha.detach() * log_prob - value,
            alpha * (-log_prob.detach() + len(action)),
        ]
        terms[bool(episode["real"][t])].append(torch.stack(own))
    real, imagined = (torch.stack(terms[kind]).mean(0) for kind in (True, False))
    return weight * real + (1 - weight) * imagined


def dqn_loss(network, target, steps, gamma):
    def q(net, feature):
        value, *advantages = blocks(net.head, feature)
        return [value + advantage - sum(advantages) / len(advantages) for advantage in advantages]

    errors = []
    for episode, t in steps.values():
        now, old = (features(net.encoder, episode) for net in (network, target))
        best = torch.stack(q(network, now[t + 1])).argmax()
        y = episode["next", "reward"][t, 0]
        y = y if episode["next", "terminated"][t] else y + gamma * q(target, old[t + 1])[best]
        errors.append(huber(q(network, now[t])[episode["action"][t].argmax()] - y.detach()))
    return sum(errors) / len(errors)


def world_prediction(world, index, logged, observation, action):
    """One member's standardised mean and σ, and the means and scales of its outputs."""
    columns = (logged["observation"], logged["action"], logged["next", "reward"])
    (s, a, r), (ds, da, dr) = (
        [x.mean(0) for x in columns],
        [x.std(0, correction=0) for x in columns],
    )
    state = (observation - s) / ds
    change, raw = member(world.network, index, torch.cat([state, (action - a) / da])).chunk(2)
    capped = 0.25 - torch.log(1 + torch.exp(0.25 - raw))
    log_std = -5 + torch.log(1 + torch.exp(capped + 5))
    mean = torch.cat([state + change[:-1], change[-1:]])
    return mean, log_std.exp(), torch.cat([s, r]), torch.cat([ds, dr])
