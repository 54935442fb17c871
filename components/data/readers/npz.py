"""Read NumPy's `.npz` archives without unpickling."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from offbeat.components.data.columns import require_room
from offbeat.components.errors import DataError


def read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as raw, NpzFile(raw, allow_pickle=False) as archive:
            require_room(3 * sum(member.file_size for member in zipfile.ZipFile(raw).infolist()))
            return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is not an .npz file of plain arrays ({error}).") from None
