"""Checkpoint a `TapeBuffer` incrementally, writing only the rows that are new."""

import logging
import zlib
from pathlib import Path
from typing import Any

import safetensors.torch

from offbeat.components.data.tapes import TapeBuffer
from offbeat.components.files import write_atomic

log = logging.getLogger(__name__)


class Journal:
    """An incremental on-disk copy of a `TapeBuffer`.

    `state_dict` writes the new rows to a file, and lists the files that refill the buffer. A file
    is deleted once neither this state nor the previous one lists it. A run's two checkpoints share
    most files, so loading skips a damaged file: training can continue without its rollouts.
    """

    def __init__(self, buffer: TapeBuffer, folder: Path) -> None:
        self.buffer, self.folder = buffer, folder
        self._files: list[dict[str, Any]] = []
        self._rows_saved = 0  # after loading, counted from the oldest file
        self._files_written = 0

    def state_dict(self) -> dict[str, Any]:
        held = self.buffer.held
        if held.stop > self._rows_saved:
            rows = self.buffer.rows_since(self._rows_saved)
            name = f"rows-{self._files_written:06d}.safetensors"
            payload = safetensors.torch.save({"rows": rows})
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomic(self.folder / name, payload)
            files = [*self._files, {"name": name, "rows": len(rows), "crc32": zlib.crc32(payload)}]
            needed = {file["name"] for file in files}
            for path in self.folder.glob("rows-*.safetensors"):
                if path.name not in needed:
                    path.unlink()
            while sum(file["rows"] for file in files[1:]) >= len(held):
                files.pop(0)
            self._files, self._rows_saved = files, held.stop
            self._files_written += 1
        generator = self.buffer.sampler.generator.get_state()
        return {"files": self._files, "count": self._files_written, "generator": generator}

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
        self._files_written, self._rows_saved = state["count"], self.buffer.held.stop
