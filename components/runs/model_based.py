"""What NEUBAY's two recipes share: the world model, the encoder and the imagined batches."""

import logging
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from offbeat.components import (
    Calibration,
    Hardware,
    HistoryEncoder,
    ImaginedBatches,
    ImaginedEnv,
    LRUMemory,
    LSTMMemory,
    Memory,
    RunFolder,
    Scalers,
    TapeBuffer,
    WorldEnsemble,
    WorldTrainer,
    load_world,
    save_world,
)
from offbeat.components.data.tapes import row_bytes
from offbeat.components.world.imagined_env import AnyPolicy
from offbeat.components.errors import DataError, SettingError
from offbeat.components.files import sha256
from offbeat.components.free_memory import free_memory, require_memory
from offbeat.components.world.world_file import WORLD_FILE, WORLD_FOLDER, find_world
from offbeat.components.training.seeds import stream_seed
from offbeat.components.runs.run import Experiment
from offbeat.pipelines.neubay_settings import ImaginingSettings
from offbeat.components.runs.resuming import MAY_CHANGE

WORLD_HASH = "The world model's SHA-256"

log = logging.getLogger("offbeat.pipelines")


def reused_world(settings: ImaginingSettings) -> dict[str, str]:
    """Like the data, another run's world model counts by its content."""
    if settings.world.path is None:
        return {}
    return {"world.path": f"a world model with SHA-256 {sha256(find_world(settings.world.path))}"}


def require_room(
    experiment: Experiment, settings: ImaginingSettings, agent_units: int, step_limit: int
) -> None:
    """Refuse, before any fitting, what would not fit. `agent_units` are those of the heads."""
    world, rollouts, spaces = settings.world, settings.rollouts, experiment.spaces
    if rollouts.buffer_rows <= step_limit:
        raise SettingError(f"rollouts.buffer_rows must exceed an episode, of {step_limit} steps.")
    if settings.memory != "none" and settings.train.batch_size <= step_limit:
        log.warning(
            "A tape starts at an episode's first step, so with train.batch_size=%d nothing is "
            "learned from the end of an episode of %d steps.",
            settings.train.batch_size,
            step_limit,
        )
    # Weights are held about 15 times: gradients, moments, the best or a target, and checkpoints.
    units = world.members * sum(world.hidden)
    rows = max(world.batch_size, rollouts.count, 256)
    fitting = 4 * units * (15 * max(world.hidden, default=1) + 4 * rows)
    width, rows = settings.encoder.width, settings.train.batch_size
    learning = 4 * (agent_units + 16 * width) * (15 * width + 4 * rows)
    a_round = rollouts.count * (step_limit + 1)
    filled = min(rollouts.buffer_rows, 2 * int(settings.train.updates / rollouts.update_ratio))
    buffer = row_bytes(spaces.observation_size, spaces.action_size) * (filled + 8 * a_round)
    # Pages are taken only as they are filled, but the system must grant the addresses now.
    TapeBuffer(rollouts.buffer_rows, spaces.observation_size, spaces.action_size)
    fix = "Lower rollouts.buffer_rows, rollouts.count, world.members or the widths."
    require_memory(buffer, free_memory(), what="The imagined buffer", fix=fix)
    shares_memory = experiment.hardware.device.type == "cpu"
    experiment.require_memory(max(fitting, learning + shares_memory * buffer), fix)


def obtain_world(
    experiment: Experiment, settings: ImaginingSettings, observation_size: int, **options: Any
) -> WorldEnsemble:
    """The elites of the model at `world.path`, or else of this run's own, fitted if need be."""
    wanted, hardware = settings.world, experiment.hardware
    path = wanted.path or _fit(experiment, settings, observation_size, options)
    world = load_world(path, sha256=experiment.dataset.source.fingerprint, elites=wanted.elites)
    for key in ("hidden", "layer_norm"):
        if getattr(world, key) != getattr(wanted, key):
            raise SettingError(
                f"{path} was fitted with world.{key}={getattr(world, key)}, and this run has "
                f"{getattr(wanted, key)}. Set the same, or fit anew without world.path."
            )
    if untrained := world.count_untrained():  # which a file from before 0.4 may hold
        fault = (
            f"{untrained} of the {world.count} elites in {find_world(path)} have random weights."
        )
        if not experiment.folder.has_trained:
            raise DataError(f"{fault} Fit a new world model for longer, in another run_dir.")
        log.warning("Warning: %s Do not rely on this run's policy.", fault)
    experiment.folder.bind({WORLD_HASH: sha256(find_world(path))}, "world.json")
    world.measure, world.network.hidden_dtype = settings.rollouts.uncertainty, hardware.hidden_dtype
    if wanted.only:
        print(f"The world model is in {find_world(path)}")
    torch.manual_seed(stream_seed(settings.seed, "agent"))  # the same, whether fitted or loaded
    return world.to(hardware.device)


def _fit(
    experiment: Experiment,
    settings: ImaginingSettings,
    observation_size: int,
    options: dict[str, Any],
) -> Path:
    """Fitting is a run of its own, in the folder `world`."""
    wanted, hardware = settings.world, experiment.hardware
    sources = ("seed", "data.path", "device", "precision", "world.")
    bound = {
        key: value
        for key, value in experiment.bound.items()
        if key.startswith(sources) and key != "world.elites"
    }
    with RunFolder(experiment.folder.path / WORLD_FOLDER) as folder:
        folder.bind(bound, may_change=MAY_CHANGE)
        path = folder.path / WORLD_FILE
        if not path.exists():
            world = WorldEnsemble(
                wanted.members,
                observation_size,
                experiment.spaces.action_size,
                wanted.hidden,
                layer_norm=wanted.layer_norm,
                measure=settings.rollouts.uncertainty,
                hidden_dtype=hardware.hidden_dtype,
            )
            trainer = WorldTrainer(
                world.to(hardware.device),
                experiment.dataset[:],
                batch_size=wanted.batch_size,
                lr=wanted.lr,
                weight_decay=wanted.weight_decay,
                max_epochs=wanted.max_epochs,
                standardize=options.get("standardize", True),
                stopping=options.get("stopping", {}) | {"patience": wanted.patience},
                seed=settings.seed,
                compile=hardware.compile,
                capture=hardware.captures,
                every=experiment.intervals,
                folder=folder,
                logger=settings.logger,
                config=asdict(settings),
            )
            trainer.register_op("setup", experiment.results.write_config)
            save_world(
                trainer.fit(wanted.elites),
                path,
                sha256=experiment.dataset.source.fingerprint,
                elites=wanted.elites,
            )
        shutil.rmtree(folder.checkpoints, ignore_errors=True)  # several times the model's size
    return path


def calibrate(experiment: Experiment, world: WorldEnsemble, quantile: float) -> Calibration:
    """It takes minutes at the paper's size, so a run that has begun keeps its own."""

    def measure() -> dict[str, float]:
        return asdict(Calibration.measure(world, experiment.dataset[:], quantile, progress=True))

    calibration = Calibration(**experiment.folder.remember("calibration.json", measure))
    log.info(
        "Uncertainty on the data: mean %.3g, threshold %.3g",
        calibration.mean,
        calibration.threshold,
    )
    return calibration


def make_encoder(
    settings: ImaginingSettings,
    observation_size: int,
    action_size: int,
    hidden_dtype: torch.dtype | None = None,
) -> HistoryEncoder:
    memory: Memory | None = None
    if settings.memory == "lstm":
        memory = LSTMMemory(settings.encoder.width)
    elif settings.memory == "lru":
        memory = LRUMemory(settings.encoder.width, hidden_dtype=hidden_dtype)
    return HistoryEncoder(
        observation_size, action_size, memory, sees_reward=settings.encoder.sees_reward
    )


def compile_rollouts(world: WorldEnsemble, hardware: Hardware) -> None:
    world.network.freeze()
    if hardware.compile:
        # Outside a graph, the batch shrinks as rollouts finish.
        world.network.compile(dynamic=not hardware.captures)


def imagined_batches(
    experiment: Experiment,
    settings: ImaginingSettings,
    env: ImaginedEnv,
    explorer: AnyPolicy,
    scalers: Scalers,
) -> ImaginedBatches:
    compile_rollouts(env.world_model, experiment.hardware)
    buffer = TapeBuffer(
        settings.rollouts.buffer_rows,
        experiment.spaces.observation_size,
        experiment.spaces.action_size,
        settings.train.batch_size,
        tapes=settings.memory != "none",
        seed=stream_seed(settings.seed, "batches"),
    )
    return ImaginedBatches(
        env,
        explorer,
        scalers,
        buffer,
        rollouts=settings.rollouts.count,
        update_ratio=settings.rollouts.update_ratio,
        journal=experiment.folder.path / "imagined",
        capture=experiment.hardware.captures,
    )
