"""The robot's geometry and masses in NumPy, for the limits that the runtime keeps whatever the controller does."""

from dataclasses import dataclass

import numpy as np

from umilegs.configs.robot import ARM, ARM_JOINTS, JOINTS, LEG_JOINTS, LEGS, RobotFiles
from umilegs.sim2real.runtime.mjcf import read_links
from umilegs.trajectories.episode import Floats

GRAVITY_M_S2 = 9.81
BASE_POSE = np.eye(4)[None]
WRIST_LINK = 1 + LEG_JOINTS + 3
METRES_PER_RADIAN = 0.3  # Weighs a turn against a shift, and a moment against a force
WRENCH_DAMPING = 3e-4  # Bounds the force that is inferred along an arm that is nearly straight
LEG_DAMPING, LEG_ITERATIONS = 1e-5, 5
LAST_STEP_RAD = 0.02  # What is left after it goes as its square
LEG_RIDGE, WRENCH_RIDGE = LEG_DAMPING * np.eye(3), WRENCH_DAMPING * np.eye(6)
NEXT, PREVIOUS = np.array([1, 2, 0]), np.array([2, 0, 1])


def cross(a: Floats, b: Floats) -> Floats:
    """Several times as quick as NumPy's, on arrays this small."""
    return np.asarray(a.take(NEXT, -1) * b.take(PREVIOUS, -1) - a.take(PREVIOUS, -1) * b.take(NEXT, -1))


def placed(poses: Floats, points: Floats) -> Floats:
    return np.asarray(np.matvec(poses[..., :3, :3], points) + poses[..., :3, 3])


def solved(matrices: Floats, vectors: Floats) -> Floats:
    """By damped least squares, since a straight leg is singular."""
    return np.linalg.solve(matrices.mT @ matrices + LEG_RIDGE, np.vecmat(vectors, matrices)[..., None])[..., 0]


@dataclass
class Posture:
    """Where everything is at one set of joint angles, in the base frame."""

    link_poses: Floats
    axes: Floats
    pivots: Floats
    coms: Floats
    feet: Floats
    tool_pose: Floats
    tool_jacobian_t: Floats
    """A row for each of the arm's joints: how it shifts the tool, then how it turns it, in METRES_PER_RADIAN."""

    def tool_force(self, arm_torque: Floats) -> Floats:
        """The force that these torques exert at the hand, beside whatever moment."""
        jacobian_t = self.tool_jacobian_t
        return np.linalg.solve(jacobian_t.T @ jacobian_t + WRENCH_RIDGE, arm_torque @ jacobian_t)[:3]

    @property
    def foot_jacobians_t(self) -> Floats:
        """For each leg, a row for each joint: how it shifts the foot."""
        return cross(self.axes[LEGS].reshape(4, 3, 3), self.feet[:, None] - self.pivots[LEGS].reshape(4, 3, 3))

    def foot_forces(self, leg_torque: Floats) -> Floats:
        """The force that these torques exert at each foot. Shape (4, 3)."""
        return solved(self.foot_jacobians_t, leg_torque.reshape(4, 3))


class Kinematics:
    def __init__(self, robot: RobotFiles) -> None:
        self.links = links = read_links(robot.mjcf)
        self.mass_kg = np.array([link.mass_kg for link in links])
        self.armature = np.array([link.armature for link in links[1:]])
        self.stops_rad = np.array([link.range_rad for link in links[1:]]).T
        """Each joint's lowest angle, and its highest."""
        self.imu_pos_b = links[0].sites["imu"][:3, 3]
        self.tool_in_hand = links[-1].sites["tool"]
        self._coms = np.array([link.com for link in links])
        self._axes = np.array([link.axis for link in links[1:]])
        feet = [collider for link in links for collider in link.colliders if collider.name in robot.config.feet]
        self._feet = np.array([foot.pose[:3, 3] for foot in feet])
        self.foot_radius_m = np.array([foot.radius_m for foot in feet])
        self.moves = np.zeros((JOINTS, 1 + JOINTS))
        """Whether each joint moves each link."""
        for joint, link in enumerate(links[1:]):
            self.moves[:, 1 + joint] = self.moves[:, link.parent]
            self.moves[joint, 1 + joint] = 1
        # Rodrigues' formula makes a link's pose in its parent linear in the joint angle's cosine and sine.
        rest, turn = np.array([link.pose for link in links[1:]]), np.zeros((JOINTS, 4, 4))
        turn[:, :3, :3] = cross(np.eye(3), self._axes[:, None])
        self._terms = (rest + rest @ turn @ turn, -rest @ turn @ turn, rest @ turn)

    def _in_parents(self, joint_pos: Floats, joints: slice) -> Floats:
        fixed, by_cos, by_sin = (term[joints] for term in self._terms)
        angles = joint_pos[..., None, None]
        return np.asarray(fixed + by_cos * np.cos(angles) + by_sin * np.sin(angles))

    def arm_poses(self, arm_pos: Floats) -> Floats:
        """Of the arm's links in the base frame, for any leading shape."""
        poses = self._in_parents(arm_pos, ARM)
        for link in range(1, ARM_JOINTS):
            poses[..., link, :, :] = poses[..., link - 1, :, :] @ poses[..., link, :, :]
        return poses

    def at(self, joint_pos: Floats) -> Posture:
        poses = np.concatenate([BASE_POSE, self._in_parents(joint_pos, slice(JOINTS))])
        legs = poses[1:][LEGS]
        for link in (1, 2):
            legs[link::3] = legs[link - 1 :: 3] @ legs[link::3]
        for link in range(2 + LEG_JOINTS, 1 + JOINTS):
            poses[link] = poses[link - 1].dot(poses[link])
        axes, pivots, tool = np.matvec(poses[1:, :3, :3], self._axes), poses[1:, :3, 3], poses[-1] @ self.tool_in_hand
        jacobian_t = np.concatenate([cross(axes[ARM], tool[:3, 3] - pivots[ARM]), METRES_PER_RADIAN * axes[ARM]], 1)
        return Posture(poses, axes, pivots, placed(poses, self._coms), placed(legs[2::3], self._feet), tool, jacobian_t)

    def with_feet_at(self, joint_pos: Floats, feet_b: Floats) -> Floats:
        joint_pos = np.array(joint_pos)
        for _ in range(LEG_ITERATIONS):
            posture = self.at(joint_pos)
            step_rad = solved(posture.foot_jacobians_t.mT, feet_b - posture.feet).ravel().clip(-0.5, 0.5)
            joint_pos[LEGS] += step_rad
            if abs(step_rad).max() < LAST_STEP_RAD:
                break
        return joint_pos

    def torques(self, posture: Posture, link_accels_b: Floats) -> Floats:
        """What gives each link this acceleration, gravity's reaction included. Links count as points."""
        forces = self.mass_kg[:, None] * link_accels_b
        moments = self.moves @ cross(posture.coms, forces) - cross(posture.pivots, self.moves @ forces)
        return np.asarray(np.vecdot(posture.axes, moments))
