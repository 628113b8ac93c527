"""The reference back end: MuJoCo itself on a thread pool, with every collider on."""

import copy
from typing import Any

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from torch import Tensor

from umilegs.configs.robot import SUBSTEPS
from umilegs.envs.ground import DEPTH_M, TILE_M, tile_points, tile_pos_w
from umilegs.envs.physics.interface import LEVEL, Drive, Ground, Physique, RobotState
from umilegs.envs.robot import Robot
from umilegs.envs.robot_files import spec_of
from umilegs.envs.terrain import EDGES, FAR_M, tread_boxes
from umilegs.trajectories.episode import Floats

BUMPS_CONTACT = 2


def model_on(robot: Robot, ground: Ground) -> mujoco.MjModel:
    """With a tile of bumps that only the feet meet, and a box for each tread. `write_ground` puts them in place."""
    if not any(ground):
        return copy.copy(robot.model)
    spec, heights_m = spec_of(robot.files), tile_points()[..., 2]
    if ground.has_bumps:
        rows, columns = heights_m.shape
        size = (TILE_M, TILE_M, float(heights_m.max() - heights_m.min()), DEPTH_M)
        spec.add_hfield(name="bumps", nrow=rows, ncol=columns, size=size, userdata=heights_m.flatten().tolist())
        spec.worldbody.add_geom(
            name="bumps",
            type=mujoco.mjtGeom.mjGEOM_HFIELD,
            hfieldname="bumps",
            pos=(0, 0, -1),
            contype=BUMPS_CONTACT,
            conaffinity=0,
        )
        for foot in robot.config.feet:
            spec.geom(foot).conaffinity |= BUMPS_CONTACT
    for tread in range(EDGES + 1) if ground.has_terrain else ():
        # MuJoCo keeps a geom's first bounding sphere, and never turns one that was compiled unturned.
        spec.worldbody.add_geom(
            name=f"tread {tread}", type=mujoco.mjtGeom.mjGEOM_BOX, size=(FAR_M, FAR_M, 1), pos=(0, 0, -FAR_M), quat=(0, 0, 0, 1)
        )
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE  # Its boxes would stay where the geoms first were
    return spec.compile()


def write_ground(model: mujoco.MjModel, ground: Ground, physique_rows: Tensor, base_pos_w: Tensor, field: Any) -> None:
    """Lay the ground of each robot of a batch around it, in the model arrays that `field(name)` returns."""
    if ground.has_bumps:
        field("geom_pos")[..., model.geom("bumps").id, :] = tile_pos_w(Physique.unpack(physique_rows).bumps_w, base_pos_w)
    if ground.has_terrain:
        treads = slice(first := model.geom("tread 0").id, first + EDGES + 1)
        boxes = torch.vmap(lambda row, near_w: tread_boxes(Physique.unpack(row).terrain, near_w))(physique_rows, base_pos_w)
        for name, values in zip(("geom_pos", "geom_quat", "geom_size"), boxes, strict=True):
            field(name)[..., treads, :] = values


def write_physique(robot: Robot, physique: Physique, field: Any) -> None:
    """Write one physique or a batch of them to the model arrays that `field(name)` returns."""
    field("actuator_gainprm")[..., robot.actuator_ids, 0] = physique.kp
    field("actuator_biasprm")[..., robot.actuator_ids, 1] = -physique.kp
    field("actuator_biasprm")[..., robot.actuator_ids, 2] = -physique.kd
    field("dof_damping")[..., 6:] = physique.joint_damping
    field("dof_frictionloss")[..., 6:] = physique.joint_friction
    field("dof_armature")[..., 6:] = physique.armature
    field("body_mass")[..., 1:] = physique.link_mass
    field("body_ipos")[..., 1, :] = physique.base_com
    field("body_ipos")[..., -1, :] = physique.hand_com
    field("geom_friction")[..., 0] = physique.floor_friction[..., None]


def write_torque_range(robot: Robot, physique: Physique, joint_vel: Floats, field: Any) -> None:
    field("actuator_forcerange")[..., robot.actuator_ids, :] = torch.stack(physique.torque_range(torch.tensor(joint_vel)), -1)


class MujocoPhysics:
    def __init__(self, robot: Robot, robots: int, ground: Ground = LEVEL) -> None:
        self.robot, self.ground, self.model = robot, ground, model_on(robot, ground)
        self.batch = Batch(self.model, robots, torch.get_num_threads())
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
        write_ground(self.model, self.ground, self.physique, state.base_pos_w, batch.expand)
        batch.qpos = torch.cat([state.base_pos_w, state.base_quat_w, state.joint_pos], 1)
        batch.qvel = torch.cat([state.base_vel_w, state.base_spin_b, state.joint_vel], 1)
        batch.qacc_warmstart = 0  # The state is all there is, so a resumed run repeats exactly
        batch.forward(drive.tool_force_w.any(1).numpy(), mujoco.mjtStage.mjSTAGE_POS)
        lever_w = batch.site("tool").xpos - batch.xipos[:, -1]
        batch.xfrc_applied[:, 1, :3] = drive.base_force_w
        batch.xfrc_applied[:, -1] = np.hstack([drive.tool_force_w, np.cross(lever_w, drive.tool_force_w)])
        warnings_before = batch.warning.sum((1, 2))
        motors = Physique.unpack(self.physique)
        for substep in range(SUBSTEPS):
            if substep == 0 or motors.torque_fade_s.any():
                write_torque_range(robot, motors, batch.qvel[:, 6:], batch.expand)
            batch.ctrl[:, robot.actuator_ids] = drive.joint_targets[:, substep]
            batch.step()
        foot_force_w = np.stack([batch.sensor(foot).data for foot in robot.config.feet], 1)
        rows = np.hstack([batch.qpos, batch.qvel, batch.actuator_force[:, robot.actuator_ids], foot_force_w.reshape(-1, 12)])
        rows[batch.warning.sum((1, 2)) > warnings_before] = np.nan  # MuJoCo hides a blow-up by resetting the robot
        return RobotState.completed(torch.from_numpy(rows).float()).to(state_rows.device)

    def _adopt(self, physique: Tensor) -> None:
        changed = (physique != self.physique).any(1).numpy()
        if changed.any():
            self.physique = physique.clone()
            write_physique(self.robot, Physique.unpack(self.physique), self.batch.expand)
            self.batch.set_const(changed)
