"""Poses as 4x4 matrices and as rows of position and wxyz quaternion. All take any leading shape."""

import math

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


def one_to_axes(w: float, x: float, y: float, z: float) -> Floats:
    """The control loop makes several a tick, and for so few numbers plain Python is quicker than NumPy."""
    if not (squared := w * w + x * x + y * y + z * z):
        raise ValueError("a quaternion is zero")
    scale = 2 / squared
    return np.array([
        [1 - scale * (y * y + z * z), scale * (x * y - w * z), scale * (x * z + w * y)],
        [scale * (x * y + w * z), 1 - scale * (x * x + z * z), scale * (y * z - w * x)],
        [scale * (x * z - w * y), scale * (y * z + w * x), 1 - scale * (x * x + y * y)],
    ])  # fmt: skip


def to_axes(quat_wxyz: ArrayLike) -> Floats:
    """Rotation matrices. SciPy takes several times as long over a few."""
    if (quat := np.asarray(quat_wxyz, float)).ndim == 1:
        return one_to_axes(*quat.tolist())
    if not (squared := np.vecdot(quat, quat)).all():
        raise ValueError("a quaternion is zero")
    products = (quat[..., :, None] * quat[..., None, :]).reshape(*quat.shape[:-1], 16)
    return np.asarray((products @ AXES_OF_PRODUCTS / squared[..., None]).reshape(*quat.shape[:-1], 3, 3))


def from_row(row: ArrayLike) -> Floats:
    row = np.asarray(row, float)
    return as_matrix(row[..., :3], to_axes(row[..., 3:]))


def turn_of(matrix: Floats) -> Rotation:
    return Rotation.from_matrix(np.array(matrix[..., :3, :3], float), assume_valid=True)


def one_as_row(matrix: Floats) -> Floats:
    (xx, xy, xz, x), (yx, yy, yz, y), (zx, zy, zz, z) = matrix[:3].tolist()
    products = (
        (1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
        (zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
        (xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
        (yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
    )
    longest = products[max(range(4), key=lambda part: products[part][part])]
    length = math.hypot(*longest)
    return np.array([x, y, z, *(part / length for part in longest)])


def as_row(matrix: Floats) -> Floats:
    if not (shape := matrix.shape[:-2]):
        return one_as_row(matrix)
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
