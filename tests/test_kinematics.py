"""The runtime's own model of the robot, against MuJoCo's."""

import re
from dataclasses import replace

import mujoco
import numpy as np
import pytest

from umilegs.configs.robot import bundled_robots
from umilegs.envs.robot_files import read_robot, spec_of
from umilegs.sim2real.runtime.clearance import Clearance
from umilegs.sim2real.runtime.kinematics import Kinematics


def postures(files, count):
    model, rng, kinematics = spec_of(files).compile(), np.random.default_rng(0), Kinematics(files)
    data = mujoco.MjData(model)
    for data.qpos[7:] in rng.uniform(*model.jnt_range[1:].T, (count, 18)):
        mujoco.mj_forward(model, data)
        yield data, kinematics, kinematics.at(data.qpos[7:])


@pytest.mark.parametrize("name", bundled_robots())
def test_places_gravity_and_forces_are_mujocos(name):
    force, jacobian = np.array([10.0, -20, 5]), np.zeros((3, 24))
    for data, kinematics, posture in postures(files := read_robot(name), 30):
        assert posture.coms == pytest.approx(data.xipos[1:], abs=1e-6)
        assert posture.tool_pose[:3] == pytest.approx(
            np.c_[data.site("tool").xmat.reshape(3, 3), data.site("tool").xpos], abs=1e-6
        )
        assert posture.feet == pytest.approx(np.array([data.geom(foot).xpos for foot in files.config.feet]), abs=1e-6)
        assert kinematics.torques(posture, np.array([0, 0, 9.81])) == pytest.approx(data.qfrc_bias[6:], abs=1e-5)
        mujoco.mj_jacGeom(data.model, data, jacobian, None, data.geom("RL_foot").id)
        if np.linalg.svd(posture.foot_jacobians_t[2])[1].min() > 0.02:
            assert posture.foot_forces((force @ jacobian)[6:18])[2] == pytest.approx(force, abs=2)
        mujoco.mj_jacSite(data.model, data, jacobian, None, data.site("tool").id)
        if np.linalg.svd(posture.tool_jacobian_t)[1].min() > 0.06:
            assert posture.tool_force((force @ jacobian)[18:]) == pytest.approx(force, abs=2)


def test_masses_may_come_from_the_colliders():
    files = read_robot()
    mjcf = re.sub(r'<inertial[^>]*mass="(1.165|0.902|0.194|7.351)"[^>]*/>', "", files.mjcf).replace(
        ' inertiafromgeom="false"', ""
    )
    data, kinematics, posture = next(postures(replace(files, mjcf=mjcf), 1))
    assert kinematics.mass_kg == pytest.approx(data.model.body_mass[1:]) and kinematics.mass_kg[0] != 7.351
    assert posture.coms == pytest.approx(data.xipos[1:], abs=1e-6)


def test_the_arms_gap_is_never_much_more_than_mujocos():
    touching, clearance = 0, Clearance(Kinematics(files := read_robot()))
    for data, _, posture in postures(files, 300):
        model = data.model
        arm, rest = (
            np.flatnonzero(mask) for mask in (model.geom_bodyid > 13, (model.geom_bodyid > 0) & (model.geom_bodyid <= 13))
        )
        true_m = min(mujoco.mj_geomDistance(model, data, a, b, 1, None) for a in arm for b in rest)
        assert clearance.gaps(posture)[0].min() < max(true_m, 0) + 0.008
        touching += true_m < 0
    assert touching > 10
