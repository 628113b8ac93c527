"""Poses that leave the feet where they are. On a slope or a stair, the usual ones would topple the robot."""

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.robot import ARM, LEGS
from umilegs.sim2real.runtime.kinematics import GRAVITY_M_S2
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.trajectories.episode import Floats
from umilegs.wbc.loading import Controller

UPRIGHT_M, CROUCHED_M = 0.28, 0.1  # The base's height over the feet
UPRIGHT_SLOPE_SHARE = 0.7
MAX_TILT_RAD = np.radians(25)
SPLAY_RAD, SPLAYING_GRADE = np.array([0.6, -0.6, 0.6, -0.6]), 0.3  # Of the hips, on a side slope that steep
UP = np.eye(3)[2]


def levelled_feet(body: Proprioception) -> Floats:
    """From their middle, in level axes that face as the body does."""
    feet_l = Rotation.align_vectors(UP, body.up_b)[0].apply(body.posture.feet)
    return np.asarray(feet_l - feet_l.mean(0))


def slope_across_feet(body: Proprioception) -> Floats:
    """Rise per metre, forward and leftward."""
    feet_l = levelled_feet(body)
    return np.linalg.lstsq(feet_l[:, :2], feet_l[:, 2])[0]


class Footholds:
    """Each pose puts the weight over the middle of the feet, with the arm as it is in `arm_of`."""

    def __init__(self, controller: Controller, body: Proprioception) -> None:
        self.controller, self.kinematics = controller, body.kinematics
        self._feet_l, self.slope_b = levelled_feet(body), slope_across_feet(body)

    def upright(self, arm_of: Floats) -> Floats:
        return self._pose(arm_of, UPRIGHT_M, UPRIGHT_SLOPE_SHARE)

    def way_down(self, arm_of: Floats) -> list[Floats]:
        """Crouched along the ground. Then splayed, or slack legs would let it roll down a side slope."""
        crouched = self._pose(arm_of, CROUCHED_M, 1)
        splayed = crouched.copy()
        splayed[LEGS][::3] += SPLAY_RAD * min(abs(self.slope_b[1]) / SPLAYING_GRADE, 1)
        return [crouched, self._in_range(splayed)]

    def _pose(self, arm_of: Floats, height_m: float, slope_share: float) -> Floats:
        kinematics, pose = self.kinematics, self.controller.default_pose.copy()
        pose[ARM] = arm_of[ARM]
        tilt_rad = slope_share * np.arctan([self.slope_b[1], -self.slope_b[0], 0])
        to_level = Rotation.from_rotvec(tilt_rad.clip(-MAX_TILT_RAD, MAX_TILT_RAD)).as_matrix()
        mass_kg = kinematics.mass_kg.sum()
        com_l = to_level @ (kinematics.mass_kg @ kinematics.at(pose).coms) / mass_kg
        pose = kinematics.with_feet_at(pose, (self._feet_l + com_l * (1, 1, 0) - height_m * UP) @ to_level)
        load_b = mass_kg * GRAVITY_M_S2 / 4 * to_level[2]
        pose[LEGS] -= (kinematics.at(pose).foot_jacobians_t @ load_b).ravel() / self.controller.kp[LEGS]  # What they sag by
        return self._in_range(pose)

    def _in_range(self, pose: Floats) -> Floats:
        description = self.controller.description
        pose[LEGS] = pose.clip(description.lower, description.upper)[LEGS]
        return pose
