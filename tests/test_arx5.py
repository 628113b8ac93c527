"""The arm's driver and its processes. The real SDK runs against simulated motors, on a stand-in for SocketCAN."""

import contextlib
import dataclasses
import os
import shutil
import signal
import socket
import subprocess
import time
import uuid
from pathlib import Path

import msgspec
import numpy as np
import pytest
from fake_motors import GRIPPER_ID, JOINT_IDS, RESTING_RAD, Motors

import umilegs
from umilegs.configs.runtime import RunSettings, SafetySettings
from umilegs.errors import UserError
from umilegs.sim2real.drivers.arm_link import ArmServer, RemoteArm
from umilegs.sim2real.drivers.arm_liveness import NO_POWER, Liveness
from umilegs.sim2real.drivers.arx5 import arm_process, require_arm
from umilegs.sim2real.samples import ARM_SAMPLE, Command

KP, KD = np.array([100.0, 100, 100, 30, 30, 20]), np.array([3, 3, 3, 1, 1, 0.6])
STIFF, SLACK = Command(np.add(RESTING_RAD, 0.05), KP, KD, 0.0), Command(np.zeros(6), 0 * KP, KD, 0.0)
ZERO_COUNTS = {2047, 2048}  # Zero lies between them
PATIENT = SafetySettings(state_timeout_s=2.0)  # So that a busy machine is not taken for a silent runtime


@pytest.fixture(scope="module")
def controller():
    pytest.importorskip("arx5_interface")
    return umilegs.load_controller()


@pytest.fixture(scope="module")
def fake_can(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("this machine has no C compiler")
    library = tmp_path_factory.mktemp("can") / "fake_can.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("fake_can.c")], check=True)
    return library


@pytest.fixture
def motors(fake_can, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(fake_can))
    monkeypatch.setenv("FAKE_CAN", address := f"umilegs-test-{uuid.uuid4()}")
    (motors := Motors(address)).start()
    yield motors
    motors.is_running = False
    motors.join()


@pytest.fixture
def opened(controller, motors):
    @contextlib.contextmanager
    def open_arm(arm_model="X5_umi", safety=PATIENT, **settings):
        motors.encos_ids = (1, 2, 4) if arm_model.startswith("X5") else ()
        with arm_process(RunSettings(arm="can0", arm_model=arm_model, safety=safety, **settings), controller) as arm:
            yield arm

    return open_arm


def run_until(arm, command, is_done):
    """As the loop does. `is_done` is given all the samples so far, and they are returned."""
    samples, deadline_s = np.zeros(0, ARM_SAMPLE), time.monotonic() + 60
    while not is_done(samples := np.concatenate([samples, arm.read()])):
        assert time.monotonic() < deadline_s, arm.problem
        if command:
            arm.write(command)
        time.sleep(0.02)
    return samples


def stiffen(arm, motors):
    """Returns the frames that the SDK then sends."""
    run_until(arm, None, len)
    run_until(arm, STIFF, lambda _: [each.target_rad for each in motors.last()[:6]] == pytest.approx(STIFF.targets, abs=1e-3))
    run_until(arm, STIFF, lambda samples: len(samples) > 20)
    return motors.last()


def is_damped(motors):
    return all(each.kp == 0 for each in motors.last()) and [each.kd for each in motors.last()[:6]] == pytest.approx(KD, abs=0.01)


def test_an_arm_that_reads_nothing_never_blocks_and_one_that_hears_nothing_goes_slack():
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours, theirs:
        arm, server = RemoteArm(ours, lambda: 0), ArmServer(theirs, 0.2)
        for _ in range(20_000):
            arm.write(STIFF)
        assert server.exchange(0.1, np.ones(1, ARM_SAMPLE)).kp.all() and len(arm.read()) == 1
        assert not server.exchange(0.3, np.ones(0, ARM_SAMPLE)).kp.any()
        arm.write(STIFF)
        assert server.exchange(0, np.ones(0, ARM_SAMPLE)) is None


def repeats(start_s, speed_rad_s=0.011):
    samples = np.zeros(100, ARM_SAMPLE)
    samples["time_s"], samples["joint_pos"], samples["joint_vel"] = start_s + 0.002 * np.arange(100), RESTING_RAD, speed_rad_s
    return samples


def test_repeats_are_believed_only_of_an_arm_at_rest():
    liveness = Liveness()
    for start_s, command in enumerate([SLACK, dataclasses.replace(STIFF, targets=np.array(RESTING_RAD))]):
        liveness.commanded(command)
        assert len(liveness.fresh(repeats(start_s))) == 100 and not liveness.problem
    for start_s, command in enumerate([STIFF, SLACK], 2):  # Going slack does not bring it back to life
        liveness.commanded(command)
        assert len(liveness.fresh(repeats(start_s))) == 0 and liveness.problem == NO_POWER
    assert len(liveness.fresh(repeats(4, -0.011))) == 100 and not liveness.problem
    assert len(liveness.fresh(repeats(5, 0.5))) == 1 and liveness.problem == NO_POWER


@pytest.mark.parametrize("model", ["X5_umi", "X5_iphumi", "L5_umi", "L5_iphumi"])
def test_umi_fingers_suit_the_bundled_controller(controller, model, capfd):
    require_arm(RunSettings(arm="can0", arm_model=model), controller.description)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"arm_model": "X5"}, r"is 75 mm from .* `tool` site is at 0.145 0 0"),
        ({"arm_model": "L5"}, "is 65 mm from"),
        ({"arm_model": "X7_left"}, "--arm-model must name"),
        ({"arm": ""}, "--arm must name"),
        ({"arm": "eth0"}, "EtherCAT"),
        ({"gripper_open_readout": 0.0}, "--gripper-open-readout"),
    ],
)
def test_bad_arm_settings_are_refused(controller, settings, words):
    with pytest.raises(UserError, match=words):
        require_arm(RunSettings(**{"arm": "can0", "arm_model": "X5_umi"} | settings), controller.description)


def test_a_controller_for_the_short_fingers_suits_only_those(controller):
    robot = controller.description.robot
    short = dataclasses.replace(robot, mjcf=robot.mjcf.replace('name="tool" pos="0.22 ', 'name="tool" pos="0.145 '))
    description = msgspec.structs.replace(controller.description, robot=short)
    require_arm(RunSettings(arm="can0", arm_model="X5"), description)
    with pytest.raises(UserError, match="is 80 mm from"):
        require_arm(RunSettings(arm="can0", arm_model="X5_umi"), description)


def test_an_arm_that_is_only_listened_to_lives_and_never_stiffens(opened, motors):
    with opened() as arm:
        samples = run_until(arm, None, lambda samples: len(samples) > 300)
        assert arm.problem == "" and len(np.unique(samples["torque"][100:], axis=0)) == 1
    assert samples["joint_pos"][-1] == pytest.approx(RESTING_RAD, abs=1e-3)
    assert all(each.kp == 0 and {*each.rest[-2:]} <= ZERO_COUNTS for frames in motors.heard.values() for each in frames)


def test_an_arm_that_loses_power_gives_nothing_and_says_why(opened, motors):
    with opened() as arm:
        stiffen(arm, motors)
        motors.has_power = False
        run_until(arm, STIFF, lambda _: arm.problem)
        time.sleep(0.1)
        assert len(arm.read()) == 0 and arm.problem == NO_POWER


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda motors: setattr(motors, "has_power", False), "check the connection or power"),
        (lambda motors: motors.angles_rad.update({GRIPPER_ID: -2.0}), "change --gripper-open-readout to a negative number"),
        (lambda _: os.environ.update(FAKE_CAN=f"{os.environ['FAKE_CAN']}-unplugged"), "cannot be reached on can0"),
    ],
)
def test_an_arm_that_cannot_start_says_why(opened, motors, fault, words):
    fault(motors)
    with opened() as arm:
        assert len(run_until(arm, None, lambda _: arm.problem)) == 0 and words in arm.problem


@pytest.mark.parametrize(
    ("model", "settings", "open_rad", "open_m"),
    [
        ("X5_iphumi", {}, 4.9, 0.086),
        ("X5_umi", {"gripper_open_readout": -3.4}, -3.4, 0.082),
        ("L5_iphumi", {"gripper_open_readout": -3.0, "gripper_width_m": 0.07}, -3.0, 0.07),
    ],
)
def test_a_gripper_opens_grips_and_lets_go_whichever_way_it_turns(opened, motors, model, settings, open_rad, open_m):
    def reach(wanted_m, width_m):
        command = dataclasses.replace(STIFF, width_m=wanted_m)
        run_until(arm, command, lambda samples: (abs(samples["width_m"] - width_m) < 5e-4).sum() > 100)

    motors.stops_rad = (0, 1.2 * open_rad)
    with opened(model, **settings) as arm:
        run_until(arm, None, len)
        reach(0.5, open_m)
        assert motors.angles_rad[GRIPPER_ID] == pytest.approx(open_rad, abs=0.03)
        motors.stops_rad = (open_rad / 2, 1.2 * open_rad)
        reach(-0.5, open_m / 2)
        assert 0.424 * abs(motors.grip_n_m) == pytest.approx(0.75, abs=0.05)  # In the SDK's terms, its own limit
        reach(open_m, open_m)
        assert arm.problem == ""
    shares = np.array([each.target_rad for each in motors.heard[GRIPPER_ID]]) / open_rad
    assert shares.min() > -0.001 and shares.max() < 1.001


def test_wild_targets_and_a_brief_overload_do_not_hang_the_sdk(opened, motors):
    with opened(safety=SafetySettings(state_timeout_s=2.0, strain_s=60.0)) as arm:
        stiffen(arm, motors)
        for target_rad in (50.0, np.nan):
            wild = dataclasses.replace(STIFF, targets=np.full(6, target_rad))
            samples = run_until(arm, wild, lambda samples: (abs(samples["torque"][:, 0]) > 30).sum() > 100)
        assert arm.problem == "" and len(samples)
        assert motors.heard[JOINT_IDS[0]][-1].target_rad <= 2.618


def freeze(motors):
    os.kill(motors.last()[0].pid, signal.SIGSTOP)


def kill(motors):
    os.kill(motors.last()[0].pid, signal.SIGKILL)


def provoke_emergency(motors):
    motors.stops_rad = (-1.0, -1.0)


@pytest.mark.parametrize(
    ("model", "fault", "words", "ending"),
    [
        ("X5_umi", provoke_emergency, "Gripper position error", "slack"),
        ("X5_umi", freeze, "hung", "silence"),
        ("L5_umi", kill, "ended with status -9", "exit"),
    ],
)
def test_without_its_sdk_the_arm_is_held_and_then_damped_with_the_sdks_own_frames(opened, motors, model, fault, words, ending):
    def assert_same(ours, sdks):
        assert [each[2:] for each in ours[:6]] == [each[2:] for each in sdks[:6]] and ours[0].pid != sdks[0].pid
        assert (ours[6].kp, ours[6].kd) == (sdks[6].kp, sdks[6].kd) and {*ours[6].rest} <= ZERO_COUNTS

    with opened(model) as arm:
        run_until(arm, None, len)
        sdks_damping, sdks_holding = motors.last(), stiffen(arm, motors)
        before = len(motors.heard[1])
        fault(motors)
        elsewhere = dataclasses.replace(STIFF, targets=STIFF.targets + 1)
        run_until(arm, STIFF, lambda _: arm.problem)
        run_until(arm, elsewhere, lambda _: sum(each.pid != sdks_holding[0].pid for each in motors.heard[GRIPPER_ID]) > 50)
        assert words in arm.problem and all(each.kp > 0 for each in motors.heard[1][before:])
        assert_same(motors.last(), sdks_holding)
        assert [each.target_rad for each in motors.last()[:6]] == pytest.approx(STIFF.targets, abs=1e-3)
        if ending != "exit":
            run_until(arm, SLACK if ending == "slack" else None, lambda _: is_damped(motors))
    assert_same(motors.last(), sdks_damping)


def test_after_sigterm_or_without_its_guard_the_arm_goes_on_and_is_still_damped(opened, motors):
    with opened() as arm:
        sdk_pid = stiffen(arm, motors)[0].pid
        os.killpg(os.getpgid(sdk_pid), signal.SIGTERM)
        os.kill(os.getpgid(sdk_pid), signal.SIGKILL)  # The guard leads the group
        run_until(arm, STIFF, lambda samples: len(samples) > 100)
        assert not is_damped(motors)
    deadline_s = time.monotonic() + 60
    while not is_damped(motors):
        assert time.monotonic() < deadline_s
        time.sleep(0.02)
