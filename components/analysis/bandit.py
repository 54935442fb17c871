"""Evaluate a policy on the bandit of NEUBAY (Ni et al., arXiv 2512.04341), and draw its figure."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from offbeat.components.analysis.figures import panels
from offbeat.components.envs.bandit import SEEN_PAYS
from offbeat.components.envs.tasks import BANDIT_PULLS
from offbeat.components.policies.recurrent_policy import RecurrentPolicy
from offbeat.components.world.ensemble import WorldEnsemble

UNSEEN_PAYS = (0.01, 0.3, 0.55, 0.7, 0.99)  # the unseen arm's mean reward in each test bandit


@torch.no_grad()
def returns_per_pull(
    policy: RecurrentPolicy, episodes: int = 200, seed: int = 0
) -> dict[str, float]:
    """Return the mean reward per step for each of `UNSEEN_PAYS`, with all episodes in one batch."""
    unseen = torch.tensor(UNSEEN_PAYS)[:, None].expand(-1, episodes)
    generator, rewards = torch.Generator().manual_seed(seed), []
    observation = torch.zeros(*unseen.shape, 1)
    action, state = policy.act(observation)
    for _ in range(BANDIT_PULLS):
        probability = torch.where(action.argmax(-1).cpu() == 1, unseen, SEEN_PAYS)
        rewards.append(probability.bernoulli(generator=generator))
        action, state = policy.act(observation, state, action, rewards[-1])
    means = torch.stack(rewards).double().mean((0, 2)).tolist()
    return {
        f"per_pull_{probability}": mean
        for probability, mean in zip(UNSEEN_PAYS, means, strict=True)
    }


def draw_bandit(
    world: WorldEnsemble, runs: Mapping[str, Sequence[Mapping[str, float]]], path: Path
) -> None:
    """Plot the members' predicted reward for each arm, and `returns_per_pull` by label and seed."""
    arms = torch.eye(2).to(world.input_mean)
    predicted_rewards = world.predict(arms[:, :0], arms)[0][..., 0].cpu()
    with panels(path, 2) as (left, right):
        left.hist(
            predicted_rewards.numpy(),
            bins=30,
            histtype="stepfilled",
            alpha=0.7,
            label=["seen arm", "unseen arm"],
        )
        left.set(xlabel="A member's mean reward", ylabel="Members")
        best = [max(probability, SEEN_PAYS) for probability in UNSEEN_PAYS]
        right.plot(UNSEEN_PAYS, best, ":", color="grey", label="the better arm")
        for label, seeds in runs.items():
            table = torch.tensor([[run[f"per_pull_{p}"] for p in UNSEEN_PAYS] for run in seeds])
            right.plot(UNSEEN_PAYS, table.mean(0), "o-", label=label)
            right.fill_between(UNSEEN_PAYS, table.amin(0), table.amax(0), alpha=0.2)
        right.set(xlabel="What the unseen arm pays", ylabel="Return per pull")
        left.legend()
        right.legend()
