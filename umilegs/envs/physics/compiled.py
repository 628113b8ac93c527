"""The fast back end: MuJoCo's model of this one robot, with only the feet colliding, traced into one kernel."""

import torch
from torch import Tensor

from umilegs.configs.robot import JOINTS
from umilegs.envs.ground import ground_under
from umilegs.envs.maths.algebra import Y, Z, cross, quat_to_matrix, turned, unit
from umilegs.envs.maths.kernel import Kernel, fold
from umilegs.envs.physics.articulated import Factorisation, point_velocity, spatial_inertias, twists_and_bias_forces, wrench
from umilegs.envs.physics.interface import Drive, Physique, RobotState
from umilegs.envs.robot import GRAVITY_W, LINKS, Robot, as_tensor

CONTACT_SWEEPS = 3
LIMIT_STIFFNESS, LIMIT_DAMPING = 2000.0, 20.0
STUCK_RAD_S = 0.03  # Dry friction turns into damping below this speed


class CompiledPhysics:
    def __init__(self, robot: Robot, device: torch.device, is_uneven: bool = False) -> None:
        self.robot, self.is_uneven, self.dt = robot, is_uneven, float(robot.model.opt.timestep)
        floor, self.impratio = robot.model.geom("floor"), float(robot.model.opt.impratio)
        # MuJoCo's soft contact at full impedance, from the Computation chapter of its manual.
        time_constant, impedance = float(floor.solref[0]), float(floor.solimp[1])
        self.contact_damping = 2 / (impedance * time_constant)
        self.contact_stiffness = 1 / (impedance * time_constant**2)
        self.contact_softness = (1 - impedance) / impedance * as_tensor(robot.model.body_invweight0[1:][robot.foot_links, 0])
        self.kernel = Kernel(self.tick, device)

    def step(self, state: Tensor, physique: Tensor, drive: Tensor) -> Tensor:
        return self.kernel(state, physique, drive)[0]

    def tick(self, state: Tensor, physique_row: Tensor, drive_row: Tensor) -> tuple[Tensor]:
        physique, drive = Physique.unpack(physique_row), Drive.unpack(drive_row)

        def substep(row: Tensor, joint_targets: Tensor) -> Tensor:
            return self.substep(RobotState.unpack(row), physique, drive, joint_targets).pack()

        return (fold(substep, state, drive.joint_targets),)

    def substep(self, state: RobotState, physique: Physique, drive: Drive, joint_targets: Tensor) -> RobotState:
        robot, dt = self.robot, self.dt
        base_to_world = quat_to_matrix(state.base_quat_w)
        poses = robot.link_poses_b(state.joint_pos)
        rotations = torch.cat([torch.eye(3)[None], poses[:, :3, :3]])
        origins = torch.cat([torch.zeros(1, 3), poses[:, :3, 3]])
        axes = (rotations[1:] * robot.axis[:, None]).sum(-1)
        screws = torch.cat([axes, cross(origins[1:], axes)], 1)
        com = torch.cat([physique.base_com[None], robot.com[1:-1], physique.hand_com[None]])
        com_b = origins + (rotations * com[:, None]).sum(-1)
        inertias = spatial_inertias(robot, rotations, com_b, physique.link_mass)
        twists, bias = twists_and_bias_forces(
            robot, screws, inertias, state.base_spin_b, state.joint_vel, GRAVITY_W @ base_to_world
        )
        wrenches = dict(enumerate(-bias))
        wrenches[0] = wrenches[0] + wrench(com_b[0], drive.base_force_w @ base_to_world)
        wrenches[LINKS - 1] = wrenches[LINKS - 1] + wrench(robot.tool_pose_b(poses)[:3, 3], drive.tool_force_w @ base_to_world)

        motor_torque, torque, damping = self.joint_forces(state, physique, joint_targets)
        factors = Factorisation(robot, screws, inertias, robot.armature + dt * damping)
        whitened, foot_force_w = self.solve_contacts(
            state, physique, factors, factors.whiten(wrenches, torque), base_to_world, robot.foot_pos_b(poses), twists
        )
        base_accel, joint_accel = factors.accelerations(whitened)
        base_vel_w = state.base_vel_w + dt * (base_to_world @ base_accel[3:])
        base_spin_b = state.base_spin_b + dt * base_accel[:3]
        joint_vel = state.joint_vel + dt * joint_accel
        return RobotState(
            base_pos_w=state.base_pos_w + dt * base_vel_w,
            base_quat_w=unit(turned(state.base_quat_w, dt * base_spin_b)),
            joint_pos=state.joint_pos + dt * joint_vel,
            base_vel_w=base_vel_w,
            base_spin_b=base_spin_b,
            joint_vel=joint_vel,
            joint_torque=motor_torque,
            foot_force_w=foot_force_w,
        )

    def joint_forces(self, state: RobotState, physique: Physique, joint_targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The motors' torque, the whole torque, and the damping in it, which is integrated implicitly."""
        robot = self.robot
        wanted = physique.kp * (joint_targets - state.joint_pos) - physique.kd * state.joint_vel
        motor = wanted.clamp(-robot.torque_limit, robot.torque_limit)
        overshoot = state.joint_pos - state.joint_pos.clamp(robot.lower, robot.upper)
        passive = (
            physique.joint_damping
            + physique.joint_friction / state.joint_vel.abs().clamp(min=STUCK_RAD_S)
            + torch.where(overshoot.abs() > 0, LIMIT_DAMPING + self.dt * LIMIT_STIFFNESS, 0.0)
        )
        torque = motor - passive * state.joint_vel - LIMIT_STIFFNESS * overshoot
        return motor, torque, passive + torch.where(wanted.abs() < robot.torque_limit, physique.kd, 0.0)

    def solve_contacts(
        self,
        state: RobotState,
        physique: Physique,
        factors: Factorisation,
        whitened: Tensor,
        base_to_world: Tensor,
        foot_pos_b: Tensor,
        twists: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Add the floor's forces to `whitened` by projected Gauss-Seidel, starting from the last substep's."""
        robot, foot_pos_w = self.robot, state.base_pos_w + foot_pos_b @ base_to_world.T
        ground_m, normal_w = ground_under(physique.bumps_w, foot_pos_w) if self.is_uneven else (torch.zeros(4), Z.expand(4, 3))
        # Each contact's two tangents and its normal, as rows. On a level floor they fold away.
        along_w = unit(cross(Y, normal_w))
        axes_w = torch.stack([along_w, cross(normal_w, along_w), normal_w], 1)
        axes_b = (axes_w[..., None] * base_to_world).sum(-2)
        height = (foot_pos_w[:, 2] - ground_m) * normal_w[:, 2] - robot.foot_radius
        point_b = foot_pos_b - (robot.foot_radius + height / 2)[:, None] * axes_b[:, 2]
        rows = torch.stack([
            factors.whiten({link: wrench(point, axes)}, torch.zeros(JOINTS))
            for link, point, axes in zip(robot.foot_links, point_b, axes_b, strict=True)
        ])  # fmt: skip
        velocity_w = point_velocity(twists[torch.tensor(robot.foot_links)], point_b) @ base_to_world.T + state.base_vel_w
        wanted = -self.contact_damping * (axes_w * velocity_w[:, None]).sum(-1) - self.contact_stiffness * height[:, None] * Z
        softness = self.contact_softness[:, None] / torch.tensor([self.impratio, self.impratio, 1])
        step = torch.where(height[:, None] < 0, 1 / (rows.square().sum(-1) + softness), 0.0)

        warm_start = torch.where(height[:, None] < 0, (axes_w * state.foot_force_w[:, None]).sum(-1), 0.0)
        whitened = whitened + warm_start.flatten() @ rows.flatten(0, 1)
        forces = list(warm_start)
        for foot in list(range(4)) * CONTACT_SWEEPS:
            row, old = rows[foot], forces[foot]
            slack = wanted[foot] - softness[foot] * old
            normal = (old[2] + step[foot, 2] * (slack[2] - row[2] @ whitened)).clamp(min=0)
            whitened = whitened + row[2] * (normal - old[2])
            grip = old[:2] + step[foot, :2] * (slack[:2] - row[:2] @ whitened)
            grip = grip * (physique.floor_friction * normal * (grip @ grip + 1e-12).rsqrt()).clamp(max=1)
            whitened = whitened + (grip - old[:2]) @ row[:2]
            forces[foot] = torch.cat([grip, normal[None]])
        return whitened, (axes_w * torch.stack(forces)[..., None]).sum(1)
