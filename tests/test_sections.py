import copy

import numpy as np
import pytest
import torch

import umilegs
from umilegs.configs.challenge import Challenge
from umilegs.configs.recipes import RECIPES
from umilegs.envs.course import require_walk
from umilegs.errors import UserError
from umilegs.sim2real.replay import Replay, opened, replay
from umilegs.sim2real.sections import Claim, carries, claims_of, judged, there_and_back
from umilegs.wbc.controller import Memory
from umilegs.wbc.loading import BUNDLED

CARRY = carries(1, 0)[0]
DRAWER = there_and_back(np.random.default_rng(0), -0.4, (0.4, 0.5))


def played(episode, **conditions):
    return replay(Replay(BUNDLED, episode, (0, 0), 0.016, "mocap", **conditions))


def claimed(settings):
    controller = umilegs.load_controller()
    controller.description = copy.deepcopy(controller.description)
    controller.description.training.settings = settings
    return [claim.name for claim in claims_of(controller, [CARRY], 0)]


def test_what_was_trained_for_is_what_is_checked():
    assert claimed({"task": {"payload_kg": 2}}) == ["1.6 kg held", "a wall, with a 20 N limit"]
    assert {"10 cm stairs down", "18 deg ramp up", "38 N of drag", "a robot as built"} < set(claimed(RECIPES["full"]))


@pytest.mark.parametrize(
    ("ground", "size", "climb_m"),
    [("ramp", 6, 1.5 * np.tan(np.radians(6))), ("ramp", -6, -1.5 * np.tan(np.radians(6))), ("step", -0.03, -0.03)],
)
def test_the_robot_really_crosses_the_ground(ground, size, climb_m):
    level, crossed = played(CARRY), played(CARRY, challenge=Challenge(ground=ground, ground_size=size))
    assert crossed.failure is None
    climbed_m = [trial.qpos[-1, 2] - trial.qpos[0, 2] for trial in (level, crossed)]
    assert climbed_m[1] - climbed_m[0] == pytest.approx(climb_m, abs=0.02)


@pytest.mark.parametrize(
    ("episode", "challenge"),
    [(DRAWER, Challenge(load_kg=6)), (DRAWER, Challenge(drag_n=150)), (CARRY, Challenge(ground="step", ground_size=0.5))],
)
def test_what_no_such_robot_could_do_fails(episode, challenge):
    claim = Claim(str(challenge), [episode], {"challenge": challenge})
    assert not judged(claim, [played(episode)]).reasons
    assert judged(claim, [played(episode, challenge=challenge)]).reasons


def test_a_kerb_raises_the_alarm_and_a_level_walk_does_not(monkeypatch):
    controller, _ = opened(BUNDLED)
    step, alarms = controller.step, []

    def watched(**readings):
        alarms.append(float(Memory.unpack(torch.tensor(controller._memory)).gait.reflexes.alarm))
        return step(**readings)

    monkeypatch.setattr(controller, "step", watched)
    assert played(CARRY).failure is None and np.mean(alarms) < 0.1
    assert played(CARRY, challenge=Challenge(ground="kerb", ground_size=0.08)).failure is None and max(alarms) > 0.9


def test_ground_that_no_episode_would_reach_is_refused():
    with pytest.raises(UserError, match="none would reach the kerb"):
        require_walk([DRAWER], Challenge(ground="kerb", ground_size=0.1))
