"""How UMI's policies see and give poses. All take any leading shape."""

from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.trajectories.episode import Floats
from umilegs.trajectories.poses import as_matrix, as_row, tool_heading_of

PoseForm = Literal["relative", "rel", "abs"]
"""In the present tool frame; as differences in world axes, which old checkpoints use; or as they are."""


def seen_from(present: Floats, poses: Floats, form: PoseForm = "relative") -> Floats:
    if form == "rel":
        return as_matrix(poses[..., :3, 3] - present[..., :3, 3], poses[..., :3, :3] @ present[..., :3, :3].swapaxes(-1, -2))
    return np.linalg.inv(present) @ poses if form == "relative" else poses


def in_world(present: Floats, poses: Floats, form: PoseForm = "relative") -> Floats:
    if form == "rel":
        return as_matrix(poses[..., :3, 3] + present[..., :3, 3], poses[..., :3, :3] @ present[..., :3, :3])
    return present @ poses if form == "relative" else poses


def in_umi_axes(poses_w: Floats, start_w: Floats) -> Floats:
    """Turned about z so that the one pose `start_w` is held along y, as people face UMI's tag. `rel` poses depend on that."""
    turn = Rotation.from_euler("z", np.pi / 2 - tool_heading_of(as_row(start_w)[3:]))
    return as_matrix(np.zeros(3), turn) @ poses_w


def six_numbers(poses: Floats) -> Floats:
    """A rotation as the first two rows of its matrix."""
    return poses[..., :2, :3].reshape(*poses.shape[:-2], 6)


def as_actions(poses: Floats, widths_m: Floats) -> Floats:
    return np.concatenate([poses[..., :3, 3], six_numbers(poses), widths_m[..., None]], -1)


def from_actions(actions: Floats) -> tuple[Floats, Floats]:
    """Poses and widths."""
    actions = np.asarray(actions, float)
    first = actions[..., 3:6] / np.linalg.norm(actions[..., 3:6], axis=-1, keepdims=True)
    second = actions[..., 6:9] - np.vecdot(first, actions[..., 6:9])[..., None] * first
    second = second / np.linalg.norm(second, axis=-1, keepdims=True)
    return as_matrix(actions[..., :3], np.stack([first, second, np.cross(first, second)], -2)), actions[..., 9]


def umi_pose_inputs(poses_w: Floats, widths_m: Floats, start_w: Floats, form: PoseForm = "relative") -> dict[str, Floats]:
    """From a history of poses, oldest first, and the pose at which the episode began."""
    seen = seen_from(poses_w[..., -1:, :, :], poses_w, form)
    return {
        "robot0_eef_pos": seen[..., :3, 3],
        "robot0_eef_rot_axis_angle": six_numbers(seen),
        "robot0_eef_rot_axis_angle_wrt_start": six_numbers(seen_from(start_w[..., None, :, :], poses_w)),
        "robot0_gripper_width": widths_m[..., None],
    }


def umi_picture_input(pictures: np.ndarray) -> Floats:
    """Channels first, from 0 to 1."""
    return np.moveaxis(pictures, -1, -3).astype(np.float32, order="C") / 255
