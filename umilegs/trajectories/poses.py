"""Poses as 4x4 matrices and as rows of position and wxyz quaternion. All take any leading shape."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from umilegs.trajectories.episode import Floats, rotation, wxyz

MAX_AXES_ERROR = 0.05  # Of a rotation matrix that was written with few decimals


def product_table() -> Floats:
    """A rotation matrix is linear in the 16 products of its quaternion's parts. The transpose maps it back to 4 q q^T - I."""
    units = np.eye(4)

    def scaled_axes(quat: Floats) -> Floats:
        return np.asarray((quat @ quat * rotation(quat).as_matrix()).round().ravel())

    own = [scaled_axes(unit) for unit in units]
    return np.array([(scaled_axes(units[a] + units[b]) - own[a] - own[b]) / 2 for a in range(4) for b in range(4)])


AXES_OF_PRODUCTS = product_table()


def as_matrix(pos: ArrayLike, turn: Rotation | Floats) -> Floats:
    axes = turn.as_matrix() if isinstance(turn, Rotation) else turn
    matrix = np.zeros((*axes.shape[:-2], 4, 4))
    matrix[..., :3, :3], matrix[..., :3, 3], matrix[..., 3, 3] = axes, pos, 1
    return matrix


def to_axes(quat_wxyz: ArrayLike) -> Floats:
    """Rotation matrices. SciPy takes five times as long over a single one, and the control loop makes several a tick."""
    quat = np.asarray(quat_wxyz, float)
    if not (squared := np.vecdot(quat, quat)).all():
        raise ValueError("a quaternion is zero")
    products = (quat[..., :, None] * quat[..., None, :]).reshape(*quat.shape[:-1], 16)
    return np.asarray((products @ AXES_OF_PRODUCTS / squared[..., None]).reshape(*quat.shape[:-1], 3, 3))


def from_row(row: ArrayLike) -> Floats:
    row = np.asarray(row, float)
    return as_matrix(row[..., :3], to_axes(row[..., 3:]))


def turn_of(matrix: Floats) -> Rotation:
    return Rotation.from_matrix(np.array(matrix[..., :3, :3], float), assume_valid=True)


def as_row(matrix: Floats) -> Floats:
    shape = matrix.shape[:-2]
    products = np.eye(4) + (matrix[..., :3, :3].reshape(*shape, 9) @ AXES_OF_PRODUCTS.T).reshape(*shape, 4, 4)
    quat = np.vecmat(np.eye(4)[products.diagonal(0, -2, -1).argmax(-1)], products)  # Each row is a multiple; this is the longest
    return np.concatenate([matrix[..., :3, 3], quat / np.sqrt(np.vecdot(quat, quat))[..., None]], -1)


def quaternions_of_axes(axes: Floats) -> Floats:
    """wxyz quaternions of stored matrices, and NaN for each that is no rotation."""
    axes = np.where(abs(axes) < 2, axes, 0)
    is_rotation = (abs(axes @ axes.mT - np.eye(3)).max((1, 2), initial=0) < MAX_AXES_ERROR) & (np.linalg.det(axes) > 0)
    quat = np.full((len(axes), 4), np.nan)
    quat[is_rotation] = wxyz(Rotation.from_matrix(axes[is_rotation]))
    return quat


def angle_between(quat: Floats, other: Floats) -> Floats:
    return np.asarray(2 * np.arccos(np.minimum(abs(np.vecdot(quat, other)), 1)))


def heading_of(base_pose: Floats) -> float:
    return float(np.arctan2(base_pose[1, 0], base_pose[0, 0]))


def pointing_heading(tool_poses: Floats) -> Floats:
    """The direction that the tool is held from, even if it points straight down."""
    ahead = tool_poses[..., :2, 2] + tool_poses[..., 2, 2, None] * tool_poses[..., :2, 1]
    return np.asarray(np.arctan2(ahead[..., 1], ahead[..., 0]))


def tool_heading_of(tool_quat_w: Floats) -> float:
    return float(pointing_heading(to_axes(tool_quat_w)))


def is_rigid(matrix: Floats) -> bool:
    axes = matrix[..., :3, :3]
    return bool(
        (abs(matrix) < 1e5).all()
        and abs(axes @ axes.swapaxes(-1, -2) - np.eye(3)).max() < 0.01
        and (np.linalg.det(axes) > 0).all()
    )
