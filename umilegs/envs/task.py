"""Follow a tool trajectory in the world frame. Written for one robot, around a step of any physics back end."""

from dataclasses import dataclass

import mujoco
import torch
from torch import Tensor

from umilegs.configs.robot import ARM, TICK_S
from umilegs.configs.settings import RewardSettings, TaskSettings
from umilegs.envs import paper, rewards
from umilegs.envs.collisions import Collisions
from umilegs.envs.ground import ground_under
from umilegs.envs.maths.algebra import (
    X,
    Y,
    Z,
    angle_between,
    chance,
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
from umilegs.envs.motors import deliver, new_motors
from umilegs.envs.physics.interface import Drive, Ground, Physique, RobotState
from umilegs.envs.privileged import hidden_facts, rugged_facts
from umilegs.envs.randomise import kick, new_kicks, random_physique
from umilegs.envs.robot import Robot, as_tensor
from umilegs.envs.sensors import PREVIEW_S, Readings, new_sensors, sense
from umilegs.envs.targets import Carriage, Script, preview, random_preview_s, targets_at, terrain_ahead
from umilegs.envs.terrain import Terrain
from umilegs.envs.tool_loads import EXAM_FORCE_LIMIT_N, Tool, load_tool, new_tool_loads
from umilegs.envs.world import TaskState, World
from umilegs.trajectories.episode import GLIDE_S, SCORED_FROM_S

LOST_M = 1.0
STANCE_M = torch.tensor(0.5)  # The stretch of ground that counts as under the robot
FORESIGHT_TICKS = torch.tensor([50.0, 100, 150, 200, 250])  # Where a motion goes decides what it meets
SLOW_M_S, EASE_S_PER_M_S, TERRAIN_DISTURBANCE_SHARE = 0.3, 0.9, 0.5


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
    # What an exam is played with
    load_n: Tensor = shaped()
    drag_n: Tensor = shaped()
    terrain: Terrain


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
    def __init__(
        self,
        robot: Robot,
        settings: TaskSettings,
        weights: RewardSettings,
        preview_s: Tensor = PREVIEW_S,
        has_rugged_critic: bool = False,
    ) -> None:
        self.preview_s = preview_s
        self.robot = robot
        self.settings = settings
        self.weights = weights
        self.has_rugged_critic = has_rugged_critic
        self.ground = Ground(settings.uneven_share > 0, settings.terrain_share > 0)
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
        kicks = kick(task.kicks)
        drive = Drive(joint_targets - task.sensors.joint_zeros, kicks.force_w, task.tool_loads.force_w)
        return task.replace(motors=motors, kicks=kicks), drive

    def terrain_of(self, physique: Physique) -> Terrain | None:
        return physique.terrain if self.ground.has_terrain else None

    def advance(self, table: Tensor | Table, before: World, state: RobotState, assignment: Assignment) -> Tick:
        """After the physics. An all-zero `before` counts as an episode that has ended."""
        script = before.task.script.replace(clock_s=before.task.script.clock_s + TICK_S)
        outcome, task, hints = self._judge(table, before, script, state, assignment)
        ended = outcome.fell + outcome.timed_out > 0
        going_on = World(task, state, before.physique)
        world = self._start(table, assignment).where(ended, going_on)

        sensors, readings = sense(self.robot, world.task.sensors, world.state, may_fail=world.task.script.clock_s > 0.5)
        script, target_pos, target_quat = preview(
            table, world.task.script, self.terrain_of(world.physique), self.preview_s, sensors.clock_error_s
        )
        world = world.replace(task=world.task.replace(script=script, sensors=sensors))
        privileged = torch.cat([torch.where(ended, 0.0, hints), hidden_facts(self.robot, world)])
        if self.has_rugged_critic:
            privileged = torch.cat([privileged, rugged_facts(self.robot, world)])
        readings = readings.replace(
            target_pos=target_pos,
            target_quat=target_quat,
            stance=script.stance,
            force_limit_n=world.task.tool_loads.force_limit_n,
        )
        return Tick(outcome, ended, world, readings, privileged)

    def _judge(
        self, table: Tensor | Table, before: World, script: Script, state: RobotState, assignment: Assignment
    ) -> tuple[Outcome, TaskState, Tensor]:
        """The outcome, the task as it goes on, and what a critic should know of this tick."""
        robot, commands = self.robot, before.task.motors.commands
        base_to_world = quat_to_matrix(state.base_quat_w)
        poses_b = robot.link_poses_b(state.joint_pos)
        terrain, sensors = self.terrain_of(before.physique), before.task.sensors
        # No controller can see a constant error of the mount or the encoders, so the tool is judged where those put it.
        mounted_pos_w, mounted_quat_w = sensors.as_mounted(state)
        arm_b = robot.link_poses_b((state.joint_pos + sensors.joint_zeros)[ARM], ARM)
        tool_w = quat_to_matrix(mounted_quat_w) @ robot.tool_pose_b(arm_b)[:3]
        tool_pos_w = mounted_pos_w + tool_w[:, 3]
        foot_pos_w = state.base_pos_w + robot.foot_pos_b(poses_b) @ base_to_world.T
        target_pos_w, target_quat_w = targets_at(table, script, terrain, script.clock_s - torch.tensor([0, TICK_S]))
        target_vel_w = (target_pos_w[0] - target_pos_w[1]) / TICK_S
        ground_m = (
            torch.zeros(()) if terrain is None else terrain.smoothed_height_m(state.base_pos_w @ terrain.across_w, STANCE_M)
        )
        is_playing = script.clock_s > torch.maximum(script.glide_s, script.wait_s)
        tool_vel_w = (tool_pos_w - before.task.tool_pos_w) / TICK_S
        tool = Tool(tool_pos_w, tool_vel_w, tool_w[:, 2], tool_pos_w[2] - ground_m, target_pos_w[0], target_vel_w)
        tool_loads = load_tool(before.task.tool_loads, tool, is_playing)
        now = rewards.Moment(
            robot,
            state,
            before.state,
            base_to_world,
            poses_b,
            foot_travel_w=foot_pos_w - before.task.foot_pos_w,
            commands=commands,
            clearances_m=self.collisions.clearances(poses_b, state.base_pos_w, base_to_world, terrain),
            position_error_m=length(target_pos_w[0] - tool_pos_w),
            angle_error_rad=angle_between(quat_to_matrix(target_quat_w[0]), tool_w[:, :3]),
            height_m=state.base_pos_w[2] - ground_m,
            tool_loads=tool_loads,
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
            playing=is_playing.float(),
            row=script.first_row + script.ticks_played(script.clock_s).floor(),
            position_error_m=now.position_error_m,
            angle_error_rad=now.angle_error_rad,
            target_speed_m_s=length(target_vel_w),
            power_w=(state.joint_torque * state.joint_vel).abs().sum(),
            heat=rewards.heat(now),
            jitter_rad=(commands[0] - 2 * commands[1] + commands[2]).abs().sum() / commands.shape[1],
        )
        finite = state.pack().abs().sum() + reward.abs() < 1e7  # False for NaN too
        blown_up = Outcome.zeros().replace(fell=torch.ones(()), non_finite=torch.ones(()))
        hints = torch.stack([rewards.tracking(now), reward, 20 * clearance_m, 5 * rewards.out_of_place(now)])
        task = before.task.replace(script=script, tool_loads=tool_loads, foot_pos_w=foot_pos_w, tool_pos_w=tool_pos_w)
        return outcome.where(finite, blown_up), task, hints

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
        as_built = chance(roughness * settings.as_built_share).float() if settings.as_built_share else torch.zeros(())
        physique = random_physique(robot, settings, roughness, as_built)
        soon = look_up(table, (assignment.first_row + FORESIGHT_TICKS).minimum(assignment.last_row))[:, :3]
        speeds_m_s = length(torch.cat([soon[:1] - first[:3], soon[1:] - soon[:-1]])) / (FORESIGHT_TICKS[0] * TICK_S)
        carriage, calm = Carriage.zeros(), torch.ones(())
        if self.ground.has_terrain:
            terrain, carriage = terrain_ahead(
                settings, roughness, ground_w, facing[:, 0], soon[-1] - first[:3], speeds_m_s.amax(0)
            )
            terrain, carriage = assignment.terrain.where(is_exam, terrain), Carriage.zeros().where(is_exam, carriage)
            is_level = length(terrain.across_w) < 0.5
            physique = physique.replace(terrain=terrain, bumps_w=physique.bumps_w * is_level.float())
            calm = torch.where(is_level, 1.0, TERRAIN_DISTURBANCE_SHARE)
        feet_w = ground_w + self.rest_feet @ facing.T
        under_m = ground_under(physique.bumps_w, feet_w)[0] + physique.terrain.tread(feet_w @ physique.terrain.across_w)[0]
        ground_w = ground_w + Z * under_m.amax(0)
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
            ease_s=torch.where(is_exam, 0.0, (EASE_S_PER_M_S * speeds_m_s[0]).clamp(max=1.5)),
            carriage=carriage,
        )
        tool_loads = new_tool_loads(
            settings, calm * roughness, physique.link_mass[-1] - robot.mass[-1], speeds_m_s.amax(0) < SLOW_M_S
        )
        asked = tool_loads.replace(
            load_n=assignment.load_n,
            drag_n=assignment.drag_n,
            is_set=torch.ones(()),
            force_limit_n=torch.tensor(EXAM_FORCE_LIMIT_N),
        )
        task = TaskState.zeros().replace(
            script=script,
            motors=new_motors(robot, settings),
            sensors=new_sensors(state, roughness * settings.phone_share, as_built),
            kicks=new_kicks(robot, settings, calm * roughness),
            tool_loads=asked.where(is_exam, tool_loads),
        )
        return World(task, state, physique)
