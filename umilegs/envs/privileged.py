"""What only a critic may see, scaled to about one."""

import torch
from torch import Tensor

from umilegs.envs.maths.algebra import heading_frame, length, quat_to_matrix
from umilegs.envs.robot import Robot
from umilegs.envs.terrain import sphere_gaps
from umilegs.envs.world import World

SCAN_M = torch.linspace(-0.4, 0.9, 14)  # Across the terrain's edges, from the base


def hidden_facts(robot: Robot, world: World) -> Tensor:
    task, state, physique = world.task, world.state, world.physique
    vectors_w = torch.stack([2 * state.base_vel_w, task.kicks.force_w / 100, task.tool_loads.force_w / 5])
    scalars = [
        physique.floor_friction,
        3 * (physique.link_mass[-1] - robot.mass[-1]),
        task.kicks.size_n / 200,
        task.tool_loads.lean_size_n / 8,
        task.sensors.is_phone,
        3 * task.sensors.located_age_s,
        1500 * task.sensors.timer_jitter_s,
        task.script.preview_s,
    ]
    return torch.cat(
        [(vectors_w @ quat_to_matrix(state.base_quat_w)).flatten(), torch.stack(scalars), 100 * task.motors.delay_s - 1.6]
    )


def rugged_facts(robot: Robot, world: World) -> Tensor:
    """The terrain around the base and each foot, what is in store for the tool, and how the robot was built."""
    state, physique, loads, terrain = world.state, world.physique, world.task.tool_loads, world.physique.terrain
    base_to_world = quat_to_matrix(state.base_quat_w)
    heading_to_world = heading_frame(base_to_world)
    heights_m = terrain.tread(state.base_pos_w @ terrain.across_w + SCAN_M)[0] + robot.standing_height_m - state.base_pos_w[2]
    feet_w = state.base_pos_w + robot.foot_pos_b(robot.link_poses_b(state.joint_pos)) @ base_to_world.T
    tread, riser = sphere_gaps(terrain, feet_w, robot.foot_radius)
    scalars = [
        6 * terrain.rises_m.abs().amax(0),
        3 * terrain.bends.abs().amax(0),
        15 * physique.bumps_w[2],
        loads.drag_n / 25,
        loads.load_n / 10,
        loads.obstacle.can_appear,
        (loads.obstacle.left_s > 0).float(),
        8 * loads.obstacle.excused_m,
        length(loads.obstacle.force_w) / loads.force_limit_n,
        (physique.torque_fade_s[0] > 0).float(),
        (physique.link_mass[0] - robot.mass[0]) / 2,
    ]
    return torch.cat([
        4 * heights_m,
        (terrain.across_w @ heading_to_world)[:2],
        10 * tread.distance_m,
        (-12 * riser.distance_m).exp(),
        (length(state.edge_force_w) / 30).tanh(),
        torch.stack(scalars),
    ])  # fmt: skip
