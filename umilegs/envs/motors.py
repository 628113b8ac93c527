"""From a controller's commands to the targets that the motors hold in each substep."""

import torch
from torch import Tensor

from umilegs.configs.robot import ARM, ARM_JOINTS, JOINTS, LEG_JOINTS, LEGS, SUBSTEP_S, SUBSTEPS
from umilegs.configs.settings import TaskSettings
from umilegs.envs.maths.algebra import blend, uniform
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.robot import Robot


class Motors(Record):
    delay_s: Tensor = shaped(2)  # Legs, arm
    commands: Tensor = shaped(3, JOINTS)  # Newest first
    arm_target: Tensor = shaped(ARM_JOINTS)


def new_motors(robot: Robot, settings: TaskSettings) -> Motors:
    return Motors(uniform(settings.motor_delay_ms, 2) / 1000, robot.default_pose.expand(3, JOINTS), robot.default_pose[ARM])


def deliver(robot: Robot, motors: Motors, command: Tensor) -> tuple[Motors, Tensor]:
    """Delay every command, and clip and slew-limit the arm's as its SDK does. Targets have shape (substeps, joints)."""
    commands = torch.cat([command[None], motors.commands[:-1]])
    delay_s = torch.cat([motors.delay_s[:1].expand(LEG_JOINTS), motors.delay_s[1:].expand(ARM_JOINTS)])
    arm_target, reach, targets = motors.arm_target, robot.arm_slew_rad_s * SUBSTEP_S, []
    for substep in range(SUBSTEPS):
        wanted = commands[2]
        for age in (1, 0):
            arrived = (substep + 1 + age * SUBSTEPS - delay_s / SUBSTEP_S).clamp(0, 1)
            wanted = blend(wanted, commands[age], arrived)
        arm_target = arm_target + (wanted[ARM].clamp(robot.arm_lower, robot.arm_upper) - arm_target).clamp(-reach, reach)
        targets.append(torch.cat([wanted[LEGS], arm_target]))
    return Motors(motors.delay_s, commands, arm_target), torch.stack(targets)
