"""The ground as the feet have found it, in the runtime's world."""

import cmath
import math

import numpy as np

from umilegs.sim2real.runtime.forces import LOADED_N, smoothed
from umilegs.trajectories.episode import Floats
from umilegs.wbc.loading import Claims

TREAD_M = 0.28  # Of ordinary stairs
EVEN_M = 0.015  # Between the highest foot and the lowest. Soft feet and errors in tilt make up to 1 cm
RELIEF_SMOOTHING_S = 0.3
UNEVEN_FOR_S = 0.7  # The last foot to come up a step both raises the mean and makes the feet even
MIN_SPREAD_M2 = 1e-3  # Bounds the slope across feet that are nearly in a line
EXPECTED_RISE_M, REMEMBERED_RISE_M = 0.015, 0.045
FORGOTTEN_GRADE = 0.02  # So a rise is forgotten in 1.5 m, by when the hind feet have passed it
WAY_SMOOTHING_M = 0.5  # So that a step back does not count as a change of way
HEAD_ON_RAD = 0.8  # Sideways or backward, a foot that strikes a step cannot be lifted over it


def steepest_grade(claims: Claims) -> float:
    """The most rise per metre that a controller is trained for."""
    return max(math.tan(math.radians(claims.slope_deg)), claims.step_m / TREAD_M)


class Ground:
    """A change in the feet's height is the ground's while they step on uneven ground, and otherwise the localiser's drift.

    A controller that does not climb gets level ground at zero, whatever its feet find.
    """

    def __init__(self, max_grade: float = 0) -> None:
        self.max_grade = max_grade
        self.height_m = 0.0
        """The mean under the four feet."""
        self.slope_w = np.zeros(2)
        """Rise per metre along x and y."""
        self.is_even = True
        self._footholds_w: Floats | None = None
        self._centre_w, self._relief_m, self._smooth_relief_m = np.zeros(2), np.zeros(4), np.zeros(4)
        self._uneven_s = -np.inf

    def update(self, now_s: float, elapsed_s: float, soles_w: Floats, loads_n: Floats, is_stepping: bool) -> None:
        if not self.max_grade:
            return
        is_first = self._footholds_w is None
        last_w = soles_w if self._footholds_w is None else self._footholds_w
        self._footholds_w = footholds_w = np.where((loads_n > LOADED_N)[:, None], soles_w, last_w)
        centre_w = footholds_w.mean(0)
        spread_w, relief_m = (footholds_w - centre_w)[:, :2], footholds_w[:, 2] - centre_w[2]
        self._smooth_relief_m = relief_m if is_first else smoothed(self._smooth_relief_m, relief_m, elapsed_s, RELIEF_SMOOTHING_S)
        if np.ptp(self._smooth_relief_m) > EVEN_M:
            self._uneven_s = now_s
        self.is_even = now_s - self._uneven_s > UNEVEN_FOR_S
        if self.is_even:
            self.height_m *= abs(self.height_m) > EVEN_M  # So near, it is the floor that the robot started on
            relief_m = np.zeros(4)
        elif is_stepping or is_first:
            self.height_m = float(centre_w[2])
        self._centre_w, self._relief_m = centre_w[:2], relief_m
        self.slope_w = np.linalg.solve(spread_w.T @ spread_w + MIN_SPREAD_M2 * np.eye(2), relief_m @ spread_w)

    def under_feet_m(self, weights: Floats) -> float:
        """The mean of the four feet's heights, with these weights."""
        return self.height_m + float(weights @ self._relief_m)

    def span_m(self, pos_w: Floats) -> tuple[Floats, Floats]:
        """The lowest and the highest that it is likely to be under each point: as under a foot, or as its slope goes on."""
        sloping_m = (pos_w[:, :2] - self._centre_w) @ self.slope_w
        return self.height_m + sloping_m.clip(max=self._relief_m.min()), self.height_m + sloping_m.clip(self._relief_m.max())


class StepsAhead:
    """A controller that climbs can take a step head on. One is expected if the targets have lately risen or sunk on their way."""

    def __init__(self, max_grade: float, target_w: Floats) -> None:
        self.max_grade, self._last_w = max_grade, target_w
        self._risen_and_sunk_m, self._way_b = np.zeros(2), 0j

    def update(self, target_w: Floats, heading_rad: float) -> None:
        move_w, self._last_w = target_w - self._last_w, target_w
        travel_m = math.hypot(*move_w[:2])
        rise_m = min(max(move_w[2], -self.max_grade * travel_m), self.max_grade * travel_m)
        changes_m = np.array([rise_m, -rise_m]) - FORGOTTEN_GRADE * travel_m
        self._risen_and_sunk_m = (self._risen_and_sunk_m + changes_m).clip(0, REMEMBERED_RISE_M)
        self._way_b = self._way_b * math.exp(-travel_m / WAY_SMOOTHING_M) + complex(*move_w[:2]) * cmath.rect(1, -heading_rad)

    @property
    def can_be_taken(self) -> bool:
        return self.max_grade > 0 and abs(cmath.phase(self._way_b)) < HEAD_ON_RAD

    @property
    def are_expected(self) -> bool:
        return self.can_be_taken and bool(self._risen_and_sunk_m.max() > EXPECTED_RISE_M)


LEVEL = Ground()
