"""The robot's states, and what moves it between them. It does no input or output, so any clock can drive it."""

import contextlib
from collections import deque
from collections.abc import Callable
from enum import StrEnum
from typing import Any

import numpy as np

from umilegs.configs.robot import JOINTS, LEGS
from umilegs.configs.runtime import Calibration, RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.localisers.feed import Fix
from umilegs.sim2real.localisers.locator import Locator
from umilegs.sim2real.runtime import postures
from umilegs.sim2real.runtime.operator import Press, Wishes
from umilegs.sim2real.runtime.plan import History, Plan
from umilegs.sim2real.runtime.safety import Guard, is_finite
from umilegs.sim2real.runtime.sources import FINISHED, Source, Teleoperation
from umilegs.sim2real.samples import DAMPING_KD, Command, Samples, body_readings
from umilegs.trajectories.episode import OPEN_WIDTH_M
from umilegs.trajectories.poses import as_row
from umilegs.wbc.loading import USUAL_STANCE, Controller, Stance


class State(StrEnum):
    LYING = "lying"
    RISING = "rising"
    STANDING = "standing"
    WIGGLING = "wiggling"
    HOLDING = "holding"
    TRACKING = "tracking"
    TAKEN_OVER = "taken over"
    SETTLING = "settling"
    LOWERING = "lowering"
    DAMPED = "damped"


SLACK = (State.LYING, State.DAMPED)
FOLLOWING = (State.TRACKING, State.TAKEN_OVER)
CONTROLLED = (State.HOLDING, *FOLLOWING, State.SETTLING)
STILL_RAD_S, STILL_FOR_S, LONGEST_SETTLING_S = 1.5, 0.3, 2.5
FOLDED_WITHIN_RAD = 0.7
UNROCKING_S = 2.0  # Any quicker, and the stiff-legged body rocks
STARTED = "the controller is on"


class Pilot:
    """`source` None is teleoperation. `tell` gets each change of state and each refusal, as a line."""

    # These exist once the controller is on.
    plan: Plan
    base: History
    tool: History

    def __init__(
        self,
        controller: Controller,
        settings: RunSettings,
        calibration: Calibration,
        source: Source | None,
        stance: Stance = USUAL_STANCE,
        wiggles: bool = False,
    ) -> None:
        self.controller = controller
        self.source = source
        self.stance = stance
        self.wiggles = wiggles
        self.limits = settings.safety
        self.tell: Callable[[str], None] = print
        kind, lying = settings.localiser.kind, controller.description.robot.config.lying_pose
        self.locator = Locator(getattr(calibration, kind), "y" if kind == "iphone" else settings.localiser.up, self.limits)
        self.guard = Guard(controller.description, self.limits)
        self.lying_pose = np.array([lying[n] for n in controller.joint_names])
        self.gripper_lead_s = calibration.gripper_delay_ms / 1000 * settings.bridge.latency_matching
        self.slack_kd = controller.kd.copy()
        self.slack_kd[LEGS] = DAMPING_KD
        self.state, self.reason, self.since_s, self.now_s = State.LYING, "", 0.0, 0.0
        self.command = Command(self.lying_pose, np.zeros(JOINTS), self.slack_kd, OPEN_WIDTH_M)
        self.readings: dict[str, Any] = {}
        self._then_lie = False
        self._heights_m: deque[float] = deque(maxlen=20)

    def start(self, legs: Samples, arm: Samples) -> None:
        self.legs, self.arm = legs, arm
        self.now_s = self.since_s = float(legs["time_s"][-1])

    def _enter(self, state: State, reason: str = "") -> None:
        self.state, self.reason, self.since_s = state, reason, self.now_s
        self.tell(f"{state}: {reason}" if reason else state)

    def damp(self, reason: str) -> None:
        """Latched: only a new run stands the robot up again."""
        self.command = Command(self.command.targets, np.zeros(JOINTS), self.slack_kd, self.command.width_m)
        if self.state is not State.DAMPED:
            self._enter(State.DAMPED, reason)

    def hold(self, reason: str) -> None:
        if self.state in FOLLOWING:
            self.plan.brake(self.now_s)
            self._enter(State.HOLDING, reason)

    def wind_down(self, reason: str, lie: bool = True) -> None:
        """The controller first brings the feet to rest. Then the joints go to the standing pose, or on to the floor."""
        if self.state in (*SLACK, State.LOWERING) or (self.state is State.SETTLING and (self._then_lie or not lie)):
            return
        self._then_lie = lie
        if self.state in CONTROLLED:
            self.plan.brake(self.now_s)
            self._moving_s = self.now_s
            self._enter(State.SETTLING, reason)
        elif lie or self.state is not State.STANDING:
            self._leave_to_joints(reason)

    def _leave_to_joints(self, reason: str) -> None:
        commanded, standing = self.command.targets, self.controller.default_pose
        if not self._then_lie:
            self.move = postures.Move(self.now_s, [commanded, postures.mixed(standing, commanded)], UNROCKING_S)
        elif self.state is State.RISING and abs(commanded - self.lying_pose)[LEGS].max() < FOLDED_WITHIN_RAD:
            self.move = postures.Move(self.now_s, [commanded, self.lying_pose])
        else:
            self.move = postures.lowering(self.now_s, commanded, self.lying_pose, standing)
        self._enter(State.LOWERING if self._then_lie else State.STANDING, reason)

    def step(self, now_s: float, legs: Samples, arm: Samples, fix: Fix | None, wishes: Wishes) -> Command:
        """The samples are those since the last step, and may be none."""
        self.now_s = now_s
        if Press.STOP in wishes.presses:
            self.damp("the operator pressed stop")
        if not (is_finite(legs) and is_finite(arm)):
            self.damp("a sensor gave a number that is not finite")
            return self.command
        self.legs, self.arm = legs if len(legs) else self.legs, arm if len(arm) else self.arm
        self.readings = readings = body_readings(self.legs, self.arm)
        if fix:
            self.locator.note(fix)
            if self.state in CONTROLLED:
                (then_w,), _ = self.base.at([fix.time_s - self.locator.latency_s])
                self.locator.follow(fix, then_w, self.controller.base_from_feet_w[2])
        self._protect()
        for press in wishes.presses:
            try:
                self._obey(press)
            except UserError as refusal:
                self.tell(f"will not {press}: {refusal}")
        command = self._track() if self.state in CONTROLLED else self._pose()
        if self._arm_trouble():  # Should it wake, it stays where it is
            command.targets = postures.mixed(command.targets, readings["joint_pos"])
        self.command = self.guard.limited(command, readings["joint_pos"], readings["joint_vel"])
        return self.command

    def _emergency(self) -> str | None:
        if self.now_s - self.legs["time_s"][-1] > self.limits.state_timeout_s:
            return "the legs' state has stopped coming"
        return self.guard.emergency(*(self.readings[name] for name in ("imu_quat", "joint_pos", "joint_vel")))

    def _arm_trouble(self) -> str | None:
        return "the arm does not answer" if self.now_s - self.arm["time_s"][-1] > self.limits.state_timeout_s else None

    def _blindness(self, most_s: float) -> str | None:
        is_blind = self.state in CONTROLLED and self.now_s - self.locator.heard_s > most_s
        return f"the localiser {self.locator.problem}" if is_blind else None

    def _protect(self) -> None:
        tired = self.guard.exhaustion(self.now_s, self.legs[-1])
        if self.state in SLACK:
            return
        if reason := self._emergency():
            self.damp(reason)
        elif reason := tired or self._blindness(self.limits.blind_s):
            self.wind_down(reason)
        elif reason := self._arm_trouble():
            self.wind_down(reason, lie=False)  # Lying down would drive a stiff arm into whatever is under it
        elif reason := self._blindness(self.limits.pose_timeout_s):
            self.hold(reason)
        if self.state in CONTROLLED:
            miss_m = np.linalg.norm(self.tool.latest[:3] - self.plan.pose_at(self.now_s)[:3])
            if miss_m > self.limits.tool_error_m:
                self.hold(f"the tool is {miss_m:.2f} m from its target")
                self.plan = Plan(self.now_s, self.tool.latest, self.command.width_m, self.limits)

    def _obey(self, press: Press) -> None:
        state, now_s = self.state, self.now_s
        if press in (Press.LIE, Press.QUIT):
            self.wind_down("the operator asked")
        elif press is Press.HOLD and state is State.WIGGLING:
            self.wind_down("the operator asked", lie=False)
        elif press is Press.HOLD:
            self.hold("the operator asked")
        elif press is Press.STOP or state is State.DAMPED:
            return
        elif reason := (
            self._emergency()
            or self.guard.exhaustion(now_s, self.legs[-1])
            or self._arm_trouble()
            or self._blindness(self.limits.pose_timeout_s)
        ):
            raise UserError(reason)
        elif press is Press.STAND and state is State.LYING:
            self.move = postures.rising(now_s, self.readings["joint_pos"], self.lying_pose, self.controller.default_pose)
            self.command.width_m = float(self.arm["width_m"][-1].clip(0, OPEN_WIDTH_M))
            self._enter(State.RISING)
        elif press is Press.GO and state is State.STANDING:
            self._leave_standing()
        elif press is Press.GO and state in (State.HOLDING, State.TAKEN_OVER) and self.source:
            self.plan.brake(now_s)
            self.source.begin(now_s, self.plan, self.tool)
            self._enter(State.TRACKING)
        elif (
            press in (Press.GO, Press.TAKE_OVER)
            and state in (State.HOLDING, State.TRACKING)
            and (press is Press.TAKE_OVER or not self.source)
        ):
            self.plan.brake(now_s)
            self.teleoperation = Teleoperation(now_s, self.plan)
            self._enter(State.TAKEN_OVER)

    def _leave_standing(self) -> None:
        controller, now_s = self.controller, self.now_s
        if not self.move.is_over(now_s) or abs(self.command.targets - controller.default_pose).max() > 0.01:
            raise UserError("the joints are not in the standing pose. Lie down and stand up again")
        if self.wiggles:
            return self._enter(State.WIGGLING)
        self.locator.anchor(now_s, self.readings["imu_quat"], float(np.mean(self._heights_m)))
        controller.survey(**self.readings | {"imu_quat": self.locator.base_pose_w[3:]})
        tool_w, width_m = as_row(controller.tool_pose_w), self.command.width_m
        tool_w[:3] += self.locator.base_pose_w[:3]
        self.base = History(now_s, self.locator.base_pose_w, 0)
        self.tool = History(now_s, tool_w, width_m)
        self.plan = Plan(now_s, tool_w, width_m, self.limits)
        controller.reset()
        self._enter(State.HOLDING, STARTED)

    def _pose(self) -> Command:
        controller, now_s, since_s, width_m = self.controller, self.now_s, self.now_s - self.since_s, self.command.width_m
        if self.state in (State.RISING, State.LOWERING) and self.move.is_over(now_s):
            self._enter(*((State.STANDING, "") if self.state is State.RISING else (State.LYING, self.reason)))
        if self.state is State.WIGGLING and since_s >= postures.WIGGLE_S:
            self._enter(State.STANDING, FINISHED)
        if self.state in SLACK:
            return Command(self.readings["joint_pos"], np.zeros(JOINTS), self.slack_kd, width_m)
        controller.survey(**self.readings)
        self._heights_m.append(controller.base_from_feet_w[2])
        targets = self.move.at(now_s)
        stiffness = min(since_s / postures.STIFFENING_S + 0.05, 1) if self.state is State.RISING else 1
        if self.state is State.WIGGLING:
            offsets, width_m = postures.wiggle(now_s - self.since_s)
            targets = targets + offsets
        return Command(targets, stiffness * controller.kp, controller.kd, width_m)

    def _track(self) -> Command:
        controller, locator, now_s = self.controller, self.locator, self.now_s
        joint_targets = controller.step(
            time=now_s,
            base_pos=locator.base_pose_w[:3],
            base_quat=locator.base_pose_w[3:],
            pose_time=min(locator.heard_s, now_s) - locator.latency_s,
            targets=self.plan.at,
            stance=self.stance,
            **self.readings,
        )
        base_w, tool_w = as_row(np.array([controller.base_pose_w, controller.tool_pose_w]))
        self.base.append(now_s, base_w, 0)
        self.tool.append(now_s, tool_w, self.arm["width_m"][-1])
        return Command(joint_targets, controller.kp, controller.kd, self.plan.width_at(now_s + self.gripper_lead_s))

    def look_ahead(self, wishes: Wishes) -> None:
        """The work that can wait until the motors have their command."""
        now_s = self.now_s
        if self.state is State.TRACKING and self.source and (reason := self.source.update(now_s, self.plan, self.tool)):
            self.hold(reason)
        elif self.state is State.TAKEN_OVER:
            with contextlib.suppress(UserError):  # Past a limit, the target simply stays
                self.teleoperation.steer(now_s, self.plan, wishes.nudge)
        elif self.state is State.SETTLING:
            if abs(self.readings["joint_vel"][LEGS]).max() > STILL_RAD_S:
                self._moving_s = now_s
            if now_s - self._moving_s > STILL_FOR_S or now_s - self.since_s > LONGEST_SETTLING_S:
                self._leave_to_joints(self.reason)
