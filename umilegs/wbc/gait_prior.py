"""An open-loop trot that carries the base to where the coming targets are easy to reach, and rests once it is there."""

import math

import torch
from torch import Tensor

from umilegs.envs.maths.algebra import X, Y, Z, beyond, cross, heading_frame, length, pointing_heading, skew
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.robot import LEG_JOINTS, LEGS, Robot
from umilegs.envs.sensors import PREVIEW_S
from umilegs.wbc.estimator import Base

LOOK_AHEAD = ((PREVIEW_S > 0.1) & (PREVIEW_S < 0.7)).float() / 4
SLACK = torch.tensor([0.09, 0.2, 0.55])  # Forward and sideways metres, and radians, that the arm covers unaided
FASTEST_PACE = torch.tensor([0.9, 0.45, 1.2])
DIAGONALS = torch.tensor([1.0, -1, -1, 1])
LOW_WRIST_M, BOW_M = 0.34, 0.08
FOOTPRINT_M = torch.tensor([0.16, 0.11])  # A capture point beyond this calls for a step
CATCH_S = torch.tensor([0.14, 0.1, 0])  # Feet land further ahead when the base runs faster than its pace
SWAY_DAMPING_S = torch.tensor([0.04, 0.028, 0])


class Gait(Record):
    phase: Tensor = shaped()  # In turns
    trot: Tensor = shaped()  # From 0, standing, to 1
    need: Tensor = shaped()
    pace: Tensor = shaped(3)  # Forward, sideways, turning
    bow: Tensor = shaped()
    capture: Tensor = shaped(2)
    catch_b: Tensor = shaped(3)
    steadying: Tensor = shaped(4)  # Foot lifts that resist rolling and pitching


class GaitPrior:
    def __init__(self, robot: Robot, trot_hz: float) -> None:
        self.robot, self.trot_hz = robot, trot_hz

        def feet(joint_pos: Tensor) -> Tensor:
            return robot.foot_pos_b(robot.link_poses_b(joint_pos))

        jacobian = torch.autograd.functional.jacobian(feet, robot.default_pose)[..., LEGS].reshape(-1, LEG_JOINTS)
        self.joints_per_foot_shift = jacobian.inverse().round(decimals=4)
        stance_b = feet(robot.default_pose)
        # Each foot's stride per unit of pace, for a stance that lasts half a cycle. Shape (4, 3, 3).
        self.strides = torch.stack([X.expand(4, 3), Y.expand(4, 3), 0.7 * cross(Z, stance_b)], -1) / (2 * trot_hz)
        self.lift_per_spin = skew(stance_b).mT[:, 2] * SWAY_DAMPING_S
        self.stance_centre_b = stance_b.mean(0) * (X + Y)
        self.is_front = (stance_b[:, 0] > 0).float()

    def step(self, gait: Gait, base: Base, link_poses_b: Tensor, elapsed_s: Tensor, target_pos_w: Tensor, target_to_world: Tensor) -> Gait:
        heading_to_world = heading_frame(base.to_world)
        wrist_w = LOOK_AHEAD @ (target_pos_w + target_to_world @ self.robot.wrist_in_tool[:3])
        ahead = LOOK_AHEAD @ pointing_heading(target_to_world) @ heading_to_world[:2, :2]
        # The slack narrows while walking, so that the robot comes to rest well inside it.
        slack = SLACK * (1 - 0.6 * gait.trot)
        turn = beyond(torch.atan2(ahead[1], ahead[0]), slack[2])
        wrist_h = (wrist_w - base.pos_w) @ heading_to_world[:, :2]
        shift = beyond(wrist_h - self.robot.config.wrist_reach_m * torch.stack([turn.cos(), turn.sin()]), slack[:2])
        astray = torch.cat([shift, turn[None]])
        vel_h = base.vel_w @ heading_to_world
        capture = self.robot.capture_offset(link_poses_b, heading_to_world.T @ base.to_world, vel_h)
        under_com_b = self.robot.com_b(link_poses_b) * (X + Y) - self.stance_centre_b
        phase = gait.phase + self.trot_hz * elapsed_s
        return gait.replace(
            phase=phase - phase.floor(),
            need=(length(torch.cat([shift, turn[None] / 4, beyond(capture, FOOTPRINT_M)])) / 0.025).clamp(max=1.6),
            pace=torch.lerp(gait.pace, (3 * astray).clamp(-FASTEST_PACE, FASTEST_PACE), 0.15),
            bow=torch.lerp(gait.bow, ((LOW_WRIST_M - wrist_w[2]) / 0.2).clamp(0.0, 1.0), 0.08),
            catch_b=torch.lerp(gait.catch_b, under_com_b + CATCH_S * (vel_h - gait.pace).clamp(-0.8, 0.8), 0.5),
            capture=capture,
            steadying=self.lift_per_spin @ base.spin_b.clamp(-2.0, 2.0),
        )

    def command(self, gait: Gait, urge: Tensor) -> tuple[Gait, Tensor]:
        """Offsets of the leg joints. With `urge` the network starts or holds back the trot."""
        trot = torch.lerp(gait.trot, (gait.need - 0.3 + urge).clamp(0.0, 1.0), 0.15)
        angle = 2 * math.pi * gait.phase
        rise, swing = DIAGONALS * angle.sin(), -DIAGONALS * (0.45 * angle.cos() + 0.05 * (3 * angle).cos())
        # Stance legs press down a little, since they carry twice the load.
        lift = trot * (0.045 * rise + 0.038 * rise**2) + BOW_M * gait.bow * self.is_front + gait.steadying
        foot_shift_b = trot * (swing[:, None] * (self.strides @ gait.pace) + gait.catch_b) + lift[:, None] * Z
        return gait.replace(trot=trot), self.joints_per_foot_shift @ foot_shift_b.flatten()
