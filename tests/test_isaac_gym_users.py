"""Importing UMI on Legs' controllers, and exporting the robot."""

import pickle
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import umilegs
from umilegs.errors import UserError
from umilegs.wbc.importing import read_actor, read_config

pytestmark = pytest.mark.usefixtures("elsewhere")


def test_an_imported_controller_computes_the_papers_observation_from_its_config(umilegs_json, robot):
    actor = torch.nn.Sequential(torch.nn.Linear(78, 32), torch.nn.ELU(), torch.nn.Linear(32, 18)).double()
    torch.save({"model_state_dict": {f"actor.{name}": value.float() for name, value in actor.state_dict().items()}}, "model.pt")
    assert "Pass --position-scale" in umilegs_json("import", "model.pt", "--out", "it.onnx", status=2)["error"]
    offset, gains = np.linspace(-1, 1, 18), {"_target_": "torch.full", "fill_value": 7.0}
    control = {"offset": {"data": offset.tolist()}, "scale": {"fill_value": 0.5}, "kp": gains, "kd": gains, "decimation_count": 4}
    states = {"root_ang_vel": {"scale": 0.3}, "dof_vel": {"scale": 0.1}, "local_root_gravity": {}, "dof_pos": {"scale": 1.0}}
    task = {"pos_obs_scale": 4.0, "orn_obs_scale": 2.0, "target_obs_times": [-0.1, 0.5], "pos_obs_clip": None}
    env = {
        "controller": control,
        "state_obs": states | {"_target_": "collections.OrderedDict", "_convert_": "all"},
        "tasks": {"reaching": task},
        "obs_history_len": 1,
        "cfg": {"sim": {"dt": 0.005}},
    }
    Path("config.pkl").write_bytes(pickle.dumps({"env": env}))
    result = umilegs_json("import", "model.pt", "--out", "it.onnx", "--estimator", "false", status=1)  # Random weights fall
    assert (result["origins"]["kp"], result["origins"]["estimator"], len(result["trial"]["failures"])) == (
        "config.pkl",
        "option",
        3,
    )

    def targets(times_s):
        return np.outer(times_s, [0.1, 0.2, 0.3]), Rotation.from_rotvec(np.outer(times_s, [1, 0.5, 0])).as_quat(scalar_first=True)

    controller, data, rng, action = (
        umilegs.load_controller("it.onnx"),
        mujoco.MjData(robot.model),
        np.random.default_rng(0),
        np.zeros(18),
    )
    for now_s in (1, 1.02):
        pos, vel, gyro, turn = rng.normal(size=18), rng.normal(size=18), rng.normal(size=3), Rotation.random(rng=rng)
        data.qpos = np.r_[0.1, 0.2, 0.3, quat := turn.as_quat(scalar_first=True), pos]
        mujoco.mj_kinematics(robot.model, data)
        (goals, quats), axes = targets(now_s + np.array([-0.1, 0.5])), data.site("tool").xmat.reshape(3, 3)
        seen = (
            4 * (goals - data.site("tool").xpos) @ axes,
            2 * (axes.T @ Rotation.from_quat(quats, scalar_first=True).as_matrix())[:, :2],
        )
        action = (
            actor(torch.tensor(np.concatenate([pos - offset, 0.1 * vel, -turn.as_matrix()[2], 0.3 * gyro, *seen, action], None)))
            .detach()
            .numpy()
        )
        body = {"joint_pos": pos, "joint_vel": vel, "gyro": gyro, "accel": gyro, "imu_quat": quat, "foot_force": np.zeros(4)}
        command = controller.step(time=now_s, pose_time=now_s, base_pos=data.qpos[:3], base_quat=quat, targets=targets, **body)
        np.testing.assert_allclose(command, offset + 0.5 * action, atol=1e-4)
    assert controller.kp.tolist() == [7] * 18
    assert "was imported" in umilegs_json("train", "--from", "it.onnx", status=2)["error"]


def test_a_config_as_hydra_writes_it_is_read_unless_it_describes_another_network(outside_data):
    changes = read_config(path := outside_data / "umi-golden/config.pkl")
    assert (changes["position_scale"], changes["state_scales"], changes["kp"][-1]) == (10, [1, 0.05, 1, 0.25], 5)
    Path("config.pkl").write_bytes(path.read_bytes().replace(b"torch.nn.ELU", b"torch.nn.GLU"))
    with pytest.raises(UserError, match="has the layers GLU, Linear"):
        read_config(Path("config.pkl"))


def test_every_released_checkpoint_reads(outside_data):
    targets = [read_actor(path)[1] for path in (outside_data / "umi-on-legs-checkpoints").glob("*/*/model.pt")]
    assert sorted(targets) == [1, 1, 4, 4, 4, 8, 8, 8]


def test_the_urdf_is_the_same_robot(umilegs_json, robot):
    umilegs_json("export-robot", "robot.urdf")
    spec = mujoco.MjSpec.from_file("robot.urdf")
    spec.compiler.fusestatic = False
    ours, theirs = mujoco.MjData(robot.model), mujoco.MjData(spec.compile())
    for name, angle in zip(robot.joint_names, np.random.default_rng(0).uniform(-1, 1, 18), strict=True):
        ours.joint(name).qpos = theirs.joint(name).qpos = angle
        assert theirs.model.joint(name).range == pytest.approx(robot.model.joint(name).range)
    for data in (ours, theirs):
        mujoco.mj_forward(data.model, data)
    assert theirs.body("tool").xpos == pytest.approx(ours.site("tool").xpos, abs=1e-6)
    assert theirs.body("tool").xmat == pytest.approx(ours.site("tool").xmat, abs=1e-6)
    assert theirs.body("link6").cinert[9] and theirs.model.body_inertia[1:].sum() == pytest.approx(robot.model.body_inertia.sum())
    assert theirs.body("base").subtree_com == pytest.approx(ours.body("base").subtree_com, abs=1e-6)
    assert np.sort(theirs.geom_xpos, 0) == pytest.approx(np.sort(ours.geom_xpos[1:], 0), abs=1e-6)


def test_a_released_checkpoint_is_checked_in_both_engines_and_runs_under_the_runtime(umilegs_json, outside_data):
    model = outside_data / "umi-on-legs-checkpoints/cup/ours-real/model.pt"
    result = umilegs_json("import", model, "--out", "it.onnx", "--position-scale", 3)
    assert result["passed"] and result["origins"]["kp"] == "assumed"
    plan = ("--data", outside_data / "umi-golden/dataset_plan.pkl")
    flown = umilegs_json(
        "run", "--sim", "--lock-step", "--auto", "--controller", "it.onnx", *plan, "--episode", 2, "--surface-height", 0.2
    )
    assert flown["position_cm"] < 2.5
