"""Keeps successive chunks in step with each other.

A policy sees the robot half a second late, and cannot tell how long it has been at rest. Left alone, its chunks keep starting the
same move again, and the tool goes in lurches. So each chunk is slid in time, to where it best carries on from the last.
"""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import make_interp_spline

from umilegs.trajectories.episode import Floats

REACTION_S = 0.45  # The camera's latency, a network, and the targets that the robot is committed to
DELAYS_S = np.arange(-0.3, REACTION_S + 0.1, 0.004)
COMPARED_S = np.linspace(0.3, 0.9, 13)  # After the observation, where the new chunk takes over
POINTING_M, WIDTH_WEIGHT = 0.15, 2
DELAY_COST_M_S = 0.01  # Where chunks match at any delay, as at rest, none is taken


class Pacer:
    _last: Callable[[Floats], Floats]

    def __init__(self) -> None:
        self._seen_s, self._ends_s = 0.0, -np.inf

    def delay_s(self, seen_s: float, times_s: Floats, poses_w: Floats, widths_m: Floats) -> float:
        """What to add to the times of the chunk for the observation made at `seen_s`."""
        path = make_interp_spline(times_s, np.c_[poses_w[:, :3, 3], POINTING_M * poses_w[:, :3, 2], WIDTH_WEIGHT * widths_m], 1)

        def at(after_s: Floats) -> Floats:
            return np.asarray(path(after_s.clip(times_s[0], times_s[-1])))

        delay_s = REACTION_S  # A robot at rest starts from the chunk's beginning
        if self._seen_s <= seen_s and len(compared_s := COMPARED_S[seen_s + COMPARED_S <= self._ends_s]):
            misses = at(compared_s - DELAYS_S[:, None]) - self._last(seen_s + compared_s)
            costs = (misses**2).sum(-1).mean(-1) + (DELAY_COST_M_S * DELAYS_S) ** 2
            delay_s = float(
                DELAYS_S[np.where(times_s[-1] + DELAYS_S >= min(times_s[-1], COMPARED_S[-1]), costs, np.inf).argmin()]
            )
        self._seen_s, self._ends_s = seen_s, seen_s + delay_s + times_s[-1]
        self._last = lambda when_s: at(when_s - seen_s - delay_s)
        return delay_s
