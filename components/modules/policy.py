"""A trained policy as one module and one file."""

import json
import os
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from offbeat.components.errors import DataError
from offbeat.components.files import check_version, write_whole
from offbeat.components.modules.actor import GaussianNetwork, TanhGaussianActor
from offbeat.components.modules.scalers import Scalers

FORMAT_VERSION = 1
POLICY_FILE = "policy.safetensors"


class Policy(TensorDictModuleBase):
    """Raw `observation` in, `action` in the user's units out. It shares the actor's weights.

    It gives the mean action whatever TorchRL's exploration type, unless `deterministic` is false.

    Args:
        task: the dataset name or Gymnasium id on which `offbeat evaluate` scores it.
        trained_on: a description of the data, which stays with the file.

    Example:
        >>> from offbeat import make_env
        >>> policy = Policy(TanhGaussianActor(3, 1), Scalers(3, [-2.0], [2.0]))
        >>> make_env("Pendulum-v1").rollout(5, policy)["action"].shape
        torch.Size([5, 1])
    """

    def __init__(
        self,
        actor: TanhGaussianActor,
        scalers: Scalers,
        *,
        task: str | None = None,
        trained_on: str | None = None,
        deterministic: bool = True,
    ) -> None:
        super().__init__()
        self.network: GaussianNetwork = actor.network
        self.scalers, self.deterministic = scalers, deterministic
        self.task, self.trained_on = task, trained_on
        self.in_keys, self.out_keys = ["observation"], ["action"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.set("action", self.act(tensordict["observation"]))

    def act(self, observation: torch.Tensor) -> torch.Tensor:
        """Actions [..., A] for observations [..., S]: a tensor, or a NumPy array."""
        like = self.scalers.observation_mean
        observation = torch.as_tensor(observation, dtype=like.dtype, device=like.device)
        if observation.shape[-1:] != like.shape:
            raise DataError(
                f"The policy takes observations of shape (..., {len(like)}), "
                f"not {tuple(observation.shape)}."
            )
        mean, std = self.network(self.scalers.observation(observation))
        unsquashed = mean if self.deterministic else mean + std * torch.randn_like(std)
        return self.scalers.user_action(unsquashed.tanh())

    def save(self, path: str | os.PathLike[str]) -> None:
        description = {
            "format": FORMAT_VERSION,
            "kind": "tanh_gaussian",
            "task": self.task,
            "trained_on": self.trained_on,
        }
        tensors = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        write_whole(
            Path(path), safetensors.torch.save(tensors, {"policy": json.dumps(description)})
        )


def load_policy(
    path: str | os.PathLike[str],
    *,
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float32,
    deterministic: bool = True,
) -> Policy:
    """Load a policy file, or a run folder's last one. It needs no dataset and runs no stored code.

    Example:
        >>> policy = load_policy("runs/swdg/hopper_medium/seed0")  # doctest: +SKIP
        >>> make_env("hopper-medium-v2").rollout(1000, policy)  # doctest: +SKIP
    """
    path = Path(path).expanduser()
    file_path = path / POLICY_FILE if path.is_dir() else path
    if not file_path.is_file():
        raise DataError(
            f"There is no policy at {file_path}. Name a run's own folder, such as "
            "runs/swdg/quickstart/seed0, once it has made a checkpoint."
        )
    try:
        with safe_open(file_path, "pt") as file:
            description = json.loads(file.metadata()["policy"])
            check_version(file_path, description["format"], FORMAT_VERSION)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        policy = _build(tensors)
        policy.task, policy.trained_on = description["task"], description["trained_on"]
    except DataError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"{file_path} is damaged, or is not an Offbeat policy ({error}).") from None
    policy.deterministic = deterministic
    return policy.to(device, dtype).requires_grad_(False).eval()


def _build(tensors: dict[str, torch.Tensor]) -> Policy:
    """The tensors' own shapes give the architecture."""
    depth = sum(name.startswith("network.layers.") for name in tensors) // 2
    hidden = [len(tensors[f"network.layers.{2 * layer}.bias"]) for layer in range(depth)]
    observation_size = len(tensors["scalers.observation_mean"])
    low, high = tensors["scalers.action_low"].tolist(), tensors["scalers.action_high"].tolist()
    with torch.device("meta"):  # no weights are drawn, so the caller's random stream is untouched
        actor = TanhGaussianActor(observation_size, len(low), hidden)
        scalers = Scalers(observation_size, low, high)
    policy = Policy(actor, scalers)
    policy.load_state_dict(tensors, assign=True)
    return policy
