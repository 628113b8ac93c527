"""Where the tool should be: a glide from where it starts into a stretch of motion, and the preview given of that."""

import torch
from torch import Tensor

from umilegs.configs.robot import TICK_S
from umilegs.configs.settings import TaskSettings
from umilegs.envs.maths.algebra import (
    X,
    Y,
    Z,
    blend,
    chance,
    cross,
    length,
    pointing_heading,
    quat_blend,
    quat_to_matrix,
    uniform,
    unit,
    within,
)
from umilegs.envs.maths.kernel import Table, look_up
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.sensors import PREVIEW_S
from umilegs.envs.terrain import Terrain, random_terrain
from umilegs.trajectories.episode import minimum_jerk

SHORTEST_PREVIEW_S, CARRYING_HEIGHT_M = 0.15, 0.5
MIN_WALK_M, MAX_CROSSING_M_S = 0.9, 1.4
REVISION_M_S = 0.08  # How fast a remote policy's plan strays from what it will really ask for


class Carriage(Record):
    """How a motion that was made on a level floor is carried over terrain."""

    follows: Tensor = shaped()  # Zero leaves the motion as it is
    behind_m: Tensor = shaped()  # The tool rises and falls with the ground this far behind it
    window_m: Tensor = shaped()
    squeeze: Tensor = shaped()  # Draws heights toward CARRYING_HEIGHT_M, since a low tool would run into a step

    def over(self, terrain: Terrain, pos_w: Tensor, quat_w: Tensor) -> Tensor:
        """Positions (times, 3)."""
        behind_m = self.behind_m * (pointing_heading(quat_to_matrix(unit(quat_w))) @ terrain.across_w[:2])
        ground_m = terrain.smoothed_height_m(pos_w @ terrain.across_w - behind_m, self.window_m.clamp(min=0.1))
        return pos_w + (self.follows * ground_m + self.squeeze * (CARRYING_HEIGHT_M - pos_w[:, 2]))[:, None] * Z


def terrain_ahead(
    settings: TaskSettings, roughness: Tensor, base_w: Tensor, facing_w: Tensor, travel_w: Tensor, speed_m_s: Tensor
) -> tuple[Terrain, Carriage]:
    """Terrain in the way of a walk, or none. It is gentler where the walk is quick, backward or sideways."""
    going_w = unit(travel_w * (X + Y))
    aslant_rad = within(1.3) * torch.rand(()) ** 2
    across_w = going_w * aslant_rad.cos() + cross(Z, going_w) * aslant_rad.sin()
    for_speed = ((MAX_CROSSING_M_S - speed_m_s) / 0.7).clamp(0.25, 1.0)
    difficulty = roughness * for_speed * blend(torch.tensor(0.65), torch.ones(()), (1.3 * (across_w @ facing_w)).clamp(0.0, 1.0))
    terrain = random_terrain(settings, base_w + across_w * uniform((0.55, 1.3)), across_w, difficulty)
    steepness = 4 * terrain.rises_m.abs().amax(0) + 1.5 * terrain.bends.abs().amax(0)
    carriage = Carriage(torch.ones(()), uniform((0.2, 0.65)), uniform((0.5, 1.1)), steepness.clamp(max=0.6) + uniform((0, 0.25)))
    is_there = (length(travel_w[:2]) > MIN_WALK_M) & chance(settings.terrain_share)
    return terrain.where(is_there, Terrain.zeros()), carriage.where(is_there, Carriage.zeros())


class Script(Record):
    clock_s: Tensor = shaped()
    end_s: Tensor = shaped()
    first_row: Tensor = shaped()
    last_row: Tensor = shaped()
    glide_s: Tensor = shaped()
    wait_s: Tensor = shaped()  # Before the motion plays
    start_pos_w: Tensor = shaped(3)
    start_quat_w: Tensor = shaped(4)
    preview_s: Tensor = shaped()
    revision_w: Tensor = shaped(3)
    stance: Tensor = shaped(3)
    ease_s: Tensor = shaped()  # A motion that is joined at speed takes about this long to get up to it
    carriage: Carriage

    def ticks_played(self, at_s: Tensor) -> Tensor:
        since_s = (at_s - self.wait_s).clamp(min=0)
        played_s = since_s - self.ease_s * (since_s / (self.ease_s + 1e-6)).clamp(max=10.0).tanh()
        return (played_s / TICK_S).clamp(min=0).minimum(self.last_row - self.first_row - 1)


def random_preview_s(short_share: Tensor) -> Tensor:
    return torch.where(chance(short_share), SHORTEST_PREVIEW_S + 0.6 * torch.rand(()) ** 3, PREVIEW_S[-1] + TICK_S)


def targets_at(table: Tensor | Table, script: Script, terrain: Terrain | None, at_s: Tensor) -> tuple[Tensor, Tensor]:
    """Positions (times, 3) and quaternions (times, 4)."""
    ticks = script.ticks_played(at_s)
    row = script.first_row + ticks.floor()
    pose = blend(look_up(table, row), look_up(table, row + 1), (ticks - ticks.floor())[:, None])
    glided = minimum_jerk((at_s / script.glide_s).clamp(0.0, 1.0))[:, None]
    pos_w = pose[:, :3] if terrain is None else script.carriage.over(terrain, pose[:, :3], pose[:, 3:7])
    return blend(script.start_pos_w, pos_w, glided), quat_blend(script.start_quat_w, pose[:, 3:7], glided)


def preview(
    table: Tensor | Table, script: Script, terrain: Terrain | None, times_s: Tensor, clock_error_s: Tensor
) -> tuple[Script, Tensor, Tensor]:
    """What the controller is told. A short preview holds its last pose, and its far end changes with each new plan."""
    replanned = (script.preview_s < PREVIEW_S[-1]) & chance(0.07)
    script = script.replace(revision_w=torch.where(replanned, within(REVISION_M_S, 3), script.revision_w))
    ahead_s = torch.minimum(times_s, script.preview_s)
    pos_w, quat_w = targets_at(table, script, terrain, script.clock_s + clock_error_s + ahead_s)
    return script, pos_w + (ahead_s - SHORTEST_PREVIEW_S).clamp(min=0)[:, None] * script.revision_w, quat_w
