"""The reference back end: MuJoCo itself on a thread pool, with every collider on."""

from typing import Any

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from torch import Tensor

from umilegs.envs.maths.record import padded
from umilegs.envs.physics.interface import SUBSTEPS, Drive, Physique, RobotState
from umilegs.envs.robot import Robot


def write_physique(robot: Robot, physique: Physique, field: Any) -> None:
    """Write one physique or a batch of them to the model arrays that `field(name)` returns."""
    field("actuator_gainprm")[..., robot.actuator_ids, 0] = physique.kp
    field("actuator_biasprm")[..., robot.actuator_ids, 1] = -physique.kp
    field("actuator_biasprm")[..., robot.actuator_ids, 2] = -physique.kd
    field("dof_damping")[..., 6:] = physique.joint_damping
    field("dof_frictionloss")[..., 6:] = physique.joint_friction
    field("body_mass")[..., 1:] = physique.link_mass
    field("body_ipos")[..., 1, :] = physique.base_com
    field("body_ipos")[..., -1, :] = physique.hand_com
    field("geom_friction")[..., 0] = physique.floor_friction[..., None]


class MujocoPhysics:
    def __init__(self, robot: Robot, robots: int) -> None:
        self.robot, self.batch = robot, Batch(robot.model, robots, torch.get_num_threads())
        log = mujoco.MjLogConfig.get()
        log.logto_file = log.logto_console = False  # Blow-ups are counted instead
        log.set()
        self.physique = torch.zeros(robots, Physique.width())
        for output in ("actuator_force", "sensordata", "xipos", "site_xpos"):
            self.batch.bind(output)

    def step(self, state_rows: Tensor, physique: Tensor, drive_rows: Tensor) -> Tensor:
        batch, robot = self.batch, self.robot
        self._adopt(physique.cpu())
        state, drive = RobotState.unpack(state_rows.cpu().clone()), Drive.unpack(drive_rows.cpu())
        batch.qpos = torch.cat([state.base_pos_w, state.base_quat_w, state.joint_pos], 1)
        batch.qvel = torch.cat([state.base_vel_w, state.base_spin_b, state.joint_vel], 1)
        batch.qacc_warmstart = 0  # The state is all there is, so a resumed run repeats exactly
        batch.forward(drive.tool_force_w.any(1).numpy(), mujoco.mjtStage.mjSTAGE_POS)
        lever_w = batch.site("tool").xpos - batch.xipos[:, -1]
        batch.xfrc_applied[:, 1, :3] = drive.base_force_w
        batch.xfrc_applied[:, -1] = np.hstack([drive.tool_force_w, np.cross(lever_w, drive.tool_force_w)])
        warnings_before = batch.warning.sum((1, 2))
        for substep in range(SUBSTEPS):
            batch.ctrl[:, robot.actuator_ids] = drive.joint_targets[:, substep]
            batch.step()
        # A contact's frame on a level floor is (z, y, -x).
        foot_force_w = np.stack([batch.sensor(foot).data[:, ::-1] * [-1, 1, 1] for foot in robot.config.feet], 1)
        rows = np.hstack([batch.qpos, batch.qvel, batch.actuator_force[:, robot.actuator_ids], foot_force_w.reshape(-1, 12)])
        rows[batch.warning.sum((1, 2)) > warnings_before] = np.nan  # MuJoCo hides a blow-up by resetting the robot
        return padded(torch.from_numpy(rows).float()).to(state_rows.device)

    def _adopt(self, physique: Tensor) -> None:
        changed = (physique != self.physique).any(1).numpy()
        if changed.any():
            self.physique = physique.clone()
            write_physique(self.robot, Physique.unpack(self.physique), self.batch.expand)
            self.batch.set_const(changed)
