"""Whether the robot fell, struck itself or pressed on something, by MuJoCo's state alone."""

import math
from collections import defaultdict
from collections.abc import Collection

import mujoco
import numpy as np

from umilegs.configs.robot import ARM, LEG_JOINTS, LEGS
from umilegs.envs.contacts import in_words
from umilegs.sim2real.simulation.robot import SimulatedRobot

FALLEN_DEG, CRASH_M_S = 45.0, 1.5
STRIKE_N = 10.0
PRESS_N, PRESS_S = 50.0, 0.5
LOW_BASE_M, SUPPORTING_COSINE = 0.22, 0.5
AT_REST_M_S = 0.1
FELL = "it fell"
STRUCK = "it struck itself"
PRESSED = "it pressed"


class Judge:
    """Call `watch` every tick. The weight of a lying robot is no press, and a slack arm that sinks onto the head no strike."""

    def __init__(self, robot: SimulatedRobot) -> None:
        self.robot, model = robot, robot.model
        self.problems: dict[str, str] = {}
        """The first of each kind: FELL, STRUCK and PRESSED."""
        links = model.geom_bodyid - 1
        self._is_robot = (model.body_rootid[model.geom_bodyid] == 1).tolist()
        self._is_arm = (links > LEG_JOINTS).tolist()
        self._is_shin = ((links > 0) & (links <= LEG_JOINTS) & (links % 3 == 0)).tolist()
        self._pressing_since_s: dict[str, float] = {}
        self._stiff_s, self._sinking_m_s = 0.0, 0.0

    def _note(self, kind: str, detail: str) -> None:
        self.problems.setdefault(kind, f"{kind} at {self.robot.time_s:.1f} s: {detail}")

    def verdict(self, excuses: Collection[str]) -> list[str]:
        return [problem for kind, problem in self.problems.items() if kind not in excuses]

    def is_slack(self, joints: slice = LEGS) -> bool:
        return not self.robot.model.actuator_gainprm[self.robot.motor_ids[joints], 0].any()

    @property
    def is_low(self) -> bool:
        """Whether the base is down by its feet."""
        return bool(self.robot.data.qpos[2] - self.robot.ground_m < LOW_BASE_M)

    @property
    def is_at_rest(self) -> bool:
        return bool(np.linalg.norm(self.robot.data.qvel[:3]) < AT_REST_M_S)

    def watch(self) -> None:
        robot, model, data = self.robot, self.robot.model, self.robot.data
        if (tilt_deg := math.degrees(math.acos(min(max(data.xmat[1, 8], -1), 1)))) > FALLEN_DEG:
            self._note(FELL, f"it tilted by {tilt_deg:.0f} deg")
        self._stiff_s = robot.time_s if self.is_slack(ARM) else self._stiff_s
        sinking_m_s, self._sinking_m_s = self._sinking_m_s, -data.qvel[2]
        wrench, presses_n = np.zeros(6), defaultdict[str, float](float)
        for number, (pair, normal_z) in enumerate(
            zip(data.contact.geom.tolist(), data.contact.frame[:, 2].tolist(), strict=True)
        ):
            if not (own := [geom for geom in pair if self._is_robot[geom]]) or (
                len(own) == 2 and all(self._is_shin[g] for g in own)
            ):
                continue
            is_supporting = len(own) == 1 and normal_z * (1 if own[0] == pair[1] else -1) > SUPPORTING_COSINE
            if is_supporting and self._is_shin[own[0]]:
                continue
            if is_supporting and not self._is_arm[own[0]] and sinking_m_s > CRASH_M_S:
                self._note(FELL, f"{in_words(model, pair)} at {sinking_m_s:.1f} m/s")
            if len(own) == 1 and not self._is_arm[own[0]] and (self.is_slack() or (is_supporting and self.is_low)):
                continue
            mujoco.mj_contactForce(model, data, number, wrench)
            if len(own) == 1:
                presses_n["arm" if self._is_arm[own[0]] else "body"] += math.hypot(*wrench[:3])
            elif wrench[0] > STRIKE_N and robot.time_s - self._stiff_s > PRESS_S:
                self._note(STRUCK, f"{in_words(model, pair)} with {wrench[0]:.0f} N")
        presses_n["arm"] += math.hypot(*data.xfrc_applied[robot.tool_body, :3])
        self._pressing_since_s = {
            part: self._pressing_since_s.get(part, robot.time_s) for part, force_n in presses_n.items() if force_n > PRESS_N
        }
        for part, since_s in self._pressing_since_s.items():
            if robot.time_s - since_s >= PRESS_S - 1e-6:
                self._note(PRESSED, f"its {part}, with {presses_n[part]:.0f} N")
