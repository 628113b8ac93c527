"""How near the robot is to a contact that ends an episode, with a capsule standing in for each collider."""

import itertools

import mujoco
import torch
from torch import Tensor

from umilegs.envs.maths.algebra import length
from umilegs.envs.robot import ARM, JOINTS, LEGS, Robot, as_tensor, transform

LEG_TRAVEL_RAD, ARM_TRAVEL_RAD = 0.9, 2.0


def capsule(model: mujoco.MjModel, geom: int) -> tuple[int, float, float]:
    """The geom's long axis, and the half length and radius of a capsule along it."""
    size = as_tensor(model.geom_size[geom])
    if model.geom_type[geom] != mujoco.mjtGeom.mjGEOM_BOX:
        return 2, float(size[1]), float(size[0])
    radius = float(size.sort().values[:2].norm())
    return int(size.argmax()), float(size.max()) - radius / 2, radius


def can_collide(model: mujoco.MjModel, body: int, other: int) -> bool:
    """MuJoCo's own filter: not one body, not parent and child, not excluded."""
    return other not in (body, model.body_parentid[body]) and body != model.body_parentid[other] and (body << 16) + other not in model.exclude_signature


class Collisions:
    def __init__(self, robot: Robot) -> None:
        model = robot.model
        geoms = [geom for geom in range(model.ngeom) if model.geom_bodyid[geom]]
        bodies = [int(model.geom_bodyid[geom]) for geom in geoms]
        harmless = [model.body(body).name in robot.config.may_touch for body in bodies]
        axes, half_length, radius = zip(*(capsule(model, geom) for geom in geoms), strict=True)
        poses = [transform(model.geom_pos[geom], model.geom_quat[geom]) for geom in geoms]
        self.links = torch.tensor(bodies) - 1
        self.axis_and_centre = torch.stack([pose[:, [axis, 3]] for pose, axis in zip(poses, axes, strict=True)])
        self.half_length, self.radius = as_tensor(half_length), as_tensor(radius)
        self.off_floor = torch.tensor([i for i, may_touch in enumerate(harmless) if not may_touch])
        self.pairs = torch.tensor([
            (i, j)
            for i, j in itertools.combinations(range(len(geoms)), 2)
            if can_collide(model, bodies[i], bodies[j]) and not (harmless[i] and harmless[j])
        ])  # fmt: skip
        self.pairs = self.pairs[self._ever_near(robot)]

    def _ever_near(self, robot: Robot) -> Tensor:
        """Most pairs cannot meet in any pose that a standing robot takes."""
        travel = torch.empty(JOINTS)
        travel[LEGS], travel[ARM] = LEG_TRAVEL_RAD, ARM_TRAVEL_RAD
        offsets = 2 * torch.rand(4000, JOINTS, generator=torch.Generator().manual_seed(0)) - 1
        poses = (robot.default_pose + travel * offsets).clamp(robot.lower, robot.upper)
        return torch.vmap(lambda pose: self._gaps(*self._capsules_b(robot.link_poses_b(pose))))(poses).amin(0) < 0.01

    def _capsules_b(self, link_poses_b: Tensor) -> tuple[Tensor, Tensor]:
        placed = torch.cat([torch.eye(4)[None], link_poses_b])[self.links] @ self.axis_and_centre
        return placed[:, :3, 0], placed[:, :3, 1]

    def _gaps(self, axis: Tensor, centre: Tensor) -> Tensor:
        i, j = self.pairs.T
        apart = centre[j] - centre[i]
        cosine, along_i, along_j = ((a * b).sum(-1) for a, b in ((axis[i], axis[j]), (axis[i], apart), (axis[j], apart)))
        half_i, half_j = self.half_length[i], self.half_length[j]
        on_i = ((along_i - cosine * along_j) / (1.0001 - cosine**2)).clamp(-half_i, half_i)
        on_j = (cosine * on_i - along_j).clamp(-half_j, half_j)
        on_i = (along_i + cosine * on_j).clamp(-half_i, half_i)
        return length(apart + on_j[:, None] * axis[j] - on_i[:, None] * axis[i]) - self.radius[i] - self.radius[j]

    def clearances(self, link_poses_b: Tensor, base_height: Tensor, up_b: Tensor) -> Tensor:
        """Metres left before each forbidden contact, with the floor or within the robot."""
        axis, centre = self._capsules_b(link_poses_b)
        above_floor = base_height + centre @ up_b - self.half_length * (axis @ up_b).abs() - self.radius
        return torch.cat([above_floor[self.off_floor], self._gaps(axis, centre)])
