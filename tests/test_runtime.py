"""`run`, `calibrate` and `doctor` on the simulated robot in this process."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from msgspec.structs import replace
from takes import as_text, reach, table_of, through

import umilegs
from umilegs.cli.main import main
from umilegs.cli.train import delay_range_ms
from umilegs.configs.layers import as_toml
from umilegs.configs.runtime import Calibration, Mount, SafetySettings
from umilegs.sim2real.calibration.update import measure
from umilegs.sim2real.drill.scenario import Scenario, stroll
from umilegs.sim2real.runtime.kinematics import Kinematics
from umilegs.sim2real.runtime.loop import Loop
from umilegs.sim2real.runtime.operator import BIT, Operator, Press
from umilegs.sim2real.runtime.pilot import Pilot
from umilegs.sim2real.runtime.preflight import unfolded_leg
from umilegs.sim2real.runtime.safety import Guard
from umilegs.sim2real.runtime.sources import Playback
from umilegs.sim2real.runtime.states import State
from umilegs.sim2real.samples import LEG_SAMPLE, Command
from umilegs.sim2real.simulation.localiser import SIMULATED_CALIBRATION
from umilegs.trajectories.episode import rotation
from umilegs.trajectories.formats.run_log import read_log
from umilegs.trajectories.readers import read_recording

pytestmark = pytest.mark.usefixtures("elsewhere")
REAL = "--interface none0 --arm can0 --arm-model X5_umi --localiser.address 127.0.0.1 --localiser.peer 127.0.0.1"
LOCK_STEP = ("run", "--sim", "--lock-step", "--auto", "--log", "run.mcap")


@pytest.fixture
def standing():
    with Scenario(umilegs.load_controller(), 1) as scenario:
        scenario.keep_log()
        scenario.serve_policy(stroll())
        scenario.press(Press.STAND, 15, State.STANDING)
        yield scenario


@pytest.mark.parametrize("localiser", ["iphone", "mocap"])
def test_a_recording_is_played_and_its_log_replays_even_when_cut_short(umilegs_json, localiser):
    Path("take.csv").write_text(as_text(table_of(reach())))
    result = umilegs_json(*LOCK_STEP, "--data", "take.csv", "--localiser.kind", localiser)
    states = [event["text"].split(":")[0] for event in result["events"]]
    assert states == ["rising", "standing", "holding", "tracking", "holding", "settling", "lowering", "lying"]
    assert result["position_cm"] < 1
    with Path("run.mcap").open("rb") as file:
        assert sum(json.loads(m.data)["state"] == "tracking" for *_, m in make_reader(file).iter_messages("/tick")) in range(
            249, 254
        )
    assert "never overwritten" in umilegs_json(*LOCK_STEP, "--wiggle", status=2)["error"]
    Path("cut.mcap").write_bytes(Path("run.mcap").read_bytes()[:-400_001])
    replayed = umilegs_json("check", "--log", "cut.mcap")
    assert (
        400 < replayed["ticks"] < result["ticks"] and replayed["gap_mrad"] < 20 and "<img" in Path(replayed["report"]).read_text()
    )


def test_the_floor_is_found_from_the_legs(standing):
    standing.press(Press.GO, 1)
    assert standing.pilot.tool.latest[2] == pytest.approx(standing.robot.tool.xpos[2], abs=0.005)


def test_a_localiser_with_another_up_axis_is_refused(standing):
    standing.pilot.locator.upright = np.eye(4)
    standing.press(Press.GO, 0.1)
    assert standing.pilot.state is State.STANDING and "which way is up" in standing.loop.events[-1].text


def test_the_remote_takes_over_and_that_is_an_episode_for_training(standing):
    def hold(key, seconds):
        standing.robot.keys = BIT[key]
        standing.run(seconds)
        standing.robot.keys = 0
        standing.run(0.1)

    hold("L2", 1)
    assert standing.pilot.state is State.HOLDING  # A held key is one press
    hold("L2", 0.5)
    hold("X", 0.1)
    start_w = standing.robot.tool.xpos.copy()
    standing.robot.sticks[:] = (-1, 0, 0, 0)
    hold("B", 1.5)
    standing.robot.sticks[:] = 0
    standing.run(1)
    assert standing.robot.tool.xpos - start_w == pytest.approx([0, 0.37, 0], abs=0.07) and standing.robot.width_m < 0.005
    hold("L2", 0.2)
    assert standing.pilot.state is State.TRACKING
    standing.logbook.close()
    (episode,) = read_recording(standing.folder / "drill.mcap").episodes
    assert episode.duration_s == pytest.approx(2.8, abs=0.1) and np.ptp(episode.tool_pos_w[:, 1]) > 0.3


@pytest.mark.parametrize(("height_m", "pitch"), [(0.04, 1.4), (0.05, 0.3), (0.75, -0.3)])
def test_it_lies_down_from_anywhere_without_hitting_itself(standing, height_m, pitch):
    standing.pilot.source = Playback(through((0, 0, height_m, 0.5, pitch, 0), (1, -0.1, 0.25, height_m, 0.5, pitch, -0.6)))
    standing.press(Press.GO, 0.3)
    standing.press(Press.GO, 3.7)
    assert standing.pilot.state is State.TRACKING
    standing.press(Press.LIE, 15, State.LYING)
    assert standing.pilot.state is State.LYING and not standing.judge.problems


@pytest.mark.parametrize("seed", range(3))
def test_stop_latches_from_any_state_whatever_else_is_pressed(seed):
    rng, others = np.random.default_rng(seed), [Press.STAND, Press.GO, Press.GO, Press.GO, Press.HOLD, Press.TAKE_OVER]
    with Scenario(umilegs.load_controller(), seed) as scenario:
        scenario.press(Press.STAND, 3 * seed)
        for press in rng.choice(len(others), 10):
            scenario.press(others[press], 0.1)
        scenario.loop.operator.typed = lambda: "ug lt"
        scenario.run(0.02)
        scenario.loop.operator.typed = lambda: "ugt"
        scenario.run(0.1)
        assert scenario.pilot.state is State.DAMPED and not scenario.robot.model.actuator_gainprm[:, 0].any()


def test_a_target_far_from_the_tool_comes_to_it(standing):
    standing.set_off()
    standing.pilot.plan.path.tool_pos_w[:, 1] += 0.5
    standing.run(0.04)
    assert standing.pilot.state is State.HOLDING and "from its target" in standing.pilot.reason
    assert standing.pilot.plan.pose_at(99)[:3] == pytest.approx(standing.pilot.tool.latest[:3], abs=0.06)


def test_each_limit_on_the_joints_is_kept():
    controller, rng = umilegs.load_controller(), np.random.default_rng(0)
    guard, pose, level = (
        Guard(controller.description, Kinematics(controller.description.robot), SafetySettings()),
        controller.default_pose,
        np.eye(4)[0],
    )
    assert guard.emergency(np.eye(4)[3], pose, 0 * pose) is None
    assert "FL_calf_joint is out of range" in guard.emergency(level, pose + np.eye(18)[2], 0 * pose)
    assert "joint6 turns" in guard.emergency(level, pose, 13 * np.eye(18)[17])
    for _ in range(200):
        speeds, wild = rng.uniform(-3, 3, 18), Command(pose + rng.normal(0, 0.5, 18), controller.kp, controller.kd, 0)
        wanted, given = (
            controller.kp * (c.targets - pose) - controller.kd * speeds for c in (wild, guard.limited(wild, pose, speeds))
        )
        assert given == pytest.approx(wanted.clip(-guard.torque_limit, guard.torque_limit))
    guard.limited(Command(pose + np.eye(18)[13], controller.kp, controller.kd, 0), pose, 0 * pose)
    legs = {"temperature_c": np.zeros(12), "battery_percent": 50}
    assert guard.exhaustion(1, legs) is None and "joint2 has been at its torque limit" in guard.exhaustion(2.1, legs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "No default ever reaches a robot"),
        ("--interface lo", "--localiser.address must be"),
        ("--interface lo --arm can0", "may not drive a real arm"),
        ("--interface none0 --auto --wiggle", "needs its operator"),
        ("--sim --policy 192.0.2.1:8770", "needs keys"),
        ("--sim --data take.csv --episode 1", "episodes 0 to 0"),
        ("--sim --data take.csv --surface-height -0.3", "past safety.floor_m"),
        ("--sim --data take.csv --safety.target-speed-m-s 0.1", "over safety.target_speed_m_s"),
        ("--sim --safety.tilt-deg nan", "safety.tilt_deg"),
        ("--sim --data overhead.csv", "cannot reach at a height of 0.95 m"),
        ("--sim --data backward.csv", "over safety.retreat_speed_m_s"),
        ("--sim --data take.csv --hoisted", "all of the robot"),
        ("--sim --calibration unturned.toml", "not of unit length"),
        ("--sim --calibration late.toml", "latency_ms is over"),
        ("--sim --calibration jointed.toml", "joint9 is no joint"),
        ("--interface none0 --arm can0 --arm-model X5", "75 mm from where"),
        (REAL, "mount is unknown"),
        (f"{REAL} --calibration jointed.toml", "mount is unknown"),
        (f"{REAL} --calibration simulated.toml --wiggle", "measured on a simulated robot"),
    ],
)
def test_what_could_not_end_well_is_refused_before_anything_opens(capfd, arguments, message):
    Path("take.csv").write_text(as_text(table_of(reach())))
    Path("overhead.csv").write_text(as_text(table_of(through((0, 0, 0.4, 0, 0, 0), (2, 0, 0, 0.95, 0, 1.5, 0)))))
    Path("backward.csv").write_text(as_text(table_of(through((0, 0, 0.4, 0, 0, 0), (2.5, -2, 0, 0.4, 0, 0, 0)))))
    Path("unturned.toml").write_text("[iphone]\nquat_wxyz = [0, 0, 0, 0]")
    Path("late.toml").write_text("[iphone]\nlatency_ms = 700")
    Path("jointed.toml").write_text("[joint_delay_ms]\njoint9 = 10")
    Path("simulated.toml").write_text("is_simulated = true")
    assert main(["run", *arguments.split()]) == 2 and message in capfd.readouterr().err
    assert not Path("logs").exists()


def test_a_run_that_stops_short_fails_and_says_why(umilegs_json):
    Path("roll.csv").write_text(
        as_text(table_of(through((0, 0, 0.4, 0, 0.3, 0), (2, 0, 0, 0.4, 2.2, 0.3, 0), (3, 0, 0, 0.4, 2.2, 0.3, 0))))
    )
    result = umilegs_json(*LOCK_STEP, "--data", "roll.csv", status=1)
    assert result["state"] == "lying" and re.search("deg from its target|would hit", result["fault"])


@pytest.mark.parametrize(("options", "moved"), [("--legs-only", "legs"), ("--arm-only", "arm"), ("--hoisted", "legs arm")])
def test_a_rehearsal_moves_only_its_own_joints(umilegs_json, options, moved):
    result = umilegs_json(*LOCK_STEP, options)
    assert [event["text"].split(":")[0] for event in result["events"]] == [
        "rising",
        "standing",
        "wiggling",
        "standing",
        "lowering",
        "lying",
    ]
    travel = np.ptp([tick.joint_pos for tick in read_log(Path("run.mcap")).ticks], axis=0)
    assert (travel[:12].max() > 0.8, travel[12:].max() > 0.8) == ("legs" in moved, "arm" in moved)


def test_slow_limits_slow_a_recording_to_fit(umilegs_json):
    Path("take.csv").write_text(as_text(table_of(through((0, 0, 0.4, 0, 0.3, 0), (0.6, 0, 0.3, 0.4, 0, 0.3, 0)))))
    umilegs_json(*LOCK_STEP, "--data", "take.csv", "--slow")
    path_w = np.array([tick.target_pose_w[:3] for tick in read_log(Path("run.mcap")).ticks if tick.state == "tracking"])
    assert np.ptp(path_w[:, 1]) == pytest.approx(0.3, abs=0.01)
    assert 0.3 < np.linalg.norm(np.diff(path_w, axis=0), axis=1).max() / 0.02 < 0.5


def test_a_leg_that_booted_unfolded_is_named():
    controller, legs = umilegs.load_controller(), np.zeros(1, LEG_SAMPLE)
    legs["joint_pos"] = controller.lying_pose[:12] + 0.3
    assert unfolded_leg(legs, controller) is None
    legs["joint_pos"][0, 4] -= 2 * np.pi / 6.33
    assert "FR_thigh_joint reads 0.61 rad" in unfolded_leg(legs, controller)


@pytest.mark.parametrize(
    ("typed_s", "goes"),
    [([0], 1), ([0, 0.3], 2), ([0, 1.5], 2), ([0, *np.arange(0.25, 3, 0.03)], 1), ([0, *np.arange(0.66, 3, 0.1), 5], 2)],
)
def test_a_held_g_is_one_go(typed_s, goes):
    ticks = np.bincount(np.round(np.array(typed_s) / 0.02).astype(int), minlength=300)
    operator = Operator(iter("g" * count for count in ticks).__next__)
    assert sum(operator.wishes(0.02 * tick, np.zeros(0, LEG_SAMPLE)).presses.count(Press.GO) for tick in range(300)) == goes


@pytest.mark.parametrize(("kind", "latency_ms"), [pytest.param("iphone", 112, marks=pytest.mark.needs("opengl")), ("mocap", 18)])
def test_calibration_recovers_what_was_planted(umilegs_json, robot, kind, latency_ms):
    delays_ms = dict(zip(robot.joint_names, (2.0 * np.random.default_rng(latency_ms).integers(2, 16, 18)).tolist(), strict=True))
    mount = Mount(latency_ms=latency_ms, position_m=(0.1, -0.05, 0.12), quat_wxyz=(0.1, 0.7, -0.5, 0.5))
    planted = Calibration(joint_delay_ms=delays_ms, gripper_delay_ms=90, camera_latency_ms=126, **{kind: mount})
    Path("planted.toml").write_bytes(as_toml(planted))
    camera = ["--camera", "sim"] * (kind == "iphone")
    umilegs_json(*LOCK_STEP, "--wiggle", "--calibration", "planted.toml", "--localiser.kind", kind, *camera)
    found = umilegs_json("calibrate", "run.mcap")["calibration"]
    assert found["joint_delay_ms"] == pytest.approx(delays_ms, abs=2) and found["gripper_delay_ms"] == pytest.approx(90, abs=2)
    assert found[kind]["latency_ms"] == pytest.approx(latency_ms, abs=2)
    assert found["camera_latency_ms"] == pytest.approx(126 if camera else 170, abs=2)
    assert found[kind]["position_m"] == pytest.approx(mount.position_m, abs=0.02)
    assert (rotation(found[kind]["quat_wxyz"]).inv() * rotation(mount.quat_wxyz)).magnitude() < np.radians(1)
    assert max(map(abs, found["joint_zero_rad"].values())) < 0.015
    assert delay_range_ms(Path("calibration.toml"))[1] == pytest.approx(max(delays_ms.values()) + 5, abs=2)
    forces = np.array([tick.foot_force for tick in read_log(Path("run.mcap")).ticks if tick.state == "wiggling"])
    assert np.percentile(forces, 1) > 8  # The feet stay planted


@pytest.mark.parametrize("localiser", ["iphone", "mocap"])
def test_calibration_finds_the_legs_zeros_and_a_run_corrects_them(localiser):
    controller, planted_rad = umilegs.load_controller(), np.random.default_rng(len(localiser)).uniform(-0.04, 0.04, 12)
    truth = replace(SIMULATED_CALIBRATION, joint_zero_rad=dict(zip(controller.joint_names, planted_rad.tolist(), strict=False)))
    with Scenario(controller, 7, localiser, truth=truth) as scenario:
        scenario.keep_log()
        scenario.pilot.wiggles = True
        scenario.press(Press.STAND, 15, State.STANDING)
        scenario.press(Press.GO, 15, State.STANDING)
        scenario.logbook.close()
        found = measure(scenario.folder / "drill.mcap").changes["joint_zero_rad"]
    assert list(found.values()) == pytest.approx(planted_rad, abs=0.015)

    robot, pilot = scenario.robot, Pilot(controller, scenario.settings, replace(truth, joint_zero_rad=found), None)
    loop = Loop(scenario.world.rig(), pilot, Operator(), None, print).__enter__()
    for _ in range(2):
        loop.tick()
    assert pilot.body.joint_pos == pytest.approx(robot.data.qpos[robot.qpos_ids], abs=0.018)
    assert robot.wanted == pytest.approx(robot.data.qpos[robot.qpos_ids], abs=0.025)


def test_a_joint_log_gives_its_planted_delay(umilegs_json):
    times_s, pos, vel, log = np.arange(0, 10, 0.0005), 0, 0, []
    commands = (0.3 * np.sin(2 * np.pi * (0.2 + 0.2 * times_s) * times_s))[::10].repeat(10)
    for late in np.r_[np.zeros(26), commands[:-26]]:
        log.append(pos)
        vel += 0.0005 * (20 * (late - pos) - 1.5 * vel - 0.2 * np.tanh(vel / 0.05) - 0.5 * np.sin(pos)) / 0.03
        pos += 0.0005 * vel
    np.savez("log.npz", time=times_s[::10], des_dof_pos=commands[::10, None], dof_pos=np.array(log)[::10, None])
    assert "Pass --gains" in umilegs_json("calibrate", "log.npz", status=2)["error"]
    assert umilegs_json("calibrate", "log.npz", "--gains", 20, 1.5)["fits"]["column 0"]["delay_ms"] == pytest.approx(13, abs=2)


def test_the_real_joint_log_is_fitted(umilegs_json, outside_data):
    fits = umilegs_json("calibrate", outside_data / "go2-joint-log/traj_0.pt", "--gains", 20, 1.5)["fits"]
    assert len(fits) == 12 and all(5 < fit["delay_ms"] < 20 and fit["residual"] < 30 for fit in fits.values())


def test_the_doctor_names_each_fix(umilegs_json):
    Path("robot.toml").write_text('interface = "none0"\n[localiser]\naddress = "127.0.0.1"')
    checks = {each["check"]: each for each in umilegs_json("doctor", "--config", "robot.toml", status=1)["checks"]}
    assert checks["The bundled controller"]["status"] == checks["The localiser's network"]["status"] == "ok"
    assert checks["The Go2's interface"]["status"] == "broken" and "arm_model" in checks["The arm's model"]["fix"]
