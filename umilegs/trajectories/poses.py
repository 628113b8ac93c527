"""Poses as 4x4 matrices and as rows of position and wxyz quaternion. All take any leading shape."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from umilegs.trajectories.episode import Floats, rotation, wxyz


def as_matrix(pos: ArrayLike, turn: Rotation | Floats) -> Floats:
    axes = turn.as_matrix() if isinstance(turn, Rotation) else turn
    matrix = np.zeros((*axes.shape[:-2], 4, 4))
    matrix[..., :3, :3], matrix[..., :3, 3], matrix[..., 3, 3] = axes, pos, 1
    return matrix


def from_row(row: ArrayLike) -> Floats:
    row = np.array(row, float)
    return as_matrix(row[..., :3], rotation(row[..., 3:]))


def turn_of(matrix: Floats) -> Rotation:
    return Rotation.from_matrix(np.array(matrix[..., :3, :3], float), assume_valid=True)


def as_row(matrix: Floats) -> Floats:
    return np.concatenate([matrix[..., :3, 3], wxyz(turn_of(matrix))], -1)


def angle_between(quat: Floats, other: Floats) -> Floats:
    return np.asarray(2 * np.arccos(np.minimum(abs(np.vecdot(quat, other)), 1)))


def heading_of(base_pose: Floats) -> float:
    return float(np.arctan2(base_pose[1, 0], base_pose[0, 0]))


def pointing_heading(tool_poses: Floats) -> Floats:
    """The direction that the tool is held from, even if it points straight down."""
    ahead = tool_poses[..., :2, 2] + tool_poses[..., 2, 2, None] * tool_poses[..., :2, 1]
    return np.asarray(np.arctan2(ahead[..., 1], ahead[..., 0]))


def tool_heading_of(tool_quat_w: Floats) -> float:
    return float(pointing_heading(rotation(np.array(tool_quat_w)).as_matrix()))


def is_rigid(matrix: Floats) -> bool:
    axes = matrix[..., :3, :3]
    return bool(
        (abs(matrix) < 1e5).all()
        and abs(axes @ axes.swapaxes(-1, -2) - np.eye(3)).max() < 0.01
        and (np.linalg.det(axes) > 0).all()
    )
