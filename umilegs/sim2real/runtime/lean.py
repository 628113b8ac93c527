"""Shifts the body over stiff legs: away from what it touches, and uphill, so that its weight stays between the feet."""

import numpy as np

from umilegs.configs.robot import ARM, JOINTS
from umilegs.sim2real.runtime.forces import smoothed
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.sim2real.runtime.safety import BELLY_DOWN_M
from umilegs.trajectories.episode import Floats
from umilegs.wbc.loading import Description

LEANING_N = 12.0  # Little, since a knee that meets a wall is felt at about half its force
UNSURE_LIFT_N = 15.0
LEAN_M_PER_N_S = 0.02
FASTEST_LEAN_M_S = 0.15
MAX_LEAN_M = 0.08  # Any further, and it may topple
UNLEANING_S = 1.0
RELIEVED_N, RELIEVED_SHARE = 22.0, 0.5  # The share is of what that foot carries
HEMMED_IN_S = 0.3
LEVEL_RAD = 0.05
UPHILL_S = 0.6  # Slower than the body's rocking, which it would otherwise feed
NO_LEAN_M = 5e-4


class Lean:
    def __init__(self, description: Description) -> None:
        self.description = description
        self.reset()

    def reset(self) -> None:
        self.offsets = np.zeros(JOINTS)
        """What it last added to the joints' targets."""
        self.at_limit_s = 0.0
        self.allowed_slope_b = np.zeros(2)
        """Of the ground, where the poses already lean uphill."""
        self._away_b, self._uphill_b = np.zeros(3), np.zeros(3)
        self._relief_b = np.zeros((4, 3))

    @property
    def is_hemmed_in(self) -> bool:
        return self.at_limit_s > HEMMED_IN_S

    def update(self, elapsed_s: float, body: Proprioception, can_feel_arm: bool, may_rise: bool) -> bool:
        """Returns whether something presses on the body or a leg."""
        if body.is_fresh:
            tilt_b, allowed_b = body.up_b[:2], self.allowed_slope_b
            slope_b = tilt_b - tilt_b.clip(allowed_b.clip(max=0) - LEVEL_RAD, allowed_b.clip(0) + LEVEL_RAD)
            self._uphill_b[:2] = smoothed(self._uphill_b[:2], slope_b, elapsed_s, UPHILL_S)
        force_b = body.push_on_body_b(can_feel_arm)
        if may_rise and can_feel_arm:
            force_b = force_b + max(body.lift_on_body_n - UNSURE_LIFT_N, 0) * body.up_b
        force_n = np.linalg.norm(force_b)
        if not (body.is_fresh and force_n > LEANING_N and body.height_m > BELLY_DOWN_M):
            if force_n < LEANING_N / 2:
                self._away_b *= 1 - elapsed_s / UNLEANING_S
            self.at_limit_s = 0.0
            return False
        self._away_b += elapsed_s * min(LEAN_M_PER_N_S * (force_n - LEANING_N), FASTEST_LEAN_M_S) * force_b / force_n
        if (lean_m := np.linalg.norm(self._away_b)) > MAX_LEAN_M:
            self._away_b *= MAX_LEAN_M / lean_m
            self.at_limit_s += elapsed_s
        return True

    def relieve_feet(self, elapsed_s: float, body: Proprioception) -> None:
        """A foot that is pushed sideways goes with the force. Legs that drag one to its place may drive it into an edge."""
        on_feet_b = body.forces.on_feet_b
        level_b = on_feet_b - np.outer(body.foot_loads_n, body.up_b)
        level_n = np.sqrt(np.vecdot(level_b, level_b))[:, None]
        excess_n = level_n - np.maximum(RELIEVED_N, RELIEVED_SHARE * body.foot_loads_n[:, None])
        if body.is_fresh and excess_n.max() > 0:
            speeds_m_s = np.clip(LEAN_M_PER_N_S * excess_n, 0, FASTEST_LEAN_M_S)
            self._relief_b = (self._relief_b + elapsed_s * speeds_m_s * level_b / (level_n + 1e-9)).clip(-MAX_LEAN_M, MAX_LEAN_M)

    def applied(self, targets: Floats, body: Proprioception) -> Floats:
        self.offsets = np.zeros(JOINTS)
        if abs(lean_b := self._away_b + body.height_m * self._uphill_b - self._relief_b).max() > NO_LEAN_M:
            leaning = body.kinematics.with_feet_at(targets, body.kinematics.at(targets).feet - lean_b)
            self.offsets = leaning.clip(self.description.lower, self.description.upper) - targets
            self.offsets[ARM] = 0
        return targets + self.offsets
