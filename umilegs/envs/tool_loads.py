"""What the world does to the tool: it leans on it, drags at it, loads it and stops it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from umilegs.configs.robot import TICK_S
from umilegs.configs.settings import TaskSettings
from umilegs.envs.maths.algebra import Z, blend, chance, length, uniform, unit, within
from umilegs.envs.maths.record import Record, shaped

GRAVITY_M_S2 = 9.81
EXAM_FORCE_LIMIT_N = 100.0  # An exam asks what the robot can do, not what it may
MAX_SIDE_FORCE_N = 16.0  # Across the fingers. The wrist's motors give out beyond it
MAX_TIPPING_NM = 30.0
CREEP_M_S = 0.04  # Drag is in proportion to speed below this
MAX_OVERREACH_M = 0.4  # An obstacle lets go of a tool whose target is this far away
CATCHING_UP_M_S = 0.3
OBSTACLE_DAMPING_S = 0.015  # Cancels the lag of a spring that is worked out once a tick


class Obstacle(Record):
    """A spring from where the tool met it. A wall only pushes, and can be slid along; a stuck handle holds every way."""

    can_appear: Tensor = shaped()
    left_s: Tensor = shaped()
    anchor_w: Tensor = shaped(3)
    normal_w: Tensor = shaped(3)
    is_handle: Tensor = shaped()
    stiffness_n_m: Tensor = shaped()
    friction: Tensor = shaped()
    force_w: Tensor = shaped(3)
    excused_m: Tensor = shaped()  # The part of the tool's error that is the obstacle's doing


class ToolLoads(Record):
    force_limit_n: Tensor = shaped()
    max_side_force_n: Tensor = shaped()
    lean_size_n: Tensor = shaped()
    lean_goal_w: Tensor = shaped(3)
    lean_w: Tensor = shaped(3)
    drag_n: Tensor = shaped()
    load_n: Tensor = shaped()
    is_loaded: Tensor = shaped()
    held_n: Tensor = shaped()
    is_set: Tensor = shaped()  # Drag and load are just as a user asked, whether or not the robot can bear them
    obstacle: Obstacle
    force_w: Tensor = shaped(3)


@dataclass
class Tool:
    pos_w: Tensor
    vel_w: Tensor
    axis_w: Tensor
    height_m: Tensor  # Above the ground under the robot
    target_pos_w: Tensor
    target_vel_w: Tensor


def new_tool_loads(settings: TaskSettings, roughness: Tensor, payload_kg: Tensor, is_slow: Tensor) -> ToolLoads:
    """Many episodes stay free, so that precision is practised too. Drawers and doors are mostly moved slowly."""
    is_blocked = chance(roughness * settings.blocked_share)
    share = roughness * (~is_blocked).float()
    lean_size_n = chance(0.2).float() * share * uniform((0, settings.tool_force_n))
    drag_n = chance(torch.where(is_slow, 0.35, 0.08)).float() * share * settings.drag_n * uniform((0.03, 1)).sqrt()
    load_n = chance(0.2).float() * share * GRAVITY_M_S2 * (uniform((0.2, 1)) * settings.load_kg - payload_kg).clamp(min=0.0)
    needed_n = 1.2 * (1.5 * lean_size_n + drag_n + load_n + GRAVITY_M_S2 * payload_kg)
    obstacle = Obstacle.zeros().replace(
        can_appear=is_blocked.float(),
        is_handle=chance(0.3).float(),
        stiffness_n_m=uniform((400, 2000)),
        friction=uniform((0.2, 1.2)),
    )
    return ToolLoads.zeros().replace(
        force_limit_n=needed_n + torch.where(is_blocked, 10 + 35 * torch.rand(()) ** 2, uniform((20, 65))),
        max_side_force_n=(MAX_SIDE_FORCE_N - GRAVITY_M_S2 * payload_kg).clamp(min=1.0),
        lean_size_n=lean_size_n,
        drag_n=drag_n,
        load_n=load_n,
        obstacle=obstacle,
    )


def obstruct(now: Obstacle, tool: Tool, is_playing: Tensor) -> Obstacle:
    """About once a second while the target moves at a working pace, something is just in the tool's way."""
    speed_m_s = length(tool.target_vel_w)
    is_free = (now.left_s <= 0) & (now.excused_m <= 0) & (now.can_appear > 0)
    appears = is_free & is_playing & (speed_m_s > 0.03) & (speed_m_s < 0.5) & chance(TICK_S)
    anchor_w = torch.where(appears, tool.pos_w, now.anchor_w)
    normal_w = torch.where(appears, unit(within(0.4, 3) - tool.target_vel_w / speed_m_s), now.normal_w)
    overreach_m = length(tool.target_pos_w - anchor_w)
    left_s = torch.where(appears, uniform((1.5, 5)), now.left_s - TICK_S) * (overreach_m < MAX_OVERREACH_M).float()

    stretch_w = anchor_w - tool.pos_w - OBSTACLE_DAMPING_S * tool.vel_w
    depth_m = stretch_w @ normal_w
    aside_w = stretch_w - depth_m * normal_w
    stuck_w = aside_w * (now.friction * depth_m.clamp(min=0.0) / length(aside_w)).clamp(max=1.0)
    is_handle = now.is_handle > 0
    spring_w = torch.where(is_handle, stretch_w, depth_m.clamp(min=0.0) * normal_w + stuck_w)
    is_in_the_way = (left_s > 0) & (is_handle | ((anchor_w - tool.target_pos_w) @ normal_w > 0))
    return now.replace(
        left_s=left_s,
        anchor_w=torch.where(is_handle, anchor_w, anchor_w - 0.5 * (aside_w - stuck_w)),
        normal_w=normal_w,
        force_w=(left_s > 0).float() * now.stiffness_n_m * spring_w,
        excused_m=torch.maximum(is_in_the_way.float() * overreach_m, now.excused_m - CATCHING_UP_M_S * TICK_S),
    )


def load_tool(now: ToolLoads, tool: Tool, is_playing: Tensor) -> ToolLoads:
    """The lean changes direction about every two seconds, and a load is kept for about six."""
    is_set = now.is_set > 0
    lean_goal_w = torch.where(chance(TICK_S / 2), within(now.lean_size_n, 3), now.lean_goal_w)
    lean_w = blend(now.lean_w, lean_goal_w, 0.05)
    is_loaded = is_playing & (is_set | chance(TICK_S / 1.5) | ((now.is_loaded > 0) & ~chance(TICK_S / 4)))
    held_n = blend(now.held_n, is_loaded.float() * now.load_n, 0.08)
    drag_w = -is_playing.float() * now.drag_n * tool.target_vel_w / length(tool.target_vel_w, least=CREEP_M_S)
    asked_w = lean_w + drag_w - held_n * Z

    along_w = (asked_w @ tool.axis_w) * tool.axis_w
    force_w = along_w + (asked_w - along_w) * (now.max_side_force_n / length(asked_w - along_w)).clamp(max=1.0)
    force_w = force_w * (MAX_TIPPING_NM / (length(force_w[:2]) * tool.height_m.clamp(min=0.1))).clamp(max=1.0)
    obstacle = obstruct(now.obstacle, tool, is_playing)
    return now.replace(
        lean_goal_w=lean_goal_w,
        lean_w=lean_w,
        is_loaded=is_loaded.float(),
        held_n=held_n,
        obstacle=obstacle,
        force_w=torch.where(is_set, asked_w, force_w) + obstacle.force_w,
    )
