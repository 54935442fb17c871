"""Download the files of D4RL, NeoRL and NeoRL-2 into the folder that the `d4rl` package uses."""

import csv
import hashlib
import logging
import os
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from offbeat.components.data.readers.transfer import TransferError, transfer
from offbeat.components.errors import DataError

MIRROR = "https://huggingface.co/datasets/imone/D4RL/resolve/main/"
NEORL2_FOLDER = Path("~/.neorl2/datasets")  # where the `neorl2` package keeps its downloads
PUBLISHERS = {"d4rl": "D4RL", "neorl": "NeoRL", "neorl2": "NeoRL-2", "validation": "NeoRL-2"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Download:
    """A published file's URL, size and checksum. Only the checksum is trusted, never the host."""

    url: str
    size: int | None
    checksum: str  # "sha256:…", or NeoRL's "md5:…"

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def kind(self) -> Literal["d4rl", "neorl", "neorl2", "validation"]:
        """The kind of its `Source`. Each benchmark names its files in its own way."""
        if self.url.endswith("-train.npz"):
            return "neorl2"
        if self.url.endswith("-val.npz"):
            return "validation"
        return "neorl" if self.url.endswith(".npz") else "d4rl"

    @property
    def publisher(self) -> str:
        return PUBLISHERS[self.kind]

    def matches(self, path: Path) -> bool:
        """Return whether the file at `path` has the published checksum."""
        return checksum(path, self.checksum.partition(":")[0]) == self.checksum


def checksum(path: Path, algorithm: str) -> str:
    """Return a file's checksum as "algorithm:digest"."""
    with path.open("rb") as file:
        return f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}"


@cache
def catalogue() -> dict[str, Download]:
    """Return every dataset that can be downloaded, by its published name."""
    table = files("offbeat.components.data.readers").joinpath("downloads.csv").read_text()
    return {
        row["dataset"]: Download(row["url"], int(row["bytes"] or 0) or None, row["checksum"])
        for row in csv.DictReader(table.splitlines())
    }


def dataset_folder() -> Path:
    return Path(os.environ.get("D4RL_DATASET_DIR") or "~/.d4rl/datasets").expanduser()


def fetch(name: str) -> Path:
    """Return the path of a dataset's verified file, downloading it first if it is missing."""
    download = catalogue()[name]
    path = dataset_folder() / download.file_name
    if not path.exists():
        if (copy := _copy_of_neorl2_package(download)) is not None:
            return copy
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_name(f".{path.name}.lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            logger.info("Waiting for another process to download %s", path.name)
            lock.acquire()
        try:
            if not path.exists():
                _download(name, download, path)
                return path
        finally:
            lock.release()
    if not download.matches(path):
        size = f" where the real one has {download.size:,}" if download.size else ""
        raise DataError(
            f"{path} is not {download.publisher}'s {name}: its checksum differs, and it has "
            f"{path.stat().st_size:,} bytes{size}. Move or delete it to download the real file. "
            "To use it as it is, give its path (data.path=FILE)."
        )
    return path


def _copy_of_neorl2_package(download: Download) -> Path | None:
    """Return the `neorl2` package's copy of a file, unless it is missing or was cut short."""
    if download.publisher != "NeoRL-2":
        return None
    path = NEORL2_FOLDER.expanduser() / download.file_name
    return path if os.access(path, os.R_OK) and download.matches(path) else None


def _download(name: str, download: Download, path: Path) -> None:
    """Try each host in turn, keeping a partial file for the next host or command to resume."""
    partial, failures = path.with_name(f".{path.name}.partial"), []
    mirrors = [MIRROR + download.file_name] if download.publisher == "D4RL" else []
    for url in (download.url, *mirrors):
        logger.info("Downloading %s", url)
        try:
            _transfer_verified(url, download, partial)
        except TransferError as error:
            failures.append(f"  {url}: {error}")
        else:
            partial.replace(path)
            return
    if partial.exists():
        failures.append(f"The same command resumes after {partial.stat().st_size:,} bytes.")
    size = f"{download.size / 1e6:.0f} MB, " if download.size else ""
    raise DataError(
        "\n".join([f"Could not download {name}:", *failures])
        + f"\nGet {download.file_name} ({size}{download.checksum}) "
        f"by other means and put it at {path}, or give a local file's path (data.path=FILE)."
    )


def _transfer_verified(url: str, download: Download, partial: Path) -> None:
    # A partial file from an earlier host or command may be corrupt, so retry once from scratch.
    for _ in range(2 if partial.exists() else 1):
        transfer(url, partial)
        if download.matches(partial):
            return
        partial.unlink()
    raise TransferError("it sent a file with the wrong checksum")
