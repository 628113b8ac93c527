"""A random robot in MuJoCo, with the readings that a controller takes."""

from typing import Any

import mujoco
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike

from umilegs.configs.robot import TICK_S
from umilegs.configs.sensor_errors import LOCALISER_LATENCY_S, LOCALISER_NOISE_M, MAX_STALL_S
from umilegs.envs.ground import ground_under
from umilegs.envs.maths.algebra import quat_from_yaw, quat_to_matrix
from umilegs.envs.physics.interface import Ground, RobotState
from umilegs.envs.physics.mujoco_batch import model_on, write_ground, write_physique, write_torque_range
from umilegs.envs.randomise import random_physique
from umilegs.envs.robot import Robot, as_tensor
from umilegs.envs.sensors import new_sensors
from umilegs.envs.terrain import Terrain
from umilegs.sim2real.samples import Command, body_readings
from umilegs.sim2real.simulation.robot import STEPS_PER_TICK, SimulatedRobot, integrated
from umilegs.trajectories.episode import OPEN_WIDTH_M, Floats, rotation
from umilegs.wbc.loading import Controller


class Bench:
    """It runs under a controller's own gains. One `as_built` has the flaws of that name in training, drawn afresh."""

    def __init__(
        self,
        robot: Robot,
        controller: Controller,
        rng: Generator,
        motor_delay_s: float,
        localiser: str,
        bump_height_m: float = 0,
        terrain: Terrain | None = None,
        as_built: bool = False,
    ) -> None:
        torch.manual_seed(int(rng.integers(2**32)))
        physique = random_physique(robot, controller.description.task, torch.zeros(()), as_tensor(as_built))
        physique.bumps_w[2] = bump_height_m
        self.physique = physique.replace(terrain=terrain or Terrain.zeros())
        self.ground = Ground(bump_height_m > 0, bool(self.physique.terrain.across_w.any()))
        self.flaws = new_sensors(RobotState.zeros(), as_tensor(localiser == "iphone"), torch.ones(())) if as_built else None
        self.feet_b = robot.foot_pos_b(robot.link_poses_b(robot.default_pose))
        model = model_on(robot, self.ground)
        write_physique(robot, physique, model.__getattribute__)
        mujoco.mj_setConst(model, mujoco.MjData(model))
        self.controller, self.localiser, self.rng, self._stall_left_s = controller, localiser, rng, 0.0
        self.robot = SimulatedRobot(model, robot.config, controller.joint_names, rng, motor_delay_s)
        self.robot.kp_scale = (physique.kp / robot.kp).numpy()
        self.robot.kd_scale = (physique.kd / robot.kd).numpy()
        if self.flaws:
            self.robot.foot_gain, self.robot.foot_offset = self.flaws.foot_gain.numpy(), self.flaws.foot_offset_n.numpy()
            self.robot.before_step.append(
                lambda: write_torque_range(robot, physique, self.robot.data.qvel[6:], model.__getattribute__)
            )

    def _command(self, joint_targets: Floats) -> Command:
        zeros = self.flaws.joint_zeros.numpy() if self.flaws else 0
        return Command(joint_targets - zeros, self.controller.kp, self.controller.kd, OPEN_WIDTH_M)

    def _lay(self, ground: Ground, near_w: ArrayLike) -> None:
        if any(ground):
            write_ground(
                self.robot.model, ground, self.physique.pack()[None], as_tensor([near_w]), self.robot.model.__getattribute__
            )

    def stand_at(self, xy_w: Floats, yaw: float) -> None:
        self._lay(self.ground, [*xy_w, 0])
        feet_w, terrain = (
            as_tensor([*xy_w, 0]) + self.feet_b @ quat_to_matrix(quat_from_yaw(as_tensor(yaw))).T,
            self.physique.terrain,
        )
        ground_m = ground_under(self.physique.bumps_w, feet_w)[0] + terrain.tread(feet_w @ terrain.across_w)[0]
        self.samples = self.robot.place(xy_w, yaw, self._command(self.controller.default_pose), float(ground_m.max()))

    def readings(self, time_s: float) -> dict[str, Any]:
        """Every argument of `Controller.step` but the targets."""
        latency_s = LOCALISER_LATENCY_S[self.localiser]
        pose = self.robot.located(latency_s, LOCALISER_NOISE_M[self.localiser])
        located = {"base_pos": pose[:3], "base_quat": pose[3:], "pose_time": time_s - latency_s}
        readings: dict[str, Any] = {"time": time_s, **body_readings(*self.samples), **located}
        if not (flaws := self.flaws):
            return readings
        return readings | {
            "joint_pos": readings["joint_pos"] + flaws.joint_zeros.numpy(),
            "accel": readings["accel"] * flaws.accel_gain.numpy(),
            "base_pos": pose[:3] + rotation(pose[3:]).apply(flaws.mount_shift_b.numpy()),
            "base_quat": integrated(pose[3:], flaws.mount_turn_b.double().numpy()),
            "pose_time": readings["pose_time"] - float(flaws.stamp_error_s),
        }

    def is_stalled(self) -> bool:
        """Whether the computer misses this tick. Ask once a tick."""
        starts = self.flaws is not None and self.rng.random() < self.flaws.stall_chance
        self._stall_left_s = self.rng.uniform(0, MAX_STALL_S) if starts else self._stall_left_s - TICK_S
        return self._stall_left_s > 0

    def push_tool(self, force_w: Floats) -> None:
        data, hand = self.robot.data, self.robot.tool_body
        data.xfrc_applied[hand] = np.r_[force_w, np.cross(self.robot.tool.xpos - data.xipos[hand], force_w)]

    def pressing_n(self) -> float:
        """The force between the hand and whatever it touches."""
        model, data, wrench, total_n = self.robot.model, self.robot.data, np.zeros(6), 0.0
        for contact in np.flatnonzero((model.geom_bodyid[data.contact.geom] == self.robot.tool_body).any(1)):
            mujoco.mj_contactForce(model, data, contact, wrench)
            total_n += wrench[0]
        return total_n

    def tick(self, joint_targets: Floats) -> None:
        self._lay(self.ground._replace(has_terrain=False), self.robot.data.qpos[:3])  # The tile of bumps goes along
        self.robot.send(self._command(joint_targets))
        self.samples = self.robot.advance(STEPS_PER_TICK)
