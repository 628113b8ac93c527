import numpy as np
import pytest
import torch

from umilegs.configs.layers import overridden
from umilegs.configs.recipes import recipe_settings
from umilegs.configs.settings import MotionSettings, Settings, TaskSettings
from umilegs.envs.motions import STRETCH_ROWS, Motions
from umilegs.envs.motors import deliver, new_motors
from umilegs.envs.physics.interface import RobotState
from umilegs.envs.task import Assignment, Outcome
from umilegs.trajectories.generator import generate_episodes
from umilegs.wbc.controller import ACTIONS, WholeBodyController
from umilegs.wbc.fleet import Fleet

pytestmark = pytest.mark.needs("llvm")
CPU = torch.device("cpu")
ROBOTS = 8


@pytest.fixture
def motions():
    return Motions(generate_episodes(ROBOTS, 0), np.ones(ROBOTS), CPU)


def started(robot, motions, settings, fused=True):
    fleet = Fleet(WholeBodyController(robot, settings.controller), settings, motions, ROBOTS, fused)
    assigned = Assignment.unpack(fleet.assignments)
    assigned.first_row[:], assigned.last_row[:] = motions.first_rows, motions.last_rows
    return fleet, fleet.restart()


@pytest.mark.parametrize(
    ("delay_ms", "expected"), [(0, [1, 1, 1, 1, 1, 1]), (12.5, [0, 0, 0.5, 1, 1, 1]), (25, [0, 0, 0, 0, 0, 1])]
)
def test_commands_reach_the_legs_after_the_delay(robot, delay_ms, expected):
    motors, first = deliver(robot, new_motors(robot, TaskSettings(motor_delay_ms=(delay_ms, delay_ms))), robot.default_pose + 1)
    second = deliver(robot, motors, robot.default_pose + 1)[1]
    np.testing.assert_allclose(torch.cat([first, second])[:6, 0] - robot.default_pose[0], expected, atol=1e-5)


def test_the_arm_keeps_to_its_sdks_range_and_slew_limit(robot):
    motors, targets = new_motors(robot, TaskSettings(motor_delay_ms=(0, 0))), []
    for _ in range(50):
        motors, substeps = deliver(robot, motors, torch.full((18,), 9.0))
        targets.append(substeps[:, 12:])
    np.testing.assert_allclose(torch.cat(targets).diff(dim=0).amax(0) / 0.005, [5, 5, 5.5, 5.5, 5, 5], atol=1e-3)
    np.testing.assert_allclose(targets[-1][-1], [2.618, 3.5, 3.2, 1.55, 1.57, 2], atol=1e-6)


@pytest.mark.parametrize(("backend", "fused"), [("compiled", True), ("mujoco", False)])
def test_a_non_finite_robot_is_reset_and_counted_alone(robot, motions, backend, fused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fleet, _ = started(robot, motions, Settings(backend=backend), fused)
    RobotState.unpack(fleet.rows["state"]).joint_vel[3, 5] = torch.nan
    counted = []
    for _ in range(3):
        observations, outcome = fleet.step(torch.zeros(ROBOTS, ACTIONS))
        counted.append(Outcome.unpack(outcome).non_finite.nonzero().flatten().tolist())
        assert all(rows.isfinite().all() for rows in (outcome, *observations.values(), *fleet.rows.values()))
    assert counted == [[3], [], []]
    assert not list(tmp_path.iterdir())


def test_lying_down_ends_the_episode(robot, motions):
    fleet, _ = started(robot, motions, Settings())
    actions = torch.zeros(ROBOTS, ACTIONS)
    actions[:4, 2:12:3] = -6  # Fold the knees
    fell = sum(Outcome.unpack(fleet.step(actions)[1]).fell for _ in range(25))
    assert (fell > 0).tolist() == [True] * 4 + [False] * 4


def test_the_paper_recipe_has_the_papers_96_inputs(robot, motions):
    fleet, observations = started(robot, motions, overridden(recipe_settings("paper"), {"backend": "mujoco"}, ""), fused=False)
    assert observations["actor"].shape == (ROBOTS, 96)
    assert 0 < Outcome.unpack(fleet.step(torch.zeros(ROBOTS, ACTIONS))[1]).reward.min() < 1


def test_what_goes_badly_is_practised_more(motions):
    rows = torch.arange(len(motions.table)).float()
    for _ in range(20):
        motions.note(rows, (motions.episode_of_row == 2).float())
    shares = [(motions.episode_of_row[motions.draw(4000, hard_share)[0]] == 2).float().mean() for hard_share in (0, 0.5)]
    assert shares[0] == pytest.approx(1 / ROBOTS, abs=0.02)
    assert shares[1] > 0.4
    assert len(motions.difficulty) == -(-len(rows) // STRETCH_ROWS)


def test_recordings_get_their_share_however_short_they_are():
    recorded = [episode.between(0, 0.5) for episode in generate_episodes(2, 1)]
    motions = Motions.for_training(generate_episodes(10, 0), recorded, MotionSettings(recorded_share=0.3), 0, CPU)
    first, last = motions.draw(4000, 0)
    assert (motions.episode_of_row[first] >= 10).float().mean() == pytest.approx(0.3, abs=0.04)
    assert torch.equal(motions.episode_of_row[first], motions.episode_of_row[last])
    assert (first < last).all()
