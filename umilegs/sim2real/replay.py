"""Play one episode on the simulated robot, through the controller's public interface."""

import functools
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from umilegs.configs.challenge import NO_CHALLENGE, Challenge
from umilegs.configs.robot import TICK_S
from umilegs.envs.course import on_course, wall_at
from umilegs.envs.robot import Robot
from umilegs.envs.task import LOST_M
from umilegs.envs.tool_loads import CREEP_M_S, EXAM_FORCE_LIMIT_N, GRAVITY_M_S2
from umilegs.sim2real.bench import Bench
from umilegs.trajectories.episode import SCORED_FROM_S, Episode, Floats, rotation, wxyz
from umilegs.trajectories.poses import angle_between, tool_heading_of
from umilegs.wbc.figures import COLUMNS, LOST, Trial
from umilegs.wbc.loading import USUAL_STANCE, Controller, Stance, load_controller
from umilegs.workers import worker_pool

LIFTING_S = 0.5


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
    challenge: Challenge = NO_CHALLENGE
    wall_m: float | None = None
    """From the tool's first pose, straight ahead."""
    force_limit_n: float = EXAM_FORCE_LIMIT_N
    as_built: bool = False
    """No controller can see a constant offset, so the error at rest just before the motion is then left out."""


@functools.cache
def opened(path: Path) -> tuple[Controller, Robot]:
    controller = load_controller(path)
    return controller, Robot(controller.description.robot)


def tool_forces_w(challenge: Challenge, times_s: Floats, target_vel_w: Floats) -> Floats:
    weight_n = challenge.load_kg * GRAVITY_M_S2 * ((times_s - SCORED_FROM_S) / LIFTING_S).clip(0, 1)
    speed_m_s = np.linalg.norm(target_vel_w, axis=1).clip(CREEP_M_S)
    drag_n_s_m = challenge.drag_n * (times_s >= SCORED_FROM_S) / speed_m_s
    return -np.outer(weight_n, (0, 0, 1)) - drag_n_s_m[:, None] * target_vel_w


def replay(job: Replay) -> Trial:
    controller, robot = opened(job.controller)
    rng = np.random.default_rng(job.seed)
    episode, terrain = on_course(job.episode, job.challenge)
    heading = tool_heading_of(episode.tool_quat_w[0])
    ahead_w = np.array([np.cos(heading), np.sin(heading), 0])
    if job.wall_m is not None:
        terrain = wall_at(episode.tool_pos_w[0] + job.wall_m * ahead_w, ahead_w)
    bench = Bench(robot, controller, rng, job.motor_delay_s, job.localiser, job.bump_height_m, terrain, job.as_built)
    simulated = bench.robot
    behind_m = float(robot.tool_pose_b(robot.link_poses_b(robot.default_pose))[0, 3])
    behind_w = np.r_[(episode.tool_pos_w[0] - behind_m * ahead_w)[:2], heading]
    placement_w = behind_w + rng.uniform(-1, 1, 3) * (0.15, 0.15, 0.3) if job.placement_w is None else job.placement_w
    bench.stand_at(placement_w[:2], placement_w[2])
    script = episode.after_glide(*simulated.tool_pose_w())
    times_s = np.arange(int(script.duration_s / TICK_S) + 2) * TICK_S
    target_pos_w, target_quat_w = script.at(times_s)
    target_vel_w = np.diff(target_pos_w, axis=0) / TICK_S
    forces_w = tool_forces_w(job.challenge, times_s[:-1], target_vel_w)

    controller.force_limit_n = job.force_limit_n
    controller.reset()
    commands, rows, qpos, pressing_n, failure = [controller.default_pose] * 2, [], [], [0.0], None
    for tick, now_s in enumerate(times_s[:-1]):
        is_stalled = tick > 0 and bench.is_stalled()
        commands.append(
            commands[-1] if is_stalled else controller.step(**bench.readings(now_s), targets=script.at, stance=job.stance)
        )
        if job.challenge:
            bench.push_tool(forces_w[tick])
        bench.tick(commands[-1])
        pos_w, quat_w = simulated.tool_pose_w()
        error_m = np.linalg.norm(pos_w - target_pos_w[tick + 1])
        if failure := simulated.collision() or (None if error_m < LOST_M else LOST):
            break
        if times_s[tick + 1] > SCORED_FROM_S:
            qpos.append(simulated.data.qpos.copy())
            torque = simulated.data.actuator_force[simulated.motor_ids]
            power_w = np.abs(torque * simulated.data.qvel[simulated.qvel_ids]).sum()
            jitter = np.abs(commands[-1] - 2 * commands[-2] + commands[-3]).mean()
            angle = angle_between(quat_w, target_quat_w[tick + 1])
            rows.append([error_m, angle, np.linalg.norm(target_vel_w[tick]), power_w, torque @ torque, jitter])
            if job.wall_m is not None:
                pressing_n.append(bench.pressing_n())
        elif job.as_built and times_s[tick + 2] > SCORED_FROM_S:
            target_pos_w = target_pos_w + (pos_w - target_pos_w[tick + 1])
            target_quat_w = wxyz(rotation(quat_w) * rotation(target_quat_w[tick + 1]).inv() * rotation(target_quat_w))
    ticks = np.array(rows).reshape(-1, len(COLUMNS))
    return Trial(ticks, failure, np.reshape(qpos, (-1, robot.model.nq)), float(np.percentile(pressing_n, 95)))


def replay_pool() -> ProcessPoolExecutor:
    return worker_pool(torch.set_num_threads, 1)
