"""How robots differ, and how they are kicked."""

import torch
from torch import Tensor

from umilegs.configs.robot import ARM_JOINTS, JOINTS, LEG_JOINTS, TICK_S
from umilegs.configs.settings import TaskSettings
from umilegs.envs.ground import random_bumps_w
from umilegs.envs.maths.algebra import X, Y, blend, chance, uniform, within
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.physics.interface import Physique
from umilegs.envs.robot import LINKS, Robot
from umilegs.envs.terrain import Terrain

PUSH_S = 0.06
MAX_JOINT_FRICTION_NM = torch.tensor([0.25] * LEG_JOINTS + [0.08] * ARM_JOINTS)
# Estimates for a robot as built, as shares of each motor's torque limit. Geared-down motors have more of both.
MAX_FRICTION_SHARE, MAX_ARMATURE_SHARE_S2 = 0.032, 0.0014
MAX_ON_BOARD_KG = 3.0  # A computer, a battery and a phone


def random_physique(robot: Robot, settings: TaskSettings, roughness: Tensor, as_built: Tensor | None = None) -> Physique:
    """On level or rolling ground. `as_built` is one for a robot that has what a model lacks."""
    as_built = torch.zeros(()) if as_built is None else as_built
    mass = robot.mass * (1 + within(0.04, LINKS))
    payload = chance(0.4).float() * roughness * uniform((0, settings.payload_kg))
    hand_com = (mass[-1] * robot.com[-1] + payload * robot.tool_in_hand[:3, 3]) / (mass[-1] + payload)
    on_board_kg = uniform((-0.5, 1.2)) + as_built * (MAX_ON_BOARD_KG - 1.2) * torch.rand(()) ** 2
    is_leg = (torch.arange(JOINTS) < LEG_JOINTS).float()
    top_speed_rad_s = torch.tensor([*settings.leg_speed_rad_s * 4, *[1.0] * ARM_JOINTS])
    return Physique(
        kp=robot.kp * (1 + within(settings.gain_error, JOINTS)),
        kd=robot.kd * (1 + within(settings.gain_error, JOINTS)),
        joint_damping=uniform((0.01, 0.2), JOINTS),
        joint_friction=blend(MAX_JOINT_FRICTION_NM, MAX_FRICTION_SHARE * robot.torque_limit, as_built) * torch.rand(JOINTS),
        armature=blend(robot.armature, MAX_ARMATURE_SHARE_S2 * robot.torque_limit * uniform((0.15, 1), JOINTS), as_built),
        torque_limit=robot.torque_limit * (1 - as_built * is_leg * uniform((0, 0.2), JOINTS)),
        torque_fade_s=as_built * is_leg * uniform((0.9, 1.1)) / top_speed_rad_s,
        link_mass=torch.cat([mass[:1] + on_board_kg, mass[1:-1], mass[-1:] + payload]),
        base_com=robot.com[0] + within(0.025, 3),
        hand_com=hand_com,
        floor_friction=uniform(settings.floor_friction),
        bumps_w=random_bumps_w(roughness * settings.uneven_share),
        terrain=Terrain.zeros(),
    )


class Kicks(Record):
    size_n: Tensor = shaped()
    force_w: Tensor = shaped(3)
    left_s: Tensor = shaped()


def new_kicks(robot: Robot, settings: TaskSettings, roughness: Tensor) -> Kicks:
    """Many episodes stay calm, so that precision is practised too."""
    return Kicks.zeros().replace(size_n=chance(0.5).float() * roughness * settings.push_m_s * robot.mass.sum() / PUSH_S)


def kick(now: Kicks) -> Kicks:
    """The base, about every three seconds."""
    starts = chance(TICK_S / 3)
    left_s = torch.where(starts, PUSH_S, now.left_s - TICK_S)
    force_w = torch.where(starts, within(now.size_n, 3) * (X + Y), now.force_w * (left_s > TICK_S / 2).float())
    return now.replace(force_w=force_w, left_s=left_s)
