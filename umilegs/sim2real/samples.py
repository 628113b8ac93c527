"""What passes between the runtime and a robot, real or simulated. Joints are in the controller's order, legs first."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umilegs.configs.robot import ARM_JOINTS, LEG_JOINTS
from umilegs.trajectories.episode import Floats

DAMPING_KD = 5.0  # With no stiffness, the legs then fold in about a second
USUAL_MOTOR_DELAY_S = 0.016
Samples = NDArray[np.void]
"""Rows of LEG_SAMPLE or ARM_SAMPLE, oldest first. Their times are on the runtime's clock."""


def joint_fields(joints: int) -> list[tuple[Any, ...]]:
    return [("time_s", "<f8"), *((name, "<f8", joints) for name in ("joint_pos", "joint_vel", "torque"))]


ARM_SAMPLE = np.dtype([*joint_fields(ARM_JOINTS), ("width_m", "<f8")])
LEG_SAMPLE = np.dtype([
    *joint_fields(LEG_JOINTS),
    ("temperature_c", "<f8", LEG_JOINTS),
    ("gyro", "<f8", 3),
    ("accel", "<f8", 3),
    ("imu_quat", "<f8", 4),
    ("foot_force", "<f8", 4),
    ("battery_percent", "<f8"),
    ("has_remote", "?"),
    ("keys", "<u2"),
    ("sticks", "<f8", 4),  # Left x, left y, right x, right y
])  # fmt: skip


@dataclass
class Command:
    """Each motor applies kp (target - position) - kd speed. With every kp zero, the gripper goes slack too."""

    targets: Floats
    kp: Floats
    kd: Floats
    width_m: float

    def of(self, joints: slice) -> Command:
        return Command(self.targets[joints], self.kp[joints], self.kd[joints], self.width_m)


def body_readings(legs: Samples, arm: Samples) -> dict[str, Any]:
    """The arguments of `Controller.step` that the robot's own sensors give, from a tick's samples."""
    return {
        **{name: np.concatenate([legs[name][-1], arm[name][-1]]) for name in ("joint_pos", "joint_vel")},
        **{name: legs[name][-1] for name in ("gyro", "imu_quat", "foot_force")},
        "accel": legs["accel"].mean(0),
    }
