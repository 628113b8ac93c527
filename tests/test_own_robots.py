"""A robot is added by a model and a config alone."""

import shutil
from pathlib import Path

import mujoco
import numpy as np
import pytest

import umilegs
from umilegs.configs.robot import bundled_robots
from umilegs.envs.robot import Robot
from umilegs.envs.robot_files import read_robot
from umilegs.errors import UserError

pytestmark = pytest.mark.usefixtures("elsewhere")


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


@pytest.mark.parametrize("name", bundled_robots())
def test_an_exported_robot_reads_back_as_it_was_and_rests_clear_of_itself(umilegs_json, name):
    umilegs_json("export-robot", "mine.xml", "--robot", name)
    robot, again = Robot(read_robot(name)), Robot(read_robot("mine.xml"))
    assert again.config == robot.config
    for field in ("body_pos", "body_mass", "body_inertia", "geom_size", "jnt_range", "actuator_gainprm"):
        np.testing.assert_allclose(getattr(again.model, field), getattr(robot.model, field), atol=1e-6)
    for pose in (robot.config.default_pose, robot.config.lying_pose):
        data = mujoco.MjData(robot.model)
        data.qpos[2], data.qpos[7:] = 1, [pose[joint] for joint in robot.joint_names]
        mujoco.mj_forward(robot.model, data)
        assert not data.ncon


def test_a_controller_carries_its_robot_and_needs_its_files_no_more(umilegs_json):
    Path("robot").mkdir()
    umilegs_json("export-robot", "robot/mine.xml")
    edit("robot/mine.xml", 'pos="0.245 0 -0.056"', 'pos="0.275 0 -0.056"')  # A longer forearm
    small = ("--iterations", 1, "--ppo.robots", 64, "--motions.generated", 8, "--episodes", 1)
    umilegs_json("train", "--robot", "robot/mine.xml", "--out", "run", *small)
    shutil.rmtree("robot")
    robot = Robot(umilegs.load_controller("run/controller.onnx").description.robot)
    assert robot.model.body("link4").pos[0] == pytest.approx(0.275)
    assert (
        "cannot change the run's robot"
        in umilegs_json("train", "--resume", "--out", "run", "--robot", "go2_arx5", status=2)["error"]
    )


@pytest.mark.parametrize(
    ("suffix", "old", "new", "complaint"),
    [
        ("xml", 'timestep="0.005"', 'timestep="0.002"', "timestep of 0.005"),
        ("xml", '<joint name="joint2"', '<joint type="slide" name="joint2"', "hinges"),
        ("xml", '<joint name="joint2"', '<joint stiffness="3" name="joint2"', "no pos, ref or stiffness"),
        (
            "xml",
            '<site name="tool"',
            '<body><inertial mass="1" pos="0 0 0" diaginertia="1 1 1"/></body><site name="tool"',
            "arm of six",
        ),
        ("xml", '<site name="tool"', '<geom type="cylinder" size="1 1"/><site name="tool"', "only boxes, spheres and capsules"),
        ("xml", '<site name="tool"', '<site name="tip"', "tool"),
        ("xml", "<worldbody>", '<equality><joint joint1="joint1"/></equality><worldbody>', "<equality>"),
        ("xml", "</worldbody>", "", "mine.xml"),
        ("toml", "joint2 = 1.9", "joint2 = 9.0", "joint2 out of its range"),
        ("toml", "joint2 = 1.9", "elbow = 1.9", "differs at elbow"),
        ("toml", "wrist_reach_m", "wrist_reach", "mine.toml.*wrist_reach"),
        ("toml", '"link6"', '"hand"', "names hand"),
    ],
)
def test_a_robot_that_would_be_simulated_wrongly_is_refused_with_the_reason(umilegs_json, suffix, old, new, complaint):
    umilegs_json("export-robot", "mine.xml")
    edit(f"mine.{suffix}", old, new)
    with pytest.raises(UserError, match=complaint):
        read_robot("mine.xml")


def test_a_model_inside_a_controller_cannot_name_a_file():
    files = read_robot()
    with pytest.raises(UserError, match="<include>"):
        Robot(type(files)(files.mjcf.replace("<worldbody>", '<include file="other.xml"/><worldbody>'), files.config))
