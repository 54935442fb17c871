"""Both papers at once: SWDG's windowed critics, trained on NEUBAY's imagined rollouts."""

import torch
from torchrl.objectives import SoftUpdate

from offbeat import components as parts

torch.manual_seed(0)
logged = parts.load_dataset(parts.record("Pendulum-v1", steps=20_000))[:]
low, high = [-2.0], [2.0]

ensemble = parts.WorldEnsemble(count=6, observation_size=3, action_size=1, hidden=(64, 64))
world = parts.WorldTrainer(ensemble, logged, lr=3e-3, max_epochs=10).fit().select(torch.arange(5))
threshold = parts.Calibration.measure(world, logged, quantile=1.0).threshold
env = parts.ImaginedEnv(world, logged, low, high, step_limit=200, threshold=threshold)

window = parts.SlidingWindow(critics=6, size=4, stride=2)
critics = parts.WindowedEnsemble(parts.FastReluEnsemble(6, 3, 1, hidden=(64, 64)), window)
actor, scalers = parts.TanhGaussianActor(3, 1, hidden=(64, 64)), parts.Scalers(3, low, high)
loss = parts.SWDGLoss(actor, critics, eta=0.0)  # the policy's own rollouts correct its values
optimizers = [
    parts.WindowedAdam(critics.parameters(), window, lr=2e-3),
    torch.optim.Adam([*actor.parameters(), loss.log_alpha], lr=2e-3),
]
stepper = parts.GradientStepper(loss, optimizers, after=[SoftUpdate(loss, tau=0.02), window])

# A policy with no memory learns from single transitions, so the buffer gives no tapes.
buffer = parts.TapeBuffer(100_000, observation_size=3, action_size=1, batch_size=256, tapes=False)
explorer = parts.Policy(actor, scalers, deterministic=False)
batches = parts.ImaginedBatches(env, explorer, scalers, buffer, rollouts=50)
parts.OfflineTrainer(stepper, batches, updates=2500).train()

print("return", parts.Evaluation("Pendulum-v1")(parts.Policy(actor, scalers))["return"])
