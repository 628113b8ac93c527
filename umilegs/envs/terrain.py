"""Stairs, kerbs, thresholds and ramps: a profile of straight treads, drawn out sideways without end.

A place on the profile is `along_m`, a point's distance in the direction `across_w` from the world's origin.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from umilegs.configs.settings import TaskSettings
from umilegs.envs.maths.algebra import Z, blend, chance, length, uniform, unit
from umilegs.envs.maths.record import Record, shaped

EDGES = 6
MIN_RISE_M = 1e-3  # A lower edge is only a bend
FAR_M = 10.0
MAX_SINKING_M = 0.03  # A limb that is deeper in a step than this is taken to be passing beside it


class Terrain(Record):
    """All zeros is the level floor."""

    across_w: Tensor = shaped(3)  # Level, of unit length, and square to the edges
    first_height_m: Tensor = shaped()
    edges_m: Tensor = shaped(EDGES)  # In order
    rises_m: Tensor = shaped(EDGES)  # The change in height at each
    bends: Tensor = shaped(EDGES)  # The change in gradient at each

    def tread(self, along_m: Tensor) -> tuple[Tensor, Tensor]:
        """Heights and gradients."""
        past_m = along_m[..., None] - self.edges_m
        is_past = (past_m > 0).float()
        return self.first_height_m + (is_past * (self.rises_m + self.bends * past_m)).sum(-1), (is_past * self.bends).sum(-1)

    def smoothed_height_m(self, along_m: Tensor, window_m: Tensor) -> Tensor:
        """The mean height within a window about each place."""
        past_m = along_m[..., None] - self.edges_m
        share = (past_m / window_m + 0.5).clamp(0.0, 1.0)
        mean_past_m = share * share * (window_m / 2) + (past_m - window_m / 2).clamp(min=0.0)
        return self.first_height_m + (share * self.rises_m + mean_past_m * self.bends).sum(-1)

    def tops_m(self) -> Tensor:
        """The height of each edge's upper corner."""
        return self.tread(self.edges_m)[0] + self.rises_m.clamp(min=0.0)

    def in_profile(self, points_w: Tensor) -> Tensor:
        return torch.stack([points_w @ self.across_w, points_w[..., 2]], -1)

    def in_world(self, directions: Tensor) -> Tensor:
        return directions[..., :1] * self.across_w + directions[..., 1:] * Z


@dataclass
class Gap:
    """From the terrain to a sphere's or a capsule's surface. Negative is a contact."""

    distance_m: Tensor  # (n,)
    normal_w: Tensor  # (n, 3), out of the terrain
    centre_w: Tensor  # (n, 3), the nearest point of the axis

    def or_nearer(self, other: Gap) -> Gap:
        is_other = other.distance_m < self.distance_m
        return Gap(
            torch.where(is_other, other.distance_m, self.distance_m),
            torch.where(is_other[:, None], other.normal_w, self.normal_w),
            torch.where(is_other[:, None], other.centre_w, self.centre_w),
        )


def _least(costs: Tensor, values: Tensor) -> Tensor:
    """For each row of (n, edges) costs, the (n, edges, k) values where it is least."""
    cost, chosen = costs[:, 0], values[:, 0]
    for edge in range(1, EDGES):
        chosen = torch.where((costs[:, edge] < cost)[:, None], values[:, edge], chosen)
        cost = torch.minimum(costs[:, edge], cost)
    return chosen


def sphere_gaps(terrain: Terrain, centres_w: Tensor, radius_m: Tensor) -> tuple[Gap, Gap]:
    """To the tread below each sphere, and to the nearest riser or its top corner. A foot can touch both at once."""
    along_m, height_m = terrain.in_profile(centres_w).unbind(-1)
    is_bend = (terrain.rises_m.abs() < MIN_RISE_M).float()
    risers = torch.stack([terrain.edges_m, terrain.tops_m(), torch.where(terrain.rises_m > 0, -1.0, 1.0), is_bend], -1)
    costs = (along_m[:, None] - terrain.edges_m).abs() + FAR_M * is_bend
    edge_m, top_m, outward, no_riser = _least(costs, risers.expand(len(centres_w), EDGES, 4)).unbind(-1)
    out_m, above_m = outward * (along_m - edge_m), height_m - top_m

    # A centre that has sunk in through the riser is pushed back out that way, not up onto the tread.
    is_on_top = (out_m <= 0) & (above_m > out_m) | (no_riser > 0)
    tread_m, gradient = terrain.tread(torch.where(is_on_top, along_m, edge_m + outward * out_m.clamp(min=1e-3)))
    up = unit(torch.stack([-gradient, torch.ones(len(centres_w))], -1))
    tread = Gap((height_m - tread_m) * up[:, 1] - radius_m, terrain.in_world(up), centres_w)

    away = torch.stack([outward * out_m.clamp(min=1e-5), above_m.clamp(min=0.0)], -1)
    riser_m = torch.where(is_on_top, FAR_M, length(away) + out_m.clamp(max=0.0) - radius_m)
    return tread, Gap(riser_m, terrain.in_world(unit(away)), centres_w)


def capsule_gap(terrain: Terrain, starts_w: Tensor, ends_w: Tensor, radius_m: Tensor) -> Gap:
    """To the nearest top corner. The capsule's round ends are for `sphere_gaps`."""
    corners = torch.stack([terrain.edges_m, terrain.tops_m()], -1)
    starts, spans = terrain.in_profile(starts_w)[:, None], terrain.in_profile(ends_w - starts_w)[:, None]
    shares = (((corners - starts) * spans).sum(-1) / (spans.square().sum(-1) + 1e-8)).clamp(0.0, 1.0)
    away = starts + shares[..., None] * spans - corners
    distances_m = length(away) + FAR_M * (terrain.rises_m.abs() < MIN_RISE_M).float()
    is_inside = (away[..., 0] * terrain.rises_m > 0) & (away[..., 1] < 0) & (distances_m < MAX_SINKING_M)
    sign = torch.where(is_inside, -1.0, 1.0)[..., None]
    nearest = _least(distances_m, torch.cat([sign * distances_m[..., None], sign * away, shares[..., None]], -1))
    return Gap(nearest[:, 0] - radius_m, terrain.in_world(unit(nearest[:, 1:3])), blend(starts_w, ends_w, nearest[:, 3:]))


def laid_out(first_edge_w: Tensor, across_w: Tensor, runs_m: Tensor, rises_m: Tensor, bends: Tensor) -> Terrain:
    """`runs_m` are the treads between the edges. The lowest tread is the floor."""
    edges_m = first_edge_w @ across_w + (torch.ones(EDGES, EDGES - 1).tril(-1) * runs_m).sum(-1)
    terrain = Terrain(across_w, torch.zeros(()), edges_m, rises_m, bends)
    return terrain.replace(first_height_m=-(terrain.tread(edges_m)[0] + rises_m).amin(0).clamp(max=0.0))


def random_terrain(settings: TaskSettings, first_edge_w: Tensor, across_w: Tensor, difficulty: Tensor) -> Terrain:
    """A flight of stairs, three platforms or thresholds, or three ramps. Each goes up or down."""
    up_and_down = torch.tensor([1.0, -1])

    def sizes(most: float, *shape: int) -> Tensor:
        """Large ones are likelier, since they take more practice."""
        return difficulty * most * uniform((0.02, 1), *shape).sqrt() * torch.where(torch.rand(shape) < 0.65, 1.0, -1.0)

    def in_pairs(lengths_m: Tensor) -> Tensor:
        return torch.stack([lengths_m, uniform((0.45, 1.2), EDGES // 2)], 1).flatten()[:-1]

    stairs = torch.arange(EDGES).float() < uniform((1.5, EDGES + 1.5))
    flight = (uniform((0.25, 0.4)).expand(EDGES - 1), sizes(settings.step_m) * stairs.float(), torch.zeros(EDGES))
    heights_m = sizes(0.9 * settings.step_m, EDGES // 2)
    is_threshold = (torch.rand(EDGES // 2) < 0.35) & (heights_m > 0)
    lengths_m = torch.where(is_threshold, uniform((0.05, 0.3), EDGES // 2), uniform((0.45, 1.5), EDGES // 2))
    platforms = (in_pairs(lengths_m), (heights_m[:, None] * up_and_down).flatten(), torch.zeros(EDGES))
    gradients = sizes(math.tan(math.radians(settings.slope_deg)), EDGES // 2)
    ramps = (in_pairs(uniform((0.7, 2), EDGES // 2)), torch.zeros(EDGES), (gradients[:, None] * up_and_down).flatten())
    is_flight, is_ramps = chance(0.42), chance(0.3)
    profile = (
        torch.where(is_flight, of_flight, torch.where(is_ramps, of_ramps, of_platforms))
        for of_flight, of_ramps, of_platforms in zip(flight, ramps, platforms, strict=True)
    )
    return laid_out(first_edge_w, across_w, *profile)


def tread_boxes(terrain: Terrain, near_w: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Centres, quaternions and half sizes of a box for each tread, for other engines. They reach FAR_M from `near_w`."""
    along_w = torch.where(length(terrain.across_w) > 0.5, terrain.across_w, torch.eye(3)[0])
    near_m = near_w @ along_w
    ends_m = torch.cat([(terrain.edges_m[:1] - FAR_M), terrain.edges_m, terrain.edges_m[-1:] + FAR_M])
    middles_m = (ends_m[1:] + ends_m[:-1]) / 2
    heights_m, gradients = terrain.tread(middles_m)
    pitch, yaw = -gradients.atan(), torch.atan2(along_w[1], along_w[0])
    half_depth_m = 0.3
    is_floor = (heights_m < MIN_RISE_M) & (gradients.abs() < 1e-4)  # Left to the floor, or a foot would stand on both
    tops_w = near_w * (1 - Z) + (middles_m - near_m)[:, None] * along_w + torch.where(is_floor, -FAR_M, heights_m)[:, None] * Z
    centres_w = tops_w - half_depth_m * (pitch.sin()[:, None] * along_w + pitch.cos()[:, None] * Z)
    (cos_p, sin_p), (cos_y, sin_y) = (((angle / 2).cos(), (angle / 2).sin()) for angle in (pitch, yaw))
    quats = torch.stack([cos_y * cos_p, -sin_y * sin_p, cos_y * sin_p, sin_y * cos_p], -1)
    half_lengths_m = (ends_m.diff() / 2 / pitch.cos()).clamp(min=1e-3)
    return centres_w, quats, half_lengths_m[:, None] * torch.eye(3)[0] + torch.tensor([0, FAR_M, half_depth_m])
