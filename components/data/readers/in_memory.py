"""Choose how to read named arrays: as a benchmark's, as another library's, or as a table."""

from collections.abc import Mapping
from typing import Any

from torchrl.data.datasets import D4RLExperienceReplay

from offbeat.components.data.log import Log
from offbeat.components.data.readers.arrays import load_arrays, read_arrays
from offbeat.components.data.readers.benchmarks import is_neorl, read_d4rl, read_neorl
from offbeat.components.data.readers.containers import is_data_frame, named_arrays
from offbeat.components.data.readers.layout import DEFAULTS, START_NAMES, Layout
from offbeat.components.data.readers.libraries import Library, recognise
from offbeat.components.data.readers.nesting import shape_of_columns
from offbeat.components.data.readers.sequencing import read_episodes
from offbeat.components.data.readers.unpacking import UNPACKERS

LABELS = ("observation_names", "action_names", "observation_shape", "action_shape")


def read_in_memory(source: Any, layout: Layout) -> Log:
    """Read any container that `named_arrays` takes, such as the arrays of an NPZ or HDF5 file."""
    arrays = named_arrays(source)
    by_name, is_frame = dict(arrays), is_data_frame(source)
    library = recognise(list(by_name))
    if layout == Layout() and not is_frame:
        if is_neorl(by_name):
            return read_neorl(by_name)
        if _is_d4rl(by_name, library):
            return read_d4rl(by_name)
    arrays = load_arrays(arrays)
    if library and library.name in UNPACKERS and not is_frame:
        arrays = list(UNPACKERS[library.name](dict(arrays)).items())
    table, roles = read_arrays(arrays, layout)
    log = read_episodes(table, roles)

    # One number for each row is a table's column, unless a library stored it so.
    vectors = [None] if roles["library"] else [None, ()]
    observation = shape_of_columns(roles["observations"], dict(arrays), layout.observations)
    action = shape_of_columns(roles["actions"], dict(arrays), layout.actions)
    log.observation_shape = None if observation in vectors else observation
    log.action_shape = None if action in vectors or isinstance(action, dict) else action
    if isinstance(source, D4RLExperienceReplay) and layout == Layout():
        # A loaded dataset holds vectors, and remembers what they were made of.
        for label in LABELS:
            setattr(log, label, getattr(source, label, None))
    return log


def _is_d4rl(arrays: Mapping[str, Any], library: Library | None) -> bool:
    """Return whether the arrays have D4RL's names, and none that its reader would wrongly skip."""
    groups = {name.partition("/")[0] for name in arrays}
    has_ends = "terminals" in groups and groups & {"timeouts", "next_observations"}
    other_flags = () if "terminals" in groups else ("terminated", *START_NAMES)
    is_table = any(name.lower() in (*DEFAULTS["episode"], *other_flags) for name in arrays)
    return "observations" in groups and not is_table and bool(has_ends or not library)
