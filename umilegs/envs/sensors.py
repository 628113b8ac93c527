"""What the robot's sensors and its localiser report, errors included."""

import math

import torch
from torch import Tensor

from umilegs.configs import sensor_errors as errors
from umilegs.configs.robot import ARM_JOINTS, JOINTS, LEG_JOINTS, TICK_S
from umilegs.envs.maths.algebra import (
    chance,
    cross,
    length,
    quat_blend,
    quat_from_yaw,
    quat_product,
    quat_to_matrix,
    sample_history,
    turned,
    uniform,
    unit,
    within,
)  # fmt: skip
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.physics.interface import RobotState
from umilegs.envs.robot import GRAVITY_W, Robot

PREVIEW_S = torch.tensor([0, 0.02, 0.04, 0.06, 0.08, 0.1, 0.12, 0.2, 0.35, 0.6, 1.0])
POSE_HISTORY = 10
MAX_ZERO_ERROR_RAD = torch.tensor([errors.MAX_LEG_ZERO_RAD] * LEG_JOINTS + [errors.MAX_ARM_ZERO_RAD] * ARM_JOINTS)


class Readings(Record):
    """One tick's input to a controller."""

    elapsed_s: Tensor = shaped()
    joint_pos: Tensor = shaped(JOINTS)
    joint_vel: Tensor = shaped(JOINTS)
    gyro: Tensor = shaped(3)
    accel: Tensor = shaped(3)
    imu_quat: Tensor = shaped(4)
    foot_force: Tensor = shaped(4)
    base_pos: Tensor = shaped(3)
    base_quat: Tensor = shaped(4)
    pose_age_s: Tensor = shaped()
    target_pos: Tensor = shaped(len(PREVIEW_S), 3)
    target_quat: Tensor = shaped(len(PREVIEW_S), 4)
    stance: Tensor = shaped(3)  # See wbc.loading.Stance
    force_limit_n: Tensor = shaped()


class Sensors(Record):
    """One robot's lasting errors, and what its sensors remember."""

    gyro_bias: Tensor = shaped(3)
    accel_bias: Tensor = shaped(3)
    tilt_bias: Tensor = shaped(3)
    imu_yaw: Tensor = shaped()
    foot_gain: Tensor = shaped(4)
    foot_offset_n: Tensor = shaped(4)
    foot_side_gain: Tensor = shaped()  # How much a foot's sensor makes of a blow from the side
    joint_zeros: Tensor = shaped(JOINTS)  # What each encoder reads too much
    accel_gain: Tensor = shaped(3)
    mount_shift_b: Tensor = shaped(3)
    mount_turn_b: Tensor = shaped(3)
    stall_chance: Tensor = shaped()
    stall_left_s: Tensor = shaped()
    stalled_s: Tensor = shaped()  # Since the controller last ran, if this tick is lost to it
    timer_jitter_s: Tensor = shaped()
    is_phone: Tensor = shaped()
    latency_s: Tensor = shaped()
    stamp_error_s: Tensor = shaped()
    clock_error_s: Tensor = shaped()
    imu_vel_w: Tensor = shaped(3)
    past_poses: Tensor = shaped(POSE_HISTORY, 7)
    located_pose: Tensor = shaped(7)
    located_age_s: Tensor = shaped()
    dropout_left_s: Tensor = shaped()

    def as_mounted(self, state: RobotState) -> tuple[Tensor, Tensor]:
        """The base's position and quaternion, as a localiser with no other error would give them."""
        return state.base_pos_w + quat_to_matrix(state.base_quat_w) @ self.mount_shift_b, turned(
            state.base_quat_w, self.mount_turn_b
        )


def new_sensors(state: RobotState, phone_share: Tensor, as_built: Tensor) -> Sensors:
    is_phone = chance(phone_share)
    latency_s = torch.where(is_phone, uniform((0.1, 0.16)), uniform((0.005, 0.02)))
    return Sensors.zeros().replace(
        gyro_bias=errors.GYRO_BIAS * torch.randn(3),
        accel_bias=errors.ACCEL_BIAS * torch.randn(3),
        tilt_bias=errors.TILT_BIAS * torch.randn(3),
        imu_yaw=within(math.pi),
        foot_gain=(1 + within(0.3, 4)) * (1 + as_built * uniform(errors.FOOT_GAIN_ERROR)),
        foot_offset_n=as_built * uniform((0, errors.MAX_FOOT_OFFSET_N), 4),
        foot_side_gain=torch.rand(()),
        joint_zeros=as_built * within(MAX_ZERO_ERROR_RAD, JOINTS),
        accel_gain=1 + as_built * within(errors.MAX_ACCEL_GAIN_ERROR, 3),
        mount_shift_b=as_built * within(errors.MAX_MOUNT_SHIFT_M, 3),
        mount_turn_b=as_built * within(errors.MAX_MOUNT_TURN_RAD, 3),
        stall_chance=as_built * TICK_S / errors.BETWEEN_STALLS_S,
        timer_jitter_s=0.001 * torch.rand(()) ** 3,
        is_phone=is_phone.float(),
        latency_s=latency_s,
        stamp_error_s=within(0.07) * latency_s + as_built * is_phone.float() * within(errors.MAX_STAMP_ERROR_S),
        past_poses=torch.cat([state.base_pos_w, state.base_quat_w]).expand(POSE_HISTORY, 7),
    )


def localise(sensors: Sensors, state: RobotState, may_fail: Tensor) -> Sensors:
    """A late, noisy base pose. A phone also gives outliers, and repeats itself for up to 0.6 s."""
    is_phone = sensors.is_phone > 0
    past_poses = torch.cat([torch.cat([state.base_pos_w, state.base_quat_w])[None], sensors.past_poses[:-1]])
    age_s = sensors.latency_s + torch.rand(()) * torch.where(is_phone, 1 / 60, 1 / 240)
    pos, quat = sample_history(torch.arange(POSE_HISTORY) * TICK_S, past_poses, age_s).split([3, 4])
    pos, quat = sensors.as_mounted(state.replace(base_pos_w=pos, base_quat_w=unit(quat)))
    noise_m = torch.where(is_phone, errors.PHONE_NOISE_M, errors.MOCAP_NOISE_M)
    pos = pos + torch.where(is_phone & may_fail & chance(0.005), 0.1, noise_m) * torch.randn(3)
    pose = torch.cat([pos, turned(quat, 2 * noise_m * torch.randn(3))])
    left_s = torch.where(is_phone & may_fail & chance(0.002), uniform((0.1, 0.6)), sensors.dropout_left_s - TICK_S)
    return sensors.replace(
        past_poses=past_poses,
        located_pose=torch.where(left_s > 0, sensors.located_pose, pose),
        located_age_s=torch.where(left_s > 0, sensors.located_age_s + TICK_S, age_s + sensors.stamp_error_s),
        dropout_left_s=left_s,
    )


def sense(robot: Robot, sensors: Sensors, state: RobotState, may_fail: Tensor) -> tuple[Sensors, Readings]:
    """The readings lack only their targets, stance and force limit."""
    imu_vel_w = state.base_vel_w + quat_to_matrix(state.base_quat_w) @ cross(state.base_spin_b, robot.imu_pos_b)
    mid_tick = quat_to_matrix(quat_blend(sensors.past_poses[0, 3:], state.base_quat_w, 0.5))
    accel_b = ((imu_vel_w - sensors.imu_vel_w) / TICK_S - GRAVITY_W) @ mid_tick
    attitude = quat_product(quat_from_yaw(sensors.imu_yaw), state.base_quat_w)
    clock_error_s = sensors.timer_jitter_s * torch.randn(())
    elapsed_s = TICK_S + sensors.stalled_s + clock_error_s - sensors.clock_error_s
    stall_left_s = torch.where(
        may_fail & chance(sensors.stall_chance), uniform((0, errors.MAX_STALL_S)), sensors.stall_left_s - TICK_S
    )
    sensors = localise(sensors, state, may_fail).replace(
        imu_vel_w=imu_vel_w,
        clock_error_s=clock_error_s,
        stall_left_s=stall_left_s,
        stalled_s=(stall_left_s > 0).float() * (sensors.stalled_s + TICK_S),
    )
    foot_force = (state.foot_force_w + state.edge_force_w)[:, 2] + sensors.foot_side_gain * length(state.edge_force_w[:, :2])
    return sensors, Readings.zeros().replace(
        elapsed_s=elapsed_s,
        joint_pos=state.joint_pos + sensors.joint_zeros + errors.JOINT_POS_NOISE * torch.randn(JOINTS),
        joint_vel=state.joint_vel + errors.JOINT_VEL_NOISE * torch.randn(JOINTS),
        gyro=state.base_spin_b + sensors.gyro_bias + errors.GYRO_NOISE * torch.randn(3),
        accel=accel_b * sensors.accel_gain + sensors.accel_bias + errors.ACCEL_NOISE * torch.randn(3),
        imu_quat=turned(attitude, sensors.tilt_bias + errors.ATTITUDE_NOISE * torch.randn(3)),
        foot_force=(foot_force * sensors.foot_gain + sensors.foot_offset_n + errors.FOOT_FORCE_NOISE * torch.randn(4)).clamp(
            min=0
        ),
        base_pos=sensors.located_pose[:3],
        base_quat=sensors.located_pose[3:],
        pose_age_s=sensors.located_age_s + clock_error_s,
    )
