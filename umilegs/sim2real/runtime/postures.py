"""Motions in joint space, which need no localiser: standing up, lying down, and the wiggle that calibration reads."""

from dataclasses import dataclass

import numpy as np

from umilegs.configs.robot import ARM, ARM_JOINTS, JOINTS, LEG_JOINTS, LEGS, TICK_S
from umilegs.sim2real.runtime.compliance import Compliance
from umilegs.sim2real.runtime.footholds import Footholds
from umilegs.sim2real.runtime.lean import Lean
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.sim2real.runtime.rehearsal import Rehearsal
from umilegs.sim2real.samples import DAMPING_KD, Command
from umilegs.trajectories.episode import OPEN_WIDTH_M, Floats, minimum_jerk
from umilegs.wbc.loading import Controller

PACE_RAD_S, SHORTEST_MOVE_S = 0.9, 0.6
UNROCKING_S = 2.0  # Any quicker, and the stiff-legged body rocks
CAUTIOUS_S = 3.0
URGENT_S = 0.5
STIFFENING_S = 0.4
FIRST_STIFFNESS = 0.05
PRESSED_PACE = 0.25
CAUGHT_PACE = 0.5
# The catch, tuned on blind trots and trips at up to 1 m/s. Slower, it vaults; lower, its belly strikes the floor.
LIFTING_S = 0.04
BRACING_S = 0.04
BRACED_S = 0.22
# Of each foot's place in the base frame when standing, the front ones first:
LIFTED_SHARE = 0.4
BRACED_SHARES = np.repeat([(1.1, 1.75, 0.53), (1.5, 1.75, 0.53)], 2, axis=0)
HOOKED_STIFFNESS = 0.15  # A stiff leg would be a pole to vault over
FOLDED_WITHIN_RAD = 0.7
ARRIVED_WITHIN_RAD = 0.05
SAG_RAD = 0.4
LADEN_N = 11.0  # Not much more, and the wrist of a folded arm gives way
CATCH_UP_RAD_S = 2.0
LIFTING_RAD_S = 4.0
ARM_PATIENCE_S = 3.0
SINKING_M = 0.22  # A body that sinks below this height may wedge a blocked arm
BOWED_SHARES = np.repeat([0.35, 0.65], LEG_JOINTS // 2)  # Of the way from lying to standing, for the front legs and the rear
WIGGLE_S, BUZZ_RAD = 12.0, np.repeat([0.012, 0.005], [LEG_JOINTS, ARM_JOINTS])
# Roll, pitch, yaw and surge, the arm's joints, and the gripper. The stiff-legged body rocks at about 1 Hz, so
# all that is heavy moves slower.
WIGGLE_HZ = np.array([0.3, 0.4, 0.52, 0.23, 0.35, 0.27, 0.45, 0.8, 1.1, 0.65, 0.5])
SQUAT_HZ, SQUAT_RAD = 0.25, (-0.15, 0.35)  # Of the thighs. The encoders' zeros show only in a large motion
ELBOW, RAISED_ELBOW_RAD = LEG_JOINTS + 2, 0.6


@dataclass
class Move:
    """Through joint poses, stopping at each. Each takes at least its entry of `shortest_s`."""

    poses: list[Floats]
    shortest_s: float | list[float] = SHORTEST_MOVE_S
    pace_rad_s: float = PACE_RAD_S
    is_urgent: bool = False
    upright_stops: int | None = None
    """Until it has made so many, the body rises off what it rests on. With None, feet and wrist do not yield."""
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
    def is_in_last_stage(self) -> bool:
        return bool(self.played_s > self.times_s[-2])

    @property
    def is_yielding(self) -> bool:
        return self.upright_stops is not None

    @property
    def is_upright(self) -> bool:
        stops = self.upright_stops or 0
        return stops == len(self.poses) - 1 or bool(self.played_s < self.times_s[stops])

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
    squat = fade * np.interp(np.cos(2 * np.pi * since_s * SQUAT_HZ), (-1, 1), SQUAT_RAD)
    folding = squat + 0.025 * roll * left + 0.03 * pitch * front
    offsets = np.zeros(JOINTS)
    offsets[LEGS] = np.c_[0.035 * yaw * front, folding + 0.015 * surge + 0.025 * yaw * left, -2 * folding].ravel()
    offsets[ARM] = 0.06 * waves[4 : 4 + ARM_JOINTS]
    # A slight buzz makes each tick's step of torque unlike its neighbours', so that delays can be timed.
    offsets += fade * BUZZ_RAD * np.random.default_rng(round(1000 * since_s)).uniform(-1, 1, JOINTS)
    return offsets, OPEN_WIDTH_M - 0.01 * (fade + waves[-1])


class Poser:
    """Plays one move after another. The arm follows only as far as it can within the force limit."""

    def __init__(self, controller: Controller, rehearsal: Rehearsal, force_limit_n: float) -> None:
        self.kp, self.kd = controller.kp, controller.kd
        self.compliance = Compliance(self.kp, self.kd, force_limit_n)
        self.slack_kd = mixed(np.full(JOINTS, DAMPING_KD), controller.kd)
        self.is_caught, self._stiffness = False, 1.0
        self.lying, self.driven = controller.lying_pose, rehearsal.driven
        self.ranges = controller.description.lower, controller.description.upper
        raised = controller.default_pose + RAISED_ELBOW_RAD * np.eye(JOINTS)[ELBOW]
        self.raised = np.where(rehearsal.driven, raised, self.lying)
        # An arm on its own may be on a bench, which its usual pose would reach.
        self.standing = np.where(rehearsal.driven, controller.default_pose, self.lying) if rehearsal.has_legs else self.raised
        self.bowed = np.array(self.lying)
        self.bowed[LEGS] += BOWED_SHARES * (self.standing - self.lying)[LEGS]
        self.lean = Lean(controller.description)
        self.footholds: Footholds | None = None
        self._play(Move([self.lying, self.lying]))

    def keep_footholds(self, footholds: Footholds) -> None:
        """Until the next rise."""
        self.footholds, self.lean.allowed_slope_b = footholds, footholds.slope_b

    def _upright(self, arm_of: Floats) -> Floats:
        return self.footholds.upright(arm_of) if self.footholds else mixed(self.standing, arm_of)

    def _way_down(self, arm_of: Floats) -> list[Floats]:
        return self.footholds.way_down(arm_of) if self.footholds else [mixed(self.lying, arm_of)]

    def _play(self, move: Move, raised_at: int | None = None) -> None:
        """The arm goes past the pose `raised_at` only once it has got there. Blocked or laden, it would fold into the head."""
        move.poses[0] = move.poses[0] - self.lean.offsets  # A lean goes on, and the first pose already holds it
        self._raised_s = np.inf if raised_at is None else move.times_s[raised_at]
        self.move, self._arm_targets, self.lean.at_limit_s = move, move.poses[0][ARM], 0.0

    def rise(self, measured: Floats) -> None:
        """The feet come under the body before it lifts, and the arm unfolds last. The bow is for checking the localiser."""
        self.lean.reset()
        self.is_caught, self._stiffness = False, FIRST_STIFFNESS
        self.compliance.expect_free()
        self.footholds = None
        tucked, up = mixed(self.lying, measured), mixed(self.standing, self.lying)
        self._play(Move([measured, tucked, self.bowed, up, self.standing, self.standing]))

    def bow(self) -> None:
        self._play(Move([self.standing, mixed(self.bowed, self.raised), self.standing, self.standing], [1.2, 1.2, 0.6]))

    def stand(self, commanded: Floats, is_urgent: bool = False) -> None:
        """The arm stays as it is."""
        span_s = URGENT_S if is_urgent else UNROCKING_S
        self._play(Move([commanded, self._upright(commanded)], span_s, is_urgent=is_urgent, upright_stops=1))

    def stay(self, pose: Floats) -> None:
        self._play(Move([pose, pose], upright_stops=1))

    def lower(self, commanded: Floats) -> None:
        """The arm folds first, with its elbow raised so that the gripper passes over the head."""
        stops = [] if self.is_folded(commanded) else [self._upright(self.raised), self._upright(self.lying)]
        self._play(
            Move([commanded, *stops, *self._way_down(self.lying)], upright_stops=len(stops)), raised_at=1 if stops else None
        )

    def lower_legs(self, commanded: Floats) -> None:
        """Slowly, so that it can stop in time if the arm, which stays as it is, lands on something."""
        way_down = self._way_down(commanded)
        spans_s = [SHORTEST_MOVE_S] + [CAUTIOUS_S] * len(way_down)
        self._play(Move([commanded, self._upright(commanded), *way_down], spans_s, upright_stops=1))

    def catch(self, commanded: Floats, body: Proprioception, is_hooked: Floats) -> None:
        """Low and wide before it can topple, with the arm lifted out of the way, and then down. It needs no sensor."""
        self.lean.reset()
        self.is_caught, self._stiffness = True, 1.0
        self.compliance.expect_free()
        kinematics = body.kinematics
        now_b, standing_b = (kinematics.at(pose).feet for pose in (commanded, self.standing))
        # The feet lift before they spread, since one that pushed outward on the floor would vault the body over.
        lifted, braced = (
            np.where(self.driven, kinematics.with_feet_at(self.raised, feet_b).clip(*self.ranges), self.lying)
            for feet_b in (np.c_[now_b[:, :2], LIFTED_SHARE * standing_b[:, 2]], BRACED_SHARES * standing_b)
        )
        self._hooked_joints = np.flatnonzero(is_hooked.repeat(3))
        for pose in (lifted, braced):  # Lifting a foot that is hooked would pull that side down
            pose[self._hooked_joints] = body.joint_pos[self._hooked_joints]
        stops = [lifted, braced, braced, mixed(braced, self.lying)]
        self._play(
            Move([commanded, *stops], [LIFTING_S, BRACING_S, 2 * BRACED_S, UNROCKING_S], np.inf, is_urgent=True), raised_at=3
        )

    def is_folded(self, joint_pos: Floats) -> bool:
        return bool(abs(joint_pos - self.lying)[ARM].max() < FOLDED_WITHIN_RAD)

    def is_standing(self, body: Proprioception) -> bool:
        is_commanded = abs(self.move.pose - self.standing).max() < ARRIVED_WITHIN_RAD and not self.is_arm_blocked
        return bool(is_commanded and abs(body.joint_pos - self.standing).max() < SAG_RAD)

    @property
    def is_arm_blocked(self) -> bool:
        return bool(abs(self._arm_targets - self.move.pose[ARM]).max() > ARRIVED_WITHIN_RAD)

    @property
    def is_over(self) -> bool:
        return self.move.left_s <= (-ARM_PATIENCE_S if self.is_arm_blocked else 0)

    def slack(self, targets: Floats, width_m: float) -> Command:
        return Command(targets, np.zeros(JOINTS), self.slack_kd, width_m)

    def command(
        self, elapsed_s: float, body: Proprioception, can_feel_arm: bool, may_lean: bool, offsets: Floats, width_m: float
    ) -> Command:
        elapsed_s = min(elapsed_s, 2 * TICK_S)  # After a stall it goes on from where it was
        self._stiffness = min(self._stiffness + elapsed_s / STIFFENING_S, 1)
        targets = self._targets(elapsed_s, body, can_feel_arm, may_lean and not (self.is_caught or body.sits_back), offsets)
        command = Command(targets, self._stiffness * self.kp, self.kd, width_m)
        if self.is_caught:
            command.kp[self._hooked_joints] *= HOOKED_STIFFNESS
        if self.is_caught and (caught_s := self.move.played_s - elapsed_s) > LIFTING_S + BRACING_S:
            command.kd = self.slack_kd  # Damping cushions it, and then lets it sink
            command.kp[LEGS] *= np.clip(2 - caught_s / BRACED_S, 0, 1)
        return command

    def _targets(self, elapsed_s: float, body: Proprioception, can_feel_arm: bool, may_lean: bool, offsets: Floats) -> Floats:
        move = self.move
        is_pressed = may_lean and self.lean.update(elapsed_s, body, can_feel_arm, move.is_upright)
        if may_lean and move.is_yielding:
            self.lean.relieve_feet(elapsed_s, body)
        pace = PRESSED_PACE if is_pressed else CAUGHT_PACE if self.compliance.is_caught else 1
        move.played_s += elapsed_s * (1 if move.is_urgent else pace)
        targets = self.lean.applied(move.pose + offsets * self.driven, body)
        reach_rad = elapsed_s * (LIFTING_RAD_S if move.is_urgent else CATCH_UP_RAD_S)
        if self.move.played_s >= self._raised_s:
            targets[ARM] = self.raised[ARM]
            is_free = (
                abs(body.joint_pos - self.raised)[ARM][body.arm_drives].max(initial=0) < SAG_RAD
                and np.linalg.norm(body.forces.on_tool_b) < LADEN_N
            )
            if is_free or not can_feel_arm:
                self._raised_s = np.inf
        arm_targets = targets[ARM].clip(self._arm_targets - reach_rad, self._arm_targets + reach_rad)
        self.compliance.update(elapsed_s, body, self.is_arm_blocked and (move.is_yielding or body.height_m < SINKING_M))
        if can_feel_arm:
            arm_targets = self.compliance.within_force(arm_targets, body)
            arm_targets = self.compliance.untwisted(arm_targets, body) if move.is_yielding else arm_targets
        targets[ARM] = self._arm_targets = arm_targets
        return targets
