from .components.data.dataset import load_dataset as load_dataset
from .components.envs.simulator import make_env as make_env
from .components.errors import OffbeatError as OffbeatError
from .components.policies.policy_file import load_policy as load_policy
