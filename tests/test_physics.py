"""The other back ends are held to MuJoCo."""

import pytest
import torch

from umilegs.configs.settings import TaskSettings
from umilegs.envs.maths.algebra import quat_to_matrix
from umilegs.envs.physics.interface import Drive, Ground, Physique, RobotState
from umilegs.envs.physics.mujoco_batch import MujocoPhysics
from umilegs.envs.randomise import random_physique
from umilegs.wbc.fleet import make_physics
from umilegs.wbc.peers import WarpPhysics

ROBOTS, CPU = 16, torch.device("cpu")


@pytest.fixture(params=[pytest.param("compiled", marks=pytest.mark.needs("llvm")), "physx"])
def backend(request, robot):
    def make(is_uneven):
        return make_physics(robot, request.param, Ground(has_bumps=is_uneven), ROBOTS, CPU)

    if request.param == "physx":
        pytest.importorskip("sapien")
    make.slack = 5 if request.param == "physx" else 1  # Its contacts are rigid and its motors explicit
    return make


def after_two_seconds(robot, backend, height_m, sway_rad, force_n=0.0, joint_friction=False, is_uneven=False):
    settings = TaskSettings(uneven_share=float(is_uneven))
    physique = torch.stack([random_physique(robot, settings, torch.ones(())).pack() for _ in range(ROBOTS)])
    Physique.unpack(physique).joint_friction.mul_(joint_friction)
    start = RobotState.zeros().replace(
        base_pos_w=torch.tensor([7, -11, height_m]), base_quat_w=torch.eye(4)[0], joint_pos=robot.default_pose
    )
    states, drive = [start.pack().repeat(ROBOTS, 1)] * 2, torch.zeros(ROBOTS, Drive.width())
    Drive.unpack(drive).base_force_w[:], Drive.unpack(drive).tool_force_w[:] = force_n * (2 * torch.rand(2, ROBOTS, 3) - 1)
    phase, both = 6.3 * torch.rand(ROBOTS, 1, 18), (backend(is_uneven), MujocoPhysics(robot, ROBOTS, Ground(has_bumps=is_uneven)))
    for tick in range(100):
        Drive.unpack(drive).joint_targets[:] = robot.default_pose + sway_rad * min(1, tick / 25) * torch.sin(0.1 * tick + phase)
        states = [physics.step(state, physique, drive) for physics, state in zip(both, states, strict=True)]
    return map(RobotState.unpack, states)


def tool_gap_m(robot, ours, truth):
    def tool_pos_w(pos, quat, joints):
        return pos + quat_to_matrix(quat) @ robot.tool_pose_b(robot.link_poses_b(joints))[:3, 3]

    a, b = (torch.vmap(tool_pos_w)(state.base_pos_w, state.base_quat_w, state.joint_pos) for state in (ours, truth))
    return (a - b).norm(dim=1).max()


def test_free_flight(robot, backend):
    ours, truth = after_two_seconds(robot, backend, height_m=50, sway_rad=0.15)  # Any more and the feet meet
    assert (ours.joint_pos - truth.joint_pos).abs().max() < backend.slack**3 * 1e-4
    assert (ours.base_quat_w - truth.base_quat_w).abs().max() < backend.slack**3 * 5e-5
    assert (ours.joint_torque - truth.joint_torque).abs().max() < backend.slack**3 * 1e-2


def test_standing_and_swaying(robot, backend):
    ours, truth = after_two_seconds(robot, backend, robot.standing_height_m, sway_rad=0.05)
    assert tool_gap_m(robot, ours, truth) < backend.slack * 0.005
    assert (ours.foot_force_w - truth.foot_force_w).abs().mean() < backend.slack * 2


def test_standing_against_outside_forces_with_dry_friction(robot, backend):
    ours, truth = after_two_seconds(robot, backend, robot.standing_height_m, sway_rad=0.02, force_n=6, joint_friction=True)
    assert tool_gap_m(robot, ours, truth) < backend.slack * 0.005


def test_motors_as_built_run_out_of_torque_at_speed(robot, backend):
    physique = random_physique(robot, TaskSettings(), torch.zeros(()), as_built=torch.ones(()))
    start = RobotState.zeros().replace(
        base_pos_w=torch.tensor([0, 0, 50.0]), base_quat_w=torch.eye(4)[0], joint_pos=robot.default_pose
    )
    start.joint_vel[2] = -0.8 / physique.torque_fade_s[2]
    drive = Drive.zeros().replace(joint_targets=(robot.default_pose - 3 * torch.eye(18)[2]).expand(4, 18))
    rows = [record.pack().repeat(ROBOTS, 1) for record in (start, physique, drive)]
    for physics in (backend(False), MujocoPhysics(robot, ROBOTS)):
        knee = RobotState.unpack(physics.step(*rows)[0])
        assert 0.8 < -knee.joint_vel[2] * physique.torque_fade_s[2] < 1.2  # With its full torque it would go twice as fast
        assert -knee.joint_torque[2] < 0.4 * physique.torque_limit[2]


def test_standing_on_uneven_ground(robot, backend):
    ours, truth = after_two_seconds(robot, backend, robot.standing_height_m + 0.06, sway_rad=0.03, is_uneven=True)
    assert truth.base_quat_w[:, 1].abs().max() > 0.02  # The bumps roll it
    assert (ours.base_quat_w - truth.base_quat_w).abs().mean() < 0.003
    assert tool_gap_m(robot, ours, truth) < 0.02


def test_the_benchmarks_warp_peer_simulates_the_same_robot(robot):
    pytest.importorskip("mujoco_warp")
    ours, truth = after_two_seconds(robot, lambda _: WarpPhysics(robot, ROBOTS, CPU), robot.standing_height_m, sway_rad=0.02)
    assert tool_gap_m(robot, ours, truth) < 0.08  # Its robots are all the nominal one
    assert abs(ours.foot_force_w[..., 2].sum(1).mean() - 9.81 * robot.mass.sum()) < 20
