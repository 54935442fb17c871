"""The last two checkpoints of a run, managed by TorchRL's `CheckpointRotation`."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchrl.checkpoint import Checkpoint, CheckpointError, CheckpointRotation

from offbeat.components.errors import DataError
from offbeat.components.files import check_version
from offbeat.components.training.state_files import SafeStateAdapter

FORMAT_VERSION = 1
# What TorchRL raises on a manifest that is absent, garbled or of another shape.
DAMAGE = (CheckpointError, FileNotFoundError, ValueError, LookupError, TypeError, AttributeError)

logger = logging.getLogger(__name__)


class Checkpoints:
    """Saves and restores `parts`, each of which has `state_dict` and `load_state_dict`."""

    def __init__(self, folder: Path, parts: Mapping[str, Any]) -> None:
        self.folder = folder
        self._rotation = CheckpointRotation(folder, keep_last=2)
        self._checkpoint = Checkpoint()
        for name, part in parts.items():
            self._checkpoint.register(name, part, adapter=SafeStateAdapter())

    def save(self, updates: int) -> None:
        metadata = {"format": FORMAT_VERSION, "updates": updates}
        self._rotation.save(self._checkpoint, step=updates, metadata=metadata)

    def restore(self) -> int:
        """Load the latest intact checkpoint and return its update count, or 0 if there is none."""
        for unfinished in self.folder.glob(".checkpoint-*"):
            shutil.rmtree(unfinished)
        damaged: list[tuple[Path, Exception]] = []
        for path in sorted(self.folder.glob("checkpoint-*"), reverse=True):
            try:
                updates = self._load(path)
            except DataError:  # a newer format, which is not damage
                raise
            except DAMAGE as error:
                damaged.append((path, error))
                continue
            for damaged_path, reason in damaged:
                logger.warning("Setting aside %s, which cannot be read: %s", damaged_path, reason)
                renamed = damaged_path.with_name(f"damaged-{damaged_path.name}")
                shutil.rmtree(renamed, ignore_errors=True)
                damaged_path.rename(renamed)
            return updates
        if damaged:
            raise DataError(
                f"No checkpoint in {self.folder} can be loaded ({damaged[0][1]}). "
                "Restore them from a copy, or train in another folder."
            )
        return 0

    def load_last(self) -> int:
        """Load the latest intact checkpoint without writing, so its run may still be training."""
        cause: object = "there is none"
        for path in sorted(self.folder.glob("checkpoint-*"), reverse=True):
            try:
                return self._load(path)
            except DataError:
                raise
            except DAMAGE as error:
                logger.warning("%s cannot be read: %s", path, cause := error)
        raise DataError(f"No checkpoint in {self.folder} can be loaded ({cause}).")

    def _load(self, path: Path) -> int:
        """Load one checkpoint and return its update count. Each part verifies its checksum."""
        metadata = Checkpoint.manifest(path)["metadata"]
        check_version(path, metadata["format"], FORMAT_VERSION)
        if metadata["updates"] != int(path.name.rpartition("-")[2]):
            raise ValueError("its manifest gives another update than its name")
        self._checkpoint.load(path)
        return int(metadata["updates"])
