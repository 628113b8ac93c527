"""An iPhone's camera poses, as a tool's."""

import numpy as np
from scipy.spatial.transform import Rotation

Y_UP_TO_WORLD = Rotation.from_matrix([[0, 0, -1], [-1, 0, 0], [0, 1, 0]])  # -z, the first heading, becomes x
OPTICAL_IN_CAMERA = Rotation.from_matrix(np.diag([1, -1, -1]))  # ARKit's camera looks along -z, with y up
LOWEST_M = 0.1
NOTES = [
    f"A phone does not know where the surface is, so z = 0 is put {LOWEST_M} m below the lowest point.",
    "The phone's camera is taken as the tool. Pass --tool-offset to move it to the fingertips.",
]


def above_surface(pos_w: np.ndarray) -> np.ndarray:
    return pos_w + np.array([0, 0, LOWEST_M - np.nanmin(pos_w[:, 2])])


def upright(optical_to_world: Rotation) -> Rotation:
    """Rolled by the quarter turn that puts the picture's y down, since a phone may be held any way round."""
    right_up, below_up = optical_to_world.as_matrix()[:, 2, :2].mean(0)
    return optical_to_world * Rotation.from_euler("z", np.pi / 2 * round(np.arctan2(right_up, -below_up) / (np.pi / 2)))
