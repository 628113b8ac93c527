import mujoco
import numpy as np
import torch

from umilegs.envs.collisions import Collisions
from umilegs.envs.contacts import forbidden_contacts
from umilegs.envs.maths.algebra import quat_to_matrix


def random_poses(robot, count, travel=1.0):
    return (robot.default_pose + travel * (2 * torch.rand(count, 18) - 1)).clamp(robot.lower, robot.upper)


def test_the_tool_frame_is_umis(robot):
    tool = robot.tool_pose_b(robot.link_poses_b(torch.zeros(18)))
    np.testing.assert_allclose(tool[:3, 3], [0.4002, 0.001, 0.2505], atol=1e-4)
    np.testing.assert_allclose(tool[:3, :3], [[0, 0, 1], [-1, 0, 0], [0, -1, 0]], atol=1e-6)


def test_kinematics_agree_with_mujoco(robot):
    data = mujoco.MjData(robot.model)
    for pose in random_poses(robot, 20):
        data.qpos[7:] = pose
        mujoco.mj_forward(robot.model, data)
        poses = robot.link_poses_b(pose)
        np.testing.assert_allclose(
            robot.tool_pose_b(poses)[:3], np.c_[data.site("tool").xmat.reshape(3, 3), data.site("tool").xpos], atol=1e-5
        )
        np.testing.assert_allclose(robot.foot_pos_b(poses), [data.geom(foot).xpos for foot in robot.config.feet], atol=1e-5)
        np.testing.assert_allclose(robot.com_b(poses), data.body("base").subtree_com, atol=1e-5)


def test_the_model_has_the_reference_models_inertia(robot, outside_data):
    reference = mujoco.MjModel.from_xml_path(str(outside_data.parent / "referee/go2_arx5.xml"))
    for pose in random_poses(robot, 5):
        velocity, forces = np.random.default_rng(0).normal(size=24), []
        for model in (robot.model, reference):
            data = mujoco.MjData(model)
            for name, angle in zip(robot.joint_names, pose, strict=True):
                data.joint(name).qpos = angle
            data.qvel = velocity
            mujoco.mj_forward(model, data)
            mujoco.mj_mulM(model, data, momentum := np.empty(24), velocity)
            forces.append(np.r_[momentum, data.qfrc_bias])
        np.testing.assert_allclose(*forces, atol=5e-3)


def test_clearance_runs_out_when_mujoco_finds_a_forbidden_contact_and_seldom_otherwise(robot):
    collisions, data, count = Collisions(robot), mujoco.MjData(robot.model), 2000
    poses, heights = random_poses(robot, count), 0.15 + 0.4 * torch.rand(count)
    attitudes = torch.nn.functional.normalize(torch.eye(4)[0] + 0.12 * torch.randn(count, 4))
    clearance = torch.vmap(
        lambda pose, height, quat: collisions.clearances(robot.link_poses_b(pose), height * torch.eye(3)[2], quat_to_matrix(quat))
    )
    flagged, touching = clearance(poses, heights, attitudes).amin(1) < 1e-5, torch.zeros(count, dtype=torch.bool)
    for i in range(count):
        data.qpos[2], data.qpos[3:7], data.qpos[7:] = heights[i], attitudes[i], poses[i]
        mujoco.mj_forward(robot.model, data)
        touching[i] = bool(forbidden_contacts(robot.may_touch, data))
    assert 0.2 < touching.float().mean() < 0.8
    assert (touching & ~flagged).sum() <= 2  # Pairs too rare to be watched
    assert (flagged & ~touching).float().mean() < 0.02
