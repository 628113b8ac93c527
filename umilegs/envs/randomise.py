"""How robots differ, and what the world does to them."""

import torch
from torch import Tensor

from umilegs.configs.robot import ARM_JOINTS, JOINTS, LEG_JOINTS, TICK_S
from umilegs.configs.settings import TaskSettings
from umilegs.envs.ground import random_bumps_w
from umilegs.envs.maths.algebra import X, Y, blend, chance, uniform, within
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.physics.interface import Physique
from umilegs.envs.robot import LINKS, Robot

PUSH_S = 0.06
MOST_JOINT_FRICTION = torch.tensor([0.25] * LEG_JOINTS + [0.08] * ARM_JOINTS)


def random_physique(robot: Robot, settings: TaskSettings, roughness: Tensor) -> Physique:
    mass = robot.mass * (1 + within(0.04, LINKS))
    payload = chance(0.4).float() * roughness * uniform((0, settings.payload_kg))
    hand_com = (mass[-1] * robot.com[-1] + payload * robot.tool_in_hand[:3, 3]) / (mass[-1] + payload)
    return Physique(
        kp=robot.kp * (1 + within(settings.gain_error, JOINTS)),
        kd=robot.kd * (1 + within(settings.gain_error, JOINTS)),
        joint_damping=uniform((0.01, 0.2), JOINTS),
        joint_friction=MOST_JOINT_FRICTION * torch.rand(JOINTS),
        link_mass=torch.cat([mass[:1] + uniform((-0.5, 1.2)), mass[1:-1], mass[-1:] + payload]),
        base_com=robot.com[0] + within(0.025, 3),
        hand_com=hand_com,
        floor_friction=uniform(settings.floor_friction),
        bumps_w=random_bumps_w(roughness * settings.uneven_share),
    )


class Disturbances(Record):
    push_size_n: Tensor = shaped()
    push_w: Tensor = shaped(3)
    push_left_s: Tensor = shaped()
    tool_force_size_n: Tensor = shaped()
    tool_force_goal_w: Tensor = shaped(3)
    tool_force_w: Tensor = shaped(3)


def new_disturbances(robot: Robot, settings: TaskSettings, roughness: Tensor) -> Disturbances:
    """Many episodes stay calm, so that precision is practised too."""
    return Disturbances.zeros().replace(
        push_size_n=chance(0.5).float() * roughness * settings.push_m_s * robot.mass.sum() / PUSH_S,
        tool_force_size_n=chance(0.2).float() * roughness * uniform((0, settings.tool_force_n)),
    )


def disturb(now: Disturbances) -> Disturbances:
    """Kick the base about every three seconds, and lean on the tool in a new direction about every two."""
    kick = chance(TICK_S / 3)
    left_s = torch.where(kick, PUSH_S, now.push_left_s - TICK_S)
    goal_w = torch.where(chance(TICK_S / 2), within(now.tool_force_size_n, 3), now.tool_force_goal_w)
    return now.replace(
        push_w=torch.where(kick, within(now.push_size_n, 3) * (X + Y), now.push_w * (left_s > TICK_S / 2).float()),
        push_left_s=left_s,
        tool_force_goal_w=goal_w,
        tool_force_w=blend(now.tool_force_w, goal_w, 0.05),
    )
