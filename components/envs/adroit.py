"""Gymnasium-Robotics' Adroit tasks, with D4RL's physics, rewards and terminations.

Its rewards differ between releases, and its pen task never terminates, so both are defined here.
"""

import io
from contextlib import redirect_stderr
from typing import Any

import mujoco
import numpy as np
from numpy.linalg import norm

from offbeat.components.envs.physics import D4RLPhysics
from offbeat.components.errors import needs_extra

# Gymnasium-Robotics prints a notice on import about its rewards, which are not used here.
with needs_extra("adroit"), redirect_stderr(io.StringIO()):
    from gymnasium_robotics.envs import adroit_hand

PEN_DROPPED = 0.075  # the height below which the episode terminates


class _D4RLTask:
    """A mixin that replaces an Adroit environment's reward and termination with D4RL's."""

    weighs_capsules = False
    data: Any

    def _edit(self, spec: mujoco.MjSpec) -> None:
        """Restore the old collisions of convex shapes: the legacy routine, with one contact."""
        switches = mujoco.mjtDisableBit
        spec.option.disableflags |= int(switches.mjDSBL_NATIVECCD) | int(switches.mjDSBL_MULTICCD)

    def reward(self) -> float:
        """Return the reward of the simulator's current state."""
        raise NotImplementedError

    def has_ended(self) -> bool:
        return False

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        observation, *_, info = super().step(action)  # type: ignore[misc]
        return observation, float(self.reward()), self.has_ended(), False, info

    def _sites(self, *names: str) -> list[np.ndarray]:
        return [self.data.site(name).xpos for name in names]

    @property
    def _object_position(self) -> np.ndarray:
        return self.data.body("Object").xpos


class Pen(_D4RLTask, adroit_hand.AdroitHandPenEnv, D4RLPhysics):
    """`offbeat/Pen-v1`: turn a pen in the hand to a target orientation."""

    def reward(self) -> float:
        top, bottom, target_top, target_bottom, target_position = self._sites(
            "object_top", "object_bottom", "target_top", "target_bottom", "eps_ball"
        )
        pen_axis, target_axis = top - bottom, target_top - target_bottom
        alignment = pen_axis @ target_axis / (norm(pen_axis) * norm(target_axis))
        distance = norm(self._object_position - target_position)
        bonus = (distance < 0.075) * (10 * (alignment > 0.9) + 50 * (alignment > 0.95))
        return alignment - distance + bonus - 5 * self.has_ended()

    def has_ended(self) -> bool:
        return bool(self._object_position[2] < PEN_DROPPED)


class Door(_D4RLTask, adroit_hand.AdroitHandDoorEnv, D4RLPhysics):
    """`offbeat/Door-v1`: unlatch and open a door."""

    def reward(self) -> float:
        palm, handle = self._sites("S_grasp", "S_handle")
        angle, velocity = self.data.joint("door_hinge").qpos[0], self.data.qvel
        cost = 0.1 * norm(palm - handle) + 0.1 * (angle - 1.57) ** 2 + 1e-5 * velocity @ velocity
        return 2 * (angle > 0.2) + 8 * (angle > 1) + 10 * (angle > 1.35) - cost


class Hammer(_D4RLTask, adroit_hand.AdroitHandHammerEnv, D4RLPhysics):
    """`offbeat/Hammer-v1`: pick up a hammer and drive in a nail."""

    def reward(self) -> float:
        palm, head, nail, nail_goal = self._sites("S_grasp", "tool", "S_target", "nail_goal")
        hammer = self._object_position
        distance, lifted = norm(nail - nail_goal), min(hammer[2], head[2]) > 0.04
        cost = 0.1 * norm(palm - hammer) + norm(head - nail) + 0.01 * norm(self.data.qvel)
        return 2 * lifted + 25 * (distance < 0.02) + 75 * (distance < 0.01) - 10 * distance - cost


class Relocate(_D4RLTask, adroit_hand.AdroitHandRelocateEnv, D4RLPhysics):
    """`offbeat/Relocate-v1`: carry a ball to a target."""

    def reward(self) -> float:
        (palm, target), ball = self._sites("S_grasp", "target"), self._object_position
        distance = norm(ball - target)
        carrying = (ball[2] > 0.04) * (1 - 0.5 * norm(palm - target) - 0.5 * distance)
        return carrying + 10 * (distance < 0.1) + 20 * (distance < 0.05) - 0.1 * norm(palm - ball)
