"""The controller at work: where the tool is, where it is to go, and whether the world lets it."""

import math

import numpy as np

from umilegs.configs.robot import ARM, LEGS, TICK_S
from umilegs.configs.runtime import MIN_FORCE_N, SafetySettings
from umilegs.sim2real.localisers.feed import Fix
from umilegs.sim2real.localisers.locator import Locator
from umilegs.sim2real.runtime.footing import GAP_S, Footing
from umilegs.sim2real.runtime.ground import Ground, StepsAhead
from umilegs.sim2real.runtime.kinematics import placed
from umilegs.sim2real.runtime.odometry import Odometry
from umilegs.sim2real.runtime.plan import History, Plan
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.sim2real.runtime.reach import Reach
from umilegs.sim2real.runtime.retreat import LONGEST_RETREAT_S, Retreat, Trail, unit
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.poses import angle_between, as_row, from_row, heading_of, pointing_heading
from umilegs.wbc.loading import Controller, Stance

REANCHORING_S = 3.0
CALMING_S, CALMING_LAG_S = 0.6, 0.05
STILL_RAD_S = 1.5
STILL_FOR_S = 0.3
MAX_IMBALANCE = 0.55
# Contact. The legs feel force less exactly than the arm, and a nudge is soon over.
BODY_SHARE = 0.6
MIN_BODY_N = 18.0
MIN_LIFT_N = 30.0
CLIMBING_BODY_N = 30.0  # Shins rest on edges
PUSHED_S = 0.12
EASED_SHARE = 0.7
HARD_SHARE, HARD_S = 1.3, 0.08
GIVE_M_S = 0.6
FASTEST_GIVE_M_S = 0.4
BACK_OFF_M = 0.02
LEASH_M = 0.06  # A target that ran on from a tool which is wedged would later tear it out
GIVEN_WAY_M = 0.03  # By the controller
GIVEN_WAY_S = 0.8  # While it walks, it gives way for a moment well under the limit
STEP_BACK_M = 0.2  # From what the body or a foot has met. The arm alone may take up all of it
RETREAT_M_S = 0.2
CAUGHT_WITHIN_M = 0.035
BODY_TRAIL_M, TOOL_TRAIL_M = 0.3, 0.12
ALONG_HAND_SHARE = 0.7  # Of the way back for the tool. The arm itself has just been there
# How long a miss may last. A throw has a large one for an instant.
MISS_S = 0.2
SMALL_MISS_S = 1.5
SMALL_MISS_SHARE = 0.45
NEAR_MISS_S = 0.5
GIVING_UP_S = 0.8
# Ordinary motions reach about 20 deg of pitch or roll a moment ahead, a heading lag of 1.7 rad for an instant, 0.12 m/s of slip
# and 0.04 m/s of drift.
STUMBLING_DEG, TRIPPING_DEG = np.array([27, 25]), 12.0
CLIMBING_AHEAD_S = 0.05  # Each step up rocks the body quickly, but not far
LAG_RAD = 1.55
LAG_S = 0.4
MAX_LAG_RAD = 2.1
LAG_AHEAD_S = 0.2
SLIP_M_S = 0.25
SKID_M_S = 0.4
TIPPING_DEG, TIPPING_SKID_M_S = 22.0, 0.17
CLIMBING_SLIP_M_S = 0.15  # Feet slide off edges
DRIFT_M_S = 0.1


class Lasting:
    """How long each condition has held without a break."""

    def __init__(self) -> None:
        self._since_s: dict[str, float] = {}

    def __call__(self, name: str, is_true: object, now_s: float) -> float:
        if not is_true:
            self._since_s.pop(name, None)
            return -np.inf
        return now_s - self._since_s.setdefault(name, now_s)


class Tracker:
    def __init__(
        self,
        controller: Controller,
        locator: Locator,
        body: Proprioception,
        reach: Reach,
        limits: SafetySettings,
        now_s: float,
        width_m: float,
    ) -> None:
        """With the robot standing still, and the locator anchored."""
        self.controller, self.locator, self.body, self.limits, self.now_s = controller, locator, body, limits, now_s
        self.base_pose_w = from_row(locator.base_pose_w)
        tool_w = as_row(self.base_pose_w @ body.posture.tool_pose)
        self.base, self.tool = History(now_s, locator.base_pose_w, body.height_m), History(now_s, tool_w, width_m)
        self.ground, self._steps_ahead = Ground(reach.max_grade), StepsAhead(reach.max_grade, tool_w[:3])
        self.plan = Plan(now_s, tool_w, width_m, limits, reach, self.ground)
        self.miss_m = self.miss_deg = self.lag_rad = 0.0
        self.footing, self._odometry = Footing(), Odometry()
        self._lasting, self.is_giving_way = Lasting(), False
        self._sensed_s, self._gap_s, self._gave_up_s = now_s, -np.inf, -np.inf
        self.is_hard_pressed = False
        """Moving the target has not eased a contact, as when it is the elbow that touches. The arm's joints must give."""
        self._stepping_s = -np.inf
        self._retreat: Retreat | None = None
        self._blocked_w = np.full(3, np.inf)
        behind_w = -self.base_pose_w[:3, 0]
        self._body_trail = Trail(self.base_pose_w[:3, 3], BODY_TRAIL_M * behind_w)
        self._tool_trail = Trail(tool_w[:3], TOOL_TRAIL_M * behind_w)
        self._asked, self._arm_pos = controller.default_pose, body.joint_pos[ARM]
        controller.reset()

    def locate(self, fix: Fix) -> None:
        (then_w,), (height_m,) = self.base.at([fix.time_s - self.locator.latency_s])
        self.locator.follow(fix, then_w, height_m, is_estimate_doubtful=self.now_s - self._gap_s < REANCHORING_S)

    def step(self, now_s: float, stance: Stance, last_targets: Floats, has_arm: bool) -> Floats:
        controller, locator, body = self.controller, self.locator, self.body
        self._elapsed_s, self.now_s = now_s - self.now_s, now_s
        controller.force_limit_n = self._controllers_limit_n()
        readings = body.readings()
        readings["accel"] = self._odometry.amended(readings["accel"], self._elapsed_s, body)
        if has_arm:
            self._arm_pos = body.joint_pos[ARM]
        else:
            readings |= self._with_obedient_arm()
        joint_targets = self._asked = controller.step(
            time=now_s,
            base_pos=locator.base_pose_w[:3],
            base_quat=locator.base_pose_w[3:],
            pose_time=min(locator.heard_s, now_s) - locator.latency_s,
            targets=self.plan.at,
            stance=stance,
            **readings,
        )
        self.base_pose_w = controller.base_pose_w
        base_w, tool_w = as_row(controller.base_pose_w), as_row(controller.tool_pose_w)
        self.tool.append(now_s, tool_w, body.arm["width_m"][-1])
        if now_s - self._sensed_s > GAP_S:
            self._gap_s = now_s
        if body.is_fresh:
            self.footing.update(now_s, now_s - self._sensed_s, now_s - self._gap_s, body, self.base_pose_w)
            self._feel_ground()
            self._sensed_s = now_s
        if not self.is_backing_off:
            self._body_trail.follow(base_w[:3])
            self._tool_trail.follow(tool_w[:3])
        self.base.append(now_s, base_w, self._height_by_feet_m())
        target_w, soon_w = np.concatenate(self.plan.at([now_s, now_s + LAG_AHEAD_S]), 1)
        self._steps_ahead.update(soon_w[:3], heading_of(self.base_pose_w))
        self.footing.may_step, self.footing.climbs = self._steps_ahead.can_be_taken, self._steps_ahead.are_expected
        self.miss_m = float(np.linalg.norm(tool_w[:3] - target_w[:3]))
        self.miss_deg = float(np.degrees(angle_between(tool_w[3:], target_w[3:])))
        turned_rad = heading_of(self.base_pose_w) + LAG_AHEAD_S * body.gyro[2]
        self.lag_rad = abs(float(np.angle(np.exp(1j * (pointing_heading(from_row(soon_w)) + stance.aslant_rad - turned_rad)))))
        speeds = body.joint_vel if body.is_fresh else (joint_targets - last_targets) / TICK_S
        if abs(speeds[LEGS]).max() > STILL_RAD_S or self.is_backing_off:
            self._stepping_s = now_s
        return self._calmed(joint_targets) if now_s - self._gap_s < CALMING_S else joint_targets

    def _calmed(self, joint_targets: Floats) -> Floats:
        """With more damping at the arm's first joint, about which a gap sets an outstretched arm swinging."""
        calmed = joint_targets.copy()
        calmed[ARM.start] -= CALMING_LAG_S * self.body.mean_joint_vel[ARM.start] * self.body.is_arm_unbroken
        return calmed

    def _controllers_limit_n(self) -> float:
        """A gap feels like a force to it. So does a hard footfall, after which a steady drag would keep it giving way."""
        if not self.body.is_arm_unbroken:
            return np.inf
        is_needless = self.controller.given_way_w.any() and self.plan.force_limit_n == self.limits.force_n and self._is_eased
        return self.plan.force_limit_n / (EASED_SHARE if is_needless else 1)

    @property
    def _is_eased(self) -> bool:
        return math.hypot(*self.body.forces.on_tool_b) < EASED_SHARE * self.limits.force_n

    def _with_obedient_arm(self) -> dict[str, Floats]:
        """The joints as they would read if the arm worked. The controller would lean and walk to fight one that does not."""
        body, kp, kd = self.body, self.controller.kp[ARM], self.controller.kd[ARM]
        torque = kp * (self._asked[ARM] - self._arm_pos) - body.gravity_torque[ARM]
        arm_vel = torque / (kd + kp * TICK_S)
        self._arm_pos = self._arm_pos + TICK_S * arm_vel
        return {"joint_pos": np.r_[body.joint_pos[LEGS], self._arm_pos], "joint_vel": np.r_[body.joint_vel[LEGS], arm_vel]}

    def _feel_ground(self) -> None:
        body, ground, now_s = self.body, self.ground, self.now_s
        soles_w = placed(self.base_pose_w, body.soles_b) + self.locator.miss_w
        loads_n = body.foot_loads_n * body.is_touching  # A quick swing may look like a load to the leg
        ground.update(now_s, now_s - self._sensed_s, soles_w, loads_n, self.is_stepping(now_s))
        slope = complex(*ground.slope_w) * np.exp(-1j * heading_of(self.base_pose_w))
        body.slope_b = np.array([slope.real, slope.imag])

    def _height_by_feet_m(self) -> float:
        """Of the base. Feet that step on uneven ground say nothing of it."""
        if not self.ground.is_even and self.is_stepping(self.now_s):
            return float(self.base_pose_w[2, 3] + self.locator.miss_w[2])
        return self.ground.under_feet_m(self.body.foot_weights) + self.body.height_m

    def centre_weight(self) -> bool:
        """Draws the tool in while the robot leans over its feet, since stiff legs could not step. Returns whether it does."""
        imbalance_b = self.body.imbalance_b
        if self.is_stepping(self.now_s) or abs(imbalance_b).max() < MAX_IMBALANCE or not self.body.is_fresh:
            return False
        if not self.may_be_caught:
            self.plan.shift(-min(self._elapsed_s, GAP_S) * RETREAT_M_S * self.base_pose_w[:3, :2] @ unit(imbalance_b) * (1, 1, 0))
        return True

    def is_stepping(self, now_s: float) -> bool:
        return now_s - self._stepping_s < STILL_FOR_S

    @property
    def tool_force_w(self) -> Floats:
        return np.asarray(self.base_pose_w[:3, :3] @ self.body.forces.on_tool_b)

    @property
    def controller_force_w(self) -> Floats | None:
        return self.controller.tool_force_w if self.controller.feels_force else None

    @property
    def _guarded_limit_n(self) -> float:
        """A chunk's lower limit is the controller's to keep, if it can."""
        return self.limits.force_n if self.controller.feels_force else max(self.plan.force_limit_n, MIN_FORCE_N)

    def give_way(self, can_feel_arm: bool) -> str | None:
        """Past a limit on force, the target goes to the tool, and on along the force until that eases. Returns why, at first."""
        body, limit_n, foot = self.body, self._guarded_limit_n, self.footing.obstruction.argmax()
        tool_b, push_b = body.forces.on_tool_b * can_feel_arm, body.push_on_body_b(can_feel_arm)
        stub_b = body.forces.on_feet_b[foot] - body.foot_loads_n[foot] * body.up_b
        push_share = math.hypot(*push_b) / max(BODY_SHARE * self.limits.force_n, MIN_BODY_N, CLIMBING_BODY_N * self._is_climbing)
        way_back_b = self._body_trail.way_back_w @ self.base_pose_w[:3, :3] * (1, 1, 0)  # A lift does not tell which way is clear
        is_pushed = self._lasting("pushed", push_share > 1, self.now_s) >= PUSHED_S or self.is_giving_way
        share, reason, force_b, back_off_m = max(
            (math.hypot(*tool_b) / limit_n, f"the tool is blocked, by over {limit_n:g} N", tool_b, BACK_OFF_M),
            (push_share * is_pushed, "the body is blocked", push_b, STEP_BACK_M),
            (self._lift_share(can_feel_arm), "the body rests on something", way_back_b, STEP_BACK_M),
            (self.footing.obstruction[foot], "a foot has struck something", stub_b, STEP_BACK_M),
            key=lambda contact: contact[0],
        )
        was_giving_way, self.is_giving_way = self.is_giving_way, bool(share > (EASED_SHARE if self.is_giving_way else 1))
        is_worsening = self._lasting("hard press", share > HARD_SHARE, self.now_s) >= HARD_S
        self.is_hard_pressed = self.is_giving_way and (self.is_hard_pressed or is_worsening)
        if not self.is_giving_way:
            self._go_on_retreating()
            return None
        away_w = self.base_pose_w[:3, :3] @ unit(force_b)
        if was_giving_way:
            if (self.plan.pose_at(self.plan.end_s) - self.tool.latest)[:3] @ away_w < back_off_m + LEASH_M:
                self.plan.shift(min(self._elapsed_s, GAP_S) * min(GIVE_M_S * (share - EASED_SHARE), FASTEST_GIVE_M_S) * away_w)
            return None
        self._stop_near_tool(back_off_m * away_w, may_coast=False)
        self._retreat = (
            Retreat(self.now_s, away_w, self._feet_w, is_of_tool=False) if back_off_m == STEP_BACK_M else self._withdrawal()
        )
        return reason

    def _stop_near_tool(self, offset_w: Floats, may_coast: bool) -> None:
        self.plan.shift(self.controller.given_way_w)  # That far, the controller has already moved its own target
        self.plan.stop_at(self.now_s, self.tool.latest + np.r_[offset_w, np.zeros(4)], may_coast)

    @property
    def may_be_caught(self) -> bool:
        """Whether the tool is still where it was last blocked."""
        return math.dist(self.tool.latest[:3], self._blocked_w) < CAUGHT_WITHIN_M

    @property
    def is_backing_off(self) -> bool:
        return self.is_giving_way or bool(self._retreat)

    def _lift_share(self, can_feel_arm: bool) -> float:
        """Of the limit. A lift that stepping back has not eased is rather a load that was taken off the robot's back."""
        share = self.body.lift_on_body_n / max(self.limits.force_n, MIN_LIFT_N) * (can_feel_arm and not self._is_climbing)
        lifted_s = self._lasting("lifted", share > (EASED_SHARE if self.is_giving_way else 1), self.now_s)
        return share if PUSHED_S <= lifted_s < LONGEST_RETREAT_S else 0.0

    @property
    def _is_climbing(self) -> bool:
        return self.footing.climbs and bool(self.footing.is_hooked.any() or not self.ground.is_even)

    @property
    def _slip_m_s(self) -> float:
        return self.footing.slip_m_s - CLIMBING_SLIP_M_S * self._is_climbing

    def coming_tilt_deg(self) -> Floats:
        return self.body.coming_tilt_deg(CLIMBING_AHEAD_S) if self._is_climbing else self.body.coming_tilt_deg()

    @property
    def _feet_w(self) -> Floats:
        return placed(self.base_pose_w, self.body.posture.feet.mean(0))

    def _withdrawal(self) -> Retreat:
        away_w = unit(self._tool_trail.way_back_w - ALONG_HAND_SHARE * self.controller.tool_pose_w[:3, 2])
        self._blocked_w = self.tool.latest[:3]
        return Retreat(self.now_s, away_w, self._blocked_w, is_of_tool=True)

    def _go_on_retreating(self) -> None:
        """Until it is clear, or the plan is another."""
        if not (retreat := self._retreat):
            return
        if self.plan.start_s != retreat.start_s:
            self._retreat = None
        elif self.now_s <= self.plan.end_s:
            return
        elif retreat.is_over(self.now_s, self._feet_w, self.plan.pose_at(self.now_s)[:3], self.tool_force_w):
            self._retreat = None
        else:
            self.plan.shift(min(self._elapsed_s, GAP_S) * RETREAT_M_S * retreat.away_w)

    def give_up(self, near_miss: str) -> str | None:
        """If the tool does not come to the target, or only by striking the robot, the target goes to the tool. Returns why."""
        is_crowded, blockage = self._lasting("near miss", near_miss, self.now_s) >= NEAR_MISS_S, self._blockage()
        reason = near_miss if is_crowded else blockage or self._miss()
        if not reason or self.is_giving_way or self.now_s - self._gave_up_s < GIVING_UP_S:
            return None
        self._gave_up_s = self.now_s
        force_w = self.tool_force_w
        back_off_w = bool(blockage) * BACK_OFF_M * force_w / max(math.hypot(*force_w), MIN_FORCE_N)
        self._stop_near_tool(back_off_w, may_coast=not blockage)
        self._retreat = self._withdrawal() if blockage or (self._retreat and self._retreat.is_of_tool) else None
        return reason

    def _blockage(self) -> str | None:
        """A chunk with a limit of its own means to lean on something. At the operator's limit, the task has gone wrong."""
        given_way_m = math.hypot(*self.controller.given_way_w) * (self.plan.force_limit_n == self.limits.force_n)
        is_far = given_way_m > SMALL_MISS_SHARE * self.limits.tool_error_m
        is_blocked = self._lasting("given way", given_way_m > GIVEN_WAY_M, self.now_s) >= GIVEN_WAY_S or is_far
        return f"the tool is blocked, at the limit of {self.limits.force_n:g} N" if is_blocked and not self._is_eased else None

    def _miss(self) -> str | None:
        limits, now_s = self.limits, self.now_s
        share = max(self.miss_m / limits.tool_error_m, self.miss_deg / limits.tool_error_deg)
        large_s, small_s = self._lasting("miss", share > 1, now_s), self._lasting("small miss", share > SMALL_MISS_SHARE, now_s)
        if self.miss_m > limits.tool_error_m or large_s >= MISS_S or small_s >= SMALL_MISS_S:
            return f"the tool is {self.miss_m:.2f} m and {self.miss_deg:.0f} deg from its target"
        return None

    def lost_footing(self) -> str | None:
        """Why the controller, which steps to keep its balance, can no longer do so. A wall holds the body up; a kerb does not."""
        is_hooked = self.footing.is_hooked.any() and not self.footing.steps_over
        if is_hooked and (self.coming_tilt_deg() > TRIPPING_DEG).any():
            return "the robot has tripped"
        is_tipping = (self.coming_tilt_deg() > TIPPING_DEG).any()
        return "the feet are skidding" if self._slip_m_s > (TIPPING_SKID_M_S if is_tipping else SKID_M_S) else None

    def unsteadiness(self) -> str | None:
        """Why the robot should stop walking."""
        if self._lasting("lag", self.lag_rad > LAG_RAD, self.now_s) >= LAG_S or self.lag_rad > MAX_LAG_RAD:
            return "the targets turn faster than the legs can follow"
        if (self.coming_tilt_deg() > STUMBLING_DEG).any():
            return "the robot has stumbled"
        return "the feet are slipping" if self._slip_m_s > SLIP_M_S else self.drift()

    def drift(self, for_s: float = 0) -> str | None:
        is_drifting = self._lasting("drift", np.hypot(*self.footing.drift_m_s) > DRIFT_M_S, self.now_s) >= for_s
        return "the feet are slipping, or the localiser is drifting" if is_drifting else None
