"""Both papers at once: SWDG's windowed critics, trained on NEUBAY's imagined rollouts.

offbeat train examples/swdg_in_imagination.py:ImaginedSWDG --config-name quickstart
"""

from dataclasses import dataclass

import torch
from torchrl.objectives import SoftUpdate

from offbeat import Agent, Run, train
from offbeat import components as parts


@dataclass
class ImaginedSWDG(parts.ModelBased):
    world: parts.World = parts.section(
        parts.World, members=6, elites=5, hidden=[64, 64], lr=3e-3, max_epochs=10
    )
    rollouts: parts.Rollouts = parts.section(parts.Rollouts, count=50, buffer_rows=100_000)
    lr: float = 2e-3

    def build(self, run: Run) -> Agent:
        sizes = (run.observation_size, run.action_size)
        window = parts.SlidingWindow(critics=6, size=4, stride=2, device=run.device)
        ensemble = parts.FastReluEnsemble(6, *sizes, hidden=(64, 64))
        critics = parts.WindowedEnsemble(ensemble, window).to(run.device)
        actor = parts.TanhGaussianActor(*sizes, hidden=(64, 64)).to(run.device)
        loss = parts.SWDGLoss(actor, critics, eta=0.0)  # its own rollouts correct its values
        optimizers = [
            parts.WindowedAdam(critics.parameters(), window, self.lr),
            torch.optim.Adam([*actor.parameters(), loss.log_alpha], self.lr),
        ]
        stepper = parts.GradientStepper(loss, optimizers, [SoftUpdate(loss, tau=0.02), window])
        # A policy with no memory learns from single transitions, so it needs no tapes.
        return Agent(actor, stepper, lambda: self.imagined_batches(run, actor, tapes=False))


if __name__ == "__main__":
    print("return", train(ImaginedSWDG.preset("quickstart"), updates=2500).episode_return)
