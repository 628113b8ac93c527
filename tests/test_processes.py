"""The runtime and its drivers in real time, over real sockets on loopback."""

import contextlib
import json
import os
import pty
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from takes import as_text, reach, table_of

from umilegs.sim2real.simulation.senders import free_port
from umilegs.trajectories.formats.run_log import Event, read_log

pytestmark = pytest.mark.usefixtures("elsewhere")
needs_dds = pytest.mark.needs("dds")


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
def test_a_second_run_is_refused_a_signal_lays_the_robot_down_and_a_killed_runs_log_reads():
    with simulated_robot("mocap") as (_, run):
        with started(*run, "--log", "first.mcap", "--json") as first:
            wait_for(first.stderr, "Recording")
            first.stdin.write("u\n")
            for extra in ([], ["--legs-only"]):
                with started(*run, *extra, "--log", "second.mcap") as second:
                    assert second.wait(60) == 2 and "another program is sending commands" in second.stderr.read()
            assert not Path("second.mcap").exists()
            assert "battery 80% | motors 35 C | pose" in wait_for(first.stderr, "standing |")
            first.send_signal(signal.SIGTERM)
            assert json.loads(first.stdout.read())["events"][-1]["text"] == "lying: the process got SIGTERM" and first.wait() == 1
        with started(*run, "--log", "killed.mcap") as killed:
            wait_for(killed.stdout, "Recording")
            time.sleep(1)
    assert len(read_log(Path("killed.mcap")).ticks) > 15


@needs_dds
@pytest.mark.parametrize("fault", ["loop-killed", "loop-hung"])
def test_the_watchdog_damps(fault):
    with started("drill", "--only", fault, "--json") as drill:
        assert (report := json.loads(drill.stdout.read()))["safe"] == 1, report


def test_a_lost_terminal_lays_the_robot_down():
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", sys.executable, "-m", "umilegs", "run", "--sim", "--log", "run.mcap"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as run:
        os.close(theirs)
        for awaited, key in ((b"Taken over:", b"u"), (b"standing |", b"")):
            shown = b""
            while awaited not in shown:
                shown += os.read(ours, 999)
            os.write(ours, key)
        os.close(ours)
        assert run.wait(90)
    assert read_log(Path("run.mcap")).messages[Event][-1].text == "lying: the process got SIGHUP"


@needs_dds
def test_listening_shows_every_device_and_commands_nothing(umilegs_json):
    with simulated_robot("mocap") as (robot, (_, *devices)):
        checks = {each["check"]: each["reading"] for each in umilegs_json("listen", *devices, "--seconds", 3)["checks"]}
        wrong = umilegs_json("listen", *devices, "--seconds", 3, "--localiser.body", 5, "--camera", "none", status=1)["checks"]
        robot.terminate()
        assert json.loads(robot.stdout.read())["commands"] == 0
    assert "-2.7" in checks["The legs' zeros"] and "80%" in checks["Battery and heat"] and "85 mm" in checks["The arm's joints"]
    assert [each["check"] for each in wrong if each["problem"]] == ["The localiser", "The camera"]
