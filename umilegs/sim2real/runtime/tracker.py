"""The controller at work: where the tool is, where it is to go, and whether the world lets it."""

import numpy as np

from umilegs.configs.robot import TICK_S
from umilegs.configs.runtime import SafetySettings
from umilegs.sim2real.localisers.feed import Fix
from umilegs.sim2real.localisers.locator import Locator
from umilegs.sim2real.runtime.forces import LOADED_N, smoothed
from umilegs.sim2real.runtime.kinematics import cross, placed
from umilegs.sim2real.runtime.plan import History, Plan
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.sim2real.runtime.reach import Reach
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.poses import angle_between, as_row, from_row, heading_of, pointing_heading
from umilegs.wbc.loading import Controller, Stance

GAP_S, REANCHORING_S = 2.5 * TICK_S, 3.0
BODY_ALLOWANCE_N, BODY_PRESSED_S = 5.0, 0.1  # The legs feel force less exactly than the arm, and a shove is soon over
EASED_SHARE, BACK_OFF_M, GIVE_M_PER_N_S, FASTEST_GIVE_M_S = 0.7, 0.02, 0.02, 0.4
MISS_S, SMALL_MISS_S, SMALL_MISS_SHARE = 0.2, 1.5, 0.45
TOPPLING_DEG, TILT_AHEAD_S, SKID_M_S = 38.0, 0.1, 0.4
MAX_LAG_RAD, LAG_AHEAD_S = 1.55, 0.2
SLIP_M_S, SLIP_SMOOTHING_S, DRIFT_M_S, DRIFT_SMOOTHING_S = 0.25, 0.3, 0.1, 0.7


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
        self.plan = Plan(now_s, tool_w, width_m, limits, reach)
        self.miss_m = self.miss_deg = self.lag_rad = 0.0
        self.slip_m_s, self.drift_m_s = 0.0, np.zeros(2)
        self._lasting, self._is_giving_way = Lasting(), False
        self._sensed_s, self._gap_s = now_s, -np.inf
        self._footholds_w, self._loads_n = np.zeros((4, 2)), np.zeros(4)
        controller.reset()

    def locate(self, fix: Fix) -> None:
        (then_w,), (height_m,) = self.base.at([fix.time_s - self.locator.latency_s])
        self.locator.follow(fix, then_w, height_m, is_estimate_doubtful=self.now_s - self._gap_s < REANCHORING_S)

    def step(self, now_s: float, stance: Stance) -> Floats:
        controller, locator, body = self.controller, self.locator, self.body
        self._elapsed_s, self.now_s = now_s - self.now_s, now_s
        joint_targets = controller.step(
            time=now_s,
            base_pos=locator.base_pose_w[:3],
            base_quat=locator.base_pose_w[3:],
            pose_time=min(locator.heard_s, now_s) - locator.latency_s,
            targets=self.plan.at,
            stance=stance,
            **body.readings(),
        )
        self.base_pose_w = controller.base_pose_w
        base_w, tool_w = as_row(np.array([controller.base_pose_w, controller.tool_pose_w]))
        self.base.append(now_s, base_w, body.height_m)
        self.tool.append(now_s, tool_w, body.arm["width_m"][-1])
        if now_s - self._sensed_s > GAP_S:
            self._gap_s = now_s
        if body.is_fresh:
            self._watch_feet(now_s - self._sensed_s)
            self._sensed_s = now_s
        target_w, soon_w = np.concatenate(self.plan.at([now_s, now_s + LAG_AHEAD_S]), 1)
        self.miss_m = float(np.linalg.norm(tool_w[:3] - target_w[:3]))
        self.miss_deg = float(np.degrees(angle_between(tool_w[3:], target_w[3:])))
        turned_rad = heading_of(self.base_pose_w) + LAG_AHEAD_S * body.legs["gyro"][-1, 2]
        self.lag_rad = abs(float(np.angle(np.exp(1j * (pointing_heading(from_row(soon_w)) + stance.aslant_rad - turned_rad)))))
        return joint_targets

    def _watch_feet(self, elapsed_s: float) -> None:
        """A foot that carries weight should stay where it is."""
        body = self.body
        calves_up_b = body.posture.link_poses[3:13:3, :3, 2]  # A round foot rolls, about a point further along its calf
        footholds_w = placed(self.base_pose_w, body.posture.feet - body.kinematics.foot_radius_m[:, None] * calves_up_b)[:, :2]
        loads_n = np.minimum(body.foot_loads_n, self._loads_n)
        if (is_planted := loads_n > LOADED_N).any() and self.now_s - self._gap_s > GAP_S and elapsed_s > TICK_S / 2:
            speeds = (footholds_w - self._footholds_w)[is_planted] / elapsed_s
            shares = loads_n[is_planted] / loads_n[is_planted].sum()
            self.slip_m_s = smoothed(self.slip_m_s, float(shares @ np.hypot(*speeds.T)), elapsed_s, SLIP_SMOOTHING_S)
            self.drift_m_s = smoothed(self.drift_m_s, shares @ speeds, elapsed_s, DRIFT_SMOOTHING_S)
        self._footholds_w, self._loads_n = footholds_w, body.foot_loads_n

    @property
    def tool_force_w(self) -> Floats:
        return np.asarray(self.base_pose_w[:3, :3] @ self.body.forces.on_tool_b)

    def give_way(self, can_feel_arm: bool) -> str | None:
        """Past the force limit, the target goes to the tool and on along the force until that eases. Returns why, at first."""
        limit_n, body_force_w = self.limits.force_n, self.base_pose_w[:3, :3] @ self.body.forces.on_body_b * (1, 1, 0)
        tool_force_w = self.tool_force_w * can_feel_arm
        tool_n, body_n = np.linalg.norm(tool_force_w), np.linalg.norm(body_force_w)
        is_body_pressed = self._lasting("body", body_n > limit_n + BODY_ALLOWANCE_N, self.now_s) >= BODY_PRESSED_S
        part, force_w, force_n = (
            ("body", body_force_w, body_n) if body_n - BODY_ALLOWANCE_N > tool_n else ("tool", tool_force_w, tool_n)
        )
        if not self._is_giving_way and (tool_n > limit_n or is_body_pressed):
            self._is_giving_way = True
            self.plan.stop_at(self.now_s, self.tool.latest, may_coast=False)
            self.plan.shift(BACK_OFF_M * force_w / force_n)
            return f"the {part} is blocked, by over {limit_n:g} N"
        self._is_giving_way &= bool(force_n > EASED_SHARE * limit_n)
        if self._is_giving_way:
            speed_m_s = min(GIVE_M_PER_N_S * (force_n - EASED_SHARE * limit_n), FASTEST_GIVE_M_S)
            self.plan.shift(min(self._elapsed_s, GAP_S) * speed_m_s * force_w / force_n)
        return None

    @property
    def is_giving_way(self) -> bool:
        return self._is_giving_way

    def miss(self) -> str | None:
        """Why the target should come to the tool, since the tool does not come to it."""
        limits, now_s = self.limits, self.now_s
        share = max(self.miss_m / limits.tool_error_m, self.miss_deg / limits.tool_error_deg)
        large_s, small_s = self._lasting("miss", share > 1, now_s), self._lasting("small miss", share > SMALL_MISS_SHARE, now_s)
        if self.miss_m > limits.tool_error_m or large_s >= MISS_S or small_s >= SMALL_MISS_S:
            return f"the tool is {self.miss_m:.2f} m and {self.miss_deg:.0f} deg from its target"
        return None

    @property
    def coming_tilt_deg(self) -> float:
        body = self.body
        up_b = body.up_b + TILT_AHEAD_S * cross(body.up_b, body.legs["gyro"].mean(0)) * body.is_fresh
        return float(np.degrees(np.arctan2(np.hypot(*up_b[:2]), up_b[2])))

    def toppling(self) -> str | None:
        """Why the controller can no longer be trusted to keep the robot up."""
        if self.slip_m_s > SKID_M_S:
            return "the feet are skidding"
        return "the robot is losing its balance" if self.coming_tilt_deg > TOPPLING_DEG else None

    def unsteadiness(self) -> str | None:
        """Why the robot should stop walking."""
        if self.lag_rad > MAX_LAG_RAD:
            return "the targets turn faster than the legs can follow"
        return "the feet are slipping" if self.slip_m_s > SLIP_M_S else self.drift()

    def drift(self, for_s: float = 0) -> str | None:
        is_drifting = self._lasting("drift", np.hypot(*self.drift_m_s) > DRIFT_M_S, self.now_s) >= for_s
        return "the feet are slipping, or the localiser is drifting" if is_drifting else None
