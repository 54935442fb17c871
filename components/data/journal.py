"""A tape buffer on disk, where each checkpoint adds only the rows that are new."""

import logging
import zlib
from pathlib import Path
from typing import Any

import safetensors.torch

from offbeat.components.data.tapes import TapeBuffer
from offbeat.components.files import write_whole

log = logging.getLogger(__name__)


class Journal:
    """Its `state_dict` writes a file of the new rows, and lists the files that refill the buffer.

    A file is deleted once neither this state nor the one before it lists it. Both of a run's
    checkpoints list most files, so one that is damaged is left out: its rollouts can be spared.
    """

    def __init__(self, buffer: TapeBuffer, folder: Path) -> None:
        self.buffer, self.folder = buffer, folder
        self._files: list[dict[str, Any]] = []
        self._saved = 0  # of the buffer's rows; after loading, it counts from the oldest file
        self._count = 0  # of the files ever written

    def state_dict(self) -> dict[str, Any]:
        held = self.buffer.held
        if held.stop > self._saved:
            rows = self.buffer.rows_since(self._saved)
            name, payload = (
                f"rows-{self._count:06d}.safetensors",
                safetensors.torch.save({"rows": rows}),
            )
            self.folder.mkdir(parents=True, exist_ok=True)
            write_whole(self.folder / name, payload)
            files = [*self._files, {"name": name, "rows": len(rows), "crc32": zlib.crc32(payload)}]
            needed = {file["name"] for file in files}
            for path in self.folder.glob("rows-*.safetensors"):
                if path.name not in needed:
                    path.unlink()
            while sum(file["rows"] for file in files[1:]) >= len(held):
                files.pop(0)
            self._files, self._saved, self._count = files, held.stop, self._count + 1
        generator = self.buffer.sampler.generator.get_state()
        return {"files": self._files, "count": self._count, "generator": generator}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.buffer.empty()
        self._files = []
        for file in state["files"]:
            path = self.folder / Path(file["name"]).name
            payload = path.read_bytes() if path.is_file() else b""
            if zlib.crc32(payload) == file["crc32"]:
                self.buffer.extend_rows(safetensors.torch.load(payload)["rows"])
                self._files.append(file)
            else:
                log.warning(
                    "%s is missing or damaged. The run goes on without its %d imagined rows, so "
                    "it will differ from one that was never interrupted.",
                    path,
                    file["rows"],
                )
        self.buffer.sampler.generator.set_state(state["generator"])
        self._count, self._saved = state["count"], self.buffer.held.stop
