"""Vectors, wxyz quaternions and small solves, over the last axes.

Products are contractions with constant tables: few nodes in an ONNX graph, and the textbook formula once traced.
"""

import torch
from torch import Tensor

X, Y, Z = torch.eye(3)
IDENTITY_QUAT = torch.tensor([1.0, 0, 0, 0])

_CROSS = torch.linalg.cross(torch.eye(3)[:, None], torch.eye(3)[None])
_QUAT_PRODUCT = torch.zeros(4, 4, 4)
_QUAT_PRODUCT[0] = _QUAT_PRODUCT[:, 0] = torch.eye(4)
_QUAT_PRODUCT[1:, 1:, 0] = -torch.eye(3)
_QUAT_PRODUCT[1:, 1:, 1:] = _CROSS
_FACING = torch.stack([torch.diag(X + Y), _CROSS[2].T]).flatten(1)
_CONJUGATE = torch.tensor([1.0, -1, -1, -1])
_QUAT_TO_MATRIX = torch.einsum("ajm,mbi,b->abij", _QUAT_PRODUCT, _QUAT_PRODUCT, _CONJUGATE)[..., 1:, 1:]


def _bilinear(a: Tensor, b: Tensor, table: Tensor) -> Tensor:
    linear = (a @ table.flatten(1)).unflatten(-1, (b.shape[-1], -1))
    return b @ linear if b.ndim == 1 or a.ndim == 1 else (b.unsqueeze(-2) @ linear).squeeze(-2)


def cross(a: Tensor, b: Tensor) -> Tensor:
    return _bilinear(a, b, _CROSS)


def skew(a: Tensor) -> Tensor:
    """The matrix that crosses `a` with a vector."""
    return (a @ _CROSS.mT.reshape(3, 9)).unflatten(-1, (3, 3))


def length(a: Tensor, keepdim: bool = False, least: float = 1e-7) -> Tensor:
    """Never zero, so that it is safe to divide by."""
    return torch.linalg.vector_norm(a, dim=-1, keepdim=keepdim).clamp(min=least)


def unit(a: Tensor) -> Tensor:
    return a / length(a, keepdim=True)


def capped(a: Tensor, longest: float) -> Tensor:
    return a * longest / length(a, keepdim=True, least=longest)


def beyond(a: Tensor, free: float | Tensor) -> Tensor:
    """The signed part of `a` outside ±`free`."""
    return a - a.clamp(-free, free)  # type: ignore[arg-type]


def blend(start: Tensor, end: Tensor, share: Tensor | float) -> Tensor:
    """As torch.lerp, which takes three times as many nodes in an ONNX graph."""
    return start + share * (end - start)


def quat_product(a: Tensor, b: Tensor) -> Tensor:
    return _bilinear(a, b, _QUAT_PRODUCT)


def quat_inverse(quat: Tensor) -> Tensor:
    return quat * _CONJUGATE


def quat_to_matrix(quat: Tensor) -> Tensor:
    return _bilinear(quat, quat, _QUAT_TO_MATRIX).unflatten(-1, (3, 3))


def quat_from_rotvec(rotvec: Tensor) -> Tensor:
    angle = length(rotvec, keepdim=True)
    return torch.cat([(angle / 2).cos(), rotvec * ((angle / 2).sin() / angle)], -1)


def quat_from_yaw(yaw: Tensor) -> Tensor:
    return (yaw / 2).cos() * IDENTITY_QUAT + (yaw / 2).sin() * torch.eye(4)[3]


def turned(quat: Tensor, rotvec_local: Tensor) -> Tensor:
    return quat_product(quat, quat_from_rotvec(rotvec_local))


def same_sign(quat: Tensor, reference: Tensor) -> Tensor:
    return torch.where((quat * reference).sum(-1, keepdim=True) < 0, -quat, quat)


def quat_blend(start: Tensor, end: Tensor, share: Tensor | float) -> Tensor:
    return unit(blend(start, same_sign(end, start), share))


def turn_between(start: Tensor, end: Tensor) -> Tensor:
    """The shortest turn from `start` to `end` about world axes: axis times 2 sin(angle / 2)."""
    return 2 * quat_product(same_sign(end, start), quat_inverse(start))[..., 1:]


def matrix_turn(start: Tensor, end: Tensor) -> Tensor:
    """The turn from one rotation matrix to another about their parent's axes: axis times sin(angle)."""
    return (end @ start.mT).flatten(-2) @ (-0.5 * _CROSS.reshape(9, 3))


def angle_between(a: Tensor, b: Tensor) -> Tensor:
    """Radians between two rotation matrices."""
    return torch.atan2(length(matrix_turn(a, b)), ((a * b).sum((-1, -2)) - 1) / 2)


def solve(rows: Tensor) -> Tensor:
    """x, from [A | b] with A positive definite. Gauss-Jordan elimination, unrolled because ONNX has no linear solve."""
    size = len(rows)
    eye = torch.eye(size)
    for j in range(size):
        column = rows[:, j : j + 1]
        rows = rows - (column - eye[:, j : j + 1]) / column[j : j + 1] * rows[j : j + 1]
    return rows[:, size:]


def uniform(bounds: tuple[float, float], *shape: int) -> Tensor:
    return bounds[0] + (bounds[1] - bounds[0]) * torch.rand(shape)


def within(most: float | Tensor, *shape: int) -> Tensor:
    return most * uniform((-1, 1), *shape)


def chance(probability: float | Tensor) -> Tensor:
    return torch.rand(()) < probability


def sample_history(ages: Tensor, values: Tensor, age: Tensor) -> Tensor:
    """Interpolate rows that are ordered newest first, holding the ends."""
    share = ((age - ages[:-1]) / (ages[1:] - ages[:-1])).clamp(0.0, 1.0)
    return values[0] + share @ (values[1:] - values[:-1])


def pointing_heading(tool_to_world: Tensor) -> Tensor:
    """The horizontal direction that a tool is held from, even when it points straight down. Shape (..., 2)."""
    return unit(tool_to_world[..., :2, 2] + tool_to_world[..., 2:, 2] * tool_to_world[..., :2, 1])


def facing(ahead: Tensor) -> Tensor:
    """The turn about z that takes x to a horizontal unit vector of shape (2,)."""
    return (ahead @ _FACING).unflatten(-1, (3, 3)) + torch.diag(Z)


def heading_frame(base_to_world: Tensor) -> Tensor:
    """The level frame that faces where the base does, as its axes in the world."""
    return facing(unit(base_to_world[:2, 0]))
