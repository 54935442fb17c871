"""SWDG's typed settings. `configs/swdg/base/` has the paper's values."""

from dataclasses import dataclass, field

from offbeat.components.errors import SettingError
from offbeat.components.runs.settings import Network, RunSettings, Temperature, one_of, within


@dataclass
class Critics(Network):
    count: int = within(1)
    gradient: str = one_of("closed_form", "autograd")
    layer_norm: bool | None = None
    start_at_logged: bool | None = None


@dataclass
class Actor(Network):
    average: float | None = within(0, 1, above=True)


@dataclass
class Anchor:
    start: float | None = within(0)
    floor: float | None = within(0)
    half_life: float | None = within(0, above=True)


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
    multi_step: int | None = within(1, 1000)
    multi_step_from: int | None = within(0)
    anchor: Anchor = field(default_factory=Anchor)
    actor: Actor = field(default_factory=Actor)
    critics: Critics = field(default_factory=Critics)
    window: Window = field(default_factory=Window)
    temperature: Temperature = field(default_factory=Temperature)
    baselines: Baselines = field(default_factory=Baselines)

    def check_together(self) -> None:
        if self.critics.layer_norm and self.critics.gradient == "closed_form":
            raise SettingError("critics.layer_norm=true needs critics.gradient=autograd.")
        if self.cloning is not None and self.anchor.start is not None:
            raise SettingError("cloning does not go with recipe=fast's anchor. Add recipe=bounded.")
        if len({value is None for value in vars(self.anchor).values()}) > 1:
            raise SettingError(
                "Set all of anchor.start, anchor.floor and anchor.half_life, or none."
            )
