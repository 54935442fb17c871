"""The last two checkpoints of a run, on TorchRL's rotation."""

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
        """Load the last whole checkpoint and return its updates; 0 if none was ever made."""
        for unfinished in self.folder.glob(".checkpoint-*"):
            shutil.rmtree(unfinished)
        damaged: list[tuple[Path, Exception]] = []
        for path in sorted(self.folder.glob("checkpoint-*"), reverse=True):
            try:
                updates = self._load(path)
            except DataError:  # a later format, which is not damage
                raise
            except DAMAGE as error:
                damaged.append((path, error))
                continue
            for other, reason in damaged:
                logger.warning("Setting aside %s, which cannot be read: %s", other, reason)
                aside = other.with_name(f"damaged-{other.name}")
                shutil.rmtree(aside, ignore_errors=True)
                other.rename(aside)
            return updates
        if damaged:
            raise DataError(
                f"No checkpoint in {self.folder} can be loaded ({damaged[0][1]}). "
                "Restore them from a copy, or train in another folder."
            )
        return 0

    def load_last(self) -> int:
        """`restore` that changes nothing on disk, for a reader beside a run that is training."""
        cause: object = "there is none"
        for path in sorted(self.folder.glob("checkpoint-*"), reverse=True):
            try:
                return self._load(path)
            except DAMAGE as error:
                logger.warning("%s cannot be read: %s", path, cause := error)
        raise DataError(f"No checkpoint in {self.folder} can be loaded ({cause}).")

    def _load(self, path: Path) -> int:
        """Load one checkpoint and return its updates. Each part verifies its own checksum."""
        metadata = Checkpoint.manifest(path)["metadata"]
        check_version(path, metadata["format"], FORMAT_VERSION)
        if metadata["updates"] != int(path.name.rpartition("-")[2]):
            raise ValueError("its manifest gives another update than its name")
        self._checkpoint.load(path)
        return int(metadata["updates"])
