"""A first run with part of the robot, or with its feet off the ground."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from umilegs.configs.robot import ARM, JOINTS, LEGS
from umilegs.sim2real.runtime.kinematics import GRAVITY_M_S2
from umilegs.sim2real.samples import ARM_SAMPLE, LEG_SAMPLE, Command, Samples
from umilegs.trajectories.episode import Floats


@dataclass(frozen=True)
class Rehearsal:
    """The controller needs all of the robot, on the ground. Short of that, the joints only stand, wiggle and fold."""

    has_legs: bool = True
    has_arm: bool = True
    is_hoisted: bool = False

    @property
    def is_on_its_feet(self) -> bool:
        return self.has_legs and not self.is_hoisted

    @property
    def driven(self) -> Floats:
        joints = np.zeros(JOINTS, bool)
        joints[LEGS], joints[ARM] = self.has_legs, self.has_arm
        return joints


WHOLE_ROBOT = Rehearsal()


class AbsentLimb:
    """Stands for one that is switched off: folded, level and at rest."""

    problem = ""

    def __init__(self, joints: slice, lying_pose: Floats, now: Callable[[], float]) -> None:
        self.now, self.sample = now, np.zeros(1, LEG_SAMPLE if joints == LEGS else ARM_SAMPLE)
        self.sample["joint_pos"] = lying_pose[joints]
        if joints == LEGS:
            self.sample["imu_quat"], self.sample["accel"] = (1, 0, 0, 0), (0, 0, GRAVITY_M_S2)
            self.sample["battery_percent"] = 100

    def read(self) -> Samples:
        self.sample["time_s"] = self.now()
        return self.sample.copy()

    def write(self, command: Command) -> None:
        pass
