"""The limits that the robot's own readings are held to."""

import numpy as np

from umilegs.configs.robot import ARM_JOINTS, JOINTS, LEG_JOINTS
from umilegs.configs.runtime import SafetySettings
from umilegs.sim2real.samples import Command, Samples
from umilegs.trajectories.episode import Floats
from umilegs.wbc.loading import Description

STRAINED_SHARE = 0.95


def is_finite(samples: Samples) -> bool:
    return all(np.isfinite(samples[name]).all() for name in samples.dtype.names or () if name != "sticks")


class Guard:
    def __init__(self, description: Description, limits: SafetySettings) -> None:
        self.names, self.limits = description.joint_names, limits
        self.lower, self.upper, self.torque_limit = map(
            np.array, (description.lower, description.upper, description.torque_limit)
        )
        self.speed_limit = np.repeat([limits.leg_speed_rad_s, limits.arm_speed_rad_s], [LEG_JOINTS, ARM_JOINTS])
        self._relaxed_s, self._strained = np.zeros(JOINTS), np.zeros(JOINTS, bool)

    def emergency(self, imu_quat: Floats, joint_pos: Floats, joint_vel: Floats) -> str | None:
        """Why the motors must go slack at once."""
        tilt_deg = np.degrees(2 * np.arctan2(np.hypot(*imu_quat[1:3]), np.hypot(*imu_quat[::3])))
        if tilt_deg > self.limits.tilt_deg:
            return f"the body is tilted by {tilt_deg:.0f} deg"
        if (past := np.maximum(self.lower - joint_pos, joint_pos - self.upper) > self.limits.joint_overshoot_rad).any():
            return f"{self.names[past.argmax()]} is out of range, at {joint_pos[past.argmax()]:.2f} rad"
        if (racing := abs(joint_vel) > self.speed_limit).any():
            return f"{self.names[racing.argmax()]} turns at {abs(joint_vel[racing.argmax()]):.0f} rad/s"
        return None

    def exhaustion(self, now_s: float, legs: np.void) -> str | None:
        """Why the robot should lie down."""
        if (hottest_c := legs["temperature_c"].max()) >= self.limits.temperature_c:
            return f"{self.names[legs['temperature_c'].argmax()]} is at {hottest_c:.0f} C"
        if legs["battery_percent"] < self.limits.battery_percent:
            return f"the battery is at {legs['battery_percent']:.0f}%"
        self._relaxed_s[~self._strained] = now_s
        if now_s - self._relaxed_s.min() > self.limits.strain_s:
            return f"{self.names[self._relaxed_s.argmin()]} has been at its torque limit for {self.limits.strain_s:g} s"
        return None

    def limited(self, command: Command, joint_pos: Floats, joint_vel: Floats) -> Command:
        """With targets that ask for no more than each motor's torque. The ARX5 SDK limits only feed-forward torque."""
        torque = command.kp * (command.targets - joint_pos) - command.kd * joint_vel
        self._strained = (abs(torque) > STRAINED_SHARE * self.torque_limit) & (command.kp > 0)
        excess = torque - torque.clip(-self.torque_limit, self.torque_limit)
        # Only ever toward the joint, since a target beyond it would push where damping should resist.
        eased = command.targets - excess / command.kp.clip(1e-6)
        targets = eased.clip(np.minimum(joint_pos, command.targets), np.maximum(joint_pos, command.targets))
        return Command(targets, command.kp, command.kd, command.width_m)
