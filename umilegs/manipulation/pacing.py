"""Keeps successive chunks in step with each other.

A policy sees the robot half a second late, and cannot tell how long it has been at rest. Left alone, its chunks keep starting the
same move again, and the tool goes in lurches. So each chunk is slid in time, to where it best carries on from the last.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import make_interp_spline

from umilegs.trajectories.episode import Floats

TRANSIT_S = 0.37  # The camera's latency, a network, and the targets that the robot is committed to
COMPARED_S = np.linspace(-0.15, 0.45, 13)  # Around the robot's reaction, where the new chunk takes over
POINTING_M, WIDTH_WEIGHT = 0.15, 2
DELAY_COST_M_S = 0.01  # Where chunks match at any delay, as at rest, none is taken
STRAY_M, MOST_DOUBT_S = 0.04, 0.35


@dataclass(frozen=True)
class WorldChunk:
    """Times are since the operator said go, and poses are 4x4 matrices."""

    seen_s: float
    times_s: Floats
    poses_w: Floats
    widths_m: Floats

    def delayed(self, delay_s: float) -> WorldChunk:
        return replace(self, times_s=self.times_s + delay_s)

    def points_at(self, times_s: Floats) -> Floats:
        """Place, pointing and width, all in metres."""
        points = np.c_[self.poses_w[:, :3, 3], POINTING_M * self.poses_w[:, :3, 2], WIDTH_WEIGHT * self.widths_m]
        return np.asarray(make_interp_spline(self.times_s, points, 1)(times_s.clip(self.times_s[0], self.times_s[-1])))


class Pacer:
    def __init__(self, inference_s: float) -> None:
        self.reaction_s = TRANSIT_S + inference_s
        self._delays_s = np.arange(-0.3, self.reaction_s + 0.1, 0.004)
        self._last: WorldChunk | None = None

    def paced(self, new: WorldChunk) -> WorldChunk:
        """The chunk to play. One that fits at no delay is taken for a stray guess, until the policy insists."""
        last, compared_s = self._last, new.seen_s + self.reaction_s + COMPARED_S
        if last is None or new.seen_s < last.seen_s or last.times_s[-1] < compared_s[0]:
            self._last = new.delayed(self.reaction_s)  # A robot at rest starts from the chunk's beginning
            return self._last
        least_s = min(compared_s[-1] - new.times_s[-1], 0)  # No delay may leave the robot without targets
        delays_s = self._delays_s[self._delays_s >= least_s]
        shared_s = compared_s[compared_s <= last.times_s[-1]]
        misses = new.points_at(shared_s - delays_s[:, None]) - last.points_at(shared_s)
        costs_m2 = (misses**2).sum(-1).mean(-1) + (DELAY_COST_M_S * delays_s) ** 2
        may_doubt = new.seen_s - last.seen_s < MOST_DOUBT_S and 2 * len(shared_s) > len(compared_s)
        self._last = last if may_doubt and costs_m2.min() > STRAY_M**2 else new.delayed(delays_s[costs_m2.argmin()])
        return self._last
