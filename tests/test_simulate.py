"""`umilegs.simulate`, and through it the runtime in worlds that get in its way. MuJoCo's state is the judge."""

import copy
from pathlib import Path

import mujoco
import numpy as np
import pytest
from msgspec.structs import replace
from scipy.spatial.transform import Rotation
from takes import as_text, reach, table_of, through

import umilegs
from umilegs.configs.runtime import PAPER_PHONE, RunSettings, SafetySettings
from umilegs.sim2real.drill import faults
from umilegs.sim2real.drill.scenario import Scenario, stroll
from umilegs.sim2real.runtime.operator import BIT, Press
from umilegs.sim2real.runtime.sources import Playback
from umilegs.sim2real.runtime.states import State
from umilegs.sim2real.simulation.localiser import SIMULATED_CALIBRATION
from umilegs.trajectories.episode import rotation, wxyz

pytestmark = pytest.mark.usefixtures("elsewhere")
AHEAD = through((0, 0, 0.39, 0, 0.3, 0), (4, 0.8, 0, 0.39, 0, 0.3, 0))


def box(pos, size):
    return lambda spec: spec.worldbody.add_geom(name="box", type=mujoco.mjtGeom.mjGEOM_BOX, pos=pos, size=size)


class Witness:
    def __init__(self):
        self.times_s, self.tilts_deg, self.presses_n = [], [], []

    def __call__(self, model, data):
        wrench, press_n = np.zeros(6), 0
        for number, pair in enumerate(data.contact.geom):
            names = {model.geom(geom).name for geom in pair}
            is_resting = not model.actuator("FL_calf_joint").gainprm[0] and not names & {"fingers", "camera"}  # On a kerb
            if "box" in names and not is_resting:
                mujoco.mj_contactForce(model, data, number, wrench)
                press_n += np.linalg.norm(wrench[:3])
        self.times_s.append(data.time)
        self.tilts_deg.append(np.degrees(np.arccos(min(data.body("base").xmat[8], 1))))
        self.presses_n.append(press_n)

    @property
    def lasting_press_n(self):
        """The most that was kept up for half a second."""
        return np.lib.stride_tricks.sliding_window_view(self.presses_n, 25).min(1).max()


def test_a_file_is_played_the_same_way_each_time():
    Path("take.csv").write_text(as_text(table_of(reach())))
    first, again = umilegs.simulate("take.csv", on_tick=(witness := Witness())), umilegs.simulate(Path("take.csv"))
    assert first.passed and first.state == "lying" and first.events == again.events and np.array_equal(first.errors, again.errors)
    assert first.position_cm == pytest.approx(first.errors[:, 1].mean(), abs=1e-3) and 0.1 < first.position_cm < 1
    assert len(witness.times_s) == first.ticks and np.diff(witness.times_s) == pytest.approx(0.02)
    with pytest.raises(ValueError, match="localiser"):
        umilegs.simulate("take.csv", localiser="gps")


@pytest.mark.parametrize(
    ("motion", "edit", "said"),
    [
        (AHEAD, box((1.1, 0, 0.5), (0.2, 2, 0.5)), "the tool is blocked"),
        (
            through((0, 0, 0.39, 0, 0.6, 0), (2, 0.1, 0, 0.05, 0, 0.6, 0)),
            box((1, 0, 0.1), (0.4, 0.6, 0.1)),
            "the tool is blocked",
        ),
        (through((0, 0, 0.39, 0, 0.3, 0), (4, -1, 0, 0.39, 0, 0.3, 0)), box((-0.9, 0, 0.5), (0.2, 2, 0.5)), "blocked|struck"),
        (AHEAD, box((1.6, 0, 0.125), (1, 2, 0.125)), "the body is blocked"),
    ],
    ids=["wall", "table", "wall behind", "low block"],
)
def test_what_is_in_the_way_is_felt_and_not_pressed(motion, edit, said):
    result = umilegs.simulate(motion, edit=edit, on_tick=(witness := Witness()))
    assert not result.passed and result.state == "lying" and any(words in result.fault for words in said.split("|"))
    assert max(witness.presses_n) > 20 and witness.lasting_press_n < 50 and max(witness.tilts_deg) < 45


def test_a_chin_that_rests_on_something_is_felt():
    scenario = started()
    scenario.pilot.source = Playback(AHEAD)
    scenario.press(Press.GO, 1)
    scenario.robot.data.xfrc_applied[1, 2] = 45
    scenario.run(0.5, State.HOLDING)
    assert scenario.pilot.fault == "the body rests on something"
    scenario.press(Press.GO, 0)
    assert scenario.pilot.state is State.HOLDING and "still backing off" in scenario.loop.events[-1].text


def test_a_blocked_tool_is_drawn_clear():
    scenario = started(edit=box((1, 0, 0.5), (0.2, 2, 0.5)))
    scenario.pilot.source = Playback(through((0, 0, 0.39, 0, 0.3, 0), (1.5, 0.4, 0, 0.39, 0, 0.3, 0)))
    scenario.press(Press.GO, 7, State.HOLDING)
    scenario.run(2)
    assert "the tool is blocked" in scenario.pilot.fault and 0.04 < 0.8 - scenario.robot.tool.xpos[0] < 0.15


def test_it_lies_down_by_a_caught_hand_only_when_told_twice():
    scenario = started()
    faults.stick(scenario, 1)
    scenario.pilot.source = Playback(through((0, 0, 0.6, 0, 0.3, 0), (1, 0, 0, 0.6, 0, 0.3, 0)))
    scenario.press(Press.GO, 4, State.HOLDING)
    scenario.press(Press.LIE, 6, State.STANDING)
    assert scenario.pilot.is_stranded and "the hand is caught" in scenario.pilot.reason
    scenario.press(Press.LIE, 15, State.LYING)
    assert scenario.pilot.state is State.LYING and not scenario.judge.problems


def test_on_tick_reads_the_forces_of_the_present_contacts():
    """Also in the ticks when a foot has just landed."""
    scenario, errors_n = started(), []
    model, data = scenario.robot.model, scenario.robot.data

    def contact_forces_n(data):
        wrenches = np.zeros((data.ncon, 6))
        for number, wrench in enumerate(wrenches):
            mujoco.mj_contactForce(model, data, number, wrench)
        return wrenches

    def compare():
        mujoco.mj_forward(model, solved := copy.copy(data))
        errors_n.append(abs(contact_forces_n(solved) - contact_forces_n(data)).max(initial=0))

    scenario.world.onlookers.append(compare)
    faults.shove(scenario, 1)
    scenario.run(1)
    assert max(errors_n) < 0.1


def test_a_kerb_that_the_targets_do_not_rise_for_stops_it_without_a_fall():
    """It may come down with its chin on the edge."""
    result = umilegs.simulate(AHEAD, edit=box((1.5, 0, 0.075), (1, 2, 0.075)), on_tick=(witness := Witness()))
    assert not result.passed and any(words in result.fault for words in ("struck", "tripped", "blocked"))
    assert result.state == "lying" and max(witness.tilts_deg) < 45


def ramp_and_landing(spec):
    slope_rad = np.arctan(0.2)
    centre_w = np.array([1.2, 0, 0.1]) - 0.1 * np.array([-np.sin(slope_rad), 0, np.cos(slope_rad)])
    box(centre_w, (0.5 / np.cos(slope_rad), 2, 0.1))(spec).quat = wxyz(Rotation.from_euler("y", -slope_rad))
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=(2.7, 0, 0.1), size=(1, 2, 0.1))


@pytest.mark.parametrize(
    ("edit", "rise_m"),
    [
        (ramp_and_landing, 0.2),
        (box((2, 0, 0.03), (1, 2, 0.03)), 0.06),
        (box((0, 0, 0.04), (1, 2, 0.04)), -0.08),
        (box((1, 0, 0.01), (0.05, 2, 0.01)), 0),
    ],
    ids=["ramp", "kerb", "kerb down", "threshold"],
)
def test_it_walks_over_the_ground_that_its_targets_follow(edit, rise_m):
    heights_m, motion = [], through((0, 0, 0.42, 0, 0.3, 0), (8, 2.1, 0, 0.42, 0, 0.3, 0))
    motion.tool_pos_w[:, 2] += np.interp(motion.tool_pos_w[:, 0], (0.4, 1.1 + 2 * abs(rise_m)), (0, rise_m))
    result = umilegs.simulate(motion, edit=edit, on_tick=lambda _, data: heights_m.append(data.qpos[2]))
    assert result.passed and result.position_cm < 2 and heights_m[-1] - heights_m[0] == pytest.approx(rise_m, abs=0.03)


@pytest.mark.parametrize("roof_m", [0.45, 0.55])
def test_it_does_not_force_its_way_up_under_a_table(roof_m):
    scenario = Scenario(umilegs.load_controller(), 0, edit=box((0, 0, roof_m + 0.05), (2, 2, 0.05)))
    scenario.press(Press.STAND, 8, State.LYING)
    assert scenario.pilot.state is State.LYING and "standing up" in scenario.pilot.fault and not scenario.judge.problems


def test_a_scene_may_have_moving_bodies_and_start_on_a_platform():
    def furnish(spec):
        spec.worldbody.add_body(pos=(0, 0, 0.2)).add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=(2, 2, 0.2))
        (ball := spec.worldbody.add_body(name="ball", pos=(1.5, 1, 0.5))).add_freejoint()
        ball.add_geom(size=(0.1, 0, 0), mass=2)

    felt_n = []
    result = umilegs.simulate(reach(), edit=furnish, on_tick=lambda _, data: felt_n.append(data.sensor("FL_foot").data[2]))
    assert result.passed and result.position_cm < 1 and 20 < np.median(felt_n) < 100


@pytest.mark.parametrize(("limit_n", "passes"), [(12, False), (30, True)])
def test_the_force_limit_lets_a_task_push(limit_n, passes):
    def resist(model, data):
        data.body("link6").xfrc_applied[0] = -18 * np.clip((data.site("tool").xpos[0] - 0.85) / 0.05, 0, 1) * (data.time < 13.5)

    assert umilegs.simulate(AHEAD, on_tick=resist, settings=RunSettings(safety=SafetySettings(force_n=limit_n))).passed == passes


def test_a_slippery_floor_is_noticed_before_a_fall():
    def polish(spec):
        spec.geom("floor").friction[0], spec.geom("floor").priority = 0.15, 1

    result = umilegs.simulate(AHEAD, edit=polish, on_tick=(witness := Witness()))
    assert "the feet are s" in result.fault and max(witness.tilts_deg) < 30


def started(seed=0, **world):
    scenario = Scenario(umilegs.load_controller(), seed, **world)
    scenario.press(Press.STAND, 15, State.STANDING)
    scenario.press(Press.GO, 0.5)
    return scenario


@pytest.mark.parametrize("force_w", [(12, 0, 0), (0, -10, 0), (-5, 5, -10)])
def test_the_tools_force_is_estimated(force_w):
    scenario = started()
    faults.pull_on_tool(scenario, lambda: np.array(force_w, float))
    scenario.run(1)
    estimates_w = []
    scenario.before_tick.append(lambda: estimates_w.append(scenario.pilot.tracker.tool_force_w))
    scenario.run(0.6)
    assert np.mean(estimates_w, 0) == pytest.approx(force_w, abs=2)


@pytest.mark.parametrize(
    ("turn_deg", "latency_ms", "said"), [(180, 140, "turned by 180"), (-20, 140, "turned by 20"), (0, 220, "220 ms late")]
)
def test_a_wrong_mount_is_refused_before_the_controller_starts(turn_deg, latency_ms, said):
    turn = Rotation.from_euler("z", turn_deg, degrees=True) * rotation(PAPER_PHONE.quat_wxyz)
    truth = replace(SIMULATED_CALIBRATION, iphone=replace(PAPER_PHONE, quat_wxyz=tuple(wxyz(turn)), latency_ms=latency_ms))
    pilot = started(truth=truth).pilot
    assert pilot.state is State.STANDING and said in pilot.fault


def test_poses_that_are_played_back_do_not_pass_as_live():
    scenario, rng = Scenario(umilegs.load_controller(), 0), np.random.default_rng(0)
    scenario.run(0.1)
    localiser, pose = scenario.world.localiser, scenario.world.localiser.last
    scenario.before_tick.append(lambda: setattr(localiser, "frozen", pose + np.r_[rng.normal(0, 1e-3, 3), 0, 0, 0, 0]))
    scenario.press(Press.STAND, 15, State.STANDING)
    scenario.press(Press.GO, 0.1)
    assert scenario.pilot.state is State.STANDING and "does not move with the robot" in scenario.pilot.fault


def test_a_localiser_that_missed_the_rise_is_checked_by_a_bow():
    scenario = Scenario(umilegs.load_controller(), 0)
    faults.freeze_pose(scenario, 1)
    scenario.press(Press.STAND, 15, State.STANDING)
    scenario.world.localiser.frozen = None
    scenario.run(0.6)
    scenario.press(Press.GO, 4)
    assert scenario.pilot.state is State.STANDING and "bows" in scenario.loop.events[-1].text
    scenario.press(Press.GO, 0.1)
    assert scenario.pilot.state is State.HOLDING and not scenario.judge.problems


def test_the_feet_correct_a_drift_in_height():
    scenario = started()
    scenario.before_tick.append(lambda: faults.move_world(scenario, np.array([0, 0, 0.005 * 0.02])))
    scenario.run(12)
    assert (
        scenario.robot.tool.xpos[2] == pytest.approx(scenario.pilot.plan.pose_at(99)[2], abs=0.015) and not scenario.pilot.fault
    )


def test_foot_counts_become_newtons_once_the_robot_has_walked():
    scenario, errors_n = Scenario(umilegs.load_controller(), 0), []
    scenario.robot.foot_offset[:], scenario.robot.foot_gain[:] = (90, 20, 0, 40), (0.5, 2, 0, 1)
    scenario.pilot.source = Playback(stroll())
    scenario.set_off()
    scenario.run(3)
    for _ in range(100):
        scenario.run(0.02)
        errors_n.append(
            scenario.pilot.body.readings()["foot_force"] - scenario.robot.data.sensordata[scenario.robot.sensor_ids[6:]]
        )
    assert np.median(np.abs(errors_n), 0).max() < 8


@pytest.mark.parametrize("key", ["Right", "Left", "Up", "Down"])
def test_an_arrow_held_down_stops_where_the_arm_does(key):
    scenario = started()
    scenario.robot.keys = BIT[key]
    scenario.press(Press.TAKE_OVER, 7)
    assert scenario.pilot.state is State.TAKEN_OVER and scenario.pilot.tracker.miss_deg < 8 and not scenario.judge.problems


def test_a_flat_battery_does_not_lower_the_robot_onto_a_hung_arm():
    scenario = started()
    scenario.pilot.source = Playback(through((0, 0, 0.07, 0, 0.8, 0), (1, 0, 0, 0.07, 0, 0.8, 0)))
    scenario.press(Press.GO, 3.5)
    faults.FAULTS["hung-arm"].inject(scenario, 1)
    scenario.run(1)
    scenario.robot.battery_percent = 5
    scenario.press(Press.QUIT, 6)
    assert (
        scenario.pilot.state is State.STANDING and "cut its power" in scenario.pilot.reason and scenario.robot.tool.xpos[2] > 0.04
    )
    scenario.press(Press.LIE, 8)  # With the power still on
    assert not scenario.judge.problems


def test_a_controller_that_fails_is_left_out_of_lying_down(monkeypatch):
    scenario = started()
    monkeypatch.setattr(scenario.pilot.controller, "step", lambda **_: 1 / 0)
    faults.crash(scenario, 1)
    assert scenario.pilot.state is State.LYING and not scenario.judge.problems


def test_an_arm_whose_power_comes_back_stays_where_it_fell():
    scenario = started()
    limits = scenario.robot.model.actuator_forcerange.copy()
    faults.cut_arm_power(scenario, 1)
    scenario.run(4)
    fallen_w = scenario.robot.tool.xpos.copy()
    scenario.world.arm.is_frozen, scenario.robot.model.actuator_forcerange[:] = False, limits
    scenario.run(3)
    assert scenario.pilot.state is State.STANDING and np.linalg.norm(scenario.robot.tool.xpos - fallen_w) < 0.1


def test_it_lies_down_beside_a_limp_arm_only_once_nobody_is_left_to_move_it():
    scenario = started()
    faults.cut_arm_power(scenario, 1)
    scenario.run(1)
    scenario.press(Press.QUIT, 1)
    assert scenario.pilot.state is State.STANDING and "move it clear" in scenario.pilot.reason
    scenario.loop.__exit__(None, None, None)
    assert any(event.text.startswith("lowering") for event in scenario.loop.events)


def test_an_arm_whose_wrist_has_died_is_folded_before_it_goes_slack():
    scenario = started()
    faults.cut_torque(scenario, scenario.pilot.controller.joint_names.index("joint5"))
    scenario.pilot.source = Playback(through((0, 0, 0.39, 0, 0.3, 0), (1, 0, 0.2, 0.39, 0, 0.3, -0.5)))
    scenario.press(Press.GO, 6, State.STANDING)
    scenario.press(Press.LIE, 10, State.LYING)
    assert "joint5" in scenario.pilot.fault and scenario.robot.data.joint("joint2").qpos[0] < 0.2 and not scenario.judge.problems


def test_a_gap_in_the_arms_state_is_not_felt_as_a_force():
    scenario, forces_n = started(), []
    scenario.pilot.source = Playback(through((0, 0, 0.39, 0, 0.3, 0), (1.2, 0, 0.25, 0.55, 0, 0.3, 0)))
    scenario.press(Press.GO, 2.5)
    faults.FAULTS["arm-gap"].inject(scenario, 1)
    scenario.before_tick.append(lambda: forces_n.append(np.linalg.norm(scenario.pilot.body.forces.on_tool_b)))
    scenario.run(0.6)
    assert max(forces_n) < 15 and not scenario.pilot.fault


def test_the_speed_that_is_gained_in_a_gap_does_not_run_the_estimate_away():
    scenario, errors_m = started(), []
    robot, tracker = scenario.robot, scenario.pilot.tracker
    robot.data.xfrc_applied[1, 2] = 350  # The robot hops, and its state stops until it has landed
    scenario.run(0.04)
    robot.data.xfrc_applied[1, 2] = 0
    faults.freeze_pose(scenario, 1)
    faults.FAULTS["state-gap"].inject(scenario, 1)
    scenario.run(0.3)
    scenario.before_tick.append(lambda: errors_m.append(tracker.base_pose_w[2, 3] - robot.data.qpos[2]))
    scenario.run(0.3)
    assert np.ptp(errors_m) < 0.03


def test_an_arm_that_keeps_missing_ticks_is_named():
    scenario = started()
    scenario.before_tick.append(lambda: setattr(scenario.world.arm, "is_silent", scenario.robot.steps % 40 < 10))
    scenario.run(1)
    assert "the arm answers too fitfully" in scenario.pilot.fault


@pytest.mark.parametrize(("slope_deg", "rises"), [(-14, True), (-22, False), (22, False)])
def test_it_stands_up_on_a_slope_only_if_it_can(slope_deg, rises):
    def tilt_floor(spec):
        spec.geom("floor").quat, spec.geom("floor").pos[2] = wxyz(Rotation.from_euler("y", slope_deg, degrees=True)), -0.05

    scenario = Scenario(umilegs.load_controller(), 0, edit=tilt_floor)
    scenario.pilot.reach.max_grade = 0.3
    scenario.run(1.5)
    scenario.press(Press.STAND, 6 * rises, State.STANDING)
    assert (scenario.pilot.state is State.STANDING) == rises == ("slopes" not in scenario.pilot.fault)
    assert not scenario.judge.problems
