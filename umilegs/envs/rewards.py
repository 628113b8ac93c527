"""The reward: tracking, scaled down by costs. Each term is a scalar for one robot."""

from dataclasses import dataclass

import torch
from torch import Tensor

from umilegs.configs.robot import LEGS, TICK_S
from umilegs.configs.settings import RewardSettings
from umilegs.envs.maths.algebra import X, beyond, heading_frame, length, pointing_heading
from umilegs.envs.physics.interface import RobotState
from umilegs.envs.robot import Robot
from umilegs.envs.tool_loads import ToolLoads

POSITION_SCALES_M = torch.tensor([0.15, 0.04, 0.012])
ANGLE_SCALES_RAD = torch.tensor([0.8, 0.15, 0.04])
COLLISION_MARGIN_M = 0.03
LOWEST_EASY_BASE_M = 0.27


@dataclass
class Moment:
    """The robot at the end of a tick."""

    robot: Robot
    state: RobotState
    previous: RobotState
    base_to_world: Tensor
    link_poses_b: Tensor
    foot_travel_w: Tensor
    commands: Tensor
    clearances_m: Tensor
    position_error_m: Tensor
    angle_error_rad: Tensor
    height_m: Tensor  # Of the base, above the ground under it
    tool_loads: ToolLoads


def tracking(now: Moment) -> Tensor:
    """Coarse scales show the way from afar and fine ones pay for precision, so no curriculum is needed."""
    position = ((now.tool_loads.obstacle.excused_m - now.position_error_m).clamp(max=0.0) / POSITION_SCALES_M).exp().sum() / len(
        POSITION_SCALES_M
    )
    angle = (-now.angle_error_rad / ANGLE_SCALES_RAD).exp().sum() / len(ANGLE_SCALES_RAD)
    return 0.9 * position * angle + 0.1


def heat(now: Moment) -> Tensor:
    return now.state.joint_torque.square().sum()


def command_rate(now: Moment) -> Tensor:
    return (now.commands[0] - now.commands[1])[LEGS].square().sum()


def near_collision(now: Moment) -> Tensor:
    return (1 - now.clearances_m / COLLISION_MARGIN_M).clamp(min=0).square().sum()


def near_joint_limit(now: Moment) -> Tensor:
    """Radians by which joints have entered the last twentieth of their range."""
    lower, upper = now.robot.lower, now.robot.upper
    return beyond(now.state.joint_pos - (lower + upper) / 2, 0.45 * (upper - lower)).abs().sum()


def foot_slip(now: Moment) -> Tensor:
    """Horizontal speed of the feet that stayed on the floor through the tick, summed."""
    planted = (now.state.foot_force_w[:, 2] > 1) & (now.previous.foot_force_w[:, 2] > 1)
    return (length(now.foot_travel_w[:, :2]) / TICK_S * planted.float()).sum()


def feet_under_hips(now: Moment) -> Tensor:
    """Squared horizontal distance of each foot from the top of its thigh, summed."""
    thigh_pos_b = now.link_poses_b[torch.tensor(now.robot.foot_links) - 2][:, :3, 3]
    return ((now.robot.foot_pos_b(now.link_poses_b) - thigh_pos_b) @ now.base_to_world[:2].T).square().sum()


def tilt(now: Moment) -> Tensor:
    """Squared sines of pitch and roll. Pitching extends the arm's reach, so it costs less."""
    return (now.base_to_world[2, :2].square() * torch.tensor([1.0, 3])).sum()


def crouch(now: Moment) -> Tensor:
    return (LOWEST_EASY_BASE_M - now.height_m).clamp(min=0).square()


def out_of_place(now: Moment) -> Tensor:
    """Metres by which the base is too near, too far or aslant for the arm to work with ease."""
    base_to_heading = heading_frame(now.base_to_world).T @ now.base_to_world
    tool_b = now.robot.tool_pose_b(now.link_poses_b)
    wrist_h = base_to_heading @ (tool_b[:3] @ now.robot.wrist_in_tool)
    reach_m = now.robot.wrist_reach_m(now.robot.loftiness(now.height_m + wrist_h[2]))
    offset = beyond(wrist_h[:2] - reach_m * X[:2], torch.tensor([0.1, 0.22]))
    return length(offset) + 0.3 * (0.75 - pointing_heading(base_to_heading @ tool_b[:3, :3])[0]).clamp(min=0)


def off_balance(now: Moment) -> Tensor:
    """Metres by which the robot is about to tip, which warns of a fall long before it."""
    heading_to_world = heading_frame(now.base_to_world)
    offset = now.robot.capture_offset(
        now.link_poses_b, heading_to_world.T @ now.base_to_world, now.state.base_vel_w @ heading_to_world
    )
    tool_height_m = now.height_m + now.base_to_world[2] @ now.robot.tool_pose_b(now.link_poses_b)[:3, 3]
    offset = offset + now.robot.tipping_m(now.tool_loads.force_w @ heading_to_world, tool_height_m)
    return length(beyond(offset, torch.tensor([0.12, 0.06])))


def pressing(now: Moment) -> Tensor:
    """The share by which the force on an obstacle is over the limit."""
    return (length(now.tool_loads.obstacle.force_w) / now.tool_loads.force_limit_n.clamp(min=1.0) - 1).clamp(0.0, 1.5)


def reward(now: Moment, weights: RewardSettings, guidance: Tensor) -> Tensor:
    """Always positive, so that ending an episode never pays."""
    cost = (
        weights.heat * heat(now)
        + weights.command_rate * command_rate(now)
        + weights.near_collision * near_collision(now)
        + weights.near_joint_limit * near_joint_limit(now)
        + weights.foot_slip * foot_slip(now)
        + weights.feet_under_hips * feet_under_hips(now)
        + weights.off_balance * off_balance(now)
        + weights.pressing * pressing(now)
        + guidance * (weights.tilt * tilt(now) + weights.crouch * crouch(now) + weights.out_of_place * out_of_place(now))
    )
    return tracking(now) * (-cost).exp()
