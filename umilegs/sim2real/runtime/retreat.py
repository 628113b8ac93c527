"""Backing away from a contact. The force says where it is, but only the way that the robot came is known to be clear."""

import math
from typing import NamedTuple

from umilegs.trajectories.episode import Floats

FEET_BACK_M = 0.06  # The knees need room to lie down
TOOL_BACK_M = 0.08  # Far enough to draw out an edge that has come between the fingers and the camera
OPPOSED_N = 15.0  # The tool is held, or carries a load
LONGEST_RETREAT_S = 1.8


def unit(vector: Floats) -> Floats:
    return vector / (math.hypot(*vector) + 1e-9)


class Trail:
    """A point that is dragged behind another, as on a string."""

    def __init__(self, start_w: Floats, back_w: Floats) -> None:
        self._end_w, self._length_m = start_w + back_w, math.hypot(*back_w)
        self.way_back_w = unit(back_w)

    def follow(self, pos_w: Floats) -> None:
        if (back_m := math.hypot(*(back_w := self._end_w - pos_w))) > self._length_m:
            self.way_back_w = back_w / back_m
            self._end_w = pos_w + self._length_m * self.way_back_w


class Retreat(NamedTuple):
    start_s: float
    away_w: Floats
    from_w: Floats
    is_of_tool: bool
    """If not, it is the middle of the feet that must leave `from_w`."""

    def is_over(self, now_s: float, feet_w: Floats, target_w: Floats, tool_force_w: Floats) -> bool:
        if now_s > self.start_s + LONGEST_RETREAT_S:
            return True
        if not self.is_of_tool:
            return bool((feet_w - self.from_w) @ self.away_w > FEET_BACK_M)
        return bool((target_w - self.from_w) @ self.away_w > TOOL_BACK_M or tool_force_w @ self.away_w < -OPPOSED_N)
