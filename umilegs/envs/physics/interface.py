"""What the task needs from a simulator."""

from typing import Protocol

from torch import Tensor

from umilegs.configs.robot import JOINTS, SUBSTEPS
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.robot import LINKS


class RobotState(Record):
    base_pos_w: Tensor = shaped(3)
    base_quat_w: Tensor = shaped(4)
    joint_pos: Tensor = shaped(JOINTS)
    base_vel_w: Tensor = shaped(3)
    base_spin_b: Tensor = shaped(3)
    joint_vel: Tensor = shaped(JOINTS)
    joint_torque: Tensor = shaped(JOINTS)
    foot_force_w: Tensor = shaped(4, 3)


class Physique(Record):
    """What differs from one robot to the next."""

    kp: Tensor = shaped(JOINTS)
    kd: Tensor = shaped(JOINTS)
    joint_damping: Tensor = shaped(JOINTS)
    joint_friction: Tensor = shaped(JOINTS)
    link_mass: Tensor = shaped(LINKS)
    base_com: Tensor = shaped(3)
    hand_com: Tensor = shaped(3)
    floor_friction: Tensor = shaped()
    bumps_w: Tensor = shaped(3)  # Where the tallest bump's top is. At a height of zero the floor is level


class Drive(Record):
    """What acts on a robot during one tick."""

    joint_targets: Tensor = shaped(SUBSTEPS, JOINTS)
    base_force_w: Tensor = shaped(3)
    tool_force_w: Tensor = shaped(3)


class Physics(Protocol):
    def step(self, state: Tensor, physique: Tensor, drive: Tensor) -> Tensor:
        """Advance every robot by one tick. Each argument holds one packed record a row; the result is the new state."""
        ...
