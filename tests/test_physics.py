"""The compiled back end is held to MuJoCo."""

import pytest
import torch

from umilegs.configs.settings import TaskSettings
from umilegs.envs.maths.algebra import quat_to_matrix
from umilegs.envs.physics.compiled import CompiledPhysics
from umilegs.envs.physics.interface import Drive, Physique, RobotState
from umilegs.envs.physics.mujoco_batch import MujocoPhysics
from umilegs.envs.randomise import random_physique

ROBOTS = 16


@pytest.fixture(scope="module")
def compiled(robot):
    return CompiledPhysics(robot, torch.device("cpu"))


def after_two_seconds(robot, compiled, height_m, sway_rad, force_n=0.0, joint_friction=False):
    physique = torch.stack([random_physique(robot, TaskSettings(), torch.ones(())).pack() for _ in range(ROBOTS)])
    Physique.unpack(physique).joint_friction.mul_(joint_friction)
    start = RobotState.zeros().replace(
        base_pos_w=torch.tensor([0, 0, height_m]), base_quat_w=torch.eye(4)[0], joint_pos=robot.default_pose
    )
    states, drive = [start.pack().repeat(ROBOTS, 1)] * 2, torch.zeros(ROBOTS, Drive.width())
    Drive.unpack(drive).base_force_w[:], Drive.unpack(drive).tool_force_w[:] = force_n * (2 * torch.rand(2, ROBOTS, 3) - 1)
    phase, mujoco = 6.3 * torch.rand(ROBOTS, 1, 18), MujocoPhysics(robot, ROBOTS)
    for tick in range(100):
        Drive.unpack(drive).joint_targets[:] = robot.default_pose + sway_rad * min(1, tick / 25) * torch.sin(0.1 * tick + phase)
        states = [physics.step(state, physique, drive) for physics, state in zip((compiled, mujoco), states, strict=True)]
    return map(RobotState.unpack, states)


def tool_gap_m(robot, ours, truth):
    def tool_pos_w(pos, quat, joints):
        return pos + quat_to_matrix(quat) @ robot.tool_pose_b(robot.link_poses_b(joints))[:3, 3]

    a, b = (torch.vmap(tool_pos_w)(state.base_pos_w, state.base_quat_w, state.joint_pos) for state in (ours, truth))
    return (a - b).norm(dim=1).max()


def test_free_flight(robot, compiled):
    ours, truth = after_two_seconds(robot, compiled, height_m=50, sway_rad=0.15)  # Any more and the feet meet
    assert (ours.joint_pos - truth.joint_pos).abs().max() < 1e-4
    assert (ours.base_quat_w - truth.base_quat_w).abs().max() < 5e-5
    assert (ours.joint_torque - truth.joint_torque).abs().max() < 1e-2


def test_standing_and_swaying(robot, compiled):
    ours, truth = after_two_seconds(robot, compiled, robot.standing_height_m, sway_rad=0.05)
    assert tool_gap_m(robot, ours, truth) < 0.005
    assert (ours.foot_force_w - truth.foot_force_w).abs().mean() < 2


def test_standing_against_outside_forces_with_dry_friction(robot, compiled):
    ours, truth = after_two_seconds(robot, compiled, robot.standing_height_m, sway_rad=0.02, force_n=6, joint_friction=True)
    assert tool_gap_m(robot, ours, truth) < 0.005
