"""The limits that the robot's own readings are held to."""

import numpy as np

from umilegs.configs.robot import ARM, ARM_JOINTS, JOINTS, LEG_JOINTS, LEGS
from umilegs.configs.runtime import SafetySettings
from umilegs.sim2real.runtime.clearance import Clearance
from umilegs.sim2real.runtime.kinematics import Kinematics
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.sim2real.samples import Command
from umilegs.trajectories.episode import Floats
from umilegs.wbc.loading import Description

STRAINED_SHARE = 0.95
NEAR_MISS_M = 0.03  # What keeping clear may cost the tool before the robot holds
LYING_HEIGHT_M, BELLY_DOWN_M = 0.08, 0.17  # Of the base: on the floor, and where its underside may first touch
LEVEL_BELLY_DOWN_M = 0.13  # The same, while it is lowered slowly and level
TOPPLING_DEG, STIFF_TOPPLING_DEG = np.array([35, 30]), np.array([24, 19])  # Pitch and roll. Stiff legs cannot step
PROPPED_ALLOWANCE_N, UNKNOWN_LOAD_N = 10.0, 50.0
LIFTED_M, MIN_HELD_DOWN_N = 0.15, 30.0  # By that height, the estimate has forgotten the floor


def hot_or_flat(legs: np.void, joint_names: list[str], limits: SafetySettings) -> str | None:
    if (hottest_c := legs["temperature_c"].max()) >= limits.temperature_c:
        return f"{joint_names[legs['temperature_c'].argmax()]} is at {hottest_c:.0f} C"
    if legs["battery_percent"] < limits.battery_percent:
        return f"the battery is at {legs['battery_percent']:.0f}%"
    return None


class Guard:
    def __init__(self, description: Description, kinematics: Kinematics, limits: SafetySettings) -> None:
        self.names, self.limits = description.joint_names, limits
        self.torque_limit = np.array(description.torque_limit)
        # A load can take the arm past the range that its SDK commands, as far as its stops.
        self.lower = np.minimum(description.lower, kinematics.stops_rad[0])
        self.upper = np.maximum(description.upper, kinematics.stops_rad[1])
        self.speed_limit = np.repeat([limits.leg_speed_rad_s, limits.arm_speed_rad_s], [LEG_JOINTS, ARM_JOINTS])
        self._relaxed_s, self._strained = np.zeros(JOINTS), np.zeros(JOINTS, bool)
        self.clearance = Clearance(kinematics)
        self.is_crowded, self.near_miss = False, ""
        """Whether the last command was changed to keep the arm off the robot, and why if by much."""
        self._lift_n = 0.0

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
        if reason := hot_or_flat(legs, self.names, self.limits):
            return reason
        self._relaxed_s[~self._strained] = now_s
        if now_s - self._relaxed_s.min() > self.limits.strain_s:
            return f"{self.names[self._relaxed_s.argmin()]} has been at its torque limit for {self.limits.strain_s:g} s"
        return None

    def toppling(self, body: Proprioception, tilt_deg: Floats, is_controlled: bool) -> str | None:
        is_toppling = (tilt_deg > (TOPPLING_DEG if is_controlled else STIFF_TOPPLING_DEG)).any()
        return "the robot is losing its balance" if is_toppling and body.height_m > BELLY_DOWN_M else None

    def tare(self, body: Proprioception) -> None:
        """While standing free, since a computer and a battery weigh more than the model says."""
        self._lift_n = float(body.forces.on_body_b @ body.up_b)

    def is_propped_up(self, body: Proprioception, is_cautious: bool) -> bool:
        is_clear = body.is_fresh and body.height_m > (LEVEL_BELLY_DOWN_M if is_cautious else BELLY_DOWN_M)
        lift_n = body.forces.on_body_b @ body.up_b - self._lift_n
        return is_clear and bool(lift_n > self.limits.force_n + PROPPED_ALLOWANCE_N)

    def is_held_down(self, body: Proprioception) -> bool:
        """Call it through a rise. What the robot weighs beyond its model is known once its belly is off the floor."""
        lift_n = float(body.forces.on_body_b @ body.up_b)
        if body.height_m < LIFTED_M:
            self._lift_n = lift_n
        allowed_n = max(self.limits.force_n, MIN_HELD_DOWN_N)
        return lift_n < max(min(self._lift_n, 0) - allowed_n, -self.limits.force_n - UNKNOWN_LOAD_N)

    def would_land_on_arm(self, body: Proprioception) -> bool:
        return LYING_HEIGHT_M + self.clearance.lowest_m(body.posture, np.eye(3)[2]) < self.limits.floor_m + NEAR_MISS_M

    def cleared(self, command: Command, body: Proprioception) -> Command:
        """With targets that keep the arm off the rest of the robot."""
        kp, limit = command.kp[ARM], self.torque_limit[ARM]
        torque = kp * (command.targets - body.joint_pos)[ARM]
        is_spent = abs(body.commanded_torque[ARM]) > STRAINED_SHARE * limit  # A load holds it down, so the others must act
        unladen = np.where(is_spent, torque.clip(-limit, limit), torque) - body.gravity_torque[ARM]
        to_go_rad = np.array([unladen, unladen + body.forces.on_arm_joints]) / kp * body.arm_drives
        change, given_up_m, why = self.clearance.correction(
            body.posture, to_go_rad, body.mean_joint_vel[ARM], (body.arm_drives & ~is_spent) / kp
        )
        self.is_crowded, self.near_miss = bool(why), why if given_up_m > NEAR_MISS_M else ""
        return Command(command.targets + np.concatenate([np.zeros(LEG_JOINTS), change]), command.kp, command.kd, command.width_m)

    def limited(self, command: Command, joint_pos: Floats, joint_vel: Floats, can_feel_legs: bool = True) -> Command:
        """With targets that ask for no more than each motor's torque. The ARX5 SDK limits only feed-forward torque."""
        torque = command.kp * (command.targets - joint_pos) - command.kd * joint_vel
        torque[LEGS] *= can_feel_legs  # They keep their own limits, and must be free to leave a pose that is out of date
        self._strained = (abs(torque) > STRAINED_SHARE * self.torque_limit) & (command.kp > 0)
        excess = torque - torque.clip(-self.torque_limit, self.torque_limit)
        # Only ever toward the joint, since a target beyond it would push where damping should resist.
        eased = command.targets - excess / command.kp.clip(1e-6)
        targets = eased.clip(np.minimum(joint_pos, command.targets), np.maximum(joint_pos, command.targets))
        return Command(targets, command.kp, command.kd, command.width_m)
