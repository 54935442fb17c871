"""An algorithm is its settings and `build`, which returns the agent to train.

This module leaves PyTorch unloaded, so that a command can show and check settings at once.
"""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self

from offbeat.components.errors import SettingError
from offbeat.components.runs.origin import Origin
from offbeat.components.runs.sections import Data, Eval, Every, Train
from offbeat.components.runs.settings import assign, check_names, check_ranges, section, setting
from offbeat.components.training.q_outputs import Q_OUTPUTS

if TYPE_CHECKING:
    from torch import nn
    from torchrl.data import ReplayBuffer
    from torchrl.objectives import LossModule

    from offbeat.components.data.dataset import OfflineDataset
    from offbeat.components.runs.run import Run
    from offbeat.components.training.stepper import PhasedStepper
    from offbeat.components.training.trainer import BatchSource


@dataclass
class Agent:
    """What `Algorithm.build` returns: the actor, what trains it, and where batches come from.

    Args:
        actor: becomes the policy. It maps scaled observations to actions in [−1, 1].
        batches: `run.batches()`, any TorchRL replay buffer or another `BatchSource`. It may also
            be a function that makes one, which `load_agent` then need not call. With None, the
            run ends without training.
        capture: an update has fixed shapes and reads no value on the host, so a GPU may replay
            it as a CUDA graph.
        q_outputs: the loss's outputs that are Q values, for the health check and the curves.
        gamma: the discount that bounds Q; by default, the loss's or the algorithm's. 1 turns the
            check off, for an algorithm whose Q is no discounted sum of the batches' rewards.
        probe: measures more of the policy at each evaluation.
        on_finish: is given the content of `result.json`.

    Example:
        >>> agent = Agent(actor, PhasedStepper(loss, phases), run.batches())  # doctest: +SKIP
    """

    actor: "nn.Module"
    stepper: "PhasedStepper"
    batches: "BatchSource | ReplayBuffer | Callable[[], BatchSource | ReplayBuffer | None] | None"
    _: KW_ONLY
    capture: bool = False
    q_outputs: Sequence[str] = Q_OUTPUTS
    gamma: float | None = None
    probe: Callable[[Any], Mapping[str, float]] | None = None
    on_finish: Callable[[dict[str, Any]], None] | None = None

    @property
    def loss(self) -> "LossModule":
        return self.stepper.loss


@dataclass(kw_only=True)
class Algorithm:
    """The settings of a run. A subclass is a dataclass that adds its own, and writes `build`.

    Each field is a setting that the command line, a preset or `train` can change. The other
    methods have defaults that suit most algorithms.

    Example:
        >>> @dataclass
        ... class Mine(Algorithm):
        ...     lr: float = 3e-4
        ...     def build(self, run): ...
        >>> Mine.preset("hopper_medium", lr=1e-3).data.name
        'hopper-medium-v2'
    """

    seed: int = setting(0, low=0)
    run_dir: str | None = None  # by default, it is named after the preset and the overrides
    device: str = "auto"
    precision: str = setting("auto", choices=("auto", "fp32", "bf16"))
    compile: bool | str = "auto"
    logger: str = "csv"
    data: Data = section(Data)
    train: Train = section(Train)
    log: Every = section(Every)
    eval: Eval = section(Eval)
    checkpoint: Every = section(Every, every=10_000)

    # The folder under configs/ with this algorithm's published settings for each task, if any.
    published_presets: ClassVar[str | None] = None
    # Options of its config groups that do not name a run's folder.
    usual_choices: ClassVar[Mapping[str, str]] = {}
    # How these settings came about. A preset gives each instance its own.
    origin = Origin()

    def build(self, run: "Run") -> Agent:
        """Return a new, untrained agent. The global random streams have been seeded."""
        raise SettingError(f"{type(self).__name__} needs a method build(self, run).")

    @classmethod
    def preset(cls, name: str, *overrides: str, **settings: Any) -> Self:
        """Return the settings of a preset, with overrides as on the command line or as keywords."""
        algorithm: Self = built_in().load_preset(cls, name, overrides)
        assign(algorithm, settings)
        return algorithm

    def check(self) -> None:
        """Refuse values that are out of range. Extend it for those that do not go together."""
        self.require_dataclass()
        check_names(self)
        check_ranges(self)

    @classmethod
    def require_dataclass(cls) -> None:
        """Refuse a subclass whose fields lack `@dataclass` or a type, and so would be ignored."""
        if inspect.get_annotations(cls) and "__dataclass_fields__" not in vars(cls):
            raise SettingError(
                f"Put @dataclass above {cls.__name__}, so that its fields are settings."
            )
        settings = {spec.name for spec in fields(cls)}
        for base in (base for base in cls.__mro__ if issubclass(base, Algorithm)):
            if ignored := settings & vars(base).keys() - inspect.get_annotations(base).keys():
                raise SettingError(
                    f"{base.__name__}.{min(ignored)} would be ignored. To change a default, give "
                    "its type too, as in `alpha: float = 5.0`, in a class with @dataclass."
                )

    def method_name(self) -> str:
        """Return the name under which reports list it."""
        return type(self).__name__

    def operational(self) -> set[str]:
        """Return the settings that do not affect learning, and so may change when a run resumes.

        An algorithm with a schedule over `train.updates` must take that key out.
        """
        intervals = {"log.every", "eval.every", "checkpoint.every"}
        scoring = {"eval.episodes", "eval.env"}
        return intervals | scoring | {"run_dir", "compile", "logger", "train.updates"}

    def input_files(self) -> dict[str, str]:
        """Return, for each setting that names a file, a description of that file's content."""
        return {}

    def may_terminate(self, task: str | None) -> bool:
        """Return whether it learns from episodes that can terminate, even if no logged one did."""
        return False

    def own_dataset(self) -> "OfflineDataset | None":
        """Return the data, for an algorithm that makes its own."""
        return None


def built_in() -> ModuleType:
    """Return the package of Offbeat's own algorithms and presets.

    This is the library's one reach upwards. It is made on demand, so Hydra loads only then.
    """
    return importlib.import_module("offbeat.pipelines")
