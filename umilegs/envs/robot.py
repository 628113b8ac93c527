"""What the task and the controller know of the robot, all read from its MJCF by name."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from umilegs.configs.robot import ARM, JOINTS, RobotFiles
from umilegs.envs.contacts import harmless_geoms
from umilegs.envs.maths.algebra import X, Y, Z, length, quat_to_matrix, skew
from umilegs.envs.robot_files import read_robot, spec_of

LINKS = 1 + JOINTS  # The base, then the link that each joint moves
GRAVITY_W = torch.tensor([0, 0, -9.81])
EASY_RISE_M, LOFTY_RISE_M = 0.4, 0.3  # Of the wrist above the standing base
FALLING_TIME_S = 0.18  # The time constant of a pendulum as tall as the robot


def as_tensor(values: Any) -> Tensor:
    """Rounded, so that what is meant to be zero or one folds away in a kernel."""
    return torch.tensor(np.round(np.asarray(values, float), 9), dtype=torch.float32)


def transform(pos: Any, quat: Any) -> Tensor:
    matrix = torch.eye(4)
    matrix[:3, :3] = quat_to_matrix(as_tensor(quat)).round(decimals=6)
    matrix[:3, 3] = as_tensor(pos)
    return matrix


def half_length_m(geom: Any) -> float:
    """Of a capsule or a box, along its z."""
    return float(geom.size[1:].max())


class Robot:
    """Four legs of three joints, then an arm of six, in the model's order. Link i is MuJoCo's body i + 1."""

    def __init__(self, files: RobotFiles | None = None) -> None:
        self.files = files or read_robot()
        self.config, self.model = self.files.config, (model := spec_of(self.files).compile())
        self.joint_names = [model.joint(j).name for j in range(1, model.njnt)]
        joints = [model.joint(name) for name in self.joint_names]
        motors = [model.actuator(name) for name in self.joint_names]
        self.actuator_ids = [motor.id for motor in motors]
        self.kp = as_tensor([motor.gainprm[0] for motor in motors])
        self.kd = as_tensor([-motor.biasprm[2] for motor in motors])
        self.torque_limit = as_tensor([motor.forcerange[1] for motor in motors])
        self.lower, self.upper = as_tensor([joint.range for joint in joints]).T
        self.armature = as_tensor([joint.armature[0] for joint in joints])
        self.axis = as_tensor([joint.axis for joint in joints])
        self.default_pose = as_tensor([self.config.default_pose[name] for name in self.joint_names])

        sdk = [self.config.arm[name] for name in self.joint_names[ARM]]
        self.arm_lower, self.arm_upper, self.arm_slew_rad_s = as_tensor([(j.lower, j.upper, j.slew_rad_s) for j in sdk]).T

        self.parent = (model.body_parentid[1:] - 1).tolist()
        self.mass, self.com = as_tensor(model.body_mass[1:]), as_tensor(model.body_ipos[1:])
        self.principal_axes = quat_to_matrix(as_tensor(model.body_iquat[1:]))
        self.principal_inertia = as_tensor(model.body_inertia[1:])
        self.imu_pos_b = as_tensor(model.site("imu").pos)
        self.tool_in_hand = transform(model.site("tool").pos, model.site("tool").quat)

        self.may_touch = harmless_geoms(model, self.config)
        feet = [model.geom(name) for name in self.config.feet]
        self.foot_links = [int(foot.bodyid[0]) - 1 for foot in feet]
        self.foot_in_link = as_tensor([[*foot.pos, 1] for foot in feet])
        self.foot_radius = as_tensor([foot.size[0] for foot in feet])
        # A shin is the longest other collider on a foot's link, or else the foot itself.
        shins = [max(map(model.geom, np.flatnonzero(model.geom_bodyid == foot.bodyid[0])), key=half_length_m) for foot in feet]
        ends = [as_tensor([[0, 0, side * half_length_m(shin), 1] for side in (1, -1)]) for shin in shins]
        self.shin_ends_in_link = torch.stack(
            [end @ transform(shin.pos, shin.quat).T for shin, end in zip(shins, ends, strict=True)]
        )
        self.shin_radius = as_tensor([shin.size[0] for shin in shins])

        # Rodrigues' formula makes a link's pose in its parent linear in the joint angle's cosine and sine.
        rest = torch.stack([transform(*pose) for pose in zip(model.body_pos[2:], model.body_quat[2:], strict=True)])
        turn = torch.nn.functional.pad(skew(self.axis), (0, 1, 0, 1))
        self._link_terms = (rest + rest @ turn @ turn, -rest @ turn @ turn, rest @ turn)

        # The arm's fourth joint, taken as fixed to the tool: where it is decides where the base should stand.
        poses = self.link_poses_b(self.default_pose)
        self.wrist_in_tool = (self.tool_pose_b(poses).inverse() @ poses[ARM][3, :, 3]).round(decimals=2)
        self.standing_height_m = float((self.foot_radius - self.foot_pos_b(poses)[:, 2]).max())

    def link_poses_b(self, joint_pos: Tensor, joints: slice = slice(JOINTS)) -> Tensor:
        """Base-frame poses of the links that `joints` move. Shape (joints, 4, 4)."""
        fixed, by_cos, by_sin = (term[joints] for term in self._link_terms)
        angle = joint_pos.reshape(-1, 1, 1)
        in_parent = fixed + by_cos * angle.cos() + by_sin * angle.sin()
        poses: dict[int, Tensor] = {}
        for link, pose in zip(range(1, LINKS)[joints], in_parent.split(1), strict=True):
            poses[link] = poses[self.parent[link]] @ pose if self.parent[link] else pose
        return torch.cat(list(poses.values()))

    def tool_pose_b(self, link_poses_b: Tensor) -> Tensor:
        return link_poses_b[-1] @ self.tool_in_hand

    def com_b(self, link_poses_b: Tensor) -> Tensor:
        """The whole robot's centre of mass, unladen."""
        moments = torch.cat([self.com, torch.ones(LINKS, 1)], 1) * (self.mass / self.mass.sum())[:, None]
        return moments[0, :3] + (link_poses_b[:, :3] * moments[1:, None]).sum((0, 2))

    def capture_offset(self, link_poses_b: Tensor, base_to_heading: Tensor, base_vel_h: Tensor) -> Tensor:
        """Forward and sideways metres from the middle of the feet to where they would have to be to stop the robot."""
        leaning_b = self.com_b(link_poses_b) - self.foot_pos_b(link_poses_b).sum(0) / 4
        return (base_to_heading @ leaning_b + FALLING_TIME_S * base_vel_h)[:2]

    def way_out(self, wrist_b: Tensor, extra_margin_m: float | Tensor = 0.0) -> Tensor:
        """The shortest shift that takes a wrist clear of the head and trunk. Shape (..., 3)."""
        zone = self.config.keep_out
        away = wrist_b - torch.minimum(wrist_b, torch.tensor([zone.front_m, 0, zone.top_m])) * (X + Z)
        distance = length(away, keepdim=True)
        return away * ((zone.margin_m + extra_margin_m - distance).clamp(min=0.0) / distance)

    def foot_pos_b(self, link_poses_b: Tensor) -> Tensor:
        """Centres of the feet. Shape (4, 3)."""
        calves = link_poses_b[torch.tensor(self.foot_links) - 1]
        return (calves[:, :3] * self.foot_in_link[:, None]).sum(-1)

    def shin_ends_b(self, link_poses_b: Tensor) -> Tensor:
        """Shape (4, 2, 3)."""
        calves = link_poses_b[torch.tensor(self.foot_links) - 1]
        return (calves[:, None, :3] * self.shin_ends_in_link[:, :, None]).sum(-1)

    def loftiness(self, wrist_height_m: Tensor) -> Tensor:
        """From zero, for a wrist at an easy height above the ground, to one for about the highest that the robot reaches."""
        return ((wrist_height_m - self.standing_height_m - EASY_RISE_M) / LOFTY_RISE_M).clamp(0.0, 1.0)

    def wrist_reach_m(self, loftiness: Tensor) -> Tensor:
        """How far ahead of the base the wrist works best. The higher it is, the less of the arm is left to reach out with."""
        return self.config.wrist_reach_m * (1 - 0.5 * loftiness)

    def tipping_m(self, tool_force_h: Tensor, tool_height_m: Tensor) -> Tensor:
        """How far a level force on the tool moves the centre of pressure, forward and sideways."""
        return tool_force_h[:2] * (tool_height_m / (-GRAVITY_W[2] * self.mass.sum()))

    def footholds_w(self, link_poses_b: Tensor, to_world: Tensor, origin_b: Tensor) -> Tensor:
        """The point of each foot that stays put, from `origin_b` in world axes. A round foot rolls, so it lies along the calf."""
        calf_up_w = link_poses_b[torch.tensor(self.foot_links) - 1][:, :3, 2] @ to_world.T
        return (self.foot_pos_b(link_poses_b) - origin_b) @ to_world.T - calf_up_w * (1.3 * self.foot_radius[:, None] * (X + Y))
