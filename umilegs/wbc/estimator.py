"""Bring a late base pose up to now.

The IMU and the legs dead-reckon a track. A Kalman filter compares each localiser pose with where that track was when
the pose was true, and carries the correction forward to the present.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from umilegs.configs.robot import TICK_S
from umilegs.envs.maths.algebra import (
    X,
    Y,
    capped,
    cross,
    heading_frame,
    length,
    quat_from_yaw,
    quat_inverse,
    quat_product,
    quat_to_matrix,
    same_sign,
    sample_history,
    turn_between,
    turned,
    unit,
)  # fmt: skip
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.robot import GRAVITY_W, Robot
from umilegs.envs.sensors import Readings

HISTORY = 16  # Ticks, so poses may be up to 0.3 s late
PROCESS_NOISE = torch.diag(torch.tensor([1e-6, 3e-4, 3e-4]))  # Per second: position, velocity, accelerometer bias
FIRST_COVARIANCE = torch.diag(torch.tensor([1e-5, 1e-4, 5e-3]))
GATE_M, GATE_RAD = 0.02, 0.06
POSES_TO_BELIEVE_A_JUMP = 5
ABSORB_M_S, ABSORB_RAD_S = 0.08, 0.12
PLANTED_N = 20.0
MAX_STAMP_ERROR_S, STAMP_EVIDENCE = 0.04, (0.5, 20.0)  # The least and most squared changes of spin that count
_SHIFT = torch.diag(torch.ones(2), 1)


class Track(Record):
    imu_attitude: Tensor = shaped(4)  # In the IMU's own world
    gyro: Tensor = shaped(3)
    yaw_offset: Tensor = shaped()
    tilt_offset_b: Tensor = shaped(3)
    imu_pos_w: Tensor = shaped(3)
    imu_vel_w: Tensor = shaped(3)
    accel_offset_b: Tensor = shaped(3)
    covariance: Tensor = shaped(3, 3)  # The same for each axis, as of the last pose used
    ages_s: Tensor = shaped(HISTORY)
    past: Tensor = shaped(HISTORY, 10)  # Position, IMU attitude and gyro
    last_seen_age_s: Tensor = shaped()
    last_used_age_s: Tensor = shaped()
    suspect_miss_w: Tensor = shaped(3)
    suspect_count: Tensor = shaped()
    jump_w: Tensor = shaped(3)  # The part of a relocalisation that has not been passed on yet
    jump_yaw: Tensor = shaped()
    stamp_error_s: Tensor = shaped()  # How much older poses are than their stamps say
    stamp_evidence: Tensor = shaped()
    last_turn_and_gyro: Tensor = shaped(6)  # As of the last pose used
    footholds: Tensor = shaped(4, 3)  # From the IMU, in world axes
    planted: Tensor = shaped(4)

    def in_world(self, imu_attitude: Tensor) -> Tensor:
        return quat_product(quat_from_yaw(self.yaw_offset), turned(imu_attitude, self.tilt_offset_b))


@dataclass
class Base:
    pos_w: Tensor
    quat_w: Tensor
    to_world: Tensor
    vel_w: Tensor
    spin_b: Tensor

    def __post_init__(self) -> None:
        self.heading_to_world = heading_frame(self.to_world)


def as_reported(readings: Readings) -> Base:
    quat_w = unit(readings.base_quat)
    return Base(readings.base_pos, quat_w, quat_to_matrix(quat_w), torch.zeros(3), readings.gyro)


class Estimator:
    def __init__(self, robot: Robot) -> None:
        self.robot = robot

    def _located_imu_w(self, located: Base) -> Tensor:
        return located.pos_w + located.to_world @ self.robot.imu_pos_b

    def step(self, track: Track, readings: Readings, located: Base, link_poses_b: Tensor) -> tuple[Track, Base]:
        track, quat_w, to_world = self._reckon(track, readings, link_poses_b)
        track = self._correct(track, readings, located, to_world)
        lever_w, swing_w = torch.stack([self.robot.imu_pos_b, cross(readings.gyro, self.robot.imu_pos_b)]) @ to_world.T
        return track, Base(track.imu_pos_w - lever_w, quat_w, to_world, track.imu_vel_w - swing_w, readings.gyro)

    def first(self, readings: Readings, located: Base) -> Track:
        """The robot is taken to start at rest."""
        attitude, located_imu_w = unit(readings.imu_quat), self._located_imu_w(located)
        offset = quat_product(located.quat_w, quat_inverse(attitude))
        return Track.zeros().replace(
            imu_attitude=attitude,
            yaw_offset=2 * torch.atan2(offset[3], offset[0]),
            imu_pos_w=located_imu_w,
            covariance=FIRST_COVARIANCE,
            ages_s=torch.arange(HISTORY) * TICK_S,
            past=torch.cat([located_imu_w, attitude, readings.gyro]).expand(HISTORY, 10),
            last_seen_age_s=readings.pose_age_s,
            last_used_age_s=readings.pose_age_s,
        )

    def _reckon(self, track: Track, readings: Readings, link_poses_b: Tensor) -> tuple[Track, Tensor, Tensor]:
        robot, dt = self.robot, readings.elapsed_s
        turn_b = (track.gyro + readings.gyro) * (dt / 2)
        # The gyro smooths the IMU's attitude, but may not stray from it by more than its noise.
        predicted = turned(track.imu_attitude, turn_b)
        miss = same_sign(unit(readings.imu_quat), predicted) - predicted
        attitude = unit(predicted + miss - 0.7 * capped(miss, 0.0035))
        quat_w = track.in_world(attitude)
        to_world = quat_to_matrix(quat_w)

        accel_b = readings.accel + track.accel_offset_b
        accel_w = to_world @ (accel_b - cross(turn_b / 2, accel_b)) + GRAVITY_W
        mean_vel_w = track.imu_vel_w + accel_w * (dt / 2)

        footholds = robot.footholds_w(link_poses_b, to_world, robot.imu_pos_b)
        planted = (readings.foot_force > PLANTED_N).float()
        stayed = planted * track.planted
        legs_say = stayed @ ((track.footholds - footholds) / dt - mean_vel_w) / stayed.sum().clamp(min=2.0)
        # Feet slip, so they count for little until the localiser has been silent for a while.
        trust = (0.3 * (track.last_used_age_s - 0.25)).clamp(0.005, 0.08)

        imu_pos_w = track.imu_pos_w + mean_vel_w * dt
        track = track.replace(
            imu_attitude=attitude,
            gyro=readings.gyro,
            imu_pos_w=imu_pos_w,
            imu_vel_w=track.imu_vel_w + accel_w * dt + trust * capped(legs_say, 0.2),
            ages_s=torch.cat([torch.zeros(1), track.ages_s[:-1] + dt]),
            past=torch.cat([torch.cat([imu_pos_w, attitude, readings.gyro])[None], track.past[:-1]]),
            last_seen_age_s=track.last_seen_age_s + dt,
            last_used_age_s=track.last_used_age_s + dt,
            footholds=footholds,
            planted=planted,
        )
        return track, quat_w, to_world

    def _correct(self, track: Track, readings: Readings, located: Base, to_world: Tensor) -> Track:
        age_s, dt = readings.pose_age_s, readings.elapsed_s
        true_age_s = age_s + track.stamp_error_s
        then_pos_w, then_attitude, then_gyro = sample_history(track.ages_s, track.past, true_age_s).split([3, 4, 3])
        miss_w = self._located_imu_w(located) - track.jump_w - then_pos_w
        then_quat_w = track.replace(yaw_offset=track.yaw_offset + track.jump_yaw).in_world(then_attitude)
        turn_w = turn_between(then_quat_w, located.quat_w)

        gap_s = (track.last_used_age_s - age_s).clamp(0.0, 2.0)
        transition = torch.eye(3) + gap_s * _SHIFT + gap_s**2 / 2 * (_SHIFT @ _SHIFT)
        covariance = transition @ track.covariance @ transition.T + PROCESS_NOISE * gap_s
        covariance = (covariance + covariance.T) / 2  # Else rounding errors grow, and in ten minutes it diverges
        # Later localisers are noisier ones, and their stamps are less sure.
        noise_m = 0.0005 + age_s.clamp(0.0, 0.3) * (0.007 + 0.03 * length(track.imu_vel_w))
        spread = covariance[0, 0] + noise_m**2

        is_new = age_s < track.last_seen_age_s - 1e-4
        gate_m = GATE_M + (4 * spread.sqrt()).clamp(max=0.04)
        plausible = (length(miss_w) < gate_m) & (length(turn_w) < GATE_RAD)
        used, suspect = (is_new & plausible).float(), (is_new & ~plausible).float()
        # Outliers scatter. Poses that keep missing in the same way mean that the localiser has moved its world.
        repeats = (length(miss_w - track.suspect_miss_w) < GATE_M).float()
        count = torch.where(is_new, suspect * (track.suspect_count * repeats + 1), track.suspect_count)
        jumped = (count >= POSES_TO_BELIEVE_A_JUMP).float()
        jump_w, jump_yaw = track.jump_w + jumped * miss_w, track.jump_yaw + jumped * turn_w[2]
        absorbed_w = capped(jump_w / dt, ABSORB_M_S) * dt
        absorbed_yaw = (jump_yaw / dt).clamp(-ABSORB_RAD_S, ABSORB_RAD_S) * dt

        gain = covariance[0] * (used / spread)
        since_s = (true_age_s.clamp(max=HISTORY * TICK_S) - track.ages_s).clamp(min=0.0)
        moved_w = (gain[0] + since_s * (gain[1] + since_s * (gain[2] / 2)))[:, None] * miss_w + absorbed_w
        track = self._time_stamps(track, torch.cat([turn_w @ to_world, then_gyro]), used)
        return track.replace(
            yaw_offset=track.yaw_offset + 0.06 * used * turn_w[2] + absorbed_yaw,
            tilt_offset_b=(track.tilt_offset_b + 0.02 * used * (turn_w * (X + Y)) @ to_world).clamp(-0.05, 0.05),
            imu_pos_w=track.imu_pos_w + moved_w[0],
            imu_vel_w=track.imu_vel_w + (gain[1] + since_s[0] * gain[2]) * miss_w,
            accel_offset_b=(track.accel_offset_b + gain[2] * miss_w @ to_world).clamp(-1.0, 1.0),
            covariance=torch.where(used > 0, covariance - gain[:, None] * covariance[0], track.covariance),
            past=torch.cat([track.past[:, :3] + moved_w, track.past[:, 3:]], 1),
            last_seen_age_s=torch.minimum(age_s, track.last_seen_age_s),
            last_used_age_s=torch.where(used > 0, age_s, track.last_used_age_s),
            suspect_miss_w=torch.where(is_new, miss_w, track.suspect_miss_w),
            suspect_count=count * (1 - jumped),
            jump_w=jump_w - absorbed_w,
            jump_yaw=jump_yaw - absorbed_yaw,
        )

    def _time_stamps(self, track: Track, turn_and_gyro: Tensor, used: Tensor) -> Track:
        """A pose that is older than its stamp lags the gyro by that time's turn. Changes show it, whatever the mount's error."""
        change = used * (turn_and_gyro - track.last_turn_and_gyro)
        lagging, evidence = (change.view(2, 3) @ change[3:]).unbind()
        evidence = (track.stamp_evidence + evidence).clamp(*STAMP_EVIDENCE)
        return track.replace(
            stamp_error_s=(track.stamp_error_s - lagging / evidence).clamp(-MAX_STAMP_ERROR_S, MAX_STAMP_ERROR_S),
            stamp_evidence=evidence,
            last_turn_and_gyro=track.last_turn_and_gyro + change,
        )
