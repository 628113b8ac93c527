"""Keeps the arm off the rest of the robot, by changing its joint targets no more than that takes."""

import itertools
import math

import numpy as np

from umilegs.configs.robot import ARM, LEG_JOINTS
from umilegs.sim2real.runtime.kinematics import Kinematics, Posture, cross, placed
from umilegs.sim2real.runtime.mjcf import Collider
from umilegs.trajectories.episode import Floats

MARGIN_M, WATCHED_M = 0.02, 0.15
LOOK_AHEAD_S = 0.06  # The motors' delay and their lag
LINKS_APART = 3  # Nearer neighbours in the arm are kept apart by the joints' ranges
SPHERE_SPACING_M = 0.04
MAX_PAIRS = 4
MAX_CHANGE_RAD = 0.4
MIN_LEVER_M = 0.06  # A joint that parts them by less for each radian would fling the tool for next to nothing


def spheres_of(collider: Collider) -> list[tuple[Floats, float]]:
    """Centres in the link's frame and radii, which together cover it."""
    counts = [max(math.ceil(2 * half_m / SPHERE_SPACING_M), 1) for half_m in collider.half_size_m]
    if collider.radius_m:
        centres = np.linspace(-collider.half_size_m, collider.half_size_m, counts[2] + 1)
        return [(placed(collider.pose, centre), collider.radius_m) for centre in centres]
    cell_m = collider.half_size_m / counts
    cells = [cell_m * (2 * np.array(place) + 1) - collider.half_size_m for place in itertools.product(*map(range, counts))]
    return [(placed(collider.pose, centre), float(np.linalg.norm(cell_m))) for centre in cells]


class Clearance:
    """Spheres on the arm against every other collider."""

    def __init__(self, kinematics: Kinematics) -> None:
        colliders = [(number, collider) for number, link in enumerate(kinematics.links) for collider in link.colliders]
        spheres = [(link, each.name, *sphere) for link, each in colliders if link > LEG_JOINTS for sphere in spheres_of(each)]
        self._sphere_links, self._sphere_names, self._centres, self._radii_m = map(np.array, zip(*spheres, strict=True))
        self._links = np.array([link for link, _ in colliders])
        self._colliders = [collider for _, collider in colliders]
        self._poses = np.array([collider.pose for collider in self._colliders])
        self._half_sizes_m = np.array([collider.half_size_m for collider in self._colliders])[:, :, None]
        is_pair = (self._links[:, None] <= LEG_JOINTS) | (self._links[:, None] <= self._sphere_links - LINKS_APART)
        radii_m = np.array([collider.radius_m for collider in self._colliders])[:, None] + self._radii_m
        self._thickness_m = np.where(is_pair, radii_m, -np.inf)
        self._moves = kinematics.moves[ARM]

    def _centres_b(self, posture: Posture) -> Floats:
        return placed(posture.link_poses[self._sphere_links], self._centres)

    def lowest_m(self, posture: Posture, up_b: Floats) -> float:
        """The height of the arm's lowest point over the base."""
        return float((self._centres_b(posture) @ up_b - self._radii_m).min())

    def gaps(self, posture: Posture) -> tuple[Floats, Floats, list[str]]:
        """For the nearest pairs: the gap, how each of the arm's joints changes it, and the two names."""
        centres_b, poses = self._centres_b(posture), posture.link_poses[self._links] @ self._poses
        local = poses[:, :3, :3].mT @ (centres_b.T.copy() - poses[:, :3, 3:])  # Shape (colliders, 3, spheres)
        outside = local - np.minimum(np.maximum(local, -self._half_sizes_m), self._half_sizes_m)
        distances_m = np.sqrt((outside * outside).sum(1)) + 1e-9
        gaps_m = distances_m - self._thickness_m
        nearest = gaps_m.min(1).argsort()[:MAX_PAIRS]
        pairs = nearest, (spheres := gaps_m[nearest].argmin(1))
        away_b = np.matvec(poses[nearest, :3, :3], outside[nearest, :, spheres] / distances_m[pairs][:, None])
        sweeps = cross(posture.axes[ARM], centres_b[spheres, None] - posture.pivots[ARM])
        parts_them = (self._moves[:, self._sphere_links[spheres]] - self._moves[:, self._links[nearest]]).T
        names = [f"the {self._sphere_names[s]} would hit the {self._colliders[c].name}" for c, s in zip(*pairs, strict=True)]
        return gaps_m[pairs], np.matvec(sweeps, away_b) * parts_them, names

    def correction(self, posture: Posture, to_go_rad: Floats, arm_vel: Floats, compliance: Floats) -> tuple[Floats, float, str]:
        """The change to the arm's targets, the metres that it gives up, and why.

        Each row of `to_go_rad` is one guess at how much further the targets would take the arm. The worst counts.
        """
        change, given_up_m, why = np.zeros(len(compliance)), 0.0, ""
        min_give = MIN_LEVER_M**2 * compliance.min(where=compliance > 0, initial=1)
        for gap_m, slope, name in zip(*self.gaps(posture), strict=True):
            closing_m = min(LOOK_AHEAD_S * slope @ arm_vel, 0)
            short_m = MARGIN_M - gap_m - closing_m - ((to_go_rad + change) @ slope).min()
            if gap_m < WATCHED_M and short_m > 0:
                give = slope * compliance  # As a push at that point would bend the arm
                change += give * short_m / max(slope @ give, min_give)
                given_up_m, why = max((given_up_m, why), (short_m, name))
        return change.clip(-MAX_CHANGE_RAD, MAX_CHANGE_RAD), given_up_m, why
