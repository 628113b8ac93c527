"""Gently uneven ground: rolling bumps that stick out of the level floor, and repeat every TILE_M."""

import math

import torch
from torch import Tensor

from umilegs.envs.maths.algebra import Z, chance, uniform, unit, within

TILE_M, CELL_M = 3.0, 0.05
DEPTH_M = 0.08  # From the pattern's highest point to its lowest
BUMP_HEIGHT_M = (0.04, 0.07)
WAVES_RAD_M = 2 * math.pi / TILE_M * torch.tensor([[3.0, 0, 0], [-1, 2, 0], [2, 3, 0]])  # 0.83 to 1.34 m long


def random_bumps_w(share: Tensor) -> Tensor:
    return torch.cat([within(TILE_M / 2, 2), chance(share).float() * uniform(BUMP_HEIGHT_M, 1)])


def pattern(points: Tensor) -> tuple[Tensor, Tensor]:
    """Heights, from zero to DEPTH_M at the origin, and their gradients."""
    phases, amplitude_m = points @ WAVES_RAD_M.T, DEPTH_M / 2 / len(WAVES_RAD_M)
    return DEPTH_M / 2 + amplitude_m * phases.cos().sum(-1), -amplitude_m * phases.sin() @ WAVES_RAD_M


def ground_under(bumps_w: Tensor, points_w: Tensor) -> tuple[Tensor, Tensor]:
    """Heights (points,) and upward normals (points, 3)."""
    heights_m, gradients = pattern(points_w - bumps_w)
    heights_m = heights_m + bumps_w[2] - DEPTH_M
    return heights_m.clamp(min=0), unit(Z - torch.where(heights_m[:, None] > 0, gradients, 0.0))


def tile_points() -> Tensor:
    """The pattern out to TILE_M each way, for engines that need a mesh. Shape (y, x, 3)."""
    steps_m = torch.linspace(-TILE_M, TILE_M, round(2 * TILE_M / CELL_M) + 1)
    level = torch.stack(torch.meshgrid(steps_m, steps_m, torch.zeros(1), indexing="xy"), -1).squeeze(2)
    return level + pattern(level)[0][..., None] * Z


def tile_pos_w(bumps_w: Tensor, base_pos_w: Tensor) -> Tensor:
    """Where that mesh belongs, so that a robot is near its middle."""
    return bumps_w + ((base_pos_w - bumps_w) / TILE_M).round() * TILE_M * (1 - Z) - DEPTH_M * Z
