"""D4RL's AntMaze, built from Gymnasium's ant. Gymnasium's AntMaze is a different task."""

from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils import EzPickle

from offbeat.components.envs.mazes import CELL, MAZES
from offbeat.components.envs.physics import D4RLPhysics

GOAL_RADIUS = 0.5


class AntMaze(D4RLPhysics, EzPickle):
    """An ant in a maze, which gets reward 1 and terminates near the goal.

    The goal is not in the observation, and falling over does not end the episode.
    """

    metadata = {"render_modes": ["human", "rgb_array", "depth_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, maze: str = "umaze", **options: Any) -> None:
        EzPickle.__init__(self, maze, **options)
        self.maze = MAZES[maze]
        self.goal = np.array(self.maze.goal, dtype=float)
        observation_space = Box(-np.inf, np.inf, (29,), np.float64)
        super().__init__("ant.xml", 5, observation_space, **options)

    def _edit(self, spec: mujoco.MjSpec) -> None:
        spec.option.timestep = 0.02
        for row, column in np.argwhere(self.maze.walls):
            spec.worldbody.add_geom(
                type=mujoco.mjtGeom.mjGEOM_BOX,
                size=[CELL / 2, CELL / 2, 1],
                pos=[CELL * (column - 1), CELL * (row - 1), 1],
                conaffinity=1,
            )
        for geom in spec.geoms:
            geom.solref = [0.02, 1]
            geom.solimp[:3] = [0.8, 0.8, 0.01]
        for actuator in spec.actuators:
            actuator.gear[0] = 30

    def reset_model(self) -> np.ndarray:
        rng, model = self.np_random, self.model
        self.goal = self.maze.goal + rng.uniform(0, 1, 2) + rng.uniform(0, 0.5, 2)
        self.set_state(
            self.init_qpos + rng.uniform(-0.1, 0.1, model.nq), rng.normal(0, 0.1, model.nv)
        )
        return self.state_vector()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        self.do_simulation(action, self.frame_skip)
        observation = self.state_vector()
        arrived = bool(np.linalg.norm(observation[:2] - self.goal) <= GOAL_RADIUS)
        if self.render_mode == "human":
            self.render()
        return observation, float(arrived), arrived, False, {}
