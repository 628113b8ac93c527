"""All that the robot knows of itself from its own sensors, tick by tick."""

import math
from typing import Any

import numpy as np

from umilegs.configs.robot import ARM, ARM_JOINTS, JOINTS, LEGS, TICK_S
from umilegs.configs.runtime import Calibration
from umilegs.sim2real.runtime.forces import CommandedTorque, ExternalForces, FootSensors
from umilegs.sim2real.runtime.kinematics import GRAVITY_M_S2, Kinematics, cross
from umilegs.sim2real.samples import USUAL_MOTOR_DELAY_S, Command, Samples, body_readings
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.poses import to_axes
from umilegs.wbc.loading import Controller

TILT_AHEAD_S = 0.1
MAX_EXCUSED_DEG = (15.0, 6.0)  # Of pitch and roll. Any more, and a fall on a slope would be caught too late
SITTING_BACK_DEG = 20.0  # They reach 28
ARM_RECOVERY_TICKS = 5  # After a gap: three readings give an acceleration, and its motors catch up with their targets
TOUCHING_N = 8.0
MAX_READING = 1e5  # No reading in SI units or counts comes near it


def sound(samples: Samples) -> Samples:
    """Without those that hold a number which cannot be real."""
    names = [name for name in samples.dtype.names or () if name not in ("time_s", "sticks")]
    is_sound = (abs(np.column_stack([samples[name] for name in names])) < MAX_READING).all(1) & np.isfinite(samples["time_s"])
    if "imu_quat" in names:
        is_sound &= abs(np.vecdot(samples["imu_quat"], samples["imu_quat"]) - 1) < 0.05
    return samples if is_sound.all() else samples[is_sound]


def mean(rows: Floats) -> Floats:
    """In a third of the time that NumPy's takes over so few."""
    return np.asarray(np.add.reduce(rows) / len(rows))


def last_tick_of(samples: Samples) -> Samples:
    return samples[samples["time_s"].searchsorted(samples["time_s"][-1] - 0.95 * TICK_S) :]


def unexcused_deg(tilt_deg: float, grade: float, max_excused_deg: float) -> float:
    """The size of a tilt, less as much of it as a slope of this grade explains."""
    slope_deg = math.degrees(math.atan(grade)) * math.copysign(1, tilt_deg)
    return max(abs(tilt_deg) - min(max(slope_deg, 0), max_excused_deg), 0)


class Proprioception:
    def __init__(
        self, controller: Controller, kinematics: Kinematics, calibration: Calibration, legs: Samples, arm: Samples
    ) -> None:
        self.kinematics, description = kinematics, controller.description
        self.sits_back = controller.is_imported
        """UMI on Legs' controllers rest on their shins, which would pass for a slope and a wall."""
        delay_s = [calibration.joint_delay_ms.get(name, 1000 * USUAL_MOTOR_DELAY_S) / 1000 for name in description.joint_names]
        slew_rad_s = np.full(JOINTS, np.inf)
        slew_rad_s[ARM] = description.arm_slew_rad_s
        self._commanded = CommandedTorque(np.array(delay_s), slew_rad_s, np.array(description.torque_limit))
        self.forces, self.foot_sensors = ExternalForces(self.kinematics), FootSensors(legs["foot_force"].mean(0))
        self._usual_tilt_deg = np.array([SITTING_BACK_DEG * self.sits_back, 0])
        self.slope_b = np.zeros(2)
        """The ground's rise per metre, forward and leftward, for a controller that climbs. The pilot and the tracker set it."""
        self.arm_drives = np.ones(ARM_JOINTS, bool)
        """Whether each of the arm's motors applies its torque. The vitals set it."""
        self.commanded_torque, self.foot_loads_n = np.zeros(JOINTS), np.zeros(4)
        self.legs, self.arm, self.is_fresh = last_tick_of(legs), last_tick_of(arm), True
        self._arm_unbroken_ticks, self._tare_n = ARM_RECOVERY_TICKS, 0.0
        self._locate()

    def _joints(self, name: str) -> Floats:
        return np.concatenate([self.legs[name][-1], self.arm[name][-1]])

    def _mean(self, name: str) -> Floats:
        return np.concatenate([mean(self.legs[name]), mean(self.arm[name])])

    def _locate(self) -> None:
        self.joint_pos, self.joint_vel = self._joints("joint_pos"), self._joints("joint_vel")
        self.mean_joint_vel, self.torque = self._mean("joint_vel"), self._mean("torque")
        self.gyro, self.accel = mean(self.legs["gyro"]), mean(self.legs["accel"])
        self.imu_quat = self.legs["imu_quat"][-1]
        self.to_level = to_axes(self.imu_quat)
        self.up_b = self.to_level[2]
        self.posture = self.kinematics.at(self.joint_pos)
        self.gravity_torque = self.kinematics.torques(self.posture, GRAVITY_M_S2 * self.up_b)

    def update(self, legs: Samples, arm: Samples, last: Command) -> None:
        """The samples are those since the last tick, and may be none."""
        self.is_fresh = bool(len(legs))
        self.legs = last_tick_of(legs) if len(legs) else self.legs
        self.arm = last_tick_of(arm) if len(arm) else self.arm
        self._arm_unbroken_ticks = self._arm_unbroken_ticks + 1 if len(arm) else 0
        self._locate()
        self.commanded_torque = self._commanded(last, self._mean("joint_pos"), self.mean_joint_vel)
        if not self.is_fresh:
            return
        torque = np.concatenate([self.torque[LEGS], self.commanded_torque[ARM] * self.arm_drives])
        time_s = self.legs["time_s"][-1]
        self.forces.update(time_s, self.posture, self.joint_pos, self.to_level, self.accel, torque, self.is_arm_unbroken)
        self.foot_loads_n = self.forces.on_feet_b @ self.up_b
        self.foot_sensors.learn(mean(self.legs["foot_force"]), self.foot_loads_n)

    @property
    def is_arm_unbroken(self) -> bool:
        """Whether the arm has answered in each of the last few ticks."""
        return self._arm_unbroken_ticks >= ARM_RECOVERY_TICKS

    def coming_tilt_deg(self, ahead_s: float = TILT_AHEAD_S) -> Floats:
        """The sizes of pitch and roll, a moment ahead, beyond what the ground's slope or the controller's posture explains."""
        up_b = self.up_b + ahead_s * cross(self.up_b, self.gyro) * self.is_fresh
        tilts_deg = np.degrees(np.arctan2(up_b[:2], up_b[2])).tolist()
        return (
            np.array([*map(unexcused_deg, tilts_deg, self.slope_b.tolist(), MAX_EXCUSED_DEG, strict=True)]) - self._usual_tilt_deg
        )

    def push_on_body_b(self, can_feel_arm: bool) -> Floats:
        """The level force on anything but the feet and the hand. On a knee, about half of it is felt."""
        force_b = self.forces.on_body_b - self.forces.on_tool_b * can_feel_arm
        return np.asarray(force_b - (force_b @ self.up_b) * self.up_b)

    def tare(self) -> None:
        """While standing free, since a computer and a battery weigh more than the model says."""
        self._tare_n += self.lift_on_body_n

    @property
    def lift_on_body_n(self) -> float:
        """The upward force on anything but the feet and the hand, such as a chin that rests on an edge."""
        return float((self.forces.on_body_b - self.forces.on_tool_b) @ self.up_b) - self._tare_n

    @property
    def is_touching(self) -> Floats:
        """Whether each foot's own sensor has felt the ground all through the last tick."""
        return self.foot_sensors.newtons(self.legs["foot_force"].min(0), self.foot_loads_n) > TOUCHING_N

    @property
    def foot_weights(self) -> Floats:
        """They add up to one, and favour the feet that carry the robot."""
        weights = np.maximum(self.foot_loads_n, 1) ** 2
        return np.asarray(weights / weights.sum())

    @property
    def imbalance_b(self) -> Floats:
        """Where the weight is between the feet, forward and leftward. One is over the feet of that side."""
        spread_b = (self.posture.feet - self.posture.feet.mean(0))[:, :2]
        loads_n = np.maximum(self.foot_loads_n, 1)
        return np.asarray(loads_n @ spread_b / (loads_n.sum() * abs(spread_b).mean(0)))

    @property
    def soles_b(self) -> Floats:
        return self.posture.feet - self.kinematics.foot_radius_m[:, None] * self.up_b

    @property
    def height_m(self) -> float:
        """Of the base, over the feet that carry it."""
        return -float(self.foot_weights @ self.soles_b @ self.up_b)

    def readings(self) -> dict[str, Any]:
        """Those of `body_readings`, with the feet's forces in newtons."""
        readings = body_readings(self.legs, self.arm)
        if not self.is_fresh:  # Integrating the last rates again would run the estimate away. It coasts instead
            return readings | {"gyro": np.zeros(3), "accel": GRAVITY_M_S2 * self.up_b, "foot_force": np.zeros(4)}
        return readings | {"foot_force": self.foot_sensors.newtons(readings["foot_force"], self.foot_loads_n)}
