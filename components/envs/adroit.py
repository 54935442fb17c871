"""Gymnasium-Robotics' hands, with D4RL's physics, rewards and endings.

Its releases differ in their rewards, and its pen never ends, so both are written out here.
"""

import io
from contextlib import redirect_stderr
from typing import Any

import mujoco
import numpy as np
from numpy.linalg import norm

from offbeat.components.envs.physics import D4RLPhysics
from offbeat.components.errors import needs_extra

# On import it prints a notice about its own rewards, which are not used.
with needs_extra("adroit"), redirect_stderr(io.StringIO()):
    from gymnasium_robotics.envs import adroit_hand

PEN_DROPPED = 0.075


class _D4RLTask:
    weighs_capsules = False
    data: Any

    def _edit(self, spec: mujoco.MjSpec) -> None:
        """Convex shapes collide as they used to: by the old routine, at one point."""
        switches = mujoco.mjtDisableBit
        spec.option.disableflags |= int(switches.mjDSBL_NATIVECCD) | int(switches.mjDSBL_MULTICCD)

    def reward(self) -> float:
        """Of the simulator's present state."""
        raise NotImplementedError

    def has_ended(self) -> bool:
        return False

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        observation, *_, info = super().step(action)  # type: ignore[misc]
        return observation, float(self.reward()), self.has_ended(), False, info

    def _sites(self, *names: str) -> list[np.ndarray]:
        return [self.data.site(name).xpos for name in names]

    @property
    def _object(self) -> np.ndarray:
        return self.data.body("Object").xpos


class Pen(_D4RLTask, adroit_hand.AdroitHandPenEnv, D4RLPhysics):
    """`offbeat/Pen-v1`."""

    def reward(self) -> float:
        top, bottom, wanted_top, wanted_bottom, home = self._sites(
            "object_top", "object_bottom", "target_top", "target_bottom", "eps_ball"
        )
        held, wanted = top - bottom, wanted_top - wanted_bottom
        alignment, distance = held @ wanted / (norm(held) * norm(wanted)), norm(self._object - home)
        bonus = (distance < 0.075) * (10 * (alignment > 0.9) + 50 * (alignment > 0.95))
        return alignment - distance + bonus - 5 * self.has_ended()

    def has_ended(self) -> bool:
        return bool(self._object[2] < PEN_DROPPED)


class Door(_D4RLTask, adroit_hand.AdroitHandDoorEnv, D4RLPhysics):
    """`offbeat/Door-v1`."""

    def reward(self) -> float:
        palm, handle = self._sites("S_grasp", "S_handle")
        angle, velocity = self.data.joint("door_hinge").qpos[0], self.data.qvel
        cost = 0.1 * norm(palm - handle) + 0.1 * (angle - 1.57) ** 2 + 1e-5 * velocity @ velocity
        return 2 * (angle > 0.2) + 8 * (angle > 1) + 10 * (angle > 1.35) - cost


class Hammer(_D4RLTask, adroit_hand.AdroitHandHammerEnv, D4RLPhysics):
    """`offbeat/Hammer-v1`."""

    def reward(self) -> float:
        palm, head, nail, sunk = self._sites("S_grasp", "tool", "S_target", "nail_goal")
        left, lifted = norm(nail - sunk), min(self._object[2], head[2]) > 0.04
        cost = 0.1 * norm(palm - self._object) + norm(head - nail) + 0.01 * norm(self.data.qvel)
        return 2 * lifted + 25 * (left < 0.02) + 75 * (left < 0.01) - 10 * left - cost


class Relocate(_D4RLTask, adroit_hand.AdroitHandRelocateEnv, D4RLPhysics):
    """`offbeat/Relocate-v1`."""

    def reward(self) -> float:
        (palm, target), ball = self._sites("S_grasp", "target"), self._object
        left = norm(ball - target)
        carrying = (ball[2] > 0.04) * (1 - 0.5 * norm(palm - target) - 0.5 * left)
        return carrying + 10 * (left < 0.1) + 20 * (left < 0.05) - 0.1 * norm(palm - ball)
