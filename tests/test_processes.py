"""The runtime and its drivers in real time, over real sockets on loopback."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from takes import as_text, reach, table_of

import umilegs
from umilegs.configs.runtime import LocaliserSettings
from umilegs.sim2real.drivers import arx5
from umilegs.sim2real.drivers.arm_link import ArmServer, RemoteArm
from umilegs.sim2real.localisers import iphone, natnet
from umilegs.sim2real.samples import ARM_SAMPLE, Command
from umilegs.sim2real.simulation import senders
from umilegs.sim2real.simulation.senders import free_port
from umilegs.trajectories.formats.run_log import read_log

pytestmark = pytest.mark.usefixtures("elsewhere")
needs_dds = pytest.mark.needs("dds")
POSE = np.array([1, 2, 3, 0.5, 0.1, -0.7, 0.5])


@contextlib.contextmanager
def started(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "umilegs", *map(str, arguments)], text=True, bufsize=1, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(stream, text):
    lines = []
    for line in stream:
        if text in line:
            return line
        lines.append(line)
        assert "damped" not in line, lines
    pytest.fail("".join(lines))


@contextlib.contextmanager
def simulated_robot(localiser):
    """Yields its process, and the `run` command that it says reaches it."""
    with started(
        "sim-robot", "--localiser", localiser, "--domain", random.randrange(20, 100), "--port", free_port(), "--json"
    ) as robot:
        # The tests share their cores, so stalls that would stop a robot are let pass.
        yield robot, [*wait_for(robot.stderr, "Ready").split()[3:], "--safety.state-timeout-s", 1]


@needs_dds
def test_three_processes_play_a_recording():
    Path("take.csv").write_text(as_text(table_of(reach())))
    with started("policy", "replay", "take.csv", "--address", "127.0.0.1:0") as server, simulated_robot("iphone") as (robot, run):
        with started(*run, "--auto", "--json", "--policy", wait_for(server.stderr, "Serving").split()[-1]) as runtime:
            result = json.loads(runtime.stdout.read())
        robot.terminate()
        served = json.loads(robot.stdout.read())
    assert result["passed"] and result["position_cm"] < 2, result
    assert served["bad_crcs"] == 0 and served["commands"] >= 0.9 * result["ticks"]


@needs_dds
def test_a_second_writer_is_refused_a_signal_damps_and_a_killed_runs_log_reads():
    with simulated_robot("mocap") as (_, run):
        with started(*run, "--log", "first.mcap", "--json") as first:
            wait_for(first.stderr, "Recording")
            first.stdin.write("u\n")
            with started(*run) as second:
                assert second.wait(60) == 2 and "another program is sending commands" in second.stderr.read()
            first.send_signal(signal.SIGTERM)
            assert (
                json.loads(first.stdout.read())["events"][-1]["text"] == "damped: the process got SIGTERM" and first.wait() == 1
            )
        with started(*run, "--log", "killed.mcap") as killed:
            wait_for(killed.stdout, "Recording")
            time.sleep(1)
    assert len(read_log(Path("killed.mcap")).ticks) > 15


@needs_dds
@pytest.mark.parametrize("fault", ["loop-killed", "loop-hung"])
def test_the_watchdog_damps(fault):
    with started("drill", "--only", fault, "--json") as drill:
        assert (report := json.loads(drill.stdout.read()))["safe"] == 1, report


def test_cyclone_11_is_refused_before_it_is_loaded():
    code = "import importlib.metadata as m; m.version = lambda _: '11.0.1'; import umilegs.sim2real.drivers.dds"
    assert "can crash the Go2" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


@pytest.mark.parametrize(("module", "sender"), [(iphone, senders.iphone), (natnet, senders.motive)])
def test_a_localiser_is_heard(module, sender):
    port, fixes = free_port(), []
    with sender(port) as send, module.listening(LocaliserSettings(address="127.0.0.1", peer="127.0.0.1", port=port)) as feed:
        for number in range(2000):
            send(time.monotonic() + 1000, POSE + np.eye(7)[0] * number * 1e-4)
            time.sleep(0.01)
            if len(fixes := fixes + feed.take()) > 10:
                break
    assert fixes[-1].pose[1:3] == pytest.approx(POSE[1:3]) and abs(fixes[-1].pose[3:] @ POSE[3:]) == pytest.approx(1)
    assert fixes[-1].time_s == pytest.approx(time.monotonic(), abs=3)


def test_only_the_named_phone_may_connect():
    port, direct = free_port(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    listening = iphone.listening(LocaliserSettings(address="127.0.0.1", peer="127.0.0.2", port=port))
    with listening, pytest.raises(urllib.error.HTTPError, match="403"):
        direct.open(f"http://127.0.0.1:{port}/socket.io/?EIO=4&transport=polling")


def test_only_the_named_motive_is_believed():
    with socket.socket(type=socket.SOCK_DGRAM) as motive, socket.socket(type=socket.SOCK_DGRAM) as stranger:
        motive.bind(("127.0.0.2", 0))
        motive.settimeout(10)
        with natnet.listening(LocaliserSettings(address="127.0.0.1", peer="127.0.0.2", port=motive.getsockname()[1])) as feed:
            client, fixes = motive.recvfrom(999)[1], []
            motive.sendto(natnet.packet(natnet.SERVER_INFO, bytes(260) + bytes([4, 1]) + bytes(17)), client)
            stranger.sendto(senders.natnet_frame(1, POSE), client)
            motive.sendto(senders.natnet_frame(2, POSE + np.eye(7)[0]), client)
            while not (fixes := feed.take()):
                time.sleep(0.01)
    assert [fix.pose[0] for fix in fixes] == [2]


def test_an_arm_that_reads_nothing_never_blocks_and_one_that_hears_nothing_goes_slack():
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours, theirs:
        arm, server, stiff = (
            RemoteArm(ours, lambda: 0),
            ArmServer(theirs, 0.2),
            Command(np.zeros(6), np.ones(6), np.ones(6), 0.02),
        )
        for _ in range(20_000):
            arm.write(stiff)
        assert server.exchange(0.1, np.ones(1, ARM_SAMPLE)).kp.all() and len(arm.read()) == 1
        assert not server.exchange(0.3, np.ones(0, ARM_SAMPLE)).kp.any()
        arm.write(stiff)
        assert server.exchange(0, np.ones(0, ARM_SAMPLE)) is None


def test_the_arms_sdk_is_set_from_the_controller_file():
    sdk, controller = pytest.importorskip("arx5_interface"), umilegs.load_controller()
    with_no_arm = SimpleNamespace(
        **vars(sdk) | {"Arx5JointController": mock.Mock(**{"return_value.get_joint_state.return_value": sdk.JointState(6)})}
    )
    arm = arx5.Arx5(with_no_arm, "X5_umi", os.devnull, controller.description)
    robot, control, _ = with_no_arm.Arx5JointController.call_args.args
    assert not control.gravity_compensation and control.default_kp.tolist() == controller.kp[12:].tolist()
    assert robot.joint_vel_max.tolist() == controller.description.arm_slew_rad_s
    assert [len(arm.read()) for _ in range(2)] == [1, 0]
    stiff = Command(controller.default_pose, controller.kp, controller.kd, 0.02).of(slice(12, 18))
    for command in (stiff, stiff, Command(stiff.targets, 0 * stiff.kp, stiff.kd, 0)):
        arm.write(command)
    assert [call[0] for call in arm.arm.method_calls[2:]] == ["set_joint_cmd", "set_gain", "set_joint_cmd", "set_to_damping"]
    (sent,), (gain,) = arm.arm.set_joint_cmd.call_args.args, arm.arm.set_gain.call_args.args
    assert (sent.pos().tolist(), sent.gripper_pos, gain.kd().tolist()) == (stiff.targets.tolist(), 0.02, stiff.kd.tolist())
