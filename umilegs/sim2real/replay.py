"""Play one episode on the simulated robot, through the controller's public interface."""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from umilegs.configs.robot import TICK_S
from umilegs.envs.maths.algebra import quat_blend
from umilegs.envs.robot import Robot
from umilegs.envs.task import GLIDE_S, LOST_M, SCORED_FROM_S
from umilegs.sim2real.simulated_robot import SimulatedRobot
from umilegs.trajectories.episode import Episode, Floats, minimum_jerk, with_continuous_sign
from umilegs.wbc.figures import COLUMNS, LOST, Trial
from umilegs.wbc.loading import USUAL_STANCE, Controller, Stance, load_controller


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


def with_glide(episode: Episode, pos_w: Floats, quat_w: Floats) -> Episode:
    """Glide from a pose to the episode's first, wait there, then play it."""
    times_s = np.arange(0, SCORED_FROM_S - TICK_S / 2, TICK_S)
    share = minimum_jerk(torch.tensor(times_s / GLIDE_S).clamp(max=1))[:, None]
    pos = pos_w + share.numpy() * (episode.tool_pos_w[0] - pos_w)
    quat = quat_blend(torch.tensor(quat_w), torch.tensor(episode.tool_quat_w[0]), share).numpy()
    quats = with_continuous_sign(np.r_[quat, episode.tool_quat_w])
    return Episode(np.r_[times_s, SCORED_FROM_S + episode.times_s], np.r_[pos, episode.tool_pos_w], quats)


@functools.cache
def opened(path: Path) -> tuple[Controller, Robot]:
    controller = load_controller(path)
    return controller, Robot(controller.description.robot)


def replay(job: Replay) -> Trial:
    controller, robot = opened(job.controller)
    rng = np.random.default_rng(job.seed)
    simulated = SimulatedRobot(robot, controller, rng, job.motor_delay_s, job.localiser)
    heading, behind_m = job.episode.first_heading_rad(), float(robot.tool_pose_b(robot.link_poses_b(robot.default_pose))[0, 3])
    behind_w = np.r_[job.episode.tool_pos_w[0, :2] - behind_m * np.array([np.cos(heading), np.sin(heading)]), heading]
    placement_w = behind_w + rng.uniform(-1, 1, 3) * (0.15, 0.15, 0.3) if job.placement_w is None else job.placement_w
    simulated.stand_at(placement_w[:2], placement_w[2])
    script = with_glide(job.episode, *simulated.tool_pose_w())
    times_s = np.arange(int(script.duration_s / TICK_S) + 2) * TICK_S
    target_pos_w, target_quat_w = script.at(times_s)
    target_speed = np.linalg.norm(np.diff(target_pos_w, axis=0), axis=1) / TICK_S

    controller.reset()
    commands, rows, qpos, failure = [controller.default_pose] * 2, [], [], None
    for tick, now_s in enumerate(times_s[:-1]):
        commands.append(controller.step(**simulated.readings(now_s), targets=script.at, stance=job.stance))
        simulated.tick(commands[-1])
        pos_w, quat_w = simulated.tool_pose_w()
        error_m, torque = np.linalg.norm(pos_w - target_pos_w[tick + 1]), simulated.joint_torque()
        if failure := simulated.collision() or (None if error_m < LOST_M else LOST):
            break
        if times_s[tick + 1] > SCORED_FROM_S:
            qpos.append(simulated.data.qpos.copy())
            angle = 2 * np.arccos(min(abs(quat_w @ target_quat_w[tick + 1]), 1))
            jitter = np.abs(commands[-1] - 2 * commands[-2] + commands[-3]).mean()
            rows.append(
                [error_m, angle, target_speed[tick], np.abs(torque * simulated.data.qvel[6:]).sum(), torque @ torque, jitter]
            )
    return Trial(np.array(rows).reshape(-1, len(COLUMNS)), failure, np.reshape(qpos, (-1, robot.model.nq)))


def replay_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(min(os.cpu_count() or 1, 8), multiprocessing.get_context("spawn"), torch.set_num_threads, (1,))
