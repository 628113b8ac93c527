"""What moves the robot between its states. It does no input or output, so any clock can drive it."""

from collections import deque
from collections.abc import Callable

import numpy as np

from umilegs.configs.robot import ARM, JOINTS
from umilegs.configs.runtime import Calibration, RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.drivers.arm_liveness import NO_POWER
from umilegs.sim2real.localisers.feed import Fix
from umilegs.sim2real.localisers.locator import Locator
from umilegs.sim2real.runtime import postures
from umilegs.sim2real.runtime.alarms import Alarms
from umilegs.sim2real.runtime.footholds import Footholds, slope_across_feet
from umilegs.sim2real.runtime.kinematics import Kinematics
from umilegs.sim2real.runtime.operator import Press, Wishes
from umilegs.sim2real.runtime.plan import History, Plan
from umilegs.sim2real.runtime.proprioception import Proprioception, sound
from umilegs.sim2real.runtime.reach import Reach
from umilegs.sim2real.runtime.rehearsal import WHOLE_ROBOT, Rehearsal
from umilegs.sim2real.runtime.safety import Guard
from umilegs.sim2real.runtime.sources import Source, Teleoperation
from umilegs.sim2real.runtime.states import ASKED, CONTROLLED, FINISHED, FOLLOWING, NO_FAULTS, SLACK, STARTED, State
from umilegs.sim2real.runtime.tracker import STILL_FOR_S, Tracker
from umilegs.sim2real.runtime.vitals import Vitals
from umilegs.sim2real.samples import Command, Samples
from umilegs.trajectories.episode import OPEN_WIDTH_M, Floats
from umilegs.wbc.loading import USUAL_STANCE, Controller, Stance

LONGEST_SETTLING_S = 2.5
DRIFTING_S = 0.8
PRESSING_SHARE = 0.8  # Of the limit. It is over the share at which a contact counts as eased
MAX_RISING_SLOPE_DEG = 17


class Pilot:
    """`source` None is teleoperation. `tell` gets each change of state and each refusal, as a line."""

    tracker: Tracker  # Once the controller is on

    def __init__(
        self,
        controller: Controller,
        settings: RunSettings,
        calibration: Calibration,
        source: Source | None,
        stance: Stance = USUAL_STANCE,
        wiggles: bool = False,
        rehearsal: Rehearsal = WHOLE_ROBOT,
    ) -> None:
        self.controller, self.calibration, self.source, self.stance = controller, calibration, source, stance
        self.wiggles, self.rehearsal, self.limits = wiggles or rehearsal != WHOLE_ROBOT, rehearsal, settings.safety
        self.tell: Callable[[str], None] = print
        self.locator = Locator(getattr(calibration, settings.localiser.kind), settings.localiser, self.limits)
        self.kinematics = Kinematics(controller.description.robot)
        self.guard = Guard(controller.description, self.kinematics, self.limits)
        self.poser = postures.Poser(controller, rehearsal, self.limits.force_n)
        self.reach = Reach(controller.description, self.kinematics)
        self.gripper_lead_s = calibration.gripper_delay_ms / 1000 * settings.bridge.latency_matching
        self.state, self.reason, self.since_s, self.now_s = State.LYING, "", 0.0, 0.0
        self.fault = ""
        """Why the robot has not done what it was last asked to, if it has not."""
        self.is_stranded = False
        """It should lie down and cannot, so it stands until the operator has cleared the way."""
        self.command = self.poser.slack(controller.lying_pose, OPEN_WIDTH_M)
        self._then_lie = self._may_land_on_arm = self._folds_lame_arm = False
        self._held_arm: Floats | None = None
        self._arm_limp_until_s = -np.inf
        self._heights_m: deque[float] = deque(maxlen=20)

    @property
    def plan(self) -> Plan:
        return self.tracker.plan

    @property
    def tool(self) -> History:
        return self.tracker.tool

    def start(self, legs: Samples, arm: Samples) -> None:
        self.now_s = self.since_s = self._stepped_s = float(legs["time_s"][-1])
        self.body = Proprioception(self.controller, self.kinematics, self.calibration, legs, arm)
        self.vitals = Vitals(self.controller.description, self.limits, self.rehearsal, self.now_s)

    def _enter(self, state: State, reason: str = "") -> None:
        self.state, self.reason, self.since_s = state, reason, self.now_s
        if reason not in NO_FAULTS and reason not in self.fault:
            self.fault = f"{self.fault}; then {reason}" if self.fault else reason
        self.tell(f"{state}: {reason}" if reason else state)

    def damp(self, reason: str) -> None:
        """Latched: only a new run stands the robot up again."""
        self.command = self.poser.slack(self.command.targets, self.command.width_m)
        if self.state is not State.DAMPED:
            self._enter(State.DAMPED, reason)

    def hold(self, reason: str) -> None:
        if self.state in FOLLOWING:
            self.plan.brake(self.now_s)
        self._stop_following(reason)

    def _stop_following(self, reason: str) -> None:
        is_news = self.state is State.HOLDING and self.reason in NO_FAULTS and reason not in NO_FAULTS
        if self.state in FOLLOWING or is_news:
            self._enter(State.HOLDING, reason)

    def wind_down(self, reason: str, lie: bool = True) -> None:
        """The controller first brings the feet to rest. Then the joints go to the standing pose, or on to the floor."""
        is_under_way = self.state is State.LOWERING or (self.state is State.SETTLING and (self._then_lie or not lie))
        if self.state in SLACK or is_under_way or self.is_stranded:
            return
        self._then_lie = lie
        if self.state in FOLLOWING:  # A holding robot's plan already ends at rest, perhaps after a step back
            self.plan.brake(self.now_s)
        if self.state in CONTROLLED:
            self._enter(State.SETTLING, reason)
        elif lie or self.state is not State.STANDING or self.reason in NO_FAULTS:
            self._leave_to_joints(reason)

    def abandon_controller(self, reason: str) -> None:
        """Lies down at once, without it."""
        if self.state in CONTROLLED:
            self._then_lie = True
            self._leave_to_joints(reason)

    def _leave_to_joints(self, reason: str) -> None:
        commanded, arm_trouble = self.command.targets, self.vitals.arm_trouble()
        self._folds_lame_arm = bool(arm_trouble) and self._then_lie and self.vitals.can_fold_arm
        arm_trouble = None if self._folds_lame_arm else arm_trouble
        if self.state in CONTROLLED and not self.tracker.ground.is_even:
            self.poser.keep_footholds(Footholds(self.controller, self.body))
        if self.state in CONTROLLED and self.tracker.may_be_caught:
            self.poser.compliance.expect_caught(self.body)
        if not self._then_lie:
            self.poser.stand(commanded)
            self._enter(State.STANDING, reason)
        elif arm_trouble and not self._may_land_on_arm and (danger := self._danger_to_arm()):
            cause = arm_trouble if reason in (*NO_FAULTS, arm_trouble) else f"{reason}, and {arm_trouble}"
            self._strand(f"{cause}. {danger}, then press lie down")
        elif self.poser.compliance.would_hang and not (self._may_land_on_arm or arm_trouble):
            self._strand("the hand is caught. Free it, then press lie down")
            self.poser.stay(postures.mixed(commanded, self._unforced_pose))
        else:
            (self.poser.lower_legs if arm_trouble else self.poser.lower)(commanded)
            self._enter(State.LOWERING, reason)

    def _danger_to_arm(self) -> str | None:
        """Of lying down on one that is out of action. Without power it has fallen, and its readings do not say where."""
        if self.vitals.arm_problem == NO_POWER and not self.poser.is_folded(self.body.joint_pos):
            return "It may have fallen where the robot would lie on it: move it clear"
        if self.guard.would_land_on_arm(self.body):
            return "Lying down would press the arm into the floor: cut its power"
        return None

    @property
    def is_better_lying(self) -> bool:
        """Than damped, when it is stranded and nobody will clear the way."""
        return self.is_stranded and (self.poser.compliance.would_hang or self.vitals.arm_problem == NO_POWER)

    def _strand(self, reason: str) -> None:
        self.is_stranded, self._may_land_on_arm = True, False
        self.poser.stand(self.command.targets, is_urgent=self.state is State.LOWERING)
        self._enter(State.STANDING, reason)

    def step(self, now_s: float, legs: Samples, arm: Samples, fix: Fix | None, wishes: Wishes) -> Command:
        """The samples are those since the last step, and may be none."""
        self.now_s, elapsed_s, self._stepped_s = now_s, now_s - self._stepped_s, now_s
        if Press.STOP in wishes.presses:
            self.damp("the operator pressed stop")
        self._sense(legs, arm, fix)
        if self.state not in SLACK:
            self._protect()
        for press in wishes.presses:
            try:
                self._obey(press)
            except UserError as refusal:
                self.fault = self.fault or str(refusal)
                self.tell(f"will not {press}: {refusal}")
        self._hold_troubled_arm()
        command = self._track() if self.state in CONTROLLED else self._pose(elapsed_s)
        if self._held_arm is not None:
            command.targets = postures.mixed(command.targets, self._held_arm)
            if self.now_s < self._arm_limp_until_s:
                command.kp = postures.mixed(command.kp, np.zeros(JOINTS))
        elif self.state not in SLACK and self._can_feel_arm:
            command = self.guard.cleared(command, self.body)
        self.command = self.guard.limited(command, self.body.joint_pos, self.body.joint_vel, self.body.is_fresh)
        return self.command

    @property
    def _can_feel_arm(self) -> bool:
        return (self.vitals.can_feel_arm or self._folds_lame_arm) and self.rehearsal.has_arm

    @property
    def _unforced_pose(self) -> Floats:
        """The targets that hold the arm where it is, and push on nothing."""
        return self.body.joint_pos + self.body.gravity_torque / self.controller.kp

    def _hold_troubled_arm(self) -> None:
        """What is left of it stays where it is. Should it wake, it stays where it then is, however far it has fallen."""
        self._folds_lame_arm &= self.state is State.LOWERING and self.vitals.can_fold_arm
        if self._held_arm is not None and self.vitals.arm_problem == NO_POWER:
            self._arm_limp_until_s = np.inf  # Or it would leap to its last targets as its power came back
        elif self._held_arm is not None and self._arm_limp_until_s == np.inf:
            here, slew_rad_s = self._unforced_pose, self.controller.description.arm_slew_rad_s
            self._arm_limp_until_s = self.now_s + (abs(here - self._held_arm)[ARM] / slew_rad_s).max()
            self._held_arm = here
        is_troubled = (bool(self.vitals.arm_trouble()) and not self._folds_lame_arm) or self.now_s < self._arm_limp_until_s
        if is_troubled == (self._held_arm is not None):
            return
        here = self._unforced_pose
        self._held_arm = here if is_troubled else None
        if not is_troubled and self.state in (State.STANDING, State.SETTLING, State.LOWERING) and not self.poser.is_caught:
            self.command.targets = postures.mixed(self.command.targets, here)
            self._then_lie &= self.state is not State.STANDING
            self._leave_to_joints(self.reason)

    def _sense(self, legs: Samples, arm: Samples, fix: Fix | None) -> None:
        sound_legs, sound_arm = sound(legs), sound(arm)
        if len(sound_legs) < len(legs):
            self.vitals.legs_problem = "holds numbers that cannot be real"
        if len(sound_arm) < len(arm):
            self.vitals.arm_problem = "gives numbers that cannot be real"
        self.body.update(sound_legs, sound_arm, self.command)
        self.vitals.update(self.now_s, self.body, self.state in SLACK)
        if self.state in (State.RISING, State.STANDING) and not self.poser.is_over and self.body.is_fresh:
            self.locator.compare(self.now_s, self.body.height_m, self.body.up_b, fix)
        if fix:
            self.locator.note(fix)
            if self.state in CONTROLLED:
                self.tracker.locate(fix)

    @property
    def _alarms(self) -> Alarms:
        tracker = self.tracker if self.state in CONTROLLED else None
        return Alarms(self.now_s, self.body, self.guard, self.vitals, self.locator, tracker)

    def _protect(self) -> None:
        """The gentlest stop that still works: hold, stand stiff, lie down, catch itself, or damp."""
        alarms = self._alarms
        if reason := alarms.to_damp():
            self.damp(reason)
        elif not self.poser.is_caught and (reason := alarms.to_catch()):
            self.is_stranded = False
            self.poser.catch(
                self.command.targets, self.body, self.tracker.footing.is_hooked if self.state in CONTROLLED else np.zeros(4)
            )
            self._enter(State.LOWERING, reason)
        elif reason := self.vitals.silent_legs():
            self.abandon_controller(reason)
            self.wind_down(reason)
        elif reason := alarms.to_lie():
            self.wind_down(reason)
        elif reason := self.vitals.arm_trouble():
            self.wind_down(reason, lie=False)  # Lying down would drive a stiff arm into whatever is under it
        elif reason := alarms.to_hold():
            self.hold(reason)
        if self.state in CONTROLLED:
            self._protect_tracking()
        elif self.state not in SLACK and self.rehearsal.is_on_its_feet and not self.poser.is_caught:
            self._protect_posing()

    def _protect_tracking(self) -> None:
        tracker = self.tracker
        if reason := tracker.drift(DRIFTING_S):  # Holding has not helped, so the robot may be chasing the localiser
            self.locator.is_trusted = False
            self.wind_down(reason)
        if not self.body.is_fresh:
            return
        can_feel_arm = self.vitals.can_feel_arm
        if reason := tracker.give_way(can_feel_arm) or (tracker.give_up(self.guard.near_miss) if can_feel_arm else None):
            self._stop_following(reason)

    def _protect_posing(self) -> None:
        # Only in the last stage does the body sink. On uneven ground, what it meets early is the ground
        is_sinking = self.poser.move.is_in_last_stage and not self.poser.footholds
        is_propped_up = is_sinking and self.guard.is_propped_up(self.body, is_cautious=self._held_arm is not None)
        if self.state is State.LOWERING and (is_propped_up or self.poser.lean.is_hemmed_in):
            self._strand("something is in the way of lying down. Clear it, then press lie down")
        elif self.state is State.RISING and (self.guard.is_held_down(self.body) or self.poser.lean.is_hemmed_in):
            self.command.targets = postures.mixed(self.body.joint_pos, self.command.targets)  # The legs stop pushing at once
            self.wind_down("something is in the way of standing up")

    def _obey(self, press: Press) -> None:
        state, now_s = self.state, self.now_s
        if press in (Press.LIE, Press.QUIT):
            self.is_stranded = False
            self._may_land_on_arm = press is Press.LIE and state is State.STANDING
            self.wind_down(ASKED)
        elif press is Press.HOLD and state is State.WIGGLING:
            self.wind_down(ASKED, lie=False)
        elif press is Press.HOLD:
            self.hold(ASKED)
        elif press is Press.STOP or state is State.DAMPED:
            return
        elif reason := self._alarms.not_to_move():
            raise UserError(reason)
        elif state is State.HOLDING and press is not Press.STAND and self.tracker.is_backing_off:
            raise UserError("the robot is still backing off")
        elif press is Press.STAND and state is State.LYING:
            self._rise()
        elif press is Press.GO and state is State.STANDING:
            self._leave_standing()
        elif press is Press.GO and state in (State.HOLDING, State.TAKEN_OVER) and self.source:
            self.plan.brake(now_s)
            self.source.begin(now_s, self.plan, self.tool)
            self._resume(State.TRACKING)
        elif (
            press in (Press.GO, Press.TAKE_OVER)
            and state in (State.HOLDING, State.TRACKING)
            and (press is Press.TAKE_OVER or not self.source)
        ):
            self.plan.brake(now_s)
            self.teleoperation = Teleoperation(now_s, self.plan)
            self._resume(State.TAKEN_OVER)

    def _resume(self, state: State, reason: str = "") -> None:
        self.fault, self.is_stranded = "", False
        self._enter(state, reason)

    def _rise(self) -> None:
        slope_b = slope_across_feet(self.body) * self.rehearsal.is_on_its_feet
        if (slope_deg := np.degrees(np.arctan(np.hypot(*slope_b)))) > MAX_RISING_SLOPE_DEG:
            raise UserError(f"the ground slopes by {slope_deg:.0f} deg, where the robot would topple as it rose. Carry it off")
        self.poser.rise(self.body.joint_pos)
        self.body.slope_b = slope_b.clip(-self.reach.max_grade, self.reach.max_grade)
        self.locator.mount_check.clear()
        self.command.width_m = float(self.body.arm["width_m"][-1].clip(0, OPEN_WIDTH_M))
        self._resume(State.RISING)

    def _leave_standing(self) -> None:
        if not self.poser.is_over:
            raise UserError("the robot is still moving")
        if not self.poser.is_standing(self.body):
            raise UserError("the joints are not in the standing pose. Clear the way, lie down and stand up again")
        if self.wiggles:
            return self._resume(State.WIGGLING)
        self.locator.anchor(self.now_s, self.body.imu_quat, float(np.mean(self._heights_m)))
        if not self.locator.mount_check.has_passed(self.locator.latency_s):
            self.locator.mount_check.clear()
            self.poser.bow()
            return self.tell("the localiser missed the rise, so the robot bows to check its mount. Then press go again")
        self.tracker = Tracker(
            self.controller, self.locator, self.body, self.reach, self.limits, self.now_s, self.command.width_m
        )
        self.poser.lean.reset()
        self._resume(State.HOLDING, STARTED)

    def _pose(self, elapsed_s: float) -> Command:
        since_s, width_m = self.now_s - self.since_s, self.command.width_m
        if self.state is State.RISING and self.poser.is_over:
            self.guard.tare(self.body)
            self.body.tare()
            self._enter(State.STANDING, "the arm is blocked" if self.poser.is_arm_blocked else "")
        elif self.state is State.LOWERING and self.poser.is_over:
            self._enter(State.LYING, self.reason)
        elif self.state is State.WIGGLING and since_s >= postures.WIGGLE_S:
            self._enter(State.STANDING, FINISHED)
        if self.state in SLACK:
            return self.poser.slack(self.body.joint_pos, width_m)
        self._heights_m.append(self.body.height_m)
        is_wiggling, can_feel_arm = self.state is State.WIGGLING, self._can_feel_arm
        offsets, width_m = postures.wiggle(since_s) if is_wiggling else (np.zeros(JOINTS), width_m)
        may_lean = self.rehearsal.is_on_its_feet and not is_wiggling
        return self.poser.command(elapsed_s, self.body, can_feel_arm, may_lean, offsets, width_m)

    def _track(self) -> Command:
        targets = self.tracker.step(self.now_s, self.stance, self.command.targets, has_arm=self._held_arm is None)
        if self.tracker.is_hard_pressed and self.vitals.can_feel_arm:
            targets = targets.copy()
            targets[ARM] = self.poser.compliance.within_force(targets[ARM], self.body, PRESSING_SHARE * self.limits.force_n)
        return Command(targets, self.controller.kp, self.controller.kd, self.plan.width_at(self.now_s + self.gripper_lead_s))

    def look_ahead(self, wishes: Wishes) -> None:
        """The work that can wait until the motors have their command."""
        now_s = self.now_s
        if self.state is State.TRACKING and self.source and (reason := self.source.update(now_s, self.plan, self.tool)):
            self.hold(reason)
        elif self.state is State.TAKEN_OVER:
            self.teleoperation.steer(now_s, self.plan, self.tool.latest, wishes.nudge, self.guard.is_crowded)
        elif self.state is State.SETTLING and self._settle():
            self._leave_to_joints(self.reason)

    def _settle(self) -> bool:
        """Returns whether the controller can be switched off."""
        settling_s = self.now_s - self.since_s
        is_unsteady = self.tracker.centre_weight() or self.tracker.is_stepping(self.now_s)
        return settling_s > LONGEST_SETTLING_S or (settling_s > STILL_FOR_S and not is_unsteady)
