"""The controller, for one robot: readings, then estimator, priors and features, then the network, then joint targets.

Training runs the two halves around the network as kernels. Export joins all three into one graph.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from umilegs.configs.paper import PaperSettings
from umilegs.configs.robot import ARM, ARM_JOINTS, JOINTS, LEG_JOINTS, LEGS, TICK_S
from umilegs.configs.settings import ControllerSettings
from umilegs.envs.maths.algebra import Z, blend, length, matrix_turn, quat_to_matrix, unit
from umilegs.envs.maths.record import Record, joined, shaped
from umilegs.envs.robot import GRAVITY_W, Robot
from umilegs.envs.sensors import PREVIEW_S, Readings
from umilegs.wbc.arm_prior import ArmPlan, ArmPrior
from umilegs.wbc.estimator import Base, Estimator, Track, as_reported
from umilegs.wbc.footholds import Footholds, FootholdTracker
from umilegs.wbc.gait_prior import STYLE_SCALES, STYLES, Gait, GaitPrior
from umilegs.wbc.tool_force import ForceEstimator, GivingWay, ToolForce, give_way, undoubted

ACTIONS = JOINTS + 4  # A residual for each joint, the urge to trot, and a residual pace
RUGGED_ACTIONS = ACTIONS + STYLES
MOST_ACTION = 8.0
JOINT_ACTION_RAD, ARM_RESIDUAL_RAD = 0.25, 0.06
PACE_RESIDUAL = torch.tensor([0.4, 0.3, 0.6])
AHEAD = torch.tensor([3, 6, 7, 8, 9, 10])  # The previewed targets that the network sees


def action_count(settings: ControllerSettings) -> int:
    return RUGGED_ACTIONS if settings.rugged else ACTIONS


class Memory(Record):
    """A row that starts with zero stands for the memory before the first tick."""

    started: Tensor = shaped()
    joint_pos: Tensor = shaped(JOINTS)
    action: Tensor = shaped(RUGGED_ACTIONS)
    command: Tensor = shaped(JOINTS)
    track: Track
    arm: ArmPlan
    gait: Gait
    footholds: Footholds
    felt: ToolForce
    giving: GivingWay


@dataclass
class Observation:
    memory: Memory
    features: Tensor
    base: Base
    tool_pose_w: Tensor  # (3, 4)
    link_poses_b: Tensor
    given_way_w: Tensor


class WholeBodyController:
    preview_s, most_feature = PREVIEW_S, 8.0
    paper, paper_ahead = PaperSettings(position_scale=10), torch.tensor([1, 2, 3, 10])

    def __init__(self, robot: Robot, settings: ControllerSettings) -> None:
        self.robot, self.settings = robot, settings
        self.estimator = Estimator(robot)
        self.arm_prior = ArmPrior(robot)
        self.gait_prior = GaitPrior(robot, settings.trot_hz, settings.rugged)
        self.foothold_tracker, self.force_estimator = FootholdTracker(robot), ForceEstimator(robot)
        self.stance_b = robot.foot_pos_b(robot.link_poses_b(robot.default_pose))
        self.lower = torch.cat([robot.lower[LEGS], robot.arm_lower])
        self.upper = torch.cat([robot.upper[LEGS], robot.arm_upper])

    def observe(self, memory_row: Tensor, readings: Readings) -> Observation:
        robot, settings = self.robot, self.settings
        if settings.features == "no-preview":
            readings = readings.replace(
                target_pos=readings.target_pos[:1].expand(len(PREVIEW_S), 3),
                target_quat=readings.target_quat[:1].expand(len(PREVIEW_S), 4),
            )
        readings = readings.replace(elapsed_s=readings.elapsed_s.clamp(0.002, 0.1), target_quat=unit(readings.target_quat))
        poses_b = robot.link_poses_b(readings.joint_pos)
        base = as_reported(readings)
        first = Memory.zeros().replace(
            started=torch.ones(()),
            joint_pos=readings.joint_pos - readings.elapsed_s * readings.joint_vel,
            command=robot.default_pose,
            track=self.estimator.first(readings, base),
            arm=self.arm_prior.first(readings.joint_pos),
            footholds=self.foothold_tracker.first(),
            felt=self.force_estimator.first(readings.joint_pos),
        )
        is_started = memory_row[:1] > 0
        memory = Memory.unpack(torch.where(is_started, memory_row, first.pack()))
        track, arm, gait, felt, giving = memory.track, memory.arm, memory.gait, memory.felt, memory.giving
        if settings.estimator:
            track, base = self.estimator.step(track, readings, base, poses_b)
        tool_b, feet_b = robot.tool_pose_b(poses_b)[:3], robot.foot_pos_b(poses_b)
        tool_w = base.to_world @ tool_b + base.pos_w[:, None] * torch.eye(4)[3]
        soles_w = base.pos_w + feet_b @ base.to_world.T - robot.foot_radius[:, None] * Z
        footholds = self.foothold_tracker.stand(memory.footholds, soles_w, readings.foot_force, gait.trot)
        ground_m, asked_w = footholds.ground_m, readings.target_pos[0]

        # Differences of the encoders are quieter than the speeds that motors report, but half a tick late.
        differenced = (readings.joint_pos - memory.joint_pos) / readings.elapsed_s
        joint_vel = blend(differenced, readings.joint_vel, 0.2)
        target_to_world = quat_to_matrix(readings.target_quat)
        if settings.arm_prior:
            arm_vel, accel_b = differenced[ARM], readings.accel + GRAVITY_W @ base.to_world
            felt = self.force_estimator.step(
                felt, readings.joint_pos[ARM], arm_vel, arm.free_torque, arm.tool_sweeps_w, readings.elapsed_s
            )
            giving, target_pos = give_way(
                giving, felt.force_w, readings.force_limit_n, arm_vel, accel_b, tool_w[:, 3], readings.target_pos, self.preview_s
            )
            readings = readings.replace(target_pos=target_pos)
            arm = self.arm_prior.step(arm, base, readings, ground_m, giving.is_active)
        if settings.gait_prior:
            gait = self.gait_prior.step(
                gait, base, poses_b, readings, target_to_world, ground_m, undoubted(felt.force_w, differenced[ARM])
            )
        if settings.rugged:
            is_new_stride = (gait.phase < memory.gait.phase) & (gait.trot > 0.3)
            error_rad = (memory.command - readings.joint_pos)[LEGS]
            footholds = self.foothold_tracker.remember(
                footholds, error_rad, joint_vel[LEGS], gait.swinging(), is_new_stride, ~is_started
            )
            gait = self.gait_prior.react(gait, base, footholds, readings.target_pos)

        memory = memory.replace(
            joint_pos=readings.joint_pos, track=track, arm=arm, gait=gait, footholds=footholds, felt=felt, giving=giving
        )
        shift_b = (readings.target_pos - base.pos_w) @ base.to_world - tool_b[:, 3]
        target_b = base.to_world.T @ target_to_world
        if settings.features == "paper":
            features = self._paper_features(memory, readings, tool_b, shift_b, target_b)
        else:
            features = self._features(memory, readings, base, joint_vel, tool_b, shift_b, target_b)
        if settings.rugged:
            features = joined(features, *self._rugged_features(memory, readings, base, feet_b))
        features = features.clamp(-self.most_feature, self.most_feature)
        return Observation(memory, features, base, tool_w, poses_b, readings.target_pos[0] - asked_w)

    def _features(
        self, memory: Memory, readings: Readings, base: Base, joint_vel: Tensor, tool_b: Tensor, shift_b: Tensor, target_b: Tensor
    ) -> Tensor:
        """All in the base frame and scaled to about one."""
        arm, gait, angle = memory.arm, memory.gait, 2 * math.pi * memory.gait.phase
        error = torch.cat([shift_b[0], 0.3 * matrix_turn(tool_b[:, :3], target_b[0])])
        to_come = torch.cat([shift_b[AHEAD] - shift_b[0], 0.3 * matrix_turn(target_b[0], target_b[AHEAD])], 1)
        targets = [(30 * error).tanh() + 2 * error, to_come * (2.5 / (PREVIEW_S[AHEAD, None] + 0.03) ** 0.8)]
        if self.settings.features == "body-frame":
            targets = [torch.cat([shift_b + tool_b[:, 3], target_b[..., 2]], 1)[torch.cat([torch.tensor([0]), AHEAD])]]
        return joined(
            4 * base.to_world[2, :2],
            10 * (base.pos_w[2] - memory.footholds.ground_m - self.robot.standing_height_m),
            3 * base.vel_w @ base.to_world,
            base.spin_b,
            (readings.joint_pos - self.robot.default_pose) * torch.tensor([3.0] * LEG_JOINTS + [1.5] * ARM_JOINTS),
            0.25 * joint_vel,
            ((memory.footholds.force_n if self.settings.rugged else readings.foot_force) / 50).tanh(),
            memory.action[:ACTIONS],
            4 * (tool_b[:, 3] - torch.tensor([0.7, 0, 0.05])),
            tool_b[:, 2],
            *targets,
            (30 * arm.unreached).tanh(),
            0.07 * arm.joint_accel,
            15 * (arm.past_goals[-1] - readings.joint_pos[ARM]),
            15 * arm.trim[1:4],
            3 * gait.pace,
            12 * gait.capture_m,
            torch.stack([gait.need, gait.trot, 2 * gait.trot * angle.sin(), 2 * gait.trot * angle.cos(), gait.bow]),
        )

    def _rugged_features(self, memory: Memory, readings: Readings, base: Base, feet_b: Tensor) -> tuple[Tensor, ...]:
        footholds, gait = memory.footholds, memory.gait
        soles_w = torch.cat([footholds.soles_w[None], footholds.past_soles_w])
        soles_h = ((soles_w - base.pos_w) @ base.heading_to_world - self.stance_b)[..., ::2]  # Ahead and up
        return (
            soles_h * torch.tensor([3.0, 8]),
            10 * (feet_b - self.stance_b),
            5 * footholds.efforts_rad,
            8 * footholds.stubs_rad,
            0.2 * (readings.accel + GRAVITY_W),
            memory.felt.force_w @ base.to_world / 12,
            length(memory.felt.force_w) / readings.force_limit_n,
            memory.giving.is_active,
            12 * memory.arm.trim,
            12 * gait.lean_m,
            2 * gait.reflexes.alarm,
            2 * gait.reflexes.wariness,
            2 * gait.reflexes.stubs,
            2 * gait.style / STYLE_SCALES,
        )

    def _paper_features(self, memory: Memory, readings: Readings, tool_b: Tensor, shift_b: Tensor, target_b: Tensor) -> Tensor:
        """UMI on Legs' observation."""
        paper, ahead = self.paper, self.paper_ahead
        down_b = -quat_to_matrix(readings.imu_quat)[2]
        state = (readings.joint_pos - self.robot.default_pose, readings.joint_vel, down_b, readings.gyro)
        pos = shift_b[ahead] + tool_b[:, 3] if paper.from_base else shift_b[ahead] @ tool_b[:, :3]
        axes = target_b[ahead] if paper.from_base else tool_b[:, :3].T @ target_b[ahead]
        return joined(
            *(scale * values for scale, values in zip(paper.state_scales, state, strict=True)),
            paper.position_scale * pos.clamp(-paper.position_clip_m, paper.position_clip_m),
            paper.orientation_scale * axes[:, :2],
            memory.action[:JOINTS],
        )

    def act(self, memory: Memory, action: Tensor) -> Memory:
        """The new memory's `command` holds the joint targets, within each joint's range and the arm's slew limit."""
        robot, settings, arm, gait = self.robot, self.settings, memory.arm, memory.gait
        action = action if settings.rugged else torch.cat([action, torch.zeros(STYLES)])
        action = blend(action.clamp(-MOST_ACTION, MOST_ACTION), memory.action, settings.action_smoothing)
        legs, arm_command = (robot.default_pose + JOINT_ACTION_RAD * action[:JOINTS]).split([LEG_JOINTS, ARM_JOINTS])
        if settings.gait_prior:
            gait, stepping = self.gait_prior.command(
                gait, action[JOINTS], PACE_RESIDUAL * action[JOINTS + 1 : ACTIONS], action[ACTIONS:]
            )
            legs = legs + stepping
        if settings.arm_prior:
            arm, arm_command = self.arm_prior.command(arm, ARM_RESIDUAL_RAD * action[ARM])
        reach = robot.arm_slew_rad_s * TICK_S
        arm_command = arm_command.clamp(memory.command[ARM] - reach, memory.command[ARM] + reach)
        command = torch.cat([legs, arm_command]).clamp(self.lower, self.upper)
        felt = self.force_estimator.command(memory.felt, command[ARM])
        return memory.replace(action=action, command=command, arm=arm, gait=gait, felt=felt)
