"""What mechanics already says the arm should do: inverse kinematics, inverse dynamics and a slow trim.

The kinematics iterate on their own last answer, never on the encoders, so that sensor noise stays out of the motors.
"""

import torch
from torch import Tensor

from umilegs.configs.robot import ARM, ARM_JOINTS, TICK_S
from umilegs.envs.maths.algebra import (
    X,
    blend,
    capped,
    cross,
    facing,
    length,
    matrix_turn,
    pointing_heading,
    quat_inverse,
    quat_product,
    quat_to_matrix,
    same_sign,
    solve,
    turned,
    unit,
)
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.robot import GRAVITY_W, Robot, as_tensor
from umilegs.envs.sensors import Readings
from umilegs.wbc.estimator import Base

# The first seven targets centre on 60 ms ahead, which is about the motors' delay plus their lag, kd / kp.
LEAD_TICKS = 3
SMOOTHING = torch.tensor([1.0, 3, 6, 8, 6, 3, 1]) / 28
SECOND_DERIVATIVE = torch.tensor([5.0, 0, -3, -4, -3, 0, 5]) / (42 * TICK_S**2)
CURVATURE_BIAS_S2 = 8.4e-4  # What smoothing, and leading by kd / kp, add to a command per unit of acceleration
BASE_LEAD_S = 0.042
METRES_PER_RADIAN = 0.3
ROTOR_AND_LINK_INERTIA = 0.02
TRIM_GAIN, MAX_TRIM_RAD = 0.04, 0.25
MIN_AHEAD = 0.07  # The cosine of the most that the tool is turned away from straight ahead
HAND_MARGINS_M = torch.tensor([[0], [-0.02], [-0.04]])  # Of the wrist, the hand's middle and the tip, which is slim
MIN_WRIST_HEIGHT_M = 0.08


class ArmPlan(Record):
    joint_pos: Tensor = shaped(ARM_JOINTS)
    joint_accel: Tensor = shaped(ARM_JOINTS)
    unreached: Tensor = shaped(6)  # Weighted turn and shift, in the base frame, that the kinematics left over
    past_torques: Tensor = shaped(LEAD_TICKS - 1, ARM_JOINTS)
    free_torque: Tensor = shaped(ARM_JOINTS)  # What the coming tick takes with nothing at the tool
    tool_sweeps_w: Tensor = shaped(ARM_JOINTS, 3)  # How each joint moves the tool
    feed_forward: Tensor = shaped(ARM_JOINTS)
    trim: Tensor = shaped(ARM_JOINTS)
    past_goals: Tensor = shaped(LEAD_TICKS, ARM_JOINTS)


class ArmPrior:
    def __init__(self, robot: Robot) -> None:
        self.robot = robot
        stops = as_tensor([robot.config.ik_upper.get(name, torch.inf) for name in robot.joint_names[ARM]])
        self.lower = torch.maximum(robot.lower[ARM], robot.arm_lower) + 0.03
        self.upper = torch.minimum(robot.upper[ARM], robot.arm_upper).minimum(stops) - 0.03
        self.axis_and_com = torch.stack([
            torch.nn.functional.pad(robot.axis[ARM], (0, 1)),
            torch.nn.functional.pad(robot.com[1:][ARM], (0, 1), value=1),
        ], -1)  # fmt: skip
        self.hand_in_tool = torch.tensor([[1], [0.5], [0]]) * robot.wrist_in_tool[:3]

    def first(self, joint_pos: Tensor) -> ArmPlan:
        return ArmPlan.zeros().replace(joint_pos=joint_pos[ARM], past_goals=joint_pos[ARM].expand(LEAD_TICKS, ARM_JOINTS))

    def _within_reach(self, goal_b: Tensor, goal_to_base: Tensor, up_b: Tensor, height_m: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest pose that points away from the robot, and keeps the hand out of it and the wrist off the ground."""
        zone, heading = self.robot.config.keep_out, pointing_heading(goal_to_base)
        allowed = unit(torch.maximum(heading, torch.tensor([MIN_AHEAD, -1])))
        goal_to_base = facing(allowed) @ facing(heading).T @ goal_to_base
        hand_b = goal_b + self.hand_in_tool @ goal_to_base.T
        # Low down the hand stays ahead of the shoulders. Only overhead may it come back to the arm's foot.
        nearest_m = (zone.front_m + 2 * (zone.top_m + zone.margin_m + 0.05 - hand_b[:, 2])).clamp(0.1, zone.front_m + 0.08)
        ahead_m = (nearest_m - hand_b[:, 0]).amax(0).clamp(min=0.0)
        shift_b = ahead_m * X + (MIN_WRIST_HEIGHT_M - height_m - hand_b[0] @ up_b).clamp(min=0.0) * up_b
        ways_out_b = self.robot.way_out(hand_b + shift_b, HAND_MARGINS_M)
        weights = ways_out_b.square().sum(1)
        return goal_b + shift_b + (weights / (weights.sum() + 1e-9)) @ ways_out_b, goal_to_base

    def step(self, plan: ArmPlan, base: Base, readings: Readings, ground_m: Tensor, is_giving_way: Tensor) -> ArmPlan:
        target_pos_w, target_quat_w = readings.target_pos, readings.target_quat
        robot, near = self.robot, len(SMOOTHING)
        poses = robot.link_poses_b(plan.joint_pos, ARM)
        tool = robot.tool_pose_b(poses)[:3]
        axes, coms = (poses[:, :3] @ self.axis_and_com).unbind(-1)
        # How each joint moves each link's centre of mass, and then the tool. Shape (points, joints, 3).
        levers = torch.cat([coms, tool[None, :, 3]])[:, None] - poses[:, :3, 3]
        sweeps = cross(axes, levers) * torch.ones(ARM_JOINTS + 1, ARM_JOINTS).tril()[..., None]
        jacobian_t = torch.cat([METRES_PER_RADIAN * axes, sweeps[-1]], 1)

        to_world = quat_to_matrix(turned(base.quat_w, BASE_LEAD_S * base.spin_b))
        offsets_b = (target_pos_w[:near] - base.pos_w - BASE_LEAD_S * base.vel_w) @ to_world
        quats = same_sign(target_quat_w[:near], target_quat_w[LEAD_TICKS])
        goal_quat = unit(SMOOTHING @ quats)
        goal_b, goal_to_base = self._within_reach(
            SMOOTHING @ offsets_b, to_world.T @ quat_to_matrix(goal_quat), to_world[2], base.pos_w[2] - ground_m
        )
        turn = matrix_turn(tool[:, :3], goal_to_base)
        miss = torch.cat([METRES_PER_RADIAN * capped(turn, 0.3), capped(goal_b - tool[:, 3], 0.1)])
        spin_accel_b = 2 * quat_product(SECOND_DERIVATIVE @ quats, quat_inverse(goal_quat))[1:] @ to_world
        accel = capped(torch.cat([METRES_PER_RADIAN * spin_accel_b, SECOND_DERIVATIVE @ offsets_b]), 25.0)

        # Damping grows with what was out of reach, and freezes a joint that is pushed into its stop.
        pull = jacobian_t @ torch.stack([miss, accel], 1)
        blocked = torch.where(pull[:, 0] > 0, self.upper - plan.joint_pos, plan.joint_pos - self.lower) < 1e-4
        damping = 7e-4 + 0.5 * length(plan.unreached) + blocked.float()
        change, joint_accel = solve(torch.cat([jacobian_t @ jacobian_t.T + damping * torch.eye(ARM_JOINTS), pull], 1)).unbind(1)
        reach = robot.arm_slew_rad_s * TICK_S
        planned = (plan.joint_pos + change.clamp(-reach, reach)).clamp(self.lower, self.upper)
        joint_accel = blend(plan.joint_accel, joint_accel.clamp(-60.0, 60.0), 0.55)

        moments = robot.mass[1:][ARM, None, None] * sweeps[:-1]
        inertial = (moments * (joint_accel @ sweeps[:-1])[:, None]).sum((0, 2)) + ROTOR_AND_LINK_INERTIA * joint_accel
        # The command is for a steady base, which keeps the accelerometer's noise out of the motors.
        up_b = -GRAVITY_W @ to_world
        weight, jolt = (torch.stack([up_b, readings.accel - up_b]) @ moments.sum(0).T).unbind()
        torque = inertial + weight
        # Against an obstacle the trim would only press harder.
        behind = (plan.past_goals[-1] - readings.joint_pos[ARM]).clamp(-0.04, 0.04) * (1 - is_giving_way)
        return plan.replace(
            joint_pos=planned,
            joint_accel=joint_accel,
            unreached=miss - (planned - plan.joint_pos) @ jacobian_t,
            past_torques=torch.cat([torque[None], plan.past_torques[:-1]]),
            free_torque=plan.past_torques[-1] + jolt,
            tool_sweeps_w=sweeps[-1] @ to_world.T,
            feed_forward=torque / robot.kp[ARM] - CURVATURE_BIAS_S2 * joint_accel,
            trim=(plan.trim + TRIM_GAIN * behind).clamp(-MAX_TRIM_RAD, MAX_TRIM_RAD),
        )

    def command(self, plan: ArmPlan, residual: Tensor) -> tuple[ArmPlan, Tensor]:
        """The trim works toward the plan plus the residual, so the two never fight."""
        goal = (plan.joint_pos + residual).clamp(self.lower, self.upper)
        return plan.replace(past_goals=torch.cat([goal[None], plan.past_goals[:-1]])), goal + plan.feed_forward + plan.trim
