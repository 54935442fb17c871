"""Offline reinforcement learning as TorchRL components.

Importing this package registers its simulators with Gymnasium and leaves PyTorch unloaded.
"""

import lazy_loader

from offbeat.components.envs.tasks import register_simulators

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_simulators()
