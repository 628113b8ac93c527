"""The bundled controller, through the public interface, on a MuJoCo robot."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from scipy.spatial.transform import Rotation

import umilegs
from umilegs.errors import UserError
from umilegs.sim2real.bench import Bench
from umilegs.wbc.controller import Memory
from umilegs.wbc.loading import BUNDLED


@pytest.fixture
def controller():
    return umilegs.load_controller()


def play(robot, controller, seconds, localiser="iphone", speed_m_s=0.0, spoil=lambda readings: readings):
    """Carry the tool forward at a steady speed, after a second at rest."""
    bench = Bench(robot, controller, np.random.default_rng(0), 0.016, localiser)
    bench.stand_at(np.zeros(2), 0)
    start, quat = bench.robot.tool_pose_w()

    def targets(times_s):
        return start + np.outer((times_s - 1).clip(0), [speed_m_s, 0, 0]), np.tile(quat, (len(times_s), 1))

    log = []
    for now_s in np.arange(0, seconds, 0.02):
        command = controller.step(**spoil(bench.readings(now_s)), targets=targets)
        misjudged = np.linalg.norm(controller.base_pose_w[:3, 3] - bench.robot.data.qpos[:3])
        bench.tick(command)
        assert bench.robot.collision() is None
        log.append([misjudged, *(bench.robot.tool_pose_w()[0] - targets(np.array([now_s + 0.02]))[0][0])])
    return SimpleNamespace(estimate_error_m=np.array(log)[:, 0], tool_offset_m=np.array(log)[:, 1:])


def test_it_walks_with_a_pose_that_is_140_ms_late(robot, controller):
    log = play(robot, controller, 6, speed_m_s=0.4)
    assert log.estimate_error_m[100:].mean() < 0.005  # The pose itself is 5.6 cm behind
    assert np.linalg.norm(log.tool_offset_m[100:], axis=1).mean() < 0.015


def test_outliers_are_ignored(robot, controller):
    rng = np.random.default_rng(1)

    def spoil(readings):
        return readings | {
            "base_pos": readings["base_pos"] + rng.normal(0, 0.15, 3) * (readings["time"] > 0.5 and rng.random() < 0.1)
        }

    assert play(robot, controller, 4, speed_m_s=0.3, spoil=spoil).estimate_error_m.max() < 0.012


@pytest.mark.parametrize(("silent_s", "speed_m_s", "most_m"), [(0.5, 0.4, 0.02), (8, 0, 0.03)])
def test_it_rides_through_a_silent_localiser(robot, controller, silent_s, speed_m_s, most_m):
    last = {}

    def spoil(readings):
        if not 3 < readings["time"] < 3 + silent_s:
            last.update({name: readings[name] for name in ("base_pos", "base_quat", "pose_time")})
        return readings | last

    log = play(robot, controller, 5 + silent_s, speed_m_s=speed_m_s, spoil=spoil)
    assert log.estimate_error_m.max() < most_m
    assert log.estimate_error_m[-25:].mean() < 0.006


def test_a_relocalisation_is_followed_without_a_lunge(robot, controller):
    shift, turn = np.array([0.2, -0.1, 0]), Rotation.from_euler("z", 0.15)

    def spoil(readings):
        quat = (turn * Rotation.from_quat(readings["base_quat"], scalar_first=True)).as_quat(scalar_first=True)
        return readings | (
            {"base_pos": turn.apply(readings["base_pos"]) + shift, "base_quat": quat} if readings["time"] > 2 else {}
        )

    offset = play(robot, controller, 8, spoil=spoil).tool_offset_m
    assert np.linalg.norm(offset[60:] - offset[50:-10], axis=1).max() / 0.2 < 0.25  # m/s
    home = np.array([0.62, 0, 0])  # About where the tool starts
    assert np.linalg.norm(turn.apply(home + offset[-25:].mean(0)) + shift - home) < 0.015


@pytest.fixture
def readings(robot, controller):
    bench = Bench(robot, controller, np.random.default_rng(0), 0.016, "mocap")
    bench.stand_at(np.zeros(2), 0)
    pos, quat = bench.robot.tool_pose_w()
    return bench.readings(0.0) | {"targets": lambda times: (np.tile(pos, (len(times), 1)), np.tile(quat, (len(times), 1)))}


def test_the_first_command_is_near_the_default_pose_and_reset_forgets_everything(controller, readings):
    first = controller.step(**readings)
    assert abs(first - controller.default_pose).max() < 0.15
    controller.step(**readings | {"time": 0.02, "joint_pos": readings["joint_pos"] + 0.1})
    controller.reset()
    np.testing.assert_array_equal(controller.step(**readings), first)


def test_neither_the_worlds_origin_nor_the_clock_nor_quaternion_signs_matter(controller, readings):
    expected, turn, shift = controller.step(**readings), Rotation.from_euler("z", 2.5), [30, -20, 0]
    controller.reset()

    def moved(pos, quat):
        return turn.apply(pos) + shift, -(turn * Rotation.from_quat(quat, scalar_first=True)).as_quat(scalar_first=True)

    pos, quat = moved(readings["base_pos"], readings["base_quat"])
    changes = {"base_pos": pos, "base_quat": quat, "time": 1.8e9, "pose_time": 1.8e9 - 0.01, "imu_quat": -readings["imu_quat"]}
    np.testing.assert_allclose(
        controller.step(**readings | changes | {"targets": lambda t: moved(*readings["targets"](t))}), expected, atol=1e-3
    )


def test_wild_targets_give_commands_within_the_joints_range_and_the_arms_slew_limit(robot, controller, readings):
    rng, commands = np.random.default_rng(0), [controller.default_pose]

    def wild(times):
        return rng.normal(0, 50, (len(times), 3)), Rotation.random(len(times), rng).as_quat()

    commands += [controller.step(**readings | {"time": 0.02 * tick, "targets": wild}) for tick in range(200)]
    legs, arm = np.split(np.array(commands), [12], 1)
    assert (legs >= robot.lower[:12].numpy()).all() and (legs <= robot.upper[:12].numpy()).all()
    assert (arm >= robot.arm_lower.numpy()).all() and (arm <= robot.arm_upper.numpy()).all()
    assert (abs(np.diff(arm, axis=0)) <= 0.02 * robot.arm_slew_rad_s.numpy() + 1e-5).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gyro": [0, np.nan, 0]}, "gyro is not finite"),
        ({"joint_pos": np.zeros(12)}, r"joint_pos has shape \(12,\)"),
        ({"base_quat": np.zeros(4)}, "base_quat is not of unit length"),
        ({"time": 0.0}, "must increase"),
        ({"pose_time": 1.8e9}, "same clock"),
    ],
)
def test_a_bad_reading_is_refused_and_changes_nothing(controller, readings, change, message):
    untroubled, second = umilegs.load_controller(), readings | {"time": 0.02}
    for each in (controller, untroubled):
        each.step(**readings)
    with pytest.raises(ValueError, match=message):
        controller.step(**second | change)
    np.testing.assert_array_equal(controller.step(**second), untroubled.step(**second))


def scale_a_weight(model):
    weight = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weight.CopyFrom(onnx.numpy_helper.from_array(1.1 * onnx.numpy_helper.to_array(weight), weight.name))


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (scale_a_weight, "does not reproduce its reference outputs"),
        (lambda model: onnx.helper.set_model_props(model, {}), "not a umilegs controller"),
        (lambda model: onnx.helper.set_model_props(model, {"umilegs.format": "99"}), "format 99.*Upgrade"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, tamper, message):
    tamper(model := onnx.load(BUNDLED))
    onnx.save(model, tmp_path / "changed.onnx")
    with pytest.raises(UserError, match=message):
        umilegs.load_controller(tmp_path / "changed.onnx")


def test_the_bundled_controller_saw_no_recordings_and_holds_no_paths(controller):
    assert controller.description.training.recordings == []
    assert b".py" not in BUNDLED.read_bytes()


def test_loading_imports_nothing_heavy():
    code = "import sys, umilegs; umilegs.load_controller(); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "onnxruntime" in modules
    assert not modules & {"torch", "mujoco", "drjit", "scipy", "umilegs.envs"}


@pytest.mark.parametrize("error_s", [-0.025, 0.025])
def test_it_learns_that_the_poses_stamps_are_off(robot, controller, error_s):
    log = play(
        robot, controller, 6, speed_m_s=0.5, spoil=lambda readings: readings | {"pose_time": readings["pose_time"] + error_s}
    )
    assert log.estimate_error_m[-100:].mean() < 0.006  # The stamps alone would put it 1.25 cm off


def test_the_estimators_covariance_stays_symmetric(controller, readings):
    """Rounding errors that skew it grow, until after ten minutes the estimate runs away."""
    rng = np.random.default_rng(0)
    for now_s in np.arange(0, 20, 0.05):
        controller.step(**readings | {"time": now_s, "pose_time": now_s - rng.uniform(0.12, 0.16)})
    covariance = Memory.unpack(torch.tensor(controller._memory)).track.covariance
    torch.testing.assert_close(covariance, covariance.T, rtol=1e-5, atol=0)
