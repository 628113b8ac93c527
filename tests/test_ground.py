"""The ground that the runtime infers from its feet, and the limits that follow it."""

import numpy as np
import pytest
from takes import through

import umilegs
from umilegs.configs.runtime import SafetySettings
from umilegs.errors import UserError
from umilegs.sim2real.runtime.ground import Ground, StepsAhead
from umilegs.sim2real.runtime.kinematics import Kinematics
from umilegs.sim2real.runtime.plan import Plan
from umilegs.sim2real.runtime.reach import Reach
from umilegs.sim2real.runtime.sources import require_playable
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ

STANCE_W = np.array([(0.19, 0.14), (0.19, -0.14), (-0.19, 0.14), (-0.19, -0.14)])
LIMITS, GRADE = SafetySettings(), 0.5


def trotted(ground, height_at, to_x, drift_m_s=0.0):
    """From the origin, at 0.4 m/s."""
    for now_s in np.arange(0, to_x / 0.4, 0.02):
        feet_w = STANCE_W + np.array([0.4 * now_s, 0])
        is_planted = np.array([1, 0, 0, 1]) == int(now_s / 0.2) % 2
        soles_w = np.c_[feet_w, height_at(feet_w[:, 0]) + drift_m_s * now_s + 0.06 * (~is_planted & (now_s > 0))]
        ground.update(now_s, 0.02, soles_w, 100.0 * is_planted, is_stepping=True)
    return ground


def stairs(x):
    return 0.14 * np.ceil((x - 0.4) / 0.3).clip(0, 4)


def test_the_ground_follows_the_feet_up_stairs_and_a_ramp():
    landing = trotted(Ground(GRADE), stairs, 2.5)
    assert landing.height_m == pytest.approx(0.56) and landing.is_even and not landing.slope_w.any()
    ramp = trotted(Ground(GRADE), lambda x: -0.25 * x, 2)
    assert ramp.height_m == pytest.approx(-0.5, abs=0.02) and ramp.slope_w == pytest.approx([-0.25, 0], abs=0.01)
    assert np.ravel(ramp.span_m(np.array([[2.6, 0, 0]]))) == pytest.approx([-0.65, -0.45], abs=0.02)


def test_drift_is_not_taken_for_ground():
    assert trotted(Ground(GRADE), np.zeros_like, 4, drift_m_s=0.015).height_m == 0
    ramp = trotted(Ground(GRADE), lambda x: 0.25 * x, 1)
    before_m = ramp.height_m
    ramp.update(3, 0.02, np.c_[STANCE_W, 0.4 + 0.25 * STANCE_W[:, 0]], np.full(4, 50), is_stepping=False)
    assert ramp.height_m == before_m


def test_a_controller_that_does_not_climb_has_level_ground():
    ground = trotted(Ground(), stairs, 1)
    assert not np.any(ground.span_m(np.ones((1, 3)))) and not ground.slope_w.any()


@pytest.mark.parametrize(
    ("grade", "rise_m", "expects"), [(GRADE, 0.06, True), (GRADE, -0.1, True), (GRADE, 0, False), (0, 0.1, False)]
)
def test_steps_are_expected_from_where_the_targets_rise_until_the_hind_feet_are_past(grade, rise_m, expects):
    steps, expected = StepsAhead(grade, np.zeros(3)), {}
    for x_cm in range(400):  # The tool is first lifted on the spot, which says nothing of the ground
        steps.update(np.array([x_cm / 100, 0, 0.3 + np.interp(x_cm, (100, 170), (0, rise_m))]), 0.3)
        expected[x_cm] = steps.are_expected
    assert [expected[x_cm] for x_cm in (90, 135, 250, 390)] == [False, expects, expects, False]


@pytest.mark.parametrize(("heading_rad", "expects"), [(0, True), (1.4, False), (3, False)])
def test_steps_are_taken_only_head_on_even_after_a_step_back(heading_rad, expects):
    steps = StepsAhead(GRADE, np.zeros(3))
    for x_m in np.r_[0:1:0.01, 1:0.8:-0.01]:
        steps.update(np.array([x_m, 0, 0.2 * x_m]), heading_rad)
    assert steps.are_expected == expects


@pytest.mark.parametrize("sign", [1, -1])
def test_the_floor_and_the_ceiling_go_with_the_ground(sign):
    plan = Plan(0, np.r_[0, 0, 0.4, LEVEL_TOOL_WXYZ], 0, LIMITS, ground=trotted(Ground(GRADE), lambda x: sign * stairs(x), 2.5))
    heights_m = plan.fenced(np.array([(2.9, 0, -5), (2.9, 0, 5)]))[:, 2]
    assert heights_m - sign * 0.56 == pytest.approx([LIMITS.floor_m, LIMITS.ceiling_m])


def test_only_a_controller_that_climbs_accepts_a_recording_that_does():
    description = umilegs.load_controller().description
    reach = Reach(description, Kinematics(description.robot))
    upstairs, downstairs, overhead = (
        through((0, 0, 0.5, 0, 0.3, 0), (8, ahead_m, 0, to_m, 0, 0.3, 0)) for ahead_m, to_m in ((2.5, 1.4), (2.5, -0.4), (0, 1.4))
    )
    for grade, episode in ((0, upstairs), (0, downstairs), (GRADE, overhead)):
        reach.max_grade = grade
        with pytest.raises(UserError, match="floor_m, ceiling_m"):
            require_playable(episode, LIMITS, reach)
    require_playable(upstairs, LIMITS, reach)
    require_playable(downstairs, LIMITS, reach)
