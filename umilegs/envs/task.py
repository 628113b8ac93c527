"""Follow a tool trajectory in the world frame. Written for one robot, around a step of any physics back end."""

from dataclasses import dataclass

import mujoco
import torch
from torch import Tensor

from umilegs.configs.robot import TICK_S
from umilegs.configs.settings import RewardSettings, TaskSettings
from umilegs.envs import paper, rewards
from umilegs.envs.collisions import Collisions
from umilegs.envs.ground import ground_under
from umilegs.envs.maths.algebra import (
    X,
    Y,
    Z,
    angle_between,
    length,
    pointing_heading,
    quat_from_yaw,
    quat_product,
    quat_to_matrix,
    uniform,
    within,
)  # fmt: skip
from umilegs.envs.maths.kernel import Table, look_up
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.motors import Motors, deliver, new_motors
from umilegs.envs.physics.interface import Drive, Physique, RobotState
from umilegs.envs.randomise import Disturbances, disturb, new_disturbances, random_physique
from umilegs.envs.robot import Robot, as_tensor
from umilegs.envs.sensors import PREVIEW_S, Readings, Sensors, new_sensors, sense
from umilegs.envs.targets import Script, preview, random_preview_s, targets_at
from umilegs.trajectories.episode import GLIDE_S, SCORED_FROM_S

LOST_M = 1.0


class Assignment(Record):
    """What a robot does when its episode ends, and how far training has come."""

    first_row: Tensor = shaped()
    last_row: Tensor = shaped()
    is_exam: Tensor = shaped()  # Glide, wait, then play to the last row
    roughness: Tensor = shaped()
    guidance: Tensor = shaped()
    mean_errors: Tensor = shaped(2)  # Metres and radians, for the paper's curriculum
    is_placed: Tensor = shaped()  # Start just where the stance says, instead of roughly behind the tool
    stance: Tensor = shaped(3)


class TaskState(Record):
    script: Script
    motors: Motors
    sensors: Sensors
    disturbances: Disturbances
    foot_pos_w: Tensor = shaped(4, 3)


class Outcome(Record):
    reward: Tensor = shaped()
    fell: Tensor = shaped()
    timed_out: Tensor = shaped()
    non_finite: Tensor = shaped()
    playing: Tensor = shaped()  # The glide is over
    row: Tensor = shaped()
    position_error_m: Tensor = shaped()
    angle_error_rad: Tensor = shaped()
    target_speed_m_s: Tensor = shaped()
    power_w: Tensor = shaped()
    heat: Tensor = shaped()
    jitter_rad: Tensor = shaped()


class World(Record):
    task: TaskState
    state: RobotState
    physique: Physique


@dataclass
class Tick:
    outcome: Outcome
    ended: Tensor
    world: World  # Already in the next episode, if this one ended
    readings: Readings
    privileged: Tensor


def settled(robot: Robot) -> mujoco.MjData:
    """The robot at rest under its default pose."""
    data = mujoco.MjData(robot.model)
    data.qpos[2], data.qpos[7:] = robot.standing_height_m, robot.default_pose
    data.ctrl[robot.actuator_ids] = robot.default_pose
    mujoco.mj_step(robot.model, data, 400)
    return data


class Task:
    def __init__(self, robot: Robot, settings: TaskSettings, weights: RewardSettings, preview_s: Tensor = PREVIEW_S) -> None:
        self.preview_s = preview_s
        self.robot = robot
        self.settings = settings
        self.weights = weights
        self.collisions = Collisions(robot)
        rest = settled(robot)
        self.rest_qpos = as_tensor(rest.qpos)
        self.rest_tool_pos = as_tensor(rest.site("tool").xpos - [*rest.qpos[:2], 0])
        tool_quat = rest.qpos[3:7].copy()
        mujoco.mju_mat2Quat(tool_quat, rest.site("tool").xmat)
        self.rest_tool_quat = as_tensor(tool_quat)
        self.rest_feet = robot.foot_pos_b(robot.link_poses_b(robot.default_pose))

    def drive(self, task: TaskState, command: Tensor) -> tuple[TaskState, Drive]:
        """Before the physics."""
        motors, joint_targets = deliver(self.robot, task.motors, command)
        forces = disturb(task.disturbances)
        return task.replace(motors=motors, disturbances=forces), Drive(joint_targets, forces.push_w, forces.tool_force_w)

    def advance(self, table: Tensor | Table, before: World, state: RobotState, assignment: Assignment) -> Tick:
        """After the physics. An all-zero `before` counts as an episode that has ended."""
        script = before.task.script.replace(clock_s=before.task.script.clock_s + TICK_S)
        outcome, foot_pos_w, hints = self._judge(table, before, script, state, assignment)
        ended = outcome.fell + outcome.timed_out > 0
        going_on = World(before.task.replace(script=script, foot_pos_w=foot_pos_w), state, before.physique)
        world = self._start(table, assignment).where(ended, going_on)

        sensors, readings = sense(self.robot, world.task.sensors, world.state, may_fail=world.task.script.clock_s > 0.5)
        script, target_pos, target_quat = preview(table, world.task.script, self.preview_s, sensors.clock_error_s)
        world = world.replace(task=world.task.replace(script=script, sensors=sensors))
        privileged = torch.cat([torch.where(ended, 0.0, hints), self._hidden_facts(world)])
        readings = readings.replace(target_pos=target_pos, target_quat=target_quat, stance=script.stance)
        return Tick(outcome, ended, world, readings, privileged)

    def _judge(
        self, table: Tensor | Table, before: World, script: Script, state: RobotState, assignment: Assignment
    ) -> tuple[Outcome, Tensor, Tensor]:
        """The outcome, where the feet now are, and what a critic should know of this tick."""
        robot, commands = self.robot, before.task.motors.commands
        base_to_world = quat_to_matrix(state.base_quat_w)
        poses_b = robot.link_poses_b(state.joint_pos)
        tool_w = base_to_world @ robot.tool_pose_b(poses_b)[:3]
        foot_pos_w = state.base_pos_w + robot.foot_pos_b(poses_b) @ base_to_world.T
        target_pos_w, target_quat_w = targets_at(table, script, script.clock_s - torch.tensor([0, TICK_S]))
        now = rewards.Moment(
            robot,
            state,
            before.state,
            base_to_world,
            poses_b,
            foot_travel_w=foot_pos_w - before.task.foot_pos_w,
            commands=commands,
            clearances_m=self.collisions.clearances(poses_b, state.base_pos_w[2], base_to_world[2]),
            position_error_m=length(target_pos_w[0] - state.base_pos_w - tool_w[:, 3]),
            angle_error_rad=angle_between(quat_to_matrix(target_quat_w[0]), tool_w[:, :3]),
        )
        clearance_m = now.clearances_m.amin(0)
        upright = (clearance_m > 0) & (base_to_world[2, 2] > 0.3) & (now.position_error_m < LOST_M)
        if self.weights.shape == "paper":
            reward = paper.reward(now, assignment.mean_errors) * upright.float()
        else:
            reward = torch.where(upright, rewards.reward(now, self.weights, assignment.guidance), -self.weights.fall)
        outcome = Outcome(
            reward=reward,
            fell=(~upright).float(),
            timed_out=(upright & (script.clock_s >= script.end_s)).float(),
            non_finite=torch.zeros(()),
            playing=(script.clock_s > torch.maximum(script.glide_s, script.wait_s)).float(),
            row=script.first_row + script.ticks_played(script.clock_s).floor(),
            position_error_m=now.position_error_m,
            angle_error_rad=now.angle_error_rad,
            target_speed_m_s=length(target_pos_w[0] - target_pos_w[1]) / TICK_S,
            power_w=(state.joint_torque * state.joint_vel).abs().sum(),
            heat=rewards.heat(now),
            jitter_rad=(commands[0] - 2 * commands[1] + commands[2]).abs().sum() / commands.shape[1],
        )
        finite = state.pack().abs().sum() + reward.abs() < 1e7  # False for NaN too
        blown_up = Outcome.zeros().replace(fell=torch.ones(()), non_finite=torch.ones(()))
        hints = torch.stack([rewards.tracking(now), reward, 20 * clearance_m, 5 * rewards.out_of_place(now)])
        return outcome.where(finite, blown_up), foot_pos_w, hints

    def _start(self, table: Tensor | Table, assignment: Assignment) -> World:
        """Stand roughly behind the motion's first pose."""
        robot, settings, roughness, is_exam = self.robot, self.settings, assignment.roughness, assignment.is_exam > 0
        first = look_up(table, assignment.first_row)
        first_to_world, is_placed = quat_to_matrix(first[3:7]), assignment.is_placed > 0
        ahead = pointing_heading(first_to_world)
        yaw_quat = quat_from_yaw(torch.atan2(ahead[1], ahead[0]) + torch.where(is_placed, assignment.stance[0], within(0.4)))
        facing = quat_to_matrix(yaw_quat)
        placed_w = first_to_world @ robot.wrist_in_tool[:3] - facing[:, 0] * (robot.config.wrist_reach_m + assignment.stance[1])
        scattered_w = facing @ (within(0.25, 3) * (X + 0.6 * Y) - self.rest_tool_pos[0] * X)
        ground_w = (first[:3] + torch.where(is_placed, placed_w, scattered_w)) * (X + Y)
        physique = random_physique(robot, settings, roughness)
        ground_w = ground_w + Z * ground_under(physique.bumps_w, ground_w + self.rest_feet @ facing.T)[0].amax(0)
        state = RobotState.zeros().replace(
            base_pos_w=ground_w + self.rest_qpos[2] * Z,
            base_quat_w=quat_product(yaw_quat, self.rest_qpos[3:7]),
            joint_pos=self.rest_qpos[7:],
        )
        glide_s = torch.where(is_exam, GLIDE_S, uniform((1.4, 2.4)))
        wait_s = torch.where(is_exam, SCORED_FROM_S, glide_s * uniform((0.7, 1.3)))
        motion_ends_s = wait_s + (assignment.last_row - assignment.first_row - 1) * TICK_S
        script = Script.zeros().replace(
            end_s=torch.where(is_exam, motion_ends_s, (motion_ends_s + 1).clamp(max=settings.episode_s)),
            first_row=assignment.first_row,
            last_row=assignment.last_row,
            glide_s=glide_s,
            wait_s=wait_s,
            start_pos_w=ground_w + facing @ self.rest_tool_pos,
            start_quat_w=quat_product(yaw_quat, self.rest_tool_quat),
            preview_s=random_preview_s(roughness * settings.short_preview_share),
            stance=assignment.stance,
        )
        sensors = new_sensors(state, roughness * settings.phone_share)
        forces = new_disturbances(robot, settings, roughness)
        task = TaskState(script, new_motors(robot, settings), sensors, forces, foot_pos_w=torch.zeros(4, 3))
        return World(task, state, physique)

    def _hidden_facts(self, world: World) -> Tensor:
        """What only a critic may see, scaled to about one."""
        task, state, physique = world.task, world.state, world.physique
        forces = task.disturbances
        vectors_w = torch.stack([2 * state.base_vel_w, forces.push_w / 100, forces.tool_force_w / 5])
        scalars = [
            physique.floor_friction,
            3 * (physique.link_mass[-1] - self.robot.mass[-1]),
            forces.push_size_n / 200,
            forces.tool_force_size_n / 8,
            task.sensors.is_phone,
            3 * task.sensors.located_age_s,
            1500 * task.sensors.timer_jitter_s,
            task.script.preview_s,
        ]
        return torch.cat(
            [(vectors_w @ quat_to_matrix(state.base_quat_w)).flatten(), torch.stack(scalars), 100 * task.motors.delay_s - 1.6]
        )
