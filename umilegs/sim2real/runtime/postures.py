"""Motions in joint space, which need no localiser: standing up, lying down, and the wiggle that calibration reads."""

from dataclasses import dataclass

import numpy as np

from umilegs.configs.robot import ARM, ARM_JOINTS, JOINTS, LEG_JOINTS, LEGS
from umilegs.trajectories.episode import OPEN_WIDTH_M, Floats, minimum_jerk

PACE_RAD_S, STIFFENING_S = 0.9, 0.4
WIGGLE_S, BUZZ_RAD = 12.0, np.repeat([0.012, 0.005], [LEG_JOINTS, ARM_JOINTS])
# Roll, pitch, yaw and surge, the arm's joints, and the gripper. The stiff-legged body rocks at about 1 Hz, so
# all that is heavy moves slower.
WIGGLE_HZ = np.array([0.3, 0.4, 0.52, 0.23, 0.35, 0.27, 0.45, 0.8, 1.1, 0.65, 0.5])
ELBOW, RAISED_ELBOW_RAD = LEG_JOINTS + 2, 0.6


@dataclass
class Move:
    """Through joint poses, stopping at each."""

    start_s: float
    poses: list[Floats]
    least_s: float = 0.6

    def __post_init__(self) -> None:
        spans_s = (abs(np.diff(self.poses, axis=0)).max(1) / PACE_RAD_S).clip(self.least_s)
        self.times_s = self.start_s + np.r_[0, np.cumsum(spans_s)]

    def at(self, now_s: float) -> Floats:
        progress = float(np.interp(now_s, self.times_s, np.arange(len(self.poses))))
        leg = min(int(progress), len(self.poses) - 2)
        return np.asarray(self.poses[leg] + minimum_jerk(progress - leg) * (self.poses[leg + 1] - self.poses[leg]))

    def is_over(self, now_s: float) -> bool:
        return bool(now_s >= self.times_s[-1])


def mixed(legs: Floats, arm: Floats) -> Floats:
    return np.r_[legs[LEGS], arm[ARM]]


def rising(now_s: float, measured: Floats, lying: Floats, standing: Floats) -> Move:
    """From wherever the joints are. The feet come under the body before it lifts, and the arm unfolds last."""
    return Move(now_s, [measured, mixed(lying, measured), mixed(standing, lying), standing, standing])


def lowering(now_s: float, commanded: Floats, lying: Floats, standing: Floats) -> Move:
    """The arm folds first, with its elbow raised so that the gripper passes over the head."""
    raised = np.array(standing)
    raised[ELBOW] += RAISED_ELBOW_RAD
    return Move(now_s, [commanded, raised, mixed(standing, lying), lying])


def wiggle(since_s: float) -> tuple[Floats, float]:
    """Joint offsets that roll, pitch, turn and sway the body with the feet planted and wave the arm, and a gripper width."""
    fade = minimum_jerk(min(since_s / 2, (WIGGLE_S - since_s) / 2, 1.0))
    waves = fade * np.sin(2 * np.pi * since_s * WIGGLE_HZ)
    roll, pitch, yaw, surge = waves[:4]
    left, front = np.array([1, -1, 1, -1]), np.array([1, 1, -1, -1])
    folding = 0.025 * roll * left + 0.03 * pitch * front
    offsets = np.zeros(JOINTS)
    offsets[LEGS] = np.c_[0.035 * yaw * front, folding + 0.015 * surge + 0.025 * yaw * left, -2 * folding].ravel()
    offsets[ARM] = 0.06 * waves[4 : 4 + ARM_JOINTS]
    # A slight buzz makes each tick's step of torque unlike its neighbours', so that delays can be timed.
    offsets += fade * BUZZ_RAD * np.random.default_rng(round(1000 * since_s)).uniform(-1, 1, JOINTS)
    return offsets, OPEN_WIDTH_M - 0.01 * (fade + waves[-1])
