"""Play one episode on the simulated robot, through the controller's public interface."""

import copy
import functools
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike

from umilegs.configs.robot import TICK_S
from umilegs.configs.sensor_errors import LOCALISER_LATENCY_S, LOCALISER_NOISE_M
from umilegs.configs.settings import TaskSettings
from umilegs.envs.ground import ground_under, tile_pos_w
from umilegs.envs.maths.algebra import quat_from_yaw, quat_to_matrix
from umilegs.envs.physics.mujoco_batch import BUMPS_GEOM, model_with_bumps, write_physique
from umilegs.envs.randomise import random_physique
from umilegs.envs.robot import Robot, as_tensor
from umilegs.envs.task import LOST_M
from umilegs.sim2real.samples import Command, body_readings
from umilegs.sim2real.simulation.robot import STEPS_PER_TICK, SimulatedRobot
from umilegs.trajectories.episode import OPEN_WIDTH_M, SCORED_FROM_S, Episode, Floats
from umilegs.trajectories.poses import angle_between, tool_heading_of
from umilegs.wbc.figures import COLUMNS, LOST, Trial
from umilegs.wbc.loading import USUAL_STANCE, Controller, Stance, load_controller
from umilegs.workers import worker_pool


@dataclass
class Replay:
    controller: Path
    episode: Episode
    seed: tuple[int, int]
    motor_delay_s: float
    localiser: str
    stance: Stance = USUAL_STANCE
    placement_w: Floats | None = None
    """The base's first x, y and heading. By default it is roughly behind the tool."""
    bump_height_m: float = 0


class Bench:
    """A random robot under a controller's own gains, standing in its default pose."""

    def __init__(
        self, robot: Robot, controller: Controller, rng: Generator, motor_delay_s: float, localiser: str, bump_height_m: float = 0
    ) -> None:
        torch.manual_seed(int(rng.integers(2**32)))
        physique = random_physique(robot, TaskSettings(), roughness=torch.zeros(()))
        model = model_with_bumps(robot) if bump_height_m else copy.copy(robot.model)
        self.bumps_w = physique.bumps_w
        self.bumps_w[2] = bump_height_m
        self.feet_b = robot.foot_pos_b(robot.link_poses_b(robot.default_pose))
        write_physique(robot, physique, model.__getattribute__)
        mujoco.mj_setConst(model, mujoco.MjData(model))
        self.controller, self.localiser = controller, localiser
        self.robot = SimulatedRobot(model, robot.config, controller.joint_names, rng, motor_delay_s)
        self.robot.kp_scale = (physique.kp / robot.kp).numpy()
        self.robot.kd_scale = (physique.kd / robot.kd).numpy()

    def _command(self, joint_targets: Floats) -> Command:
        return Command(joint_targets, self.controller.kp, self.controller.kd, OPEN_WIDTH_M)

    def stand_at(self, xy_w: Floats, yaw: float) -> None:
        self._lay_bumps(pos_w := as_tensor([*xy_w, 0]))
        feet_w = pos_w + self.feet_b @ quat_to_matrix(quat_from_yaw(as_tensor(yaw))).T
        ground_m = float(ground_under(self.bumps_w, feet_w)[0].max())
        self.samples = self.robot.place(xy_w, yaw, self._command(self.controller.default_pose), ground_m)

    def _lay_bumps(self, pos_w: ArrayLike) -> None:
        if self.bumps_w[2]:
            self.robot.model.geom_pos[BUMPS_GEOM] = tile_pos_w(self.bumps_w, torch.as_tensor(pos_w))

    def readings(self, time_s: float) -> dict[str, Any]:
        """Every argument of `Controller.step` but the targets."""
        latency_s = LOCALISER_LATENCY_S[self.localiser]
        pose = self.robot.located(latency_s, LOCALISER_NOISE_M[self.localiser])
        located = {"base_pos": pose[:3], "base_quat": pose[3:], "pose_time": time_s - latency_s}
        return {"time": time_s, **body_readings(*self.samples), **located}

    def tick(self, joint_targets: Floats) -> None:
        self._lay_bumps(self.robot.data.qpos[:3])
        self.robot.send(self._command(joint_targets))
        self.samples = self.robot.advance(STEPS_PER_TICK)


@functools.cache
def opened(path: Path) -> tuple[Controller, Robot]:
    controller = load_controller(path)
    return controller, Robot(controller.description.robot)


def replay(job: Replay) -> Trial:
    controller, robot = opened(job.controller)
    rng = np.random.default_rng(job.seed)
    bench = Bench(robot, controller, rng, job.motor_delay_s, job.localiser, job.bump_height_m)
    simulated = bench.robot
    heading = tool_heading_of(job.episode.tool_quat_w[0])
    behind_m = float(robot.tool_pose_b(robot.link_poses_b(robot.default_pose))[0, 3])
    behind_w = np.r_[job.episode.tool_pos_w[0, :2] - behind_m * np.array([np.cos(heading), np.sin(heading)]), heading]
    placement_w = behind_w + rng.uniform(-1, 1, 3) * (0.15, 0.15, 0.3) if job.placement_w is None else job.placement_w
    bench.stand_at(placement_w[:2], placement_w[2])
    script = job.episode.after_glide(*simulated.tool_pose_w())
    times_s = np.arange(int(script.duration_s / TICK_S) + 2) * TICK_S
    target_pos_w, target_quat_w = script.at(times_s)
    target_speed = np.linalg.norm(np.diff(target_pos_w, axis=0), axis=1) / TICK_S

    controller.reset()
    commands, rows, qpos, failure = [controller.default_pose] * 2, [], [], None
    for tick, now_s in enumerate(times_s[:-1]):
        commands.append(controller.step(**bench.readings(now_s), targets=script.at, stance=job.stance))
        bench.tick(commands[-1])
        pos_w, quat_w = simulated.tool_pose_w()
        error_m = np.linalg.norm(pos_w - target_pos_w[tick + 1])
        torque = simulated.data.actuator_force[simulated.motor_ids]
        if failure := simulated.collision() or (None if error_m < LOST_M else LOST):
            break
        if times_s[tick + 1] > SCORED_FROM_S:
            qpos.append(simulated.data.qpos.copy())
            angle = angle_between(quat_w, target_quat_w[tick + 1])
            jitter = np.abs(commands[-1] - 2 * commands[-2] + commands[-3]).mean()
            rows.append(
                [
                    error_m,
                    angle,
                    target_speed[tick],
                    np.abs(torque * simulated.data.qvel[simulated.qvel_ids]).sum(),
                    torque @ torque,
                    jitter,
                ]
            )
    return Trial(np.array(rows).reshape(-1, len(COLUMNS)), failure, np.reshape(qpos, (-1, robot.model.nq)))


def replay_pool() -> ProcessPoolExecutor:
    return worker_pool(torch.set_num_threads, 1)
