"""One robot in plain MuJoCo at a fine time step, with MuJoCo's own contacts and IMU.

It shares the model and the sizes of the errors with training, but none of the code that simulates them.
"""

import copy
from collections import deque
from typing import Any

import mujoco
import numpy as np
import torch
from numpy.random import Generator

from umilegs.configs.robot import TICK_S
from umilegs.configs.settings import TaskSettings
from umilegs.envs import sensors
from umilegs.envs.collisions import forbidden_contacts, in_words
from umilegs.envs.physics.mujoco_batch import write_physique
from umilegs.envs.randomise import random_physique
from umilegs.envs.robot import ARM, JOINTS, Robot
from umilegs.errors import UserError
from umilegs.trajectories.episode import Floats
from umilegs.wbc.loading import Controller

STEP_S = 0.002
STEPS_PER_TICK = round(TICK_S / STEP_S)
LOCALISERS = {"mocap": (0.01, sensors.MOCAP_NOISE_M), "iphone": (0.14, sensors.PHONE_NOISE_M)}  # Latency and noise


def integrated(quat: Floats, rotvec_local: Floats) -> Floats:
    result = np.array(quat, float)
    mujoco.mju_quatIntegrate(result, rotvec_local, 1)
    return result


class SimulatedRobot:
    """Joint values go in and out in the controller's order."""

    def __init__(self, robot: Robot, controller: Controller, rng: Generator, motor_delay_s: float, localiser: str) -> None:
        if sorted(controller.joint_names) != sorted(robot.joint_names):
            raise UserError(
                f"{controller.path} has other joints than {robot.name}: {', '.join(robot.joint_names)}. Train it again."
            )
        self.robot, self.rng = robot, rng
        self.to_controller = [robot.joint_names.index(name) for name in controller.joint_names]
        self.to_model = np.argsort(self.to_controller)
        self.model = self._randomised(controller)
        self.data = mujoco.MjData(self.model)
        self.stance = controller.default_pose[self.to_model]
        self.delay_steps = round(motor_delay_s / STEP_S)
        self.latency_s, self.pose_noise_m = LOCALISERS[localiser]
        self.gyro_bias, self.accel_bias, self.tilt_bias = rng.normal(
            0, [[sensors.GYRO_BIAS], [sensors.ACCEL_BIAS], [sensors.TILT_BIAS]], (3, 3)
        )
        self.imu_yaw = integrated(np.eye(4)[0], np.array([0, 0, rng.uniform(-np.pi, np.pi)]))
        self.foot_gain = rng.uniform(0.7, 1.3, 4)
        self.arm_range, self.arm_reach = (robot.arm_lower.numpy(), robot.arm_upper.numpy()), robot.arm_slew_rad_s.numpy() * STEP_S
        self.tool, self.gyro, self.accel = self.data.site("tool"), self.data.sensor("gyro").data, self.data.sensor("accel").data
        self.feet = [self.data.sensor(foot).data for foot in robot.config.feet]

    def _randomised(self, controller: Controller) -> mujoco.MjModel:
        tuned, model = copy.copy(self.robot), copy.copy(self.robot.model)
        tuned.kp, tuned.kd = (torch.tensor(gains[self.to_model]) for gains in (controller.kp, controller.kd))
        torch.manual_seed(int(self.rng.integers(2**32)))
        write_physique(tuned, random_physique(tuned, TaskSettings(), roughness=torch.zeros(())), model.__getattribute__)
        model.opt.timestep = STEP_S
        mujoco.mj_setConst(model, mujoco.MjData(model))
        return model

    def stand_at(self, xy_w: Floats, yaw: float) -> None:
        data = self.data
        data.qpos[:] = np.r_[xy_w, self.robot.standing_height_m, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2), self.stance]
        self.motor_targets = self.stance.copy()
        data.ctrl[self.robot.actuator_ids] = self.motor_targets
        mujoco.mj_step(self.model, data, round(0.6 / STEP_S))
        mujoco.mj_forward(self.model, data)
        self.in_flight = deque([self.stance] * self.delay_steps)
        late_steps = round(self.latency_s / STEP_S) + 1
        self.past_poses = deque([data.qpos[:7].copy()] * late_steps, late_steps)
        self.mean_accel = self.accel.copy()

    def readings(self, time_s: float) -> dict[str, Any]:
        """Every argument of `Controller.step` but the targets."""
        data, noise, pose = self.data, self.rng.normal, self.past_poses[0]
        mujoco.mju_mulQuat(attitude := np.empty(4), self.imu_yaw, data.qpos[3:7])
        return {
            "time": time_s,
            "joint_pos": noise(data.qpos[7:], sensors.JOINT_POS_NOISE)[self.to_controller],
            "joint_vel": noise(data.qvel[6:], sensors.JOINT_VEL_NOISE)[self.to_controller],
            "gyro": noise(self.gyro + self.gyro_bias, sensors.GYRO_NOISE),
            "accel": noise(self.mean_accel + self.accel_bias, sensors.ACCEL_NOISE),
            "imu_quat": integrated(attitude, noise(self.tilt_bias, sensors.ATTITUDE_NOISE)),
            "foot_force": noise(self.foot_gain * [force[0] for force in self.feet], sensors.FOOT_FORCE_NOISE).clip(0),
            "base_pos": noise(pose[:3], self.pose_noise_m),
            "base_quat": integrated(pose[3:], noise(0, 2 * self.pose_noise_m, 3)),
            "pose_time": time_s - self.latency_s,
        }

    def tick(self, joint_targets: Floats) -> None:
        data, command = self.data, joint_targets[self.to_model]
        command[ARM] = command[ARM].clip(*self.arm_range)
        reach = np.r_[np.full(JOINTS - len(self.arm_reach), np.inf), self.arm_reach]
        self.in_flight.extend([command] * STEPS_PER_TICK)
        self.mean_accel = np.zeros(3)
        for _ in range(STEPS_PER_TICK):
            self.motor_targets += np.minimum(np.maximum(self.in_flight.popleft() - self.motor_targets, -reach), reach)
            data.ctrl[self.robot.actuator_ids] = self.motor_targets
            mujoco.mj_step(self.model, data)
            self.past_poses.append(data.qpos[:7].copy())
            self.mean_accel += self.accel / STEPS_PER_TICK
        mujoco.mj_forward(self.model, data)

    def tool_pose_w(self) -> tuple[Floats, Floats]:
        mujoco.mju_mat2Quat(quat := np.empty(4), self.tool.xmat)
        return self.tool.xpos.copy(), quat

    def joint_torque(self) -> Floats:
        return np.asarray(self.data.actuator_force[self.robot.actuator_ids])

    def collision(self) -> str | None:
        pairs = forbidden_contacts(self.robot, self.data)
        return in_words(self.model, min(pairs)) if pairs else None
