"""UMI on Legs' reward and curriculum, as a baseline. Figures are from the training config in its repository."""

import torch
from torch import Tensor

from umilegs.configs.robot import ARM, TICK_S
from umilegs.envs import rewards
from umilegs.envs.maths.algebra import length

# The reward narrows to each sigma once the mean error is under its threshold.
POSITION_CURRICULUM = torch.tensor([(100, 2), (1, 1), (0.8, 0.5), (0.5, 0.1), (0.4, 0.05), (0.2, 0.01), (0.1, 0.005)])
ANGLE_CURRICULUM = torch.tensor([(100, 8), (1, 4), (0.8, 2), (0.6, 1), (0.2, 0.5)])


def sigma(curriculum: Tensor, mean_error: Tensor) -> Tensor:
    return torch.where(mean_error < curriculum[:, 0], curriculum[:, 1], curriculum[0, 1]).amin(0)


def reward(now: rewards.Moment, mean_errors: Tensor) -> Tensor:
    state = now.state
    position = now.position_error_m**2 / sigma(POSITION_CURRICULUM, mean_errors[0])
    angle = now.angle_error_rad / sigma(ANGLE_CURRICULUM, mean_errors[1])
    load_share = state.foot_force_w[:, 2] / (state.foot_force_w[:, 2].sum() + 1)
    cost = (
        0.05 * (4 * (now.commands[0] - now.commands[1])).square().sum()
        + 2.5e-7 * ((state.joint_vel - now.previous.joint_vel) / TICK_S).square().sum()
        + 1e-4 * rewards.heat(now)
        + 10 * rewards.near_joint_limit(now)
        + length(load_share - 0.25) ** 2
        + 2 * rewards.feet_under_hips(now)
        + state.joint_pos[ARM][0] ** 2
        + state.joint_pos[ARM][4] ** 2
        + (state.base_pos_w[2] - 0.35) ** 2
        + now.base_to_world[2, :2].square().sum()
    )
    return (4 * (-position - angle).exp() - cost).clamp(min=0) / 4
