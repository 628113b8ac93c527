"""How far the arm's joints give way: between poses, and where the controller presses too hard."""

import math

import numpy as np

from umilegs.configs.robot import ARM, ARM_JOINTS
from umilegs.sim2real.runtime.forces import smoothed
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.trajectories.episode import Floats

BLOCKED_SHARE = 0.6  # Of the limit. An arm that is laden as well presses with more than it feels
MIN_BLOCKED_N = 15.0  # With less, it would lag its targets in free air
STALLED_N = 5.0  # An edge that is wedged in the hand turns a push into a pinch of three times its size
STALLED_M_S, SPEED_SMOOTHING_S = 0.05, 0.1
SOFTENING_N_S, FIRMING_N_S = 60.0, 120.0
TWIST_N_M = 0.5
FREED_M = 0.05
HANGING_M = 0.15  # Over the feet. A hand that is caught any lower is about where it will lie
IS_WRIST = np.arange(ARM_JOINTS) >= 3


def tool_from_feet_l(body: Proprioception) -> Floats:
    """In level axes, so it stays the same while the hand is held and the body moves."""
    return np.asarray(body.to_level @ (body.posture.tool_pose[:3, 3] - body.posture.feet.mean(0)))


class Compliance:
    """A blocked arm pushes with less than the limit, and one that has stalled hardly at all."""

    def __init__(self, kp: Floats, kd: Floats, force_limit_n: float) -> None:
        self.kp, self.kd, self.force_limit_n = kp[ARM], kd[ARM], force_limit_n
        self._limit_n, self._tool_l, self._vel_l = force_limit_n, np.zeros(3), np.zeros(3)
        self._blocked_n = max(BLOCKED_SHARE * force_limit_n, min(force_limit_n, MIN_BLOCKED_N))
        self._caught_l: Floats | None = None

    def expect_caught(self, body: Proprioception) -> None:
        """The hand may be wedged or held, so it starts as if stalled."""
        self._caught_l = self._tool_l = tool_from_feet_l(body)

    def expect_free(self) -> None:
        self._caught_l = None

    @property
    def is_caught(self) -> bool:
        return self._caught_l is not None

    @property
    def would_hang(self) -> bool:
        """By the hand, if the robot lay down."""
        return self._caught_l is not None and self._caught_l[2] > HANGING_M

    def update(self, elapsed_s: float, body: Proprioception, is_blocked: bool) -> None:
        tool_l = tool_from_feet_l(body)
        self._vel_l = smoothed(self._vel_l, (tool_l - self._tool_l) / max(elapsed_s, 1e-3), elapsed_s, SPEED_SMOOTHING_S)
        self._tool_l = tool_l
        if self._caught_l is not None and math.dist(tool_l, self._caught_l) < FREED_M:
            self._limit_n = STALLED_N
            return
        self._caught_l = None
        if not is_blocked:
            self._limit_n = self.force_limit_n
            return
        change_n = elapsed_s * (-SOFTENING_N_S if math.hypot(*self._vel_l) < STALLED_M_S else FIRMING_N_S)
        self._limit_n = min(max(self._limit_n + change_n, STALLED_N), self._blocked_n)

    def _torque(self, arm_targets: Floats, body: Proprioception) -> Floats:
        """Beyond what holds the arm up."""
        asked = self.kp * (arm_targets - body.joint_pos[ARM]) - self.kd * body.mean_joint_vel[ARM]
        return np.asarray((asked - body.gravity_torque[ARM]) * body.arm_drives)

    def within_force(self, arm_targets: Floats, body: Proprioception, limit_n: float | None = None) -> Floats:
        torque = self._torque(arm_targets, body)
        pushing_n = math.hypot(*body.posture.tool_force(torque))
        return arm_targets - max(1 - (limit_n or self._limit_n) / (pushing_n + 1e-6), 0) * torque / self.kp

    def untwisted(self, arm_targets: Floats, body: Proprioception) -> Floats:
        """The wrist asks for no more than the force on the hand takes. The rest would pinch an edge that is in it."""
        torque = self._torque(arm_targets, body)
        levers_m = np.linalg.norm(body.posture.tool_pose[:3, 3] - body.posture.pivots[ARM], axis=1)
        allowed_n_m = TWIST_N_M + levers_m * math.hypot(*body.forces.on_tool_b)
        return np.asarray(arm_targets - IS_WRIST * (torque - torque.clip(-allowed_n_m, allowed_n_m)) / self.kp)
