"""The fast back end: MuJoCo's model of this one robot, with only the feet and shins colliding, traced into one kernel."""

import torch
from torch import Tensor

from umilegs.configs.robot import JOINTS
from umilegs.envs.ground import ground_under
from umilegs.envs.maths.algebra import Y, Z, cross, quat_to_matrix, turned, unit
from umilegs.envs.maths.kernel import Kernel, fold
from umilegs.envs.physics.articulated import Factorisation, point_velocity, spatial_inertias, twists_and_bias_forces, wrench
from umilegs.envs.physics.interface import LEVEL, Drive, Ground, Physique, RobotState
from umilegs.envs.robot import GRAVITY_W, LINKS, Robot, as_tensor
from umilegs.envs.terrain import Gap, capsule_gap, sphere_gaps

CONTACT_SWEEPS = 3
LIMIT_STIFFNESS, LIMIT_DAMPING = 2000.0, 20.0
STUCK_RAD_S = 0.03  # Dry friction turns into damping below this speed


class CompiledPhysics:
    def __init__(self, robot: Robot, device: torch.device, ground: Ground = LEVEL) -> None:
        self.robot, self.ground, self.dt = robot, ground, float(robot.model.opt.timestep)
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
        factors = Factorisation(robot, screws, inertias, physique.armature + dt * damping)
        whitened, forces_w = self.solve_contacts(
            state, physique, factors, factors.whiten(wrenches, torque), base_to_world, poses, twists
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
            foot_force_w=forces_w[:4],
            edge_force_w=forces_w[4:] if self.ground.has_terrain else torch.zeros(4, 3),
        )

    def joint_forces(self, state: RobotState, physique: Physique, joint_targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The motors' torque, the whole torque, and the damping in it, which is integrated implicitly."""
        robot = self.robot
        wanted = physique.kp * (joint_targets - state.joint_pos) - physique.kd * state.joint_vel
        least, most = physique.torque_range(state.joint_vel)
        motor = wanted.clamp(least, most)
        overshoot = state.joint_pos - state.joint_pos.clamp(robot.lower, robot.upper)
        passive = (
            physique.joint_damping
            + physique.joint_friction / state.joint_vel.abs().clamp(min=STUCK_RAD_S)
            + torch.where(overshoot.abs() > 0, LIMIT_DAMPING + self.dt * LIMIT_STIFFNESS, 0.0)
        )
        torque = motor - passive * state.joint_vel - LIMIT_STIFFNESS * overshoot
        return motor, torque, passive + torch.where((wanted > least) & (wanted < most), physique.kd, 0.0)

    def gaps(self, physique: Physique, base_pos_w: Tensor, base_to_world: Tensor, link_poses_b: Tensor) -> list[Gap]:
        """From each foot to the ground under it. On terrain, also from each foot or shin to the nearest edge."""
        robot = self.robot
        feet_w = base_pos_w + robot.foot_pos_b(link_poses_b) @ base_to_world.T
        ground_m, up_w = ground_under(physique.bumps_w, feet_w) if self.ground.has_bumps else (torch.zeros(4), Z.expand(4, 3))
        floor = Gap((feet_w[:, 2] - ground_m) * up_w[:, 2] - robot.foot_radius, up_w, feet_w)
        if not self.ground.has_terrain:
            return [floor]
        tread, riser = sphere_gaps(physique.terrain, feet_w, robot.foot_radius)
        knees_w, ankles_w = (base_pos_w + robot.shin_ends_b(link_poses_b) @ base_to_world.T).unbind(1)
        return [floor.or_nearer(tread), riser.or_nearer(capsule_gap(physique.terrain, knees_w, ankles_w, robot.shin_radius))]

    def solve_contacts(
        self,
        state: RobotState,
        physique: Physique,
        factors: Factorisation,
        whitened: Tensor,
        base_to_world: Tensor,
        link_poses_b: Tensor,
        twists: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Add the ground's forces to `whitened` by projected Gauss-Seidel, starting from the last substep's."""
        robot, gaps = self.robot, self.gaps(physique, state.base_pos_w, base_to_world, link_poses_b)
        links, height = robot.foot_links * len(gaps), torch.cat([gap.distance_m for gap in gaps])
        normal_w = torch.cat([gap.normal_w for gap in gaps])
        # Each contact's two tangents and its normal, as rows. On a level floor they fold away.
        sideways_w = torch.cat([Y.expand(4, 3), cross(Z, physique.terrain.across_w).expand(4, 3)][: len(gaps)])
        along_w = unit(cross(sideways_w, normal_w))
        axes_w = torch.stack([along_w, cross(normal_w, along_w), normal_w], 1)
        axes_b = (axes_w[..., None] * base_to_world).sum(-2)
        centre_b = torch.cat(
            [robot.foot_pos_b(link_poses_b), *((gap.centre_w - state.base_pos_w) @ base_to_world for gap in gaps[1:])]
        )
        point_b = centre_b - (robot.foot_radius.repeat(len(gaps)) + height.clamp(max=0.0) / 2)[:, None] * axes_b[:, 2]
        rows = torch.stack([
            factors.whiten({link: wrench(point, axes)}, torch.zeros(JOINTS))
            for link, point, axes in zip(links, point_b, axes_b, strict=True)
        ])  # fmt: skip
        velocity_w = point_velocity(twists[torch.tensor(links)], point_b) @ base_to_world.T + state.base_vel_w
        wanted = -self.contact_damping * (axes_w * velocity_w[:, None]).sum(-1) - self.contact_stiffness * height[:, None] * Z
        softness = self.contact_softness.repeat(len(gaps))[:, None] / torch.tensor([self.impratio, self.impratio, 1])
        step = torch.where(height[:, None] < 0, 1 / (rows.square().sum(-1) + softness), 0.0)

        last_w = torch.cat([state.foot_force_w, state.edge_force_w][: len(gaps)])
        warm_start = torch.where(height[:, None] < 0, (axes_w * last_w[:, None]).sum(-1), 0.0)
        whitened = whitened + warm_start.flatten() @ rows.flatten(0, 1)
        forces = list(warm_start)
        for contact in list(range(len(links))) * CONTACT_SWEEPS:
            row, old = rows[contact], forces[contact]
            slack = wanted[contact] - softness[contact] * old
            normal = (old[2] + step[contact, 2] * (slack[2] - row[2] @ whitened)).clamp(min=0)
            whitened = whitened + row[2] * (normal - old[2])
            grip = old[:2] + step[contact, :2] * (slack[:2] - row[:2] @ whitened)
            grip = grip * (physique.floor_friction * normal * (grip @ grip + 1e-12).rsqrt()).clamp(max=1)
            whitened = whitened + (grip - old[:2]) @ row[:2]
            forces[contact] = torch.cat([grip, normal[None]])
        return whitened, (axes_w * torch.stack(forces)[..., None]).sum(1)
