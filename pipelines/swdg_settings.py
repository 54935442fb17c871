"""SWDG's typed settings. `configs/swdg/base/` has the paper's values."""

from dataclasses import dataclass, field

from offbeat.pipelines.settings import Network, RunSettings, Temperature, one_of, within


@dataclass
class Critics(Network):
    count: int = within(1)
    gradient: str = one_of("closed_form", "autograd")


@dataclass
class Window:
    rate: float = within(0, 1, above=True)
    stride: int = within(0)


@dataclass
class Baselines:
    """The ensemble sizes that `algorithm=edac` and `algorithm=sac_n` give to `critics.count`."""

    edac: int = within(1)
    sac_n: int = within(1)


@dataclass
class SWDGSettings(RunSettings):
    gamma: float = within(0, 1)
    tau: float = within(0, 1, above=True)
    eta: float = within(0)
    target: str = one_of("entering", "previous", "window")
    cloning: float | None = within(0)
    max_q_samples: int | None = within(1)
    actor: Network = field(default_factory=Network)
    critics: Critics = field(default_factory=Critics)
    window: Window = field(default_factory=Window)
    temperature: Temperature = field(default_factory=Temperature)
    baselines: Baselines = field(default_factory=Baselines)
