"""NEUBAY's typed settings. `configs/neubay/base/` has the paper's values."""

from dataclasses import dataclass, field

from omegaconf import MISSING

from offbeat.components.envs.tasks import BANDIT
from offbeat.components.errors import SettingError
from offbeat.components.runs.settings import Network, RunSettings, Temperature, one_of, within


@dataclass
class World:
    path: str | None = MISSING
    only: bool = MISSING
    members: int = within(1)
    elites: int = within(1)
    hidden: list[int] = within(1)
    layer_norm: bool = MISSING
    lr: float = within(0, above=True)
    weight_decay: float = within(0)
    batch_size: int = within(1)
    max_epochs: int | None = within(1)
    patience: int = within(1)


@dataclass
class Rollouts:
    count: int = within(1)
    penalty: float = within(0)
    uncertainty: str = one_of("epistemic", "aleatoric", "total")
    update_ratio: float = within(0, above=True)
    buffer_rows: int = within(2)


@dataclass
class TruncatedRollouts(Rollouts):
    quantile: float = within(0, 1)
    horizon: int | None = within(1)
    step_limit: int | None = within(1)
    termination: str | None = MISSING


@dataclass
class Encoder:
    width: int = within(1)
    lr: float = within(0)
    sees_reward: bool = MISSING


@dataclass
class Decaying(Network):
    decay: bool = MISSING  # on a cosine over `train.updates`, which then affects learning


@dataclass
class Critics(Network):
    count: int = within(1)
    sampled: int = within(1)


@dataclass
class Exploration:
    final: float = within(0, 1)
    updates: int = within(1)


@dataclass
class ImaginingSettings(RunSettings):
    """What the actor-critic and the bandit's agent share."""

    memory: str = one_of("lstm", "lru", "none")
    gamma: float = within(0, 1)
    tau: float = within(0, 1, above=True)
    max_grad_norm: float = within(0, above=True)
    world: World = field(default_factory=World)
    rollouts: Rollouts = field(default_factory=Rollouts)
    encoder: Encoder = field(default_factory=Encoder)

    def operational(self) -> set[str]:
        return super().operational() | {"world.only"}

    def check_together(self) -> None:
        if self.world.path is None and self.world.elites > self.world.members:
            raise SettingError(
                f"world.elites={self.world.elites} is more than world.members={self.world.members}."
            )


@dataclass
class NEUBAYSettings(ImaginingSettings):
    real_weight: float = within(0, 1)
    rollouts: TruncatedRollouts = field(default_factory=TruncatedRollouts)
    actor: Decaying = field(default_factory=Decaying)
    critics: Critics = field(default_factory=Critics)
    temperature: Temperature = field(default_factory=Temperature)

    def operational(self) -> set[str]:
        return super().operational() - ({"train.updates"} if self.actor.decay else set())

    def check_together(self) -> None:
        super().check_together()
        if self.critics.sampled > self.critics.count:
            raise SettingError(
                f"critics.sampled={self.critics.sampled} is more than "
                f"critics.count={self.critics.count}."
            )


@dataclass
class BanditSettings(ImaginingSettings):
    huber_threshold: float = within(0, above=True)
    initial_value: float = MISSING
    head: Decaying = field(default_factory=Decaying)
    exploration: Exploration = field(default_factory=Exploration)

    def operational(self) -> set[str]:
        return super().operational() - ({"train.updates"} if self.head.decay else set())

    def check_together(self) -> None:
        super().check_together()
        if self.data.path or self.data.random_steps or self.data.name != BANDIT:
            raise SettingError("The bandit makes its own log, so leave the data settings alone.")
