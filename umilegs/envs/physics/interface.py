"""What the task needs from a simulator."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from umilegs.configs.robot import JOINTS, SUBSTEPS
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.robot import LINKS
from umilegs.envs.terrain import Terrain

FADING_SHARE = 0.55  # The top part of a motor's speeds, over which its torque falls to nothing


class RobotState(Record):
    base_pos_w: Tensor = shaped(3)
    base_quat_w: Tensor = shaped(4)
    joint_pos: Tensor = shaped(JOINTS)
    base_vel_w: Tensor = shaped(3)
    base_spin_b: Tensor = shaped(3)
    joint_vel: Tensor = shaped(JOINTS)
    joint_torque: Tensor = shaped(JOINTS)
    foot_force_w: Tensor = shaped(4, 3)
    edge_force_w: Tensor = shaped(4, 3)  # From risers and edges. Other engines count a foot's share in foot_force_w

    @classmethod
    def completed(cls, rows: Tensor) -> Tensor:
        """Rows that stop short of the last fields, with zeros for those."""
        return torch.nn.functional.pad(rows, (0, cls.width() - rows.shape[1]))


class Physique(Record):
    """What differs from one robot to the next."""

    kp: Tensor = shaped(JOINTS)
    kd: Tensor = shaped(JOINTS)
    joint_damping: Tensor = shaped(JOINTS)
    joint_friction: Tensor = shaped(JOINTS)
    armature: Tensor = shaped(JOINTS)
    torque_limit: Tensor = shaped(JOINTS)
    torque_fade_s: Tensor = shaped(JOINTS)  # One over the speed at which no torque is left
    link_mass: Tensor = shaped(LINKS)
    base_com: Tensor = shaped(3)
    hand_com: Tensor = shaped(3)
    floor_friction: Tensor = shaped()
    bumps_w: Tensor = shaped(3)  # Where the tallest bump's top is. At a height of zero the floor is level
    terrain: Terrain

    def torque_range(self, joint_vel: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the most that each motor can give at this speed."""
        backward, forward = (((1 - way * joint_vel * self.torque_fade_s) / FADING_SHARE).clamp(1e-3, 1.0) for way in (-1, 1))
        return -self.torque_limit * backward, self.torque_limit * forward


class Ground(NamedTuple):
    """What a simulator must be ready for. Each costs time."""

    has_bumps: bool = False
    has_terrain: bool = False


LEVEL = Ground()


class Drive(Record):
    """What acts on a robot during one tick."""

    joint_targets: Tensor = shaped(SUBSTEPS, JOINTS)
    base_force_w: Tensor = shaped(3)
    tool_force_w: Tensor = shaped(3)


class Physics(Protocol):
    def step(self, state: Tensor, physique: Tensor, drive: Tensor) -> Tensor:
        """Advance every robot by one tick. Each argument holds one packed record a row; the result is the new state."""
        ...
