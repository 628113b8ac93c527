"""Isaac Gym's engine, through SAPIEN, on the CPU. As there, the motors' torque is worked out between the engine's steps."""

import warnings
from typing import Any

import mujoco
import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from umilegs.configs.robot import SUBSTEP_S
from umilegs.envs.ground import tile_points, tile_pos_w
from umilegs.envs.maths.algebra import cross, quat_to_matrix
from umilegs.envs.physics.interface import Drive, Physique, RobotState
from umilegs.envs.robot import Robot
from umilegs.trajectories.episode import Floats, wxyz

with warnings.catch_warnings(action="ignore"):  # About Vulkan, which only its renderer needs
    from sapien import Entity, Pose, Scene, physx

GROUND, LINK = [1, 0, 0, 0], [0, 1, 0, 0]  # Links meet the ground alone. The task finds their collisions
STICKING_DAMPING = 1000.0
SOLVER_ITERATIONS, MOST_SPEED_M_S = 16, 100


def x_onto(axis: Any) -> Pose:
    """PhysX's hinges turn about x, its capsules lie along x, and its planes face x."""
    return Pose(q=wxyz(Rotation.align_vectors([axis], [[1, 0, 0]])[0]))


def shape_of(geom: Any, material: Any) -> Any:
    pose = Pose(geom.pos, geom.quat)
    if geom.type == mujoco.mjtGeom.mjGEOM_BOX:
        shape: Any = physx.PhysxCollisionShapeBox(geom.size, material)
    elif geom.type == mujoco.mjtGeom.mjGEOM_SPHERE:
        shape = physx.PhysxCollisionShapeSphere(geom.size[0], material)
    else:
        shape = physx.PhysxCollisionShapeCapsule(*geom.size[:2], material)
        pose = pose * x_onto((0, 0, 1))
    shape.local_pose = pose
    return shape


def tile_shape(material: Any) -> Any:
    points = tile_points().numpy()
    corner = np.arange(points[..., 0].size).reshape(points.shape[:2])
    a, b, c, d = corner[:-1, :-1], corner[:-1, 1:], corner[1:, 1:], corner[1:, :-1]
    triangles = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
    return physx.PhysxCollisionShapeTriangleMesh(points.reshape(-1, 3), triangles, np.ones(3), material)


class PhysxRobot:
    """One robot in a scene of its own. Joint values come and go in the model's order."""

    def __init__(self, robot: Robot, has_bumps: bool) -> None:
        model = robot.model
        self.system = physx.PhysxCpuSystem()
        self.material = physx.PhysxMaterial(1, 1, 0)
        self.robot, self.scene, self.system.timestep = robot, Scene([self.system]), SUBSTEP_S
        floor = physx.PhysxCollisionShapePlane(self.material)
        floor.local_pose = x_onto((0, 0, 1))
        self._add_ground(floor)
        self.tile = self._add_ground(tile_shape(self.material)) if has_bumps else None
        self.links: list[Any] = []
        for body in map(model.body, range(1, model.nbody)):
            link = physx.PhysxArticulationLinkComponent(self.links[body.parentid[0] - 1] if self.links else None)
            for geom in map(model.geom, np.flatnonzero(model.geom_bodyid == body.id)):
                (shape := shape_of(geom, self.material)).set_collision_groups(LINK)
                link.attach(shape)
            link.inertia, link.cmass_local_pose = body.inertia, Pose(body.ipos, body.iquat)
            link.linear_damping, link.angular_damping, link.max_linear_velocity = 0, 0, MOST_SPEED_M_S
            if self.links:
                hinge, joint = model.joint(body.jntadr[0]), link.joint
                joint.type, joint.pose_in_child = "revolute_unwrapped", x_onto(hinge.axis)
                joint.pose_in_parent = Pose(body.pos, body.quat) * joint.pose_in_child
                joint.limit, joint.armature, joint.friction = hinge.range[None], hinge.armature, 0
            self.links.append(link)
        for entity in [Entity().add_component(link) for link in self.links]:
            self.scene.add_entity(entity)
        self.body = self.links[0].articulation
        self.order = [self.links.index(joint.child_link) - 1 for joint in self.body.active_joints]  # SAPIEN's is breadth first
        self.ours = np.argsort(self.order)
        self.feet = [self.links[link].index for link in robot.foot_links]
        self.body.sleep_threshold, self.body.solver_position_iterations = 0, SOLVER_ITERATIONS

    def _add_ground(self, shape: Any) -> Any:
        shape.set_collision_groups(GROUND)
        self.scene.add_entity(entity := Entity().add_component(physx.PhysxRigidStaticComponent().attach(shape)))
        return entity

    def adopt(self, physique: Physique) -> None:
        self.material.static_friction = self.material.dynamic_friction = float(physique.floor_friction)
        for link, mass in zip(self.links, physique.link_mass.tolist(), strict=True):
            link.mass = mass
        for link, com in ((self.links[0], physique.base_com), (self.links[-1], physique.hand_com)):
            link.cmass_local_pose = Pose(com.numpy(), link.cmass_local_pose.q)
        # A stiff damper with a limit on its force is dry friction.
        for link, friction, armature in zip(self.links[1:], physique.joint_friction.tolist(), physique.armature, strict=True):
            link.joint.armature = armature[None].numpy()
            link.joint.set_drive_properties(0, STICKING_DAMPING, friction)

    def put(self, qpos: Floats, com_vel_w: Floats, spin_w: Floats, joint_vel: Floats) -> None:
        body = self.body
        body.root_pose = Pose(qpos[:3], qpos[3:7])
        body.qpos = qpos[7:][self.order]
        body.qvel = joint_vel[self.order]
        body.root_linear_velocity, body.root_angular_velocity = com_vel_w, spin_w

    def tick(self, gains: Floats, targets: Floats, base_force_w: Floats, tool_force_w: Floats) -> Floats:
        """Laid out as a RobotState, but with the base's velocities at its centre of mass and in world axes."""
        body = self.body
        kp, kd, damping, least, most = gains[:, self.order]
        for target in targets[:, self.order]:
            speed = body.qvel
            torque = (kp * (target - body.qpos) - kd * speed).clip(least, most)
            body.qf = torque - damping * speed
            if base_force_w.any():
                self.links[0].add_force_torque(base_force_w, np.zeros(3))
            if tool_force_w.any():
                self.links[-1].add_force_at_point(
                    tool_force_w, (self.links[-1].entity_pose * Pose(self.robot.model.site("tool").pos)).p
                )
            self.system.step()
        impulses = np.zeros((len(self.links), 3))
        for contact in self.system.get_contacts():
            for part, sign in zip(contact.bodies, (1, -1), strict=True):
                if isinstance(part, physx.PhysxArticulationLinkComponent):
                    impulses[part.index] += sign * sum(point.impulse for point in contact.points)
        pose, foot_force_w = body.root_pose, impulses[self.feet].ravel() / SUBSTEP_S
        speeds = (body.root_linear_velocity, body.root_angular_velocity, body.qvel[self.ours])
        return np.concatenate([pose.p, pose.q, body.qpos[self.ours], *speeds, torque[self.ours], foot_force_w])


class PhysxPhysics:
    def __init__(self, robot: Robot, robots: int, has_bumps: bool = False) -> None:
        physx.set_scene_config(enable_tgs=False)  # With TGS, a robot at rest reports that its joints turn
        self.robots, self.nq = [PhysxRobot(robot, has_bumps) for _ in range(robots)], robot.model.nq
        self.state = torch.zeros(robots, RobotState.width())
        self.physique = torch.zeros(robots, Physique.width())

    def step(self, state_rows: Tensor, physique_rows: Tensor, drive_rows: Tensor) -> Tensor:
        given = state_rows.cpu()
        physique = Physique.unpack(physique_rows.cpu())
        drive = Drive.unpack(drive_rows.cpu())
        for number in (physique_rows.cpu() != self.physique).any(1).nonzero()[:, 0]:
            self.robots[number].adopt(Physique.unpack(physique_rows[number].cpu()))
        state = RobotState.unpack(given)
        to_world = quat_to_matrix(state.base_quat_w)
        spin_w, lever_w = (to_world @ torch.stack([state.base_spin_b, physique.base_com], -1)).unbind(-1)
        placed = [x.numpy() for x in (given[:, : self.nq], state.base_vel_w + cross(spin_w, lever_w), spin_w, state.joint_vel)]
        is_moved = (given != self.state).any(1)
        tiles_w = tile_pos_w(physique.bumps_w, state.base_pos_w).numpy()
        gains = torch.stack([physique.kp, physique.kd, physique.joint_damping, *physique.torque_range(state.joint_vel)], 1)
        acting = [x.numpy() for x in (gains, drive.joint_targets, drive.base_force_w, drive.tool_force_w)]
        rows = []
        for number, robot in enumerate(self.robots):
            if is_moved[number]:  # The others keep their contacts' history
                robot.put(*(values[number] for values in placed))
            if robot.tile and not np.allclose(robot.tile.pose.p, tiles_w[number], atol=1e-4):
                robot.tile.pose = Pose(tiles_w[number])
            rows.append(robot.tick(*(values[number] for values in acting)))

        self.state = RobotState.completed(torch.tensor(np.array(rows), dtype=torch.float32))
        self.physique = physique_rows.cpu().clone()
        after = RobotState.unpack(self.state)
        to_world = quat_to_matrix(after.base_quat_w)
        after.base_vel_w.sub_(cross(after.base_spin_b, (to_world @ physique.base_com[..., None])[..., 0]))
        after.base_spin_b.copy_((after.base_spin_b[:, None] @ to_world)[:, 0])
        return self.state.to(state_rows.device, copy=True)
