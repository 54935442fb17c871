"""Load a MuJoCo robot with its stock physics, or with those that D4RL was recorded with."""

import warnings
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco.mujoco_env import MujocoEnv


def restore_capsule_masses(model: mujoco.MjModel, xml_path: str) -> None:
    """Give each capsule its mass from before MuJoCo 2.1.2: a cylinder's of half-length h + r/2."""
    spec = mujoco.MjSpec.from_file(xml_path)
    for geom in spec.geoms:
        if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
            compiled = model.geom(geom.name)
            radius, half_length, _ = compiled.size
            geom.type = mujoco.mjtGeom.mjGEOM_CYLINDER
            geom.size = [radius, half_length + radius / 2, 0]
            # Take the compiled pose, since `fromto` would set the length again.
            geom.fromto[0] = np.nan
            geom.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
            geom.pos, geom.quat = compiled.pos, compiled.quat
    cylinders = spec.compile()
    for field in ("body_mass", "body_inertia", "body_ipos", "body_iquat"):
        getattr(model, field)[:] = getattr(cylinders, field)
    mujoco.mj_setConst(model, mujoco.MjData(model))


class StockPhysics(MujocoEnv):
    """A mixin that loads a Gymnasium robot as it is, without a warning or a log file.

    List it after the robot in the bases.
    """

    def _edit(self, spec: mujoco.MjSpec) -> None:
        """Change the model before it is compiled."""

    def _adjust(self, model: mujoco.MjModel) -> None:
        """Change the model after it is compiled."""

    def _initialize_simulation(self) -> tuple[Any, Any]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*'settotalmass'")  # from Gymnasium's HalfCheetah
            # Unlike `from_xml_path`, this leaves no MUJOCO_LOG.TXT in the user's folder.
            spec = mujoco.MjSpec.from_file(self.fullpath)
            self._edit(spec)
            model = spec.compile()
            self._adjust(model)
        screen = model.vis.global_
        screen.offwidth = max(screen.offwidth, self.width)
        screen.offheight = max(screen.offheight, self.height)
        return model, mujoco.MjData(model)


class D4RLPhysics(StockPhysics):
    """A mixin that restores D4RL's physics. List it after the Gymnasium robot in the bases."""

    weighs_capsules = True  # false where the model states its own masses

    def _adjust(self, model: mujoco.MjModel) -> None:
        if self.weighs_capsules:
            restore_capsule_masses(model, self.fullpath)
        # Current MuJoCo appears to add two geoms' margins, where the old one took the larger.
        model.geom_margin[:] /= 2
