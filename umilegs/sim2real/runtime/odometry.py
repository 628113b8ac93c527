"""The vertical speed that the IMU has missed in a gap. Left out, it runs an estimate away faster than late poses bring it back.

A trot's level speed changes far less, and amending that only sets the arm swinging.
"""

import numpy as np

from umilegs.configs.robot import LEGS, TICK_S
from umilegs.sim2real.runtime.kinematics import GRAVITY_M_S2, cross
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.trajectories.episode import Floats

AVERAGED_TICKS = 12  # About a stride, over which the feet's give cancels
MAX_AMENDMENT_M_S2 = 15.0
UNBROKEN_S = 1.5 * TICK_S


def rise_by_legs_m_s(body: Proprioception) -> float | None:
    """The IMU's mean over the last tick, if any foot was planted all through it."""
    if not (is_planted := body.is_touching).any():
        return None
    swing_b = np.vecmat(body.mean_joint_vel[LEGS].reshape(4, 3), body.posture.foot_jacobians_t)
    feet_vel_b = swing_b + cross(body.gyro, body.posture.feet - body.kinematics.imu_pos_b)
    return -float(feet_vel_b[is_planted].mean(0) @ body.up_b)


class Odometry:
    """Integrates what the controller does, and holds that to the legs. It starts at rest."""

    def __init__(self) -> None:
        self._rise_m_s = self._missed_m_s = 0.0
        self._ticks = AVERAGED_TICKS

    def amended(self, accel_b: Floats, elapsed_s: float, body: Proprioception) -> Floats:
        """Call it with each acceleration that the controller is about to get. After a gap, it adds what was missed."""
        lift_m_s2 = float(accel_b @ body.up_b) - GRAVITY_M_S2
        self._rise_m_s += lift_m_s2 * elapsed_s
        if not body.is_fresh or elapsed_s > UNBROKEN_S:
            self._ticks = 0
        if not body.is_fresh or elapsed_s <= 0:
            return accel_b
        if (by_legs_m_s := rise_by_legs_m_s(body)) is not None:
            self._ticks += 1
            mean_rise_m_s = self._rise_m_s - lift_m_s2 * TICK_S / 2
            error_m_s = (by_legs_m_s - mean_rise_m_s) / min(self._ticks, AVERAGED_TICKS)
            self._rise_m_s += error_m_s
            self._missed_m_s += error_m_s * (self._ticks <= AVERAGED_TICKS)
        amendment_m_s2 = min(max(self._missed_m_s / elapsed_s, -MAX_AMENDMENT_M_S2), MAX_AMENDMENT_M_S2)
        self._missed_m_s -= amendment_m_s2 * elapsed_s
        return np.asarray(accel_b + amendment_m_s2 * body.up_b)
