"""The base of algorithms that fit a world ensemble, and learn from rollouts in it.

Methods import what needs PyTorch, so that a command can show and check the settings without it.
"""

from __future__ import annotations

import copy
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offbeat.components.errors import DataError, SettingError
from offbeat.components.files import sha256
from offbeat.components.free_memory import free_memory, require_memory
from offbeat.components.runs.algorithm import Algorithm
from offbeat.components.runs.settings import nested, section, setting
from offbeat.components.training.seeds import stream_seed

if TYPE_CHECKING:
    from offbeat.components.runs.run import Run
    from offbeat.components.training.hardware import Hardware
    from offbeat.components.world.ensemble import WorldEnsemble
    from offbeat.components.world.imagined_batches import ImaginedBatches
    from offbeat.components.world.imagined_env import AnyPolicy, ImaginedEnv

WORLD_HASH = "The world model's SHA-256"

log = logging.getLogger(__name__)


@dataclass
class World:
    """The world ensemble and its fitting. The defaults are the NEUBAY paper's.

    Example:
        >>> small = World(members=12, elites=10, hidden=[128, 128])
    """

    path: str | None = None  # another run's folder or world model, in place of fitting
    only: bool = False  # stop after fitting
    members: int = setting(128, low=1)  # that are fitted
    elites: int = setting(100, low=1)  # that are used
    hidden: list[int] = setting([200, 200, 200, 200], low=1)
    layer_norm: bool = True
    lr: float = setting(1e-3, above=0)
    weight_decay: float = setting(5e-5, low=0)
    batch_size: int = setting(256, low=1)
    max_epochs: int | None = setting(1200, low=1)
    patience: int = setting(5, low=1)  # epochs in which no member improves


@dataclass
class Rounds:
    """The rounds of imagined rollouts, and the buffer that they fill.

    Example:
        >>> small = Rounds(count=20, buffer_rows=200_000)
    """

    count: int = setting(100, low=1)  # of rollouts in a round
    penalty: float = setting(0.0, low=0)  # on the reward, for each unit of uncertainty
    uncertainty: str = setting("epistemic", choices=("epistemic", "aleatoric", "total"))
    update_ratio: float = setting(0.05, above=0)  # updates for each step stored
    buffer_rows: int = setting(40_000_000, low=2)


@dataclass(kw_only=True)
class WorldAlgorithm(Algorithm):
    """An algorithm with a world ensemble, which makes its own `ImaginedEnv`. See `ModelBased`.

    Example:
        >>> world = self.world_model(run)  # doctest: +SKIP
        >>> batches = self.batches_from(run, ImaginedEnv(world, ...), explorer)  # doctest: +SKIP
    """

    world: World = section(World)
    rollouts: Rounds = section(Rounds)

    def check(self) -> None:
        super().check()
        if self.world.path is None and self.world.elites > self.world.members:
            raise SettingError(
                f"world.elites={self.world.elites} is more than world.members={self.world.members}."
            )

    def operational(self) -> set[str]:
        return super().operational() | {"world.only"}

    def input_files(self) -> dict[str, str]:
        from offbeat.components.world.world_file import find_world

        if self.world.path is None:
            return {}
        return {"world.path": f"a world model with SHA-256 {sha256(find_world(self.world.path))}"}

    def require_room(self, run: Run, step_limit: int) -> None:
        """Refuse, before any fitting, a world model or a buffer that would not fit."""
        from offbeat.components.data.tapes import TapeBuffer, row_bytes

        world, rollouts, sizes = self.world, self.rollouts, (run.observation_size, run.action_size)
        if rollouts.buffer_rows <= step_limit:
            raise SettingError(
                f"rollouts.buffer_rows must exceed an episode, of {step_limit} steps."
            )
        # Weights are held about 15 times: gradients, moments, the best ones, and checkpoints.
        units, rows = world.members * sum(world.hidden), max(world.batch_size, rollouts.count, 256)
        fitting = 4 * units * (15 * max(world.hidden, default=1) + 4 * rows)
        round_rows = rollouts.count * (step_limit + 1)
        filled = min(rollouts.buffer_rows, 2 * int(self.train.updates / rollouts.update_ratio))
        buffer = row_bytes(*sizes) * (filled + 8 * round_rows)
        # Pages are taken only as they are filled, but the system must grant the addresses now.
        TapeBuffer(rollouts.buffer_rows, *sizes)
        fix = "Lower rollouts.buffer_rows, rollouts.count, world.members or the widths."
        require_memory(buffer, free_memory(), what="The imagined buffer", fix=fix)
        run.require_memory(max(fitting, buffer if run.device.type == "cpu" else 0), fix)

    def world_model(self, run: Run, *, has_state: bool = True, **fitting: Any) -> WorldEnsemble:
        """Return the elites of the model at `world.path`, or of the run's own, fitted if need be.

        PyTorch's random stream is left as it was, whether the model is fitted or loaded.

        Args:
            has_state: false models a bandit's reward from the action alone.
            fitting: further arguments of `WorldTrainer`.
        """
        import torch

        from offbeat.components.world.world_file import find_world, load_world

        if not run.is_training:  # `load_agent` fits and writes nothing
            path = find_world(self.world.path or run.folder.path)
            world = load_world(path, elites=self.world.elites)
            world.measure = self.rollouts.uncertainty
            return world.to(run.device)
        with torch.random.fork_rng(devices=[run.device] if run.device.type == "cuda" else []):
            torch.manual_seed(stream_seed(self.seed, "learning"))
            path = find_world(self.world.path or self._fit_world(run, has_state, fitting))
        world = load_world(path, sha256=run.dataset.source.fingerprint, elites=self.world.elites)
        for key in ("hidden", "layer_norm"):
            if getattr(world, key) != getattr(self.world, key):
                raise SettingError(
                    f"{path} was fitted with world.{key}={getattr(world, key)}, and this run has "
                    f"{getattr(self.world, key)}. Set the same, or fit anew without world.path."
                )
        if untrained := world.count_untrained():  # which a file from before 0.4 may hold
            fault = f"{untrained} of the {world.count} elites in {path} have random weights."
            if not run.folder.has_trained:
                raise DataError(f"{fault} Fit a new world model for longer, in another run_dir.")
            log.warning("Warning: %s Do not rely on this run's policy.", fault)
        run.folder.bind({WORLD_HASH: sha256(path)}, "world.json")
        world.measure = self.rollouts.uncertainty
        world.network.hidden_dtype = run.hardware.hidden_dtype
        if self.world.only:
            run.notes.append(f"The world model is in {path}")
        return world.to(run.device)

    def batches_from(
        self, run: Run, env: ImaginedEnv, explorer: AnyPolicy, *, tapes: bool = True
    ) -> ImaginedBatches:
        """Return batches of the rollouts of `explorer`, a policy in the user's units.

        Args:
            tapes: whole episodes, for an agent with memory. False gives single transitions.
        """
        from offbeat.components.data.tapes import TapeBuffer
        from offbeat.components.world.imagined_batches import ImaginedBatches

        if tapes and self.train.batch_size <= env.step_limit:
            log.warning(
                "A tape starts at an episode's first step, so with train.batch_size=%d nothing is "
                "learned from the end of an episode of %d steps.",
                self.train.batch_size,
                env.step_limit,
            )
        prepare_for_rollouts(env.world_model, run.hardware)
        buffer = TapeBuffer(
            self.rollouts.buffer_rows,
            run.observation_size,
            run.action_size,
            self.train.batch_size,
            tapes=tapes,
            seed=stream_seed(self.seed, "batches"),
        )
        return ImaginedBatches(
            env,
            explorer,
            copy.deepcopy(run.scalers).to(run.device),
            buffer,
            rollouts=self.rollouts.count,
            update_ratio=self.rollouts.update_ratio,
            journal=run.folder.path / "imagined",
            capture=run.hardware.captures,
        )

    def _fit_world(self, run: Run, has_state: bool, fitting: dict[str, Any]) -> Path:
        """Fit the model as a run of its own, in the folder `world`, and return its file."""
        from offbeat.components.runs.agent_training import intervals
        from offbeat.components.runs.result_file import ResultFile
        from offbeat.components.runs.resuming import MAY_CHANGE
        from offbeat.components.training.run_folder import RunFolder
        from offbeat.components.world.ensemble import WorldEnsemble
        from offbeat.components.world.world_file import WORLD_FILE, WORLD_FOLDER, save_world
        from offbeat.components.world.world_trainer import WorldTrainer

        wanted, hardware = self.world, run.hardware
        bound = {
            key: value
            for key, value in run.folder.settings().items()
            if key.startswith("world.") or key in ("seed", "data.path", "device", "precision")
        }
        del bound["world.elites"]
        with RunFolder(run.folder.path / WORLD_FOLDER) as folder:
            folder.bind(bound, may_change=MAY_CHANGE)
            path = folder.path / WORLD_FILE
            if not path.exists():
                world = WorldEnsemble(
                    wanted.members,
                    run.observation_size if has_state else 0,
                    run.action_size,
                    wanted.hidden,
                    layer_norm=wanted.layer_norm,
                    measure=self.rollouts.uncertainty,
                    hidden_dtype=hardware.hidden_dtype,
                )
                stopping = fitting.get("stopping", {}) | {"patience": wanted.patience}
                trainer = WorldTrainer(
                    world.to(run.device),
                    run.dataset[:],
                    batch_size=wanted.batch_size,
                    lr=wanted.lr,
                    weight_decay=wanted.weight_decay,
                    max_epochs=wanted.max_epochs,
                    seed=self.seed,
                    compile=hardware.compile,
                    capture=hardware.captures,
                    every=intervals(self),
                    folder=folder,
                    logger=self.logger,
                    config=nested(self),
                    **fitting | {"stopping": stopping},
                )
                trainer.register_op("setup", ResultFile(run).write_config)
                fingerprint = run.dataset.source.fingerprint
                save_world(
                    trainer.fit(wanted.elites), path, sha256=fingerprint, elites=wanted.elites
                )
            shutil.rmtree(folder.checkpoints, ignore_errors=True)  # several times the model's size
        return path


def prepare_for_rollouts(world: WorldEnsemble, hardware: Hardware) -> None:
    """Freeze a fitted world model in the run's precision, and compile it if the run compiles."""
    world.network.freeze()
    if hardware.compile:
        # Outside a graph, the batch shrinks as rollouts finish.
        world.network.compile(dynamic=not hardware.captures)
