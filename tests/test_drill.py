"""The drill, and that its judge can tell an unsafe end."""

from pathlib import Path

import numpy as np
import pytest

import umilegs
from umilegs.configs.robot import JOINTS
from umilegs.sim2real.drill import faults, judge, random_runs
from umilegs.sim2real.drill.scenario import Scenario
from umilegs.sim2real.runtime.operator import Press
from umilegs.sim2real.runtime.safety import Guard
from umilegs.sim2real.runtime.states import State
from umilegs.sim2real.runtime.tracker import Tracker


@pytest.mark.parametrize("fault", faults.FAULTS)
def test_each_fault_ends_in_its_safe_state(umilegs_json, fault):
    report = umilegs_json("drill", "--only", fault)
    assert (report["faults"], report["safe"]) == (1, 1)
    assert f"| `{fault}` |" in (docs := (Path(__file__).parents[1] / "docs/safety.md").read_text())
    assert report["outcomes"][0]["state"] in docs.split(f"| `{fault}` |")[1].split("\n")[0].lower()


def test_a_fault_that_goes_unheeded_fails_the_drill(umilegs_json, monkeypatch):
    monkeypatch.setattr(Guard, "exhaustion", lambda *_: None)
    assert umilegs_json("drill", "--only", "hot-motor", status=1)["safe"] == 0


def test_random_runs_end_safe_and_each_can_be_repeated_alone(umilegs_json):
    report = umilegs_json("drill", "--random", 8, "--seed", 3)
    assert (report["faults"], report["safe"]) == (8, 8) and len({each["fault"] for each in report["outcomes"]}) == 8
    last = report["outcomes"][-1]
    assert umilegs_json("drill", *last["repeat"].split())["outcomes"] == [last]


def test_a_failure_prints_the_command_that_repeats_it(capfd, monkeypatch):
    monkeypatch.setattr(judge, "FALLEN_DEG", 1)
    monkeypatch.setattr(random_runs, "LONGEST_END_S", 0)
    assert umilegs.cli.main.main(["drill", "--random", "1", "--seed", "4", "--first", "7"]) == 1
    assert "umilegs drill --random 1 --seed 4 --first 7" in capfd.readouterr().out


@pytest.fixture
def holding():
    with Scenario(umilegs.load_controller(), 0) as scenario:
        scenario.press(Press.STAND, 15, State.STANDING)
        scenario.press(Press.GO, 0.3)
        yield scenario


def test_the_judge_sees_a_fall(holding):
    faults.knock_over(holding, 1)
    holding.run(1)
    assert judge.FELL in holding.judge.problems


def test_the_judge_sees_a_press_that_lasts(holding):
    for force_n, seconds, is_press in ((45, 0.6, False), (55, 0.4, False), (0, 0.1, False), (55, 0.6, True)):
        for _ in range(round(seconds / 0.02)):
            holding.robot.data.xfrc_applied[holding.robot.tool_body, 0] = force_n
            holding.robot.steps += 10
            holding.judge.watch()
        assert (judge.PRESSED in holding.judge.problems) == is_press


@pytest.mark.parametrize("is_guarded", [True, False])
def test_the_arm_strikes_the_head_only_without_the_guard(holding, monkeypatch, is_guarded):
    """The controller folds the arm into the head. Everything before the guard is switched off, so that it alone is in the way."""
    controller, start_s = holding.pilot.controller, holding.robot.time_s
    step, folding = controller.step, np.zeros(JOINTS)
    folding[[controller.joint_names.index(name) for name in ("joint2", "joint3", "joint4")]] = -0.15, -0.6, -1.1

    def reckless(**readings):
        step(**readings)
        return controller.default_pose + folding * min((readings["time"] - start_s) / 2, 1)

    monkeypatch.setattr(controller, "step", reckless)
    monkeypatch.setattr(Tracker, "give_up", lambda *_: None)
    monkeypatch.setattr(Tracker, "give_way", lambda *_: None)
    if not is_guarded:
        monkeypatch.setattr(Guard, "cleared", lambda _, command, body: command)
    holding.run(3)
    assert (judge.STRUCK not in holding.judge.problems) == is_guarded
