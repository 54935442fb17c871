"""Gymnasium's v4 robots, with the physics that recorded D4RL."""

import warnings
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco.half_cheetah_v4 import HalfCheetahEnv
from gymnasium.envs.mujoco.hopper_v4 import HopperEnv
from gymnasium.envs.mujoco.mujoco_env import MujocoEnv
from gymnasium.envs.mujoco.walker2d_v4 import Walker2dEnv


def restore_capsule_masses(model: mujoco.MjModel, xml_path: str) -> None:
    """Before MuJoCo 2.1.2, a capsule weighed as a cylinder of half-length h + r/2."""
    twin = mujoco.MjSpec.from_file(xml_path)
    for geom, compiled in zip(twin.geoms, map(model.geom, range(model.ngeom)), strict=True):
        if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
            radius, half_length, _ = compiled.size
            geom.type = mujoco.mjtGeom.mjGEOM_CYLINDER
            geom.size = [radius, half_length + radius / 2, 0]
            # Take the compiled pose, since `fromto` would set the length again.
            geom.fromto[0] = np.nan
            geom.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
            geom.pos, geom.quat = compiled.pos, compiled.quat
    cylinders = twin.compile()
    for field in ("body_mass", "body_inertia", "body_ipos", "body_iquat"):
        getattr(model, field)[:] = getattr(cylinders, field)
    mujoco.mj_setConst(model, mujoco.MjData(model))


class _D4RLPhysics(MujocoEnv):
    def _initialize_simulation(self) -> tuple[Any, Any]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*'settotalmass'")  # in Gymnasium's own cheetah
            # Unlike `from_xml_path`, this leaves no MUJOCO_LOG.TXT in the user's folder.
            model = mujoco.MjSpec.from_file(self.fullpath).compile()
            restore_capsule_masses(model, self.fullpath)
        # Today's MuJoCo appears to add two geoms' margins, where the old one took the larger.
        model.geom_margin[:] /= 2
        screen = model.vis.global_
        screen.offwidth = max(screen.offwidth, self.width)
        screen.offheight = max(screen.offheight, self.height)
        return model, mujoco.MjData(model)


class HalfCheetah(HalfCheetahEnv, _D4RLPhysics):
    """`offbeat/HalfCheetah-v2`."""


class Hopper(HopperEnv, _D4RLPhysics):
    """`offbeat/Hopper-v2`."""


class Walker2d(Walker2dEnv, _D4RLPhysics):
    """`offbeat/Walker2d-v2`."""
