"""The velocity that the IMU has missed in a gap. Left out, it runs an estimate away faster than late poses bring it back."""

import math

import numpy as np

from umilegs.configs.robot import LEGS, TICK_S
from umilegs.sim2real.runtime.kinematics import GRAVITY_M_S2, cross
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.trajectories.episode import Floats

AVERAGED_TICKS = 12  # About a stride, over which the feet's give and slip cancel
MAX_AMENDMENT_M_S2 = 15.0
UNBROKEN_S = 1.5 * TICK_S


def velocity_by_legs_b(body: Proprioception) -> Floats | None:
    """The IMU's mean over the last tick, if any foot was planted all through it."""
    if not (is_planted := body.is_touching).any():
        return None
    swing_b = np.vecmat(body.mean_joint_vel[LEGS].reshape(4, 3), body.posture.foot_jacobians_t)
    feet_vel_b = swing_b + cross(body.gyro, body.posture.feet - body.kinematics.imu_pos_b)
    return np.asarray(-feet_vel_b[is_planted].mean(0))


class Odometry:
    """Integrates what the controller does, and holds that to the legs. It starts at rest, and works in the IMU's level axes."""

    def __init__(self) -> None:
        self._vel_l, self._missed_l = np.zeros(3), np.zeros(3)
        self._ticks = AVERAGED_TICKS

    def amended(self, accel_b: Floats, elapsed_s: float, body: Proprioception) -> Floats:
        """Call it with each acceleration that the controller is about to get. After a gap, it adds what was missed."""
        change_l = (body.to_level @ accel_b - (0, 0, GRAVITY_M_S2)) * elapsed_s
        self._vel_l += change_l
        if not body.is_fresh or elapsed_s > UNBROKEN_S:
            self._ticks = 0
        if not body.is_fresh or elapsed_s <= 0:
            return accel_b
        if (legs_vel_b := velocity_by_legs_b(body)) is not None:
            self._ticks += 1
            mean_vel_l = self._vel_l - change_l * TICK_S / (2 * elapsed_s)
            error_l = (body.to_level @ legs_vel_b - mean_vel_l) / min(self._ticks, AVERAGED_TICKS)
            self._vel_l += error_l
            self._missed_l += error_l * (self._ticks <= AVERAGED_TICKS)
        paid_l = self._missed_l * min(MAX_AMENDMENT_M_S2 * elapsed_s / (math.hypot(*self._missed_l) + 1e-9), 1)
        self._missed_l -= paid_l
        return np.asarray(accel_b + paid_l @ body.to_level / elapsed_s)
