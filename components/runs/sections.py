"""The groups of settings that algorithms share. docs/configuration.md says more of each key."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from offbeat.components.data.repairs import ANSWERS
from offbeat.components.runs.settings import section, setting

if TYPE_CHECKING:  # settings are read before PyTorch is loaded
    import torch

    from offbeat.components.modules.encoder import HistoryEncoder

READING = ("reward", "time_format", *ANSWERS)  # with `columns`, these say how a source is read


@dataclass
class Columns:
    """A name, a pattern or a list of them for each role of `Layout`."""

    episode: Any = None
    step: Any = None
    observations: Any = None
    actions: Any = None
    reward: Any = None
    next_observations: Any = None
    terminated: Any = None
    truncated: Any = None


@dataclass
class Data:
    """What a run learns from, and in which units.

    Example:
        >>> data = Data(path="plant.csv", rewards="scale")
    """

    name: str | None = None  # a dataset's name or a Gymnasium id, which also gives the simulator
    path: Any = None  # a local file, folder, glob or list of them, in place of the download
    random_steps: int = setting(0, low=0)  # recorded in the simulator, in place of the download
    standardize: bool = True  # the observations
    columns: Columns = section(Columns)
    reward: str | None = None  # a formula over a row's columns and the next row's
    time_format: str | None = None  # of ambiguous dates, such as %d/%m/%Y
    action_low: Any = None  # a number, or one for each action
    action_high: Any = None
    whole_actions: bool | None = None  # keep to logged levels; None does without a simulator
    rewards: str | None = setting(None, choices=("scale", "standardize"))
    reward_shift: float | None = setting(None)
    last_rows: str | None = setting(None, choices=ANSWERS["last_rows"])
    outliers: str | None = setting(None, choices=ANSWERS["outliers"])

    def reading(self) -> dict[str, Any]:
        """Return the arguments of `load_dataset` that say how a file is read."""
        return {"columns": vars(self.columns)} | {key: getattr(self, key) for key in READING}


@dataclass
class Train:
    """How long a run trains.

    Example:
        >>> train = Train(updates=50_000)
    """

    updates: int = setting(1_000_000, low=1)
    batch_size: int = setting(256, low=1)


@dataclass
class Eval:
    """How a run is scored.

    Example:
        >>> scoring = Eval(every=5000, env="Pendulum-v1")
    """

    every: int = setting(50_000, low=1)  # updates
    episodes: int = setting(10, low=0)  # 0 turns evaluation off
    env: str | None = None  # another simulator than the data's


@dataclass
class Every:
    every: int = setting(1000, low=1)  # updates


@dataclass
class Network:
    """The sizes of a network's hidden layers, and its learning rate.

    Example:
        >>> actor = Network(hidden=[64, 64], lr=1e-3)
    """

    hidden: list[int] = setting([256, 256], low=1)
    lr: float = setting(3e-4, above=0)


@dataclass
class Temperature:
    """The weight α of SAC's entropy bonus.

    Example:
        >>> fixed = Temperature(initial=0.2, lr=0)
    """

    initial: float = setting(1.0, above=0)
    lr: float = setting(3e-4, low=0)  # 0 fixes α
    target_entropy: float | None = setting(None)  # None is −dim A


@dataclass
class Encoder:
    """The encoder that reads an episode's history.

    Example:
        >>> Encoder(width=16).build("lru", observation_size=3, action_size=1).size
        16
    """

    width: int = setting(256, low=1)
    lr: float = setting(1e-5, low=0)
    sees_reward: bool = True  # false for a deployment that cannot observe it

    def build(
        self,
        memory: str,
        observation_size: int,
        action_size: int,
        hidden_dtype: "torch.dtype | None" = None,
    ) -> "HistoryEncoder":
        """Return a new encoder whose memory is `"lstm"`, `"lru"` or `"none"`."""
        from offbeat.components.modules.encoder import HistoryEncoder
        from offbeat.components.modules.memory import LRUMemory, LSTMMemory, Memory

        module: Memory | None = None
        if memory == "lstm":
            module = LSTMMemory(self.width)
        elif memory == "lru":
            module = LRUMemory(self.width, hidden_dtype=hidden_dtype)
        return HistoryEncoder(observation_size, action_size, module, sees_reward=self.sees_reward)
