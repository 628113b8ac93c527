"""How near the robot is to a contact that ends an episode. Each collider is a box with rounded edges."""

import mujoco
import numpy as np
import torch
from torch import Tensor

from umilegs.configs.robot import ARM_JOINTS, LEG_JOINTS
from umilegs.envs.contacts import forbidden_contacts
from umilegs.envs.maths.algebra import length, unit
from umilegs.envs.robot import Robot, as_tensor, transform
from umilegs.envs.terrain import Terrain, capsule_gap, sphere_gaps

TRAVEL_RAD = np.array([1.0] * LEG_JOINTS + [2.0] * ARM_JOINTS)


def pairs_that_meet(robot: Robot) -> list[tuple[int, int]]:
    """Most pairs of geoms cannot, in any pose that a standing robot takes."""
    data, pairs = mujoco.MjData(robot.model), set()
    data.qpos[2] = 10
    lower, upper = (
        np.clip(robot.default_pose.numpy() + side * TRAVEL_RAD, robot.lower.numpy(), robot.upper.numpy()) for side in (-1, 1)
    )
    for data.qpos[7:] in np.random.default_rng(0).uniform(lower, upper, (8000, len(lower))):
        mujoco.mj_kinematics(robot.model, data)
        mujoco.mj_collision(robot.model, data)
        pairs |= forbidden_contacts(robot.may_touch, data)
    return sorted(pairs)


class Collisions:
    def __init__(self, robot: Robot) -> None:
        model = robot.model
        is_box = as_tensor(model.geom_type == mujoco.mjtGeom.mjGEOM_BOX) > 0
        size = as_tensor(model.geom_size)
        half_sizes = torch.where(is_box[:, None], size, size[:, 1:2] * torch.eye(3)[2])
        self.half_sizes, longest_last = half_sizes.sort(stable=True)
        self.radius = torch.where(is_box, 0, size[:, 0])
        poses = map(transform, model.geom_pos, model.geom_quat, strict=True)
        self.poses = torch.stack([pose[:, [*order, 3]] for pose, order in zip(poses, longest_last.tolist(), strict=True)])
        self.links = torch.tensor(model.geom_bodyid).long().clamp(min=1) - 1
        self.off_floor = torch.tensor([geom for geom, harmless in enumerate(robot.may_touch) if not harmless])
        self.pairs = torch.tensor(pairs_that_meet(robot))
        self.contacts = [(model.geom("floor").id, geom) for geom in self.off_floor.tolist()] + self.pairs.tolist()

    def clearances(
        self, link_poses_b: Tensor, base_pos_w: Tensor, base_to_world: Tensor, terrain: Terrain | None = None
    ) -> Tensor:
        """Metres left before each forbidden contact, with the ground and then within the robot. Never more than the truth."""
        placed = torch.cat([torch.eye(4)[None], link_poses_b])[self.links] @ self.poses
        axes, centre = placed[:, :3, :3], placed[:, :3, 3]

        def extent(geoms: Tensor, direction: Tensor) -> Tensor:
            return ((axes[geoms] * direction[..., None]).sum(-2).abs() * self.half_sizes[geoms]).sum(-1) + self.radius[geoms]

        # The gap along any direction is a lower bound. The line between the nearest points of the long axes makes it tight.
        i, j = self.pairs.T
        axis_i, axis_j, half_i, half_j = axes[i][..., 2], axes[j][..., 2], self.half_sizes[i, 2], self.half_sizes[j, 2]
        apart = centre[j] - centre[i]
        cosine, along_i, along_j = ((a * b).sum(-1) for a, b in ((axis_i, axis_j), (axis_i, apart), (axis_j, apart)))
        on_i = ((along_i - cosine * along_j) / (1.0001 - cosine**2)).clamp(-half_i, half_i)
        on_j = (cosine * on_i - along_j).clamp(-half_j, half_j)
        on_i = (along_i + cosine * on_j).clamp(-half_i, half_i)
        across = unit(apart + on_j[:, None] * axis_j - on_i[:, None] * axis_i)
        gaps = (apart * across).sum(-1) - extent(i, across) - extent(j, across)
        geoms, up_b = self.off_floor, base_to_world[2]
        if terrain is None:
            return torch.cat([base_pos_w[2] + centre[geoms] @ up_b - extent(geoms, up_b), gaps])

        # Beside terrain each is a capsule, as thick as it is in the plane of the profile.
        plane_b = torch.stack([terrain.across_w @ base_to_world, up_b])
        thickness = length(length(axes[geoms][..., :2].mT @ plane_b.T) * self.half_sizes[geoms, :2]) + self.radius[geoms]
        half_b = axes[geoms][..., 2] * self.half_sizes[geoms, 2:]
        ends_w = [base_pos_w + (centre[geoms] + side * half_b) @ base_to_world.T for side in (-1, 1)]
        near = [
            capsule_gap(terrain, ends_w[0], ends_w[1], thickness),
            *(gap for end_w in ends_w for gap in sphere_gaps(terrain, end_w, thickness)),
        ]
        return torch.cat([torch.stack([gap.distance_m for gap in near]).amin(0), gaps])
