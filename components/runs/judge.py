"""The world ensemble that `offbeat rank` fits to evaluate policies in."""

import logging
import shutil
from pathlib import Path

import torch

from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.errors import DataError
from offbeat.components.files import sha256
from offbeat.components.training.hardware import Hardware
from offbeat.components.training.run_folder import RunFolder
from offbeat.components.training.seeds import stream_seed
from offbeat.components.world.calibration import Calibration
from offbeat.components.world.ensemble import WorldEnsemble
from offbeat.components.world.world_file import WORLD_FILE, load_world, save_world
from offbeat.components.world.world_trainer import NothingLearnedError, WorldTrainer

MEMBERS, ELITES, HIDDEN = 12, 10, (128, 128, 128, 128)  # NEUBAY's `size=small`
BATCH, BATCHES, MAX_EPOCHS, LEARNING_RATE = 256, 20_000, 50, 2e-3
LONG_FIT = 5000  # batches, above which a fit is compiled, and in bfloat16 if the device has it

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
            is_long = epochs * batches_per_epoch > LONG_FIT
            if is_long:
                hardware = Hardware.choose(device, precision="auto", compile="auto")
            else:
                hardware = Hardware.choose(device, precision="fp32", compile=False)
            judge_seed = stream_seed(seed, "judge")
            torch.manual_seed(judge_seed)
            observations, actions = (logged[key].shape[1] for key in ("observation", "action"))
            untrained = WorldEnsemble(
                MEMBERS, observations, actions, HIDDEN, hidden_dtype=hardware.hidden_dtype
            )
            trainer = WorldTrainer(
                untrained.to(hardware.device),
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


def load_judge(
    path: Path, dataset: OfflineDataset, *, cache: bool = False
) -> tuple[WorldEnsemble, float]:
    """Return the ensemble's elites, and their maximum epistemic uncertainty on the data.

    Args:
        cache: store that threshold beside the model, since it takes a pass over all the data.
    """
    world = load_world(path, sha256=dataset.source.fingerprint)
    world = world.select(torch.arange(min(ELITES, world.count)))
    world.measure = "epistemic"

    def measure() -> dict[str, float]:
        return {"threshold": Calibration.measure(world, dataset[:], progress=True).threshold}

    if not cache:
        return world, measure()["threshold"]
    name = f"threshold-{sha256(path)[:16]}.json"  # a refitted model has another
    return world, RunFolder(path.parent).remember(name, measure)["threshold"]
