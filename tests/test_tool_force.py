"""The bundled controller's force estimate and limit, against MuJoCo's own forces."""

import numpy as np
import pytest

import umilegs
from umilegs.errors import UserError
from umilegs.sim2real.bench import Bench
from umilegs.sim2real.replay import Replay, replay
from umilegs.sim2real.sections import there_and_back
from umilegs.trajectories.generator import generate_episode
from umilegs.wbc.loading import BUNDLED


def hold_against(robot, controller, force_w, seconds=4):
    """The tool's offset from where it is asked to stay. The force comes on during the second second."""
    bench = Bench(robot, controller, np.random.default_rng(1), 0.016, "iphone")
    bench.stand_at(np.zeros(2), 0.7)
    pos, quat = bench.robot.tool_pose_w()
    estimates = []
    for now_s in np.arange(0, seconds, 0.02):
        bench.push_tool(np.multiply(force_w, np.clip(now_s - 1.2, 0, 1)))
        bench.tick(
            controller.step(**bench.readings(now_s), targets=lambda t: (np.tile(pos, (len(t), 1)), np.tile(quat, (len(t), 1))))
        )
        assert bench.robot.collision() is None
        estimates.append(controller.tool_force_w)
    return bench.robot.tool_pose_w()[0] - pos, np.mean(estimates[-25:], 0)


@pytest.mark.parametrize("force_w", [(0, 0, 0), (0, 0, -10), (15, 13, 0), (-7, 8, 3)])
def test_it_feels_a_force_and_holds_its_place(robot, force_w):
    offset_w, estimate_w = hold_against(robot, umilegs.load_controller(), force_w)
    assert np.linalg.norm(estimate_w - force_w) < 2 + 0.2 * np.linalg.norm(force_w)
    assert np.linalg.norm(offset_w) < 0.012


def test_it_goes_with_a_pull_that_is_past_its_limit(robot):
    controller = umilegs.load_controller()
    controller.force_limit_n = 10
    offset_w, _ = hold_against(robot, controller, (15, 13, 0))
    assert offset_w @ (0.76, 0.65, 0) > 0.1
    np.testing.assert_allclose(controller.given_way_w, offset_w, atol=0.04)


@pytest.mark.parametrize("limit_n", [12, 30])
def test_it_presses_on_a_wall_with_about_its_limit_and_then_catches_up(limit_n):
    episode = there_and_back(np.random.default_rng(limit_n), 0.35, (0.3, 0.5))
    trial = replay(Replay(BUNDLED, episode, (0, limit_n), 0.016, "iphone", wall_m=0.2, force_limit_n=limit_n))
    assert trial.failure is None
    assert 0.5 * limit_n < trial.pressing_n < limit_n + 6
    assert trial.ticks[-10:, 0].max() < 0.015


def test_a_swing_through_the_air_is_not_taken_for_contact():
    toss = generate_episode(np.random.default_rng(3), "toss").between(0, 6)
    usual, unlimited = (replay(Replay(BUNDLED, toss, (0, 0), 0.016, "mocap", force_limit_n=n)) for n in (30, 1000))
    assert usual.ticks[:, 2].max() > 1.5
    assert usual.ticks[:, 0].max() < unlimited.ticks[:, 0].max() + 0.01


@pytest.mark.parametrize("limit_n", [0, -5, np.nan])
def test_a_limit_that_cannot_be_kept_is_refused(robot, limit_n):
    controller = umilegs.load_controller()
    controller.force_limit_n = limit_n
    with pytest.raises(UserError, match="force_limit_n"):
        hold_against(robot, controller, (0, 0, 0))
