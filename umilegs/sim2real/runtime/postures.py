"""Motions in joint space, which need no localiser: standing up, lying down, and the wiggle that calibration reads."""

from dataclasses import dataclass

import numpy as np

from umilegs.configs.robot import ARM, ARM_JOINTS, JOINTS, LEG_JOINTS, LEGS, TICK_S
from umilegs.sim2real.runtime.forces import smoothed
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.sim2real.runtime.rehearsal import Rehearsal
from umilegs.sim2real.runtime.safety import BELLY_DOWN_M
from umilegs.trajectories.episode import OPEN_WIDTH_M, Floats, minimum_jerk
from umilegs.wbc.loading import Controller

PACE_RAD_S, SHORTEST_MOVE_S = 0.9, 0.6
UNROCKING_S = 2.0  # Any quicker, and the stiff-legged body rocks
CAUTIOUS_S, URGENT_S, PRESSED_PACE = 3.0, 0.5, 0.25
# The catch, tuned on blind trots and trips at up to 1 m/s. Slower or wider, it vaults; lower, its belly strikes the floor.
LIFTING_S, BRACING_S, BRACED_S = 0.04, 0.06, 0.3
LIFTED_SHARE, BRACED_SHARES = 0.4, np.array([1.25, 1.2, 0.58])  # Of each foot's place in the base frame when standing
HOOKED_SHARE = 0.7  # Of its present angles, which a hooked leg keeps
FOLDED_WITHIN_RAD, ARRIVED_WITHIN_RAD, SAG_RAD = 0.7, 0.05, 0.4
# A knee that meets a wall is felt at about half its force, so the body leans away from little.
LEANING_N, LEAN_M_PER_N_S, FASTEST_LEAN_M_S, MAX_LEAN_M, HEMMED_IN_S, UNLEANING_S = 12.0, 0.02, 0.15, 0.08, 0.3, 1.0
LADEN_N = 11.0  # Not much more, and the wrist of a folded arm gives way
LEVEL_RAD, UPHILL_S, NO_LEAN_M = 0.05, 0.6, 5e-4
CATCH_UP_RAD_S, LIFTING_RAD_S, ARM_PATIENCE_S = 2.0, 4.0, 3.0
BOWED_SHARES = np.repeat([0.35, 0.65], LEG_JOINTS // 2)  # Of the way from lying to standing, for the front legs and the rear
WIGGLE_S, BUZZ_RAD = 12.0, np.repeat([0.012, 0.005], [LEG_JOINTS, ARM_JOINTS])
# Roll, pitch, yaw and surge, the arm's joints, and the gripper. The stiff-legged body rocks at about 1 Hz, so
# all that is heavy moves slower.
WIGGLE_HZ = np.array([0.3, 0.4, 0.52, 0.23, 0.35, 0.27, 0.45, 0.8, 1.1, 0.65, 0.5])
ELBOW, RAISED_ELBOW_RAD = LEG_JOINTS + 2, 0.6


@dataclass
class Move:
    """Through joint poses, stopping at each. Each takes at least its entry of `shortest_s`."""

    poses: list[Floats]
    shortest_s: float | list[float] = SHORTEST_MOVE_S
    pace_rad_s: float = PACE_RAD_S
    played_s: float = 0.0

    def __post_init__(self) -> None:
        spans_s = (abs(np.diff(self.poses, axis=0)).max(1) / self.pace_rad_s).clip(self.shortest_s)
        self.times_s = np.r_[0, np.cumsum(spans_s)]

    @property
    def pose(self) -> Floats:
        progress = float(np.interp(self.played_s, self.times_s, np.arange(len(self.poses))))
        leg = min(int(progress), len(self.poses) - 2)
        return np.asarray(self.poses[leg] + minimum_jerk(progress - leg) * (self.poses[leg + 1] - self.poses[leg]))

    @property
    def left_s(self) -> float:
        return float(self.times_s[-1] - self.played_s)


def mixed(legs: Floats, arm: Floats) -> Floats:
    return np.concatenate([legs[LEGS], arm[ARM]])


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


class Poser:
    """Plays one move after another. The arm follows only as far as it can within the force limit."""

    def __init__(self, controller: Controller, rehearsal: Rehearsal, force_limit_n: float) -> None:
        self.kp, self.kd, self.force_limit_n = controller.kp[ARM], controller.kd[ARM], force_limit_n
        self.lying, self.driven = controller.lying_pose, rehearsal.driven
        self.ranges = controller.description.lower, controller.description.upper
        raised = controller.default_pose + RAISED_ELBOW_RAD * np.eye(JOINTS)[ELBOW]
        self.raised = np.where(rehearsal.driven, raised, self.lying)
        # An arm on its own may be on a bench, which its usual pose would reach.
        self.standing = np.where(rehearsal.driven, controller.default_pose, self.lying) if rehearsal.has_legs else self.raised
        self.bowed = np.array(self.lying)
        self.bowed[LEGS] += BOWED_SHARES * (self.standing - self.lying)[LEGS]
        self.unlean()
        self._play(Move([self.lying, self.lying]))

    def _play(self, move: Move, raised_at: int | None = None) -> None:
        """The arm goes past the pose `raised_at` only once it has got there. Blocked or laden, it would fold into the head."""
        move.poses[0] = move.poses[0] - self._lean_offsets  # A lean goes on, and the first pose already holds it
        self._raised_s = np.inf if raised_at is None else move.times_s[raised_at]
        self.move, self._arm_targets, self._hemmed_in_s = move, move.poses[0][ARM], 0.0

    def unlean(self) -> None:
        self._lean_b, self._uphill_b, self._lean_offsets = np.zeros(3), np.zeros(3), np.zeros(JOINTS)

    def rise(self, measured: Floats) -> None:
        """The feet come under the body before it lifts, and the arm unfolds last. The bow is for checking the localiser."""
        self.unlean()
        tucked, up = mixed(self.lying, measured), mixed(self.standing, self.lying)
        self._play(Move([measured, tucked, self.bowed, up, self.standing, self.standing]))

    def bow(self) -> None:
        self._play(Move([self.standing, mixed(self.bowed, self.raised), self.standing, self.standing], [1.2, 1.2, 0.6]))

    def stand(self, commanded: Floats, is_urgent: bool = False) -> None:
        """The arm stays as it is."""
        self._play(Move([commanded, mixed(self.standing, commanded)], URGENT_S if is_urgent else UNROCKING_S))

    def lower(self, commanded: Floats) -> None:
        """The arm folds first, with its elbow raised so that the gripper passes over the head."""
        is_folded = abs(commanded - self.lying) < FOLDED_WITHIN_RAD
        stops = [] if is_folded[ARM].all() else [self.raised, mixed(self.standing, self.lying)]
        self._play(Move([commanded, *stops, self.lying]), raised_at=1 if stops else None)

    def lower_legs(self, commanded: Floats) -> None:
        """Slowly, so that it can stop in time if the arm, which stays as it is, lands on something."""
        stops = [mixed(self.standing, commanded), mixed(self.lying, commanded)]
        self._play(Move([commanded, *stops], [SHORTEST_MOVE_S, CAUTIOUS_S]))

    def catch(self, commanded: Floats, body: Proprioception, is_hooked: Floats) -> None:
        """Low and wide before it can topple, with the arm lifted out of the way, and then down. It needs no sensor."""
        self.unlean()
        kinematics = body.kinematics
        now_b, standing_b = (kinematics.at(pose).feet for pose in (commanded, self.standing))
        # The feet lift before they spread, since one that pushed outward on the floor would vault the body over.
        lifted, braced = (
            np.where(self.driven, kinematics.with_feet_at(self.raised, feet_b).clip(*self.ranges), self.lying)
            for feet_b in (np.c_[now_b[:, :2], LIFTED_SHARE * standing_b[:, 2]], BRACED_SHARES * standing_b)
        )
        for pose in (lifted, braced):  # Lifting a foot that is hooked would pull that side down
            pose[LEGS] += HOOKED_SHARE * is_hooked.repeat(3) * (body.joint_pos - pose)[LEGS]
        stops = [lifted, braced, braced, mixed(braced, self.lying)]
        self._play(Move([commanded, *stops], [LIFTING_S, BRACING_S, 2 * BRACED_S, UNROCKING_S], np.inf), raised_at=3)

    def is_standing(self, body: Proprioception) -> bool:
        is_commanded = abs(self.move.pose - self.standing).max() < ARRIVED_WITHIN_RAD and not self.is_arm_blocked
        return bool(is_commanded and abs(body.joint_pos - self.standing).max() < SAG_RAD)

    @property
    def is_arm_blocked(self) -> bool:
        return bool(abs(self._arm_targets - self.move.pose[ARM]).max() > ARRIVED_WITHIN_RAD)

    @property
    def is_over(self) -> bool:
        return self.move.left_s <= (-ARM_PATIENCE_S if self.is_arm_blocked else 0)

    @property
    def is_hemmed_in(self) -> bool:
        return self._hemmed_in_s > HEMMED_IN_S

    def _lean_away(self, elapsed_s: float, body: Proprioception, can_feel_arm: bool) -> bool:
        """From whatever presses on the body or a leg. Returns whether something does."""
        force_b = body.push_on_body_b(can_feel_arm)
        excess_n = np.linalg.norm(force_b) - LEANING_N
        if not (body.is_fresh and excess_n > 0 and body.height_m > BELLY_DOWN_M):
            self._lean_b *= 1 - elapsed_s / UNLEANING_S * (excess_n < -LEANING_N / 2)
            self._hemmed_in_s = 0.0
            return False
        self._lean_b += elapsed_s * min(LEAN_M_PER_N_S * excess_n, FASTEST_LEAN_M_S) * force_b / np.linalg.norm(force_b)
        if (lean_m := np.linalg.norm(self._lean_b)) > MAX_LEAN_M:
            self._lean_b *= MAX_LEAN_M / lean_m
            self._hemmed_in_s += elapsed_s
        return True

    def targets(
        self, elapsed_s: float, body: Proprioception, can_feel_arm: bool, is_on_its_feet: bool, offsets: Floats
    ) -> Floats:
        elapsed_s = min(elapsed_s, 2 * TICK_S)  # After a stall it goes on from where it was
        is_pressed = is_on_its_feet and self._lean_away(elapsed_s, body, can_feel_arm)
        self.move.played_s += elapsed_s * (PRESSED_PACE if is_pressed and self.move.shortest_s != URGENT_S else 1)
        targets, reach_rad = (
            self.move.pose + offsets * self.driven,
            (LIFTING_RAD_S if self.move.pace_rad_s == np.inf else CATCH_UP_RAD_S) * elapsed_s,
        )
        if self.move.played_s >= self._raised_s:
            targets[ARM] = self.raised[ARM]
            is_free = abs(body.joint_pos - self.raised)[ARM].max() < SAG_RAD and np.linalg.norm(body.forces.on_tool_b) < LADEN_N
            if is_free or not can_feel_arm:
                self._raised_s = np.inf
        if is_on_its_feet and body.is_fresh:  # On a slope, uphill, so that the weight stays between the feet
            slope_b = body.up_b * (1, 1, 0) - body.up_b.clip(-LEVEL_RAD, LEVEL_RAD) * (1, 1, 0)
            self._uphill_b = smoothed(self._uphill_b, body.height_m * slope_b, elapsed_s, UPHILL_S)
        self._lean_offsets = np.zeros(JOINTS)
        if abs(lean_b := self._lean_b + self._uphill_b).max() > NO_LEAN_M:
            leaning = body.kinematics.with_feet_at(targets, body.kinematics.at(targets).feet - lean_b)
            self._lean_offsets = leaning.clip(*self.ranges) - targets
            self._lean_offsets[ARM] = 0
            targets = targets + self._lean_offsets
        arm_targets = targets[ARM].clip(self._arm_targets - reach_rad, self._arm_targets + reach_rad)
        if can_feel_arm:
            torque = self.kp * (arm_targets - body.joint_pos[ARM]) - self.kd * body.mean_joint_vel[ARM] - body.gravity_torque[ARM]
            pushing_n = float(np.linalg.norm(body.posture.tool_force(torque)))
            arm_targets -= max(1 - self.force_limit_n / (pushing_n + 1e-6), 0) * torque / self.kp
        targets[ARM] = self._arm_targets = arm_targets
        return targets
