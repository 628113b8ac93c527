"""Whether each device, and this computer, still does its job."""

from collections import deque

import numpy as np

from umilegs.configs.robot import ARM, JOINTS, LEGS, TICK_S
from umilegs.configs.runtime import SafetySettings
from umilegs.sim2real.runtime.forces import smoothed
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.sim2real.runtime.rehearsal import Rehearsal
from umilegs.wbc.loading import Description

# A motor is dead if it misses its commanded torque by this share of its limit, plus this share of the command.
DEAD_SHARE_OF_LIMIT = 0.1
DEAD_SHARE_OF_COMMAND = 0.55
DEAD_SMOOTHING_S = 0.05
DEAD_FOR_S = 0.08
LIFTING_JOINTS = slice(1, 4)  # Of the arm: the shoulder, the elbow and the wrist's pitch
REMOTE_TIMEOUT_S = 1.0
HARMLESS_DELAY_S, OVERLOAD_WINDOW_S = 1.5 * TICK_S, 4.0
LOST_TO_HOLD, LOST_TO_LIE = 1.0, 2.5  # Within that window, as multiples of safety.state_timeout_s


class Vitals:
    def __init__(self, description: Description, limits: SafetySettings, rehearsal: Rehearsal, now_s: float) -> None:
        self.names, self.limits, self.rehearsal = description.joint_names, limits, rehearsal
        self.torque_limit = np.array(description.torque_limit)
        self.legs_problem = self.arm_problem = ""
        """What the drivers say of a silence."""
        self._now_s = self._fresh_s = self._arm_unbroken_s = now_s
        self._remote_s = self.arm_troubled_s = -np.inf
        self._legs_age_s = self._arm_age_s = 0.0
        self._torques, self._obeyed_s, self._is_dead = np.zeros((2, JOINTS)), np.full(JOINTS, now_s), np.zeros(JOINTS, bool)
        self._lost: deque[tuple[float, float, str]] = deque()

    def update(self, now_s: float, body: Proprioception, is_slack: bool) -> None:
        was_stalled, self._now_s = now_s - self._now_s > HARMLESS_DELAY_S, now_s
        self._legs_age_s, self._arm_age_s = (now_s - samples["time_s"][-1] for samples in (body.legs, body.arm))
        if body.is_arm_unbroken:
            self._arm_unbroken_s = now_s
        if body.is_fresh:
            if (lost_s := now_s - self._fresh_s - HARMLESS_DELAY_S) > 0 and not is_slack:
                cause = "the computer is overloaded: the loop" if was_stalled else "the link is poor: the legs' state"
                self._lost.append((now_s, lost_s, cause))
            self._fresh_s = now_s
        while self._lost and self._lost[0][0] < now_s - OVERLOAD_WINDOW_S:
            self._lost.popleft()
        if body.legs["has_remote"].any() or not self.limits.needs_remote:
            self._remote_s = float(body.legs["time_s"][-1])
        self._remote_age_s = body.legs["time_s"][-1] - self._remote_s

        self._torques = smoothed(self._torques, np.array([body.commanded_torque, body.torque]), TICK_S, DEAD_SMOOTHING_S)
        commanded, measured = self._torques
        obeys = abs(commanded - measured) < DEAD_SHARE_OF_LIMIT * self.torque_limit + DEAD_SHARE_OF_COMMAND * abs(commanded)
        obeys[LEGS] |= not body.is_fresh
        if not body.is_arm_unbroken:  # It has missed commands, and is catching up
            self._torques[:, ARM], obeys[ARM] = 0, True
        if is_slack or was_stalled or not body.is_fresh:
            self._torques[:], obeys[:] = 0, True
        self._obeyed_s[obeys] = now_s
        self._is_dead |= now_s - self._obeyed_s > DEAD_FOR_S
        body.arm_drives = ~self._is_dead[ARM]
        if self.arm_trouble():
            self.arm_troubled_s = now_s

    def _dead(self, joints: slice) -> str | None:
        names = np.array(self.names[joints])[self._is_dead[joints]] if self._is_dead.any() else []
        return f"the motor of {', '.join(names)} does not apply its torque" if len(names) else None

    def dead_leg(self) -> str | None:
        return self._dead(LEGS)

    def silent_legs(self) -> str | None:
        is_silent = self._legs_age_s > self.limits.state_timeout_s
        return f"the legs' state {self.legs_problem or 'has stopped coming'}" if is_silent else None

    def arm_trouble(self) -> str | None:
        if self._arm_age_s > self.limits.state_timeout_s:
            return f"the arm {self.arm_problem or 'does not answer'}"
        if self._now_s - self._arm_unbroken_s > LOST_TO_LIE * self.limits.state_timeout_s:
            return f"the arm {self.arm_problem or 'answers too fitfully for its force to be felt'}"
        return self._dead(ARM)

    @property
    def can_feel_arm(self) -> bool:
        return self._arm_age_s < 2 * HARMLESS_DELAY_S and not self._is_dead[ARM].any()

    @property
    def can_fold_arm(self) -> bool:
        """Even if a motor that lifts nothing has died."""
        return (
            self._arm_age_s < 2 * HARMLESS_DELAY_S
            and self._now_s == self._arm_unbroken_s
            and not self._is_dead[ARM][LIFTING_JOINTS].any()
        )

    def absent_remote(self) -> str | None:
        is_absent = self.rehearsal.has_legs and self._remote_age_s > REMOTE_TIMEOUT_S
        return "the remote, which is the stop button, is off or out of range" if is_absent else None

    def overload(self, timeouts: float) -> str | None:
        if (
            len(self._lost) < 2
            or (lost_s := sum(each_s for _, each_s, _ in self._lost)) <= timeouts * self.limits.state_timeout_s
        ):
            return None
        return f"{self._lost[-1][2]} lost {lost_s:.1f} s of the last {OVERLOAD_WINDOW_S:g}"
