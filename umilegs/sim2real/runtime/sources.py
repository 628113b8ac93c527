"""Where targets come from: a recording, or the operator's hands. The bridge is a source too."""

from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.runtime import SafetySettings
from umilegs.errors import UserError
from umilegs.sim2real.runtime.ground import LEVEL
from umilegs.sim2real.runtime.plan import GRID_S, History, Plan, fenced, peak_speeds, require_gentle
from umilegs.sim2real.runtime.reach import SPACING_S, Reach
from umilegs.sim2real.runtime.states import FINISHED
from umilegs.trajectories.episode import OPEN_WIDTH_M, Episode, Floats, rotation, wxyz
from umilegs.trajectories.poses import angle_between, tool_heading_of

FEED_EVERY_S = 0.2
FED_S = 1.5
SLOWING_MARGIN = 1.25
LEASH_M = 0.12
LEASH_RAD = 0.4
EASE_S = 0.3
STRAINED_M = 0.05
STRAINED_RAD = 0.12
LET_GO_S = 0.7


class Source(Protocol):
    def begin(self, now_s: float, plan: Plan, tool: History) -> None: ...

    def update(self, now_s: float, plan: Plan, tool: History) -> str | None:
        """Blends any new targets into the plan. A reason to hold, if there is one."""


def placed_at(episode: Episode, tool_pose_w: Floats, width_m: float, ground_m: float = 0) -> Episode:
    """Turned and slid to start above or below the tool, and led into by a glide. Its heights count from `ground_m`."""
    turn = Rotation.from_euler("z", tool_heading_of(tool_pose_w[3:]) - tool_heading_of(episode.tool_quat_w[0]))
    shift_w = (tool_pose_w[:3] - turn.apply(episode.tool_pos_w[0].copy())) * (1, 1, 0) + (0, 0, ground_m)
    return episode.moved(turn, shift_w).after_glide(tool_pose_w[:3], tool_pose_w[3:], width_m)


def stretch(script: Episode, times_s: Floats) -> Episode:
    return Episode(times_s - times_s[0], *script.at(times_s), script.width_at(times_s))


def slowed_to(episode: Episode, limits: SafetySettings) -> Episode:
    """Played just slowly enough for the limits on speed and spin."""
    speed_m_s, spin_rad_s = peak_speeds(*episode.at(np.arange(0, episode.duration_s, GRID_S)))
    slowing = SLOWING_MARGIN * max(speed_m_s / limits.target_speed_m_s, spin_rad_s / limits.target_spin_rad_s)
    return replace(episode, times_s=max(slowing, 1) * episode.times_s)


def require_playable(episode: Episode, limits: SafetySettings, reach: Reach | None = None) -> None:
    """Found before the robot stands up, rather than halfway through."""
    require_gentle(*episode.at(np.arange(0, episode.duration_s, GRID_S)), limits)
    from_start_w = episode.tool_pos_w - episode.tool_pos_w[0] * (1, 1, 0)
    ground_m = reach.ground_span_m(from_start_w) if reach else LEVEL.span_m(from_start_w)
    if (outside_m := np.linalg.norm(fenced(from_start_w, limits, ground_m) - from_start_w, axis=1).max()) > 0.05:
        raise UserError(f"goes {outside_m:.2f} m past safety.floor_m, ceiling_m or radius_m. Check --surface-height")
    if reach:
        reach.require(*episode.at(np.arange(0, episode.duration_s + SPACING_S, SPACING_S)), limits)


class Playback:
    """Each go plays the episode from its start. One that `is_placed` already starts where the tool is."""

    def __init__(self, episode: Episode, is_placed: bool = False, may_slow: bool = False) -> None:
        self.episode, self.is_placed, self.may_slow = episode, is_placed, may_slow

    def require_playable(self, limits: SafetySettings, reach: Reach) -> None:
        require_playable(slowed_to(self.episode, limits) if self.may_slow else self.episode, limits, reach)

    def begin(self, now_s: float, plan: Plan, tool: History) -> None:
        start = plan.pose_at(now_s), plan.width_at(now_s), plan.ground.height_m
        self.script = self.episode if self.is_placed else placed_at(self.episode, *start)
        if self.may_slow:
            self.script = slowed_to(self.script, plan.limits)
        self.start_s, self._fed_s = now_s, -np.inf

    def update(self, now_s: float, plan: Plan, tool: History) -> str | None:
        if now_s - self._fed_s >= FEED_EVERY_S:
            self._fed_s = now_s
            try:
                plan.blend_in(
                    now_s, now_s, stretch(self.script, now_s - self.start_s + np.arange(0, FED_S, GRID_S)), FEED_EVERY_S
                )
            except UserError as problem:
                return f"the recording {problem}"
        return FINISHED if now_s - self.start_s > self.script.duration_s else None


def is_near(pose: Floats, other: Floats, within_m: float, within_rad: float) -> bool:
    return bool(np.linalg.norm(pose[:3] - other[:3]) < within_m and angle_between(pose[3:], other[3:]) < within_rad)


class Teleoperation:
    """Nudges are along the tool's heading. The goal stays near the target, so the robot stops when the keys do."""

    def __init__(self, now_s: float, plan: Plan) -> None:
        self.goal_w, self.width_m = plan.pose_at(now_s + 1), plan.width_at(now_s)
        self._nudged_s, self._last, self._barred = now_s, np.zeros(6), np.zeros(6)

    def steer(self, now_s: float, plan: Plan, tool_w: Floats, nudge: Floats, is_crowded: bool) -> None:
        """Where the tool cannot follow, it stops, and the keys that took it there do nothing until they are let go."""
        target_w, before_w = plan.pose_at(now_s), self.goal_w
        if nudge[:6].any():
            self._nudged_s, self._last = now_s, np.sign(nudge[:6])
        elif now_s - self._nudged_s > LET_GO_S:
            self._barred = np.zeros(6)
        is_pulling = is_crowded or not is_near(target_w, tool_w, STRAINED_M, STRAINED_RAD)
        if is_pulling and not self._barred.any() and now_s - self._nudged_s <= LET_GO_S:
            self.goal_w, self._barred = tool_w, self._last
        elif not nudge.any():
            return
        moves = nudge[:6] * (np.sign(nudge[:6]) != self._barred)
        self._barred = self._barred * (not moves.any())
        heading = Rotation.from_euler("z", tool_heading_of(self.goal_w[3:]))
        turn = Rotation.from_rotvec(heading.apply(moves[3:] * (1, -1, 1))) * rotation(self.goal_w[3:])
        goal_w = np.r_[plan.fenced((self.goal_w[:3] + heading.apply(moves[:3]))[None])[0], wxyz(turn)]
        if is_near(goal_w, target_w, LEASH_M, LEASH_RAD):
            self.goal_w = goal_w
        self.width_m = float(np.clip(self.width_m + nudge[6], 0, OPEN_WIDTH_M))
        try:
            plan.blend_in(now_s, now_s, Episode.at_rest(self.goal_w, self.width_m, EASE_S), EASE_S)
        except UserError:  # Past a limit, the target simply stays
            self.goal_w = before_w
