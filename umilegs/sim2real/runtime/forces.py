"""What the world does to the robot: the torques that its motors apply, less those that its own motion takes."""

import itertools
from collections import deque

import numpy as np

from umilegs.configs.robot import ARM, ARM_JOINTS, JOINTS, LEGS, TICK_S
from umilegs.sim2real.runtime.kinematics import Kinematics, Posture
from umilegs.sim2real.samples import Command
from umilegs.trajectories.episode import Floats

TOOL_SMOOTHING_S, BODY_SMOOTHING_S = 0.1, 0.15
UNLOADED_N, LOADED_N = 5.0, 25.0
ZEROING_S = 0.1
SCALING_S = 0.5
MIN_COUNTS_PER_N = 0.1
AT_STOP_RAD = 0.01


def smoothed[Value: (float, Floats)](before: Value, value: Value, elapsed_s: float, over_s: float) -> Value:
    return before + (value - before) * (elapsed_s / (elapsed_s + over_s))


class CommandedTorque:
    """What the motors were told to apply over the last tick. The ARX5's own figures have a doubtful scale."""

    def __init__(self, delay_s: Floats, slew_rad_s: Floats, torque_limit: Floats) -> None:
        self.delay_ticks, self.slew_rad_s, self.torque_limit = delay_s / TICK_S, slew_rad_s, torque_limit
        self._targets: deque[Floats] = deque(maxlen=4)

    def __call__(self, last: Command, mean_pos: Floats, mean_vel: Floats) -> Floats:
        if self._targets:  # The arm's SDK takes several ticks over a long step
            reach_rad = self.slew_rad_s * TICK_S
            self._targets.appendleft(last.targets.clip(self._targets[0] - reach_rad, self._targets[0] + reach_rad))
        else:
            self._targets.extend([last.targets] * 4)
        past, joints = np.array(self._targets), np.arange(JOINTS)
        slewing_ticks = abs(past[0] - past[1]) / (2 * self.slew_rad_s * TICK_S)
        share, whole = np.modf(np.minimum(self.delay_ticks + slewing_ticks, len(past) - 1.001))
        newer, older = past[whole.astype(int), joints], past[whole.astype(int) + 1, joints]
        torque = last.kp * (newer + share * (older - newer) - mean_pos) - last.kd * mean_vel
        return np.asarray(torque.clip(-self.torque_limit, self.torque_limit))


class ExternalForces:
    """Newtons, in the base frame."""

    def __init__(self, kinematics: Kinematics) -> None:
        self.kinematics = kinematics
        self.on_tool_b, self.on_feet_b = np.zeros(3), np.zeros((4, 3))
        self.on_arm_joints = np.zeros(ARM_JOINTS)
        """Newton metres."""
        self.on_body_b = np.zeros(3)
        """On anything but the feet, the tool included. Mass that the model lacks counts as a downward force."""
        self._places: deque[tuple[float, Floats]] = deque(maxlen=3)

    def update(
        self, time_s: float, posture: Posture, joint_pos: Floats, to_level: Floats, accel: Floats, torque: Floats, has_arm: bool
    ) -> None:
        """`accel` and `torque` are means over the last tick. Without its readings, the arm counts as rigid."""
        kinematics, places = self.kinematics, self._places
        places.append((time_s, np.concatenate([(posture.coms - kinematics.imu_pos_b) @ to_level.T, joint_pos], None)))
        spans_s = [later_s - each_s for (each_s, _), (later_s, _) in itertools.pairwise(places)]
        if len(spans_s) < 2 or not (min(spans_s) > TICK_S / 4 and max(spans_s) < 2.5 * TICK_S):
            return
        first, middle, last = (place for _, place in places)
        bend = ((last - middle) / spans_s[1] - (middle - first) / spans_s[0]) / (sum(spans_s) / 2)
        accels_b = bend[:-JOINTS].reshape(-1, 3) @ to_level + accel
        if not has_arm:
            accels_b[-ARM_JOINTS:] = accel
        external = kinematics.torques(posture, accels_b) + kinematics.armature * bend[-JOINTS:] - torque
        self.on_feet_b = posture.foot_forces(external[LEGS])
        if has_arm:
            to_stop_rad = np.where(external > 0, joint_pos - kinematics.stops_rad[0], kinematics.stops_rad[1] - joint_pos)
            on_arm = (external * (to_stop_rad > AT_STOP_RAD))[ARM]  # A folded arm rests on its own stops
            self.on_arm_joints = smoothed(self.on_arm_joints, on_arm, spans_s[1], TOOL_SMOOTHING_S)
            self.on_tool_b = smoothed(self.on_tool_b, posture.tool_force(on_arm), spans_s[1], TOOL_SMOOTHING_S)
        unexplained_b = kinematics.mass_kg @ accels_b - self.on_feet_b.sum(0)
        self.on_body_b = smoothed(self.on_body_b, unexplained_b, spans_s[1], BODY_SMOOTHING_S)


class FootSensors:
    """The Go2's give raw counts with an offset. They are zeroed and scaled, all the time, by the loads on the legs."""

    def __init__(self, lying_counts: Floats) -> None:
        self.zero, self.counts_per_n = lying_counts.astype(float), np.ones(4)

    def learn(self, mean_counts: Floats, loads_n: Floats) -> None:
        zero = smoothed(self.zero, mean_counts, TICK_S, ZEROING_S)
        self.zero = np.where((abs(loads_n) < UNLOADED_N) | (mean_counts < self.zero), zero, self.zero)
        scale = smoothed(self.counts_per_n, (mean_counts - self.zero) / np.maximum(loads_n, LOADED_N), TICK_S, SCALING_S)
        self.counts_per_n = np.where(loads_n > LOADED_N, scale, self.counts_per_n)

    def newtons(self, counts: Floats, loads_n: Floats) -> Floats:
        """The leg's own load stands in for a sensor that does not respond."""
        sensed_n = (counts - self.zero) / np.maximum(self.counts_per_n, MIN_COUNTS_PER_N)
        return np.where(self.counts_per_n > MIN_COUNTS_PER_N, sensed_n, loads_n).clip(0)
