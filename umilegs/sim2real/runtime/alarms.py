"""Each reason to stop, sorted by the gentlest stop that answers it."""

from dataclasses import dataclass

import numpy as np

from umilegs.configs.robot import JOINTS
from umilegs.sim2real.localisers.locator import Locator
from umilegs.sim2real.runtime.postures import mixed
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.sim2real.runtime.safety import Guard
from umilegs.sim2real.runtime.tracker import Tracker
from umilegs.sim2real.runtime.vitals import LOST_TO_HOLD, LOST_TO_LIE, Vitals

ARM_WAKING_S = 0.5


@dataclass
class Alarms:
    """For one tick. Each method gives its reason, or None. There is a `tracker` while the controller is on."""

    now_s: float
    body: Proprioception
    guard: Guard
    vitals: Vitals
    locator: Locator
    tracker: Tracker | None

    def to_damp(self) -> str | None:
        joint_vel = self.body.joint_vel
        if self.now_s - self.vitals.arm_troubled_s < ARM_WAKING_S:  # Dropping the legs would not slow an arm that falls or wakes
            joint_vel = mixed(joint_vel, np.zeros(JOINTS))
        return self.guard.emergency(self.body.imu_quat, self.body.joint_pos, joint_vel)

    def to_catch(self) -> str | None:
        tilt_deg = (self.tracker or self.body).coming_tilt_deg()
        if self.vitals.rehearsal.is_on_its_feet and (reason := self.guard.toppling(self.body, tilt_deg, bool(self.tracker))):
            return reason
        if self.tracker and (reason := self.tracker.lost_footing()):
            return reason
        if self.tracker and self.tracker.is_stepping(self.now_s) and (reason := self.vitals.silent_legs()):
            return reason
        return self.vitals.dead_leg()

    def to_lie(self) -> str | None:
        return (
            self.guard.exhaustion(self.now_s, self.body.legs[-1])
            or self.vitals.silent_legs()
            or self.vitals.absent_remote()
            or self.vitals.overload(LOST_TO_LIE)
            or self._blindness(self.guard.limits.blind_s)
        )

    def to_hold(self) -> str | None:
        reason = self._blindness(self.guard.limits.pose_timeout_s) or self.vitals.overload(LOST_TO_HOLD)
        return reason or (self.tracker.unsteadiness() if self.tracker else None)

    def not_to_move(self) -> str | None:
        return self.to_damp() or self.vitals.dead_leg() or self.to_lie() or self.vitals.arm_trouble() or self.to_hold()

    def _blindness(self, max_s: float) -> str | None:
        is_blind = self.tracker and self.now_s - self.locator.heard_s > max_s
        return f"the localiser {self.locator.problem}" if is_blind else None
