"""Where the tool is to go, and where it has been."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import PPoly

from umilegs.configs.robot import TICK_S
from umilegs.configs.runtime import SafetySettings
from umilegs.errors import UserError
from umilegs.sim2real.runtime.ground import LEVEL, Ground
from umilegs.sim2real.runtime.reach import SPACING_S, Reach
from umilegs.trajectories.episode import OPEN_WIDTH_M, Episode, Floats, minimum_jerk, with_continuous_sign
from umilegs.trajectories.poses import angle_between
from umilegs.wbc.loading import MIN_FORCE_LIMIT_N

GRID_S, LONGEST_S, SPEED_WINDOW = 0.01, 4.0, 4
CATCH_UP_M_S, CATCH_UP_RAD_S, MOST_GAP_RAD = 0.3, 1.5, 1.5
BRAKING_S, YIELDING_M_S = 0.1, 0.3
LETTING_DOWN_M_S = 0.2  # To a tool that a load has pulled down. A target that fell to it would swing the arm
COMMITTED_S = 0.12  # The arm is already moving toward targets this near, so changing them would jolt it
REMEMBERED_TICKS, REACH_STRIDE = 200, round(SPACING_S / GRID_S)


def peak_speeds(pos_w: Floats, quat_w: Floats) -> tuple[float, float]:
    """In m/s and rad/s. The poses are GRID_S apart."""
    window_s = SPEED_WINDOW * GRID_S
    speed_m_s = np.linalg.norm(pos_w[SPEED_WINDOW:] - pos_w[:-SPEED_WINDOW], axis=1).max(initial=0) / window_s
    return speed_m_s, angle_between(quat_w[SPEED_WINDOW:], quat_w[:-SPEED_WINDOW]).max(initial=0) / window_s


def require_gentle(pos_w: Floats, quat_w: Floats, limits: SafetySettings) -> None:
    speed_m_s, spin_rad_s = peak_speeds(pos_w, quat_w)
    if not speed_m_s <= limits.target_speed_m_s:
        raise UserError(f"moves at {speed_m_s:.1f} m/s, over safety.target_speed_m_s")
    if not spin_rad_s <= limits.target_spin_rad_s:
        raise UserError(f"turns at {spin_rad_s:.1f} rad/s, over safety.target_spin_rad_s")


def fenced(pos_w: Floats, limits: SafetySettings, ground_m: tuple[Floats, Floats]) -> Floats:
    """`ground_m` is the lowest and the highest that the ground may be under each point."""
    shrink = limits.radius_m / np.linalg.norm(pos_w[:, :2], axis=1, keepdims=True).clip(limits.radius_m)
    return np.c_[pos_w[:, :2] * shrink, pos_w[:, 2].clip(ground_m[0] + limits.floor_m, ground_m[1] + limits.ceiling_m)]


def catmull_rom(times_s: Floats, rows: Floats) -> PPoly:
    """SciPy's own cubics take longer to check their input than a round trip may."""
    slopes, spans_s = np.gradient(rows, times_s, axis=0), np.diff(times_s)[:, None]
    chords = np.diff(rows, axis=0) / spans_s
    bend = (slopes[:-1] + slopes[1:] - 2 * chords) / spans_s
    return PPoly.construct_fast(
        np.array([bend / spans_s, (chords - slopes[:-1]) / spans_s - bend, slopes[:-1], rows[:-1]]), times_s
    )


class Plan:
    """Every source of targets goes through `blend_in`, so every limit holds for all of them. The last pose is held."""

    def __init__(
        self,
        now_s: float,
        pose_w: Floats,
        width_m: float,
        limits: SafetySettings,
        reach: Reach | None = None,
        ground: Ground = LEVEL,
    ) -> None:
        self.limits, self.reach, self.ground, self.start_s = limits, reach, ground, now_s
        self.path = Episode.at_rest(pose_w, width_m, 1)
        self.force_limit_n = limits.force_n
        """The operator's, or the last chunk's own if that is lower."""

    def fenced(self, pos_w: Floats) -> Floats:
        return fenced(pos_w, self.limits, self.ground.span_m(pos_w))

    def at(self, times_s: ArrayLike) -> tuple[Floats, Floats]:
        return self.path.at(np.asarray(times_s) - self.start_s)

    def pose_at(self, time_s: float) -> Floats:
        return np.concatenate(self.at([time_s]), axis=None)

    def width_at(self, time_s: float) -> float:
        return float(self.path.width_at(time_s - self.start_s))

    @property
    def end_s(self) -> float:
        return self.start_s + self.path.duration_s

    def brake(self, now_s: float) -> None:
        """Come to rest along the path, and keep the grip."""
        times_s = np.arange(0, 6 * BRAKING_S, GRID_S)
        pos_w, quat_w = self.at(now_s - BRAKING_S * np.expm1(-times_s / BRAKING_S))
        self.start_s, self.path = now_s, Episode(times_s, pos_w, quat_w, np.full(len(times_s), self.width_at(now_s)))

    def stop_at(self, now_s: float, pose_w: Floats, may_coast: bool) -> None:
        """Come to rest at another pose. Coasting keeps the speed for a moment, which a walking robot needs."""
        self.brake(now_s)
        path = self.path
        gap_w = pose_w[:3] - path.tool_pos_w[0]
        span_s = np.clip(np.linalg.norm(gap_w) / YIELDING_M_S, 4 * TICK_S, path.duration_s)
        if may_coast and (letting_down_s := -gap_w[2] / LETTING_DOWN_M_S) > span_s:
            span_s, times_s = letting_down_s, np.arange(0, letting_down_s + GRID_S, GRID_S)
            path = Episode(times_s, *path.at(times_s), path.width_at(times_s))
        share = minimum_jerk((path.times_s / span_s).clip(max=1))[:, None]
        pos_w = path.tool_pos_w[0] + share * gap_w + may_coast * (path.tool_pos_w - path.tool_pos_w[0]) * (1, 1, 0)
        quat_w = (1 - share) * path.tool_quat_w[0] + share * np.copysign(1, pose_w[3:] @ path.tool_quat_w[0]) * pose_w[3:]
        self.path = Episode(
            path.times_s, self.fenced(pos_w), quat_w / np.linalg.norm(quat_w, axis=1, keepdims=True), path.width_m
        )

    def shift(self, by_w: Floats) -> None:
        self.path = replace(self.path, tool_pos_w=self.fenced(self.path.tool_pos_w + by_w))

    def blend_in(self, now_s: float, start_s: float, chunk: Episode, blend_s: float, force_limit_n: float | None = None) -> None:
        """The chunk's own time zero is `start_s`. One that breaks a limit raises UserError and changes nothing."""
        left_s = start_s + chunk.duration_s - now_s
        if left_s < COMMITTED_S:
            raise UserError("came too late to use")
        if force_limit_n is not None and force_limit_n < MIN_FORCE_LIMIT_N:
            raise UserError(f"has a force limit under {MIN_FORCE_LIMIT_N:g} N, which is less than the tool can feel")
        spline = catmull_rom(chunk.times_s, np.c_[chunk.tool_pos_w, chunk.tool_quat_w])

        def new_at(times_s: Floats) -> tuple[Floats, Floats]:
            rows = spline((times_s + (now_s - start_s)).clip(chunk.times_s[0], chunk.duration_s))
            return self.fenced(rows[:, :3]), rows[:, 3:] / np.linalg.norm(rows[:, 3:], axis=1, keepdims=True)

        (first_pos_w,), (first_quat_w,) = new_at(np.zeros(1))
        present_w = self.pose_at(now_s)
        gap_m = float(np.linalg.norm(first_pos_w - present_w[:3]))
        gap_rad = float(angle_between(first_quat_w, present_w[3:]))
        if not (gap_m <= self.limits.target_gap_m and gap_rad <= MOST_GAP_RAD):
            raise UserError(f"starts {gap_m:.2f} m and {np.degrees(gap_rad):.0f} deg from the present target")
        blend_s = max(blend_s, gap_m / CATCH_UP_M_S, gap_rad / CATCH_UP_RAD_S)
        times_s = np.arange(0, min(max(left_s, COMMITTED_S + blend_s), LONGEST_S) + GRID_S, GRID_S)
        (old_pos_w, old_quat_w), (new_pos_w, new_quat_w) = self.at(now_s + times_s), new_at(times_s)
        share = minimum_jerk(((times_s - COMMITTED_S) / blend_s).clip(0, 1))[:, None]
        pos_w = old_pos_w + share * (new_pos_w - old_pos_w)
        quat_w = old_quat_w + share * (np.copysign(1, first_quat_w @ present_w[3:]) * new_quat_w - old_quat_w)
        quat_w /= np.linalg.norm(quat_w, axis=1, keepdims=True)
        require_gentle(pos_w, quat_w, self.limits)
        if self.reach:
            self.reach.require(pos_w[::REACH_STRIDE], quat_w[::REACH_STRIDE], self.limits, self.ground, may_start_beyond=True)
        # The gripper has its own speed limit, and blending would only make it late.
        widths_m = chunk.width_at(times_s + (now_s - start_s)).clip(0, OPEN_WIDTH_M)
        self.start_s, self.force_limit_n = now_s, min(force_limit_n or np.inf, self.limits.force_n)
        self.path = Episode(times_s, pos_w, with_continuous_sign(quat_w), widths_m)


class History:
    """The last few seconds of a pose and one length: the gripper's width, or the height at which its feet put the base."""

    def __init__(self, now_s: float, pose_w: Floats, width_m: float) -> None:
        self._rows = np.tile(np.r_[now_s, pose_w, width_m], (REMEMBERED_TICKS, 1))
        self._rows[:, 0] -= TICK_S * np.arange(REMEMBERED_TICKS, 0, -1)

    @property
    def latest(self) -> Floats:
        return np.array(self._rows[-1, 1:8])

    @property
    def width_m(self) -> float:
        return float(self._rows[-1, 8])

    def append(self, now_s: float, pose_w: Floats, width_m: float) -> None:
        self._rows[:-1] = self._rows[1:]
        self._rows[-1] = (now_s, *pose_w[:3], *(np.copysign(1, pose_w[3:] @ self._rows[-2, 4:8]) * pose_w[3:]), width_m)

    def at(self, times_s: ArrayLike) -> tuple[Floats, Floats]:
        """Poses and widths."""
        rows, since_s = self._rows, np.asarray(times_s) - self._rows[0, 0]
        past = Episode(rows[:, 0] - rows[0, 0], rows[:, 1:4], rows[:, 4:8], rows[:, 8])
        return np.concatenate(past.at(since_s), 1), past.width_at(since_s)
