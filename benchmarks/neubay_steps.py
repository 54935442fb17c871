"""Time NEUBAY's agent update, world-model batch and imagined step at a preset's size."""

from collections.abc import Callable
from functools import partial

import torch
from tensordict import TensorDict

from offbeat import components as parts
from offbeat.components import devices
from offbeat.components.envs.spaces import spaces_of
from offbeat.components.kernels.cuda_graphs import CudaGraphFunction
from offbeat.components.runs.world_algorithm import prepare_for_rollouts
from offbeat.components.training.hardware import has_bfloat16
from offbeat.pipelines import NEUBAY
from timing import Case, Tables, run, updating

MODES = {
    "float32, uncompiled": ("fp32", False),
    "float32": ("fp32", True),
    "bfloat16": ("bf16", True),
}
EPISODE_STEPS = (1000, 600, 300)  # the tapes are drawn from these


def make_tables(preset: str, device: torch.device) -> Tables:
    settings = NEUBAY.preset(preset)
    spaces = spaces_of(parts.find_task(str(settings.data.name)))
    sizes = (spaces.observation_size, spaces.action_size)
    logged = parts.load_dataset(parts.record(str(settings.data.name), steps=20_000))[:]

    def make_world(count: int, hardware: parts.Hardware) -> parts.WorldEnsemble:
        world = parts.WorldEnsemble(
            count, *sizes, settings.world.hidden, hidden_dtype=hardware.hidden_dtype
        )
        return world.to(device)

    def agent_update(memory: str, hardware: parts.Hardware) -> Case:
        """Draws a tape, then steps the critic, its target, the actor and the temperature."""
        own = NEUBAY.preset(preset, *[f"memory={memory}"])
        buffer = parts.TapeBuffer(10_000, *sizes, settings.train.batch_size)
        for steps in EPISODE_STEPS:
            episode = logged[:steps].set(("next", "done"), torch.zeros(steps, 1).bool())
            buffer.extend(
                episode.set(("next", "observation"), logged["observation"][1 : steps + 1])
            )
        _, stepper = own.make_learner(*sizes, hardware)
        buffer.append_transform(partial(devices.send, device=device))
        return updating(stepper, buffer, hardware.captures and memory == "lru")

    def world_batch(hardware: parts.Hardware) -> Case:
        world = make_world(settings.world.members, hardware)
        trainer = parts.WorldTrainer(world, logged, compile=hardware.compile)
        return updating(trainer.optimization_stepper, trainer.epochs, hardware.captures)

    def imagined_step(hardware: parts.Hardware) -> Case:
        """The policy, every member's prediction for U, and the endings, for a full batch."""
        world = make_world(settings.world.elites, hardware).requires_grad_(False)
        prepare_for_rollouts(world, hardware)
        limits, rule = (
            (spaces.action_low, spaces.action_high),
            parts.termination_rule(str(settings.data.name)),
        )
        env = parts.ImaginedEnv(world, logged, *limits, step_limit=1000, terminates=rule)
        actor, _ = settings.make_learner(*sizes, hardware)
        policy = parts.RecurrentPolicy(
            actor, parts.Scalers(sizes[0], *limits).to(device), deterministic=False
        )
        state = env.reset(TensorDict(batch_size=[settings.rollouts.count], device=device))
        if hardware.captures:
            replayed = CudaGraphFunction(lambda own: env.transition(policy(own.copy())), device)
            state = env.step_mdp(env.step(policy(state))).detach()  # with the policy's memory
            return torch.no_grad()(lambda: replayed(state).clone())
        return torch.no_grad()(lambda: env.step_mdp(env.step(policy(state.copy()))))

    def modes(
        make: Callable[[parts.Hardware], Case], prefix: str = ""
    ) -> dict[str, Callable[[], Case]]:
        return {
            prefix + name: partial(make, parts.Hardware.choose(str(device), precision, compile))
            for name, (precision, compile) in MODES.items()
            if precision != "bf16" or has_bfloat16(device)
        }

    return {
        "Agent update": modes(partial(agent_update, "lru"), "LRU, ")
        | modes(partial(agent_update, "lstm"), "LSTM, "),
        "World-model batch": modes(world_batch),
        "Imagined step": modes(imagined_step),
    }


if __name__ == "__main__":
    run(__doc__, make_tables)
