"""Terrain's geometry and contacts are held to MuJoCo's boxes."""

import mujoco
import numpy as np
import pytest
import torch

from umilegs.configs.settings import TaskSettings
from umilegs.envs.collisions import Collisions
from umilegs.envs.maths.algebra import quat_from_yaw, quat_to_matrix
from umilegs.envs.physics.compiled import CompiledPhysics
from umilegs.envs.physics.interface import Drive, Ground, RobotState
from umilegs.envs.physics.mujoco_batch import MujocoPhysics, model_on, write_ground
from umilegs.envs.randomise import random_physique
from umilegs.envs.terrain import Gap, capsule_gap, laid_out, random_terrain, sphere_gaps

GROUND, ROBOTS = Ground(has_terrain=True), 16


def direction(angle):
    return torch.tensor([np.cos(angle), np.sin(angle), 0]).float()


def physique_on(robot, terrain, as_built=0.0):
    return random_physique(robot, TaskSettings(), torch.zeros(()), torch.tensor(as_built)).replace(terrain=terrain)


def posed_on_random_terrain(robot, count):
    """MuJoCo's model and data, with the robot in a random pose just above each terrain."""
    torch.manual_seed(0)
    model, rng = model_on(robot, GROUND), np.random.default_rng(0)
    data = mujoco.MjData(model)
    for _ in range(count):
        edge_w, across_w = torch.tensor([3.0, -2, 0]), direction(rng.uniform(0, 6.3))
        terrain = random_terrain(TaskSettings(), edge_w, across_w, torch.ones(()))
        pos_w = edge_w + across_w * rng.uniform(-0.3, 1.5)
        pos_w[2] = terrain.smoothed_height_m(pos_w @ across_w, torch.tensor(0.5)) + rng.uniform(0.3, 0.45)
        write_ground(model, GROUND, physique_on(robot, terrain).pack()[None], pos_w[None], model.__getattribute__)
        data.qpos = np.r_[pos_w, quat_from_yaw(6.3 * torch.rand(())), robot.default_pose + 0.2 * torch.randn(18)]
        mujoco.mj_kinematics(model, data)
        yield terrain, model, data, torch.tensor(data.qpos).float()


def true_gap_m(model, data, name):
    ground = [geom for geom in range(model.ngeom) if model.geom_bodyid[geom] == 0]
    return min(mujoco.mj_geomDistance(model, data, geom, model.geom(name).id, 1, None) for geom in ground)


def test_feet_and_shins_are_as_far_from_the_terrain_as_in_mujoco(robot):
    compared = 0
    for terrain, model, data, qpos in posed_on_random_terrain(robot, 150):
        poses_b, to_world = robot.link_poses_b(qpos[7:]), quat_to_matrix(qpos[3:7])
        tread, riser = sphere_gaps(terrain, qpos[:3] + robot.foot_pos_b(poses_b) @ to_world.T, robot.foot_radius)
        ends_w = (qpos[:3] + robot.shin_ends_b(poses_b) @ to_world.T).unbind(1)
        shin = capsule_gap(terrain, *ends_w, robot.shin_radius)
        for end_w in ends_w:
            shin = shin.or_nearer(Gap.or_nearer(*sphere_gaps(terrain, end_w, robot.shin_radius)))
        for leg, foot in enumerate(robot.config.feet):
            foot_m, shin_m = true_gap_m(model, data, foot), true_gap_m(model, data, foot.replace("foot", "calf"))
            if -0.01 < foot_m < 0.02:
                compared += 1
                assert float(tread.or_nearer(riser).distance_m[leg]) == pytest.approx(foot_m, abs=0.002)
            if foot_m > 0.02 and -0.01 < shin.distance_m[leg] < 0.02:
                assert float(shin.distance_m[leg]) == pytest.approx(shin_m, abs=0.002)
    assert compared > 40


def test_no_forbidden_contact_with_the_terrain_is_missed(robot):
    collisions, near = Collisions(robot), 0
    for terrain, model, data, qpos in posed_on_random_terrain(robot, 100):
        qpos[2] = data.qpos[2] = data.qpos[2] - 0.12
        mujoco.mj_kinematics(model, data)
        ours_m = collisions.clearances(robot.link_poses_b(qpos[7:]), qpos[:3], quat_to_matrix(qpos[3:7]), terrain)
        truth_m = min(true_gap_m(model, data, robot.model.geom(geom).name) for geom in collisions.off_floor.tolist())
        if truth_m < 0.03:
            near += 1
            assert max(truth_m, 0) - 0.02 < ours_m[: len(collisions.off_floor)].min().clamp(min=0) < max(truth_m, 0) + 0.003
    assert near > 20


def test_the_smoothed_height_is_the_mean_height():
    torch.manual_seed(0)
    for _ in range(20):
        terrain, along_m = random_terrain(TaskSettings(), torch.zeros(3), direction(1), torch.ones(())), 3 * torch.rand(())
        mean_m = terrain.tread(along_m + torch.linspace(-0.4, 0.4, 2001))[0].mean()
        assert abs(terrain.smoothed_height_m(along_m, torch.tensor(0.8)) - mean_m) < 1e-3
        assert terrain.tread(torch.linspace(-1, 12, 500))[0].min() > -1e-5


@pytest.mark.needs("llvm")
@pytest.mark.parametrize(
    ("edge_m", "rise_m", "bend", "reach_rad"),
    [(0.0, -0.05, 0, 0), (-0.6, 0, -0.15, 0), (0.26, 0.12, 0, 0.8), (0.17, -0.07, 0, 0)],
    ids=["astride a step", "on a ramp", "a toe against a riser", "a shin on an edge"],
)
def test_the_fast_simulator_meets_terrain_as_mujoco_does(robot, edge_m, rise_m, bend, reach_rad):
    torch.manual_seed(0)
    first = torch.eye(6)[0]
    terrain = laid_out(edge_m * direction(0), direction(0), torch.ones(5), rise_m * first, bend * first)
    physique = torch.stack(
        [physique_on(robot, terrain, n % 2 / 1).replace(floor_friction=torch.ones(())).pack() for n in range(ROBOTS)]
    )
    height_m = robot.standing_height_m + float(terrain.tread(torch.tensor([-0.25, 0.24]))[0].max())
    start = RobotState.zeros().replace(
        base_pos_w=torch.tensor([0, 0, height_m]), base_quat_w=torch.eye(4)[0], joint_pos=robot.default_pose
    )
    both = (CompiledPhysics(robot, torch.device("cpu"), GROUND), MujocoPhysics(robot, ROBOTS, GROUND))
    states, drive, on_edges_n = [start.pack().repeat(ROBOTS, 1)] * 2, torch.zeros(ROBOTS, Drive.width()), 0
    kick = torch.tensor([0, -1.0, 0] + [0] * 15) * reach_rad + torch.tensor([0, 0.3, -0.6] + [0] * 15) * reach_rad
    for tick in range(14 if reach_rad else 25):  # On three legs it soon tips over
        Drive.unpack(drive).joint_targets[:] = robot.default_pose + kick * min(1, tick / 10)
        states = [physics.step(state, physique, drive) for physics, state in zip(both, states, strict=True)]
        on_edges_n = max(on_edges_n, RobotState.unpack(states[0]).edge_force_w.norm(dim=-1).amax(1).median())
    ours, truth = map(RobotState.unpack, states)
    assert (on_edges_n > 10) == (edge_m > 0)
    assert (ours.base_pos_w - truth.base_pos_w).norm(dim=1).median() < 0.005
    assert (ours.joint_pos - truth.joint_pos).abs().amax(1).median() < 0.02
