"""The articulated-body algorithm for one robot.

Spatial vectors are (angular, linear), all about the base's origin and in its axes, so inertias add without transforms.
"""

import torch
from torch import Tensor

from umilegs.envs.maths.algebra import cross, skew
from umilegs.envs.robot import LINKS, Robot


def symmetric(matrix: Tensor) -> Tensor:
    """Mirror the lower triangle, so that a kernel never computes the upper one."""
    return torch.where(torch.ones(matrix.shape[-2:], dtype=torch.bool).tril(), matrix, matrix.mT)


def wrench(point: Tensor, force: Tensor) -> Tensor:
    return torch.cat([cross(point, force), force], -1)


def point_velocity(twist: Tensor, point: Tensor) -> Tensor:
    return twist[..., 3:] + cross(twist[..., :3], point)


def spatial_inertias(robot: Robot, rotations: Tensor, com_b: Tensor, mass: Tensor) -> Tensor:
    """Shape (links, 6, 6)."""
    eye, mass = torch.eye(3), mass[:, None, None]
    axes = rotations @ robot.principal_axes
    # What all three principal moments share needs no rotating.
    shared = robot.principal_inertia[:, None, 2:]
    about_com = (axes * (robot.principal_inertia[:, None] - shared)) @ axes.mT + shared * eye
    lever = skew(com_b)
    moment = skew(mass[:, 0] * com_b)
    angular = symmetric(about_com - moment @ lever)
    return torch.cat([torch.cat([angular, moment], 2), torch.cat([moment.mT, mass * eye], 2)], 1)


def twists_and_bias_forces(
    robot: Robot, screws: Tensor, inertias: Tensor, base_spin: Tensor, joint_vel: Tensor, gravity_b: Tensor
) -> tuple[Tensor, Tensor]:
    """Each link's twist, and the wrench that holds it against gravity and inertia, in a frame that coasts with the base."""
    twists = [torch.cat([base_spin, torch.zeros(3)])]
    accels = [torch.cat([torch.zeros(3), -gravity_b])]
    for parent, relative in zip(robot.parent[1:], screws * joint_vel[:, None], strict=True):
        spin, velocity = twists[parent].split(3)
        drift = torch.cat([cross(spin, relative[:3]), cross(spin, relative[3:]) + cross(velocity, relative[:3])])
        twists.append(twists[parent] + relative)
        accels.append(accels[parent] + drift)
    twist, accel = torch.stack(twists), torch.stack(accels)
    momentum = (inertias * twist[:, None]).sum(-1)
    torque = cross(twist[:, :3], momentum[:, :3]) + cross(twist[:, 3:], momentum[:, 3:])
    return twist, (inertias * accel[:, None]).sum(-1) + torch.cat([torque, cross(twist[:, :3], momentum[:, 3:])], 1)


class Factorisation:
    """The inverse mass matrix as WᵀW. In whitened coordinates, W times a force, work is a plain dot product."""

    def __init__(self, robot: Robot, screws: Tensor, inertias: Tensor, armature: Tensor) -> None:
        self.parent, self.screws = robot.parent, screws
        self.scale: dict[int, Tensor] = {}
        self.coupling: dict[int, Tensor] = {}
        articulated = list(inertias)
        for link in range(LINKS - 1, 0, -1):
            felt = articulated[link] @ screws[link - 1]
            self.scale[link] = (felt @ screws[link - 1] + armature[link - 1]).rsqrt()
            coupling = self.coupling[link] = felt * self.scale[link]
            articulated[self.parent[link]] = articulated[self.parent[link]] + symmetric(
                articulated[link] - coupling[:, None] * coupling
            )
        # The base's own six freedoms are eliminated the same way, which is a Cholesky factorisation.
        self.base: list[tuple[Tensor, Tensor]] = []
        inertia = articulated[0]
        for axis in range(6):
            scale = inertia[axis, axis].rsqrt()
            coupling = inertia[:, axis] * scale * (torch.arange(6) > axis).float()
            self.base.append((scale, coupling))
            inertia = inertia - coupling[:, None] * coupling

    def whiten(self, wrenches: dict[int, Tensor], torque: Tensor) -> Tensor:
        """From (..., 6) wrenches on some links, and joint torques, to shape (..., 24)."""
        wrenches = dict(wrenches)
        nothing = torch.zeros(next(iter(wrenches.values())).shape[:-1])
        joints = [nothing] * (LINKS - 1)
        for link in range(LINKS - 1, 0, -1):
            if link in wrenches:
                joints[link - 1] = ((wrenches[link] * self.screws[link - 1]).sum(-1) + torque[link - 1]) * self.scale[link]
                passed_on = wrenches[link] - joints[link - 1].unsqueeze(-1) * self.coupling[link]
                wrenches[self.parent[link]] = passed_on + wrenches.get(self.parent[link], 0)
        base, rest = [], wrenches[0]
        for axis, (scale, coupling) in enumerate(self.base):
            base.append(rest[..., axis] * scale)
            rest = rest - base[-1].unsqueeze(-1) * coupling
        return torch.stack(base + joints, -1)

    def accelerations(self, whitened: Tensor) -> tuple[Tensor, Tensor]:
        """The base's spatial acceleration, and the joints'."""
        base = torch.zeros(6)
        for axis, (scale, coupling) in reversed(list(enumerate(self.base))):
            base = base + torch.eye(6)[axis] * ((whitened[axis] - coupling @ base) * scale)
        links, joints = [base], []
        for link in range(1, LINKS):
            inherited = links[self.parent[link]]
            joints.append((whitened[5 + link] - self.coupling[link] @ inherited) * self.scale[link])
            links.append(inherited + self.screws[link - 1] * joints[-1])
        return base, torch.stack(joints)
