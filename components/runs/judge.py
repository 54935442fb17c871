"""The world ensemble that `offbeat rank` fits to evaluate policies in."""

import logging
import shutil
from pathlib import Path

import torch

from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.errors import DataError
from offbeat.components.training.hardware import Hardware
from offbeat.components.training.run_folder import RunFolder
from offbeat.components.training.seeds import stream_seed
from offbeat.components.world.calibration import Calibration
from offbeat.components.world.ensemble import WorldEnsemble
from offbeat.components.world.world_file import WORLD_FILE, load_world, save_world
from offbeat.components.world.world_trainer import NothingLearnedError, WorldTrainer

MEMBERS, ELITES, HIDDEN = 12, 10, (128, 128, 128, 128)  # NEUBAY's `size=small`
BATCH, BATCHES, MAX_EPOCHS, LEARNING_RATE = 256, 20_000, 50, 2e-3
WORTH_COMPILING = 5000  # batches

log = logging.getLogger(__name__)


def fit_judge(
    dataset: OfflineDataset, seed: int, epochs: int | None = None, device: str = "auto"
) -> Path:
    """Fit an ensemble that no policy was trained in, and return its file, which is cached."""
    logged, fingerprint = dataset[:], dataset.source.fingerprint
    batches_per_epoch = -(-len(dataset) // BATCH)
    epochs = epochs or max(1, min(MAX_EPOCHS, BATCHES // batches_per_epoch))
    with RunFolder(Path("runs", ".judges", f"{fingerprint[:16]}-{epochs}-{seed}")) as folder:
        path = folder.path / WORLD_FILE
        if not path.exists():
            log.info("Fitting a world model, once for this data, in %s", folder.path)
            is_long = epochs * batches_per_epoch > WORTH_COMPILING
            hardware = Hardware.choose(device, "fp32", compile="auto" if is_long else False)
            judge_seed = stream_seed(seed, "judge")
            torch.manual_seed(judge_seed)
            observations, actions = (logged[key].shape[1] for key in ("observation", "action"))
            trainer = WorldTrainer(
                WorldEnsemble(MEMBERS, observations, actions, HIDDEN).to(hardware.device),
                logged,
                batch_size=BATCH,
                lr=LEARNING_RATE,
                max_epochs=epochs,
                decay=True,
                stopping={"patience": epochs},
                seed=judge_seed,
                compile=hardware.compile,
                folder=folder,
            )
            try:
                world = trainer.fit(ELITES)
            except NothingLearnedError as error:
                raise DataError(f"{error.cause} Fit it for longer with --epochs.") from None
            save_world(world, path, sha256=fingerprint, elites=ELITES)
        shutil.rmtree(folder.checkpoints, ignore_errors=True)
    return path


def load_judge(path: Path, dataset: OfflineDataset) -> tuple[WorldEnsemble, float]:
    """Return the ensemble's elites, and their maximum epistemic uncertainty on the data."""
    world = load_world(path, sha256=dataset.source.fingerprint)
    world = world.select(torch.arange(min(ELITES, world.count)))
    world.measure = "epistemic"
    return world, Calibration.measure(world, dataset[:], progress=True).threshold
