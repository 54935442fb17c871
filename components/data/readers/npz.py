"""Read NumPy's `.npz` archives without unpickling."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from offbeat.components.data.columns import require_room
from offbeat.components.errors import DataError


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Return an archive's arrays. One of pickled objects is left unread, as an array of None."""
    try:
        with path.open("rb") as raw, NpzFile(raw, allow_pickle=False) as archive:
            require_room(3 * sum(member.file_size for member in zipfile.ZipFile(raw).infolist()))
            pickled = set(_pickled_members(zipfile.ZipFile(raw)))
            if pickled and pickled == set(archive):
                raise ValueError("it holds only pickled objects, which are never loaded")
            return {name: np.array(None) if name in pickled else archive[name] for name in archive}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is not an .npz file of plain arrays ({error}).") from None


def _pickled_members(archive: zipfile.ZipFile) -> Iterator[str]:
    """Yield the names of the arrays whose headers say that they hold Python objects."""
    for name in archive.namelist():
        if name.endswith(".npy"):
            with archive.open(name) as member:
                is_short = npy.read_magic(member) == (1, 0)
                read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
                if read_header(member)[2].hasobject:
                    yield name.removesuffix(".npy")
