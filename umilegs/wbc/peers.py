"""The simulators that the benchmarks race, each set up to be as quick as it can."""

import importlib.util
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from torch import Tensor

from umilegs.configs.robot import SUBSTEPS
from umilegs.envs.physics.interface import LEVEL, Drive, Ground, RobotState
from umilegs.envs.physics.mujoco_batch import model_on, write_ground
from umilegs.envs.robot import Robot


def lean_model(robot: Robot, solver: int, iterations: int, ground: Ground = LEVEL) -> mujoco.MjModel:
    """Only the feet collide, and on terrain the calves. All that costs time without being needed is off."""
    model = model_on(robot, ground)
    calves = [link + 1 for link in robot.foot_links]
    shins = np.flatnonzero(np.isin(model.geom_bodyid, calves) & (model.geom_contype > 0))
    model.geom_contype[:], model.geom_conaffinity[:] = 0, model.geom_bodyid == 0
    model.geom_contype[shins if ground.has_terrain else [model.geom(foot).id for foot in robot.config.feet]] = 1
    model.body_contype[:], model.body_conaffinity[:] = 0, 0
    model.body_contype[calves] = model.body_conaffinity[0] = 1
    model.opt.solver, model.opt.iterations, model.opt.ls_iterations = solver, iterations, 4
    model.opt.cone, model.opt.impratio = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    return model


def lean_mujoco(
    robot: Robot, ground: Ground, state: Tensor, physique: Tensor, targets: Tensor, solver: int, iterations: int
) -> Callable[[], object]:
    model = lean_model(robot, solver, iterations, ground)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
    batch = Batch(model, len(targets), torch.get_num_threads())
    write_ground(model, ground, physique, state[:, :3], batch.expand)
    batch.qpos = state[:, : model.nq]
    batch.ctrl[:, robot.actuator_ids] = targets
    return lambda: batch.step(nstep=SUBSTEPS)


def has_warp(device: torch.device) -> bool:
    return device.type == "cuda" and importlib.util.find_spec("mujoco_warp") is not None


class WarpPhysics:
    """MuJoCo Warp, spared the work of differing robots and outside forces. Its streams wait for torch's default one."""

    def __init__(self, robot: Robot, robots: int, device: torch.device) -> None:
        import mujoco_warp
        import warp

        warp.config.log_level = warp.LOG_WARNING
        warp.set_device(str(device))
        lean = lean_model(robot, mujoco.mjtSolver.mjSOL_NEWTON, 2)
        model = mujoco_warp.put_model(lean)
        data = mujoco_warp.make_data(lean, nworld=robots, nconmax=4, njmax=40)
        model.opt.warn_overflow = False
        self.substep: Callable[[], Any] = lambda: mujoco_warp.step(model, data)
        self.substep()
        if device.type == "cuda":
            with warp.ScopedCapture() as capture:
                self.substep()
            self.substep = lambda: warp.capture_launch(capture.graph)
        self.held, self.motors = (model, data), torch.tensor(robot.actuator_ids, device=device)
        self.feet = torch.tensor(
            [lean.sensor(foot).adr[0] + axis for foot in robot.config.feet for axis in range(3)], device=device
        )
        self.qpos, self.qvel, self.ctrl, self.torque, self.sensed = map(
            warp.to_torch, (data.qpos, data.qvel, data.ctrl, data.actuator_force, data.sensordata)
        )

    def step(self, state: Tensor, physique: Tensor, drive: Tensor) -> Tensor:
        nq, nv = self.qpos.shape[1], self.qvel.shape[1]
        self.qpos[:], self.qvel[:] = state[:, :nq], state[:, nq : nq + nv]
        for targets in Drive.unpack(drive).joint_targets.unbind(1):
            self.ctrl[:, self.motors] = targets
            self.substep()
        return RobotState.completed(torch.cat([self.qpos, self.qvel, self.torque[:, self.motors], self.sensed[:, self.feet]], 1))
