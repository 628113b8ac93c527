"""Three processes on loopback: the simulated robot over DDS, the runtime, and a server that replays a recording.

Between the last two, a relay delays each message by 50 to 150 ms and drops 5% of them.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.cli.commands import add_episode
from umilegs.cli.recordings import chosen_episode
from umilegs.configs.robot import TICK_S
from umilegs.sim2real.runtime.sources import placed_at
from umilegs.sim2real.runtime.states import STARTED
from umilegs.sim2real.simulation.relay import Relay
from umilegs.sim2real.simulation.senders import free_port
from umilegs.trajectories.episode import OPEN_WIDTH_M, SCORED_FROM_S
from umilegs.trajectories.formats.run_log import Event, read_log
from umilegs.trajectories.poses import from_row, heading_of

UMILEGS = [sys.executable, "-m", "umilegs"]
BARE_TIMER = """
import json, sys, time, numpy
from umilegs.cli.signals import EVERY_STOP, caught
from umilegs.sim2real.runtime.loop import punctual
with caught(EVERY_STOP) as signals, punctual():
    due, late = time.monotonic(), []
    while not signals:
        time.sleep(max((due := due + 0.02) - time.monotonic(), 0))
        late.append(time.monotonic() - due)
print(1000 * numpy.quantile(late, 0.999))
"""


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(
        [*map(str, command)], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def true_error_cm(episode, log_path, truth):
    """MuJoCo's own tool position against the recording, in the world that the runtime anchored."""
    log, errors = read_log(log_path), []
    anchored_s = next(event.time_s for event in log.messages[Event] if event.text.endswith(STARTED))
    base = from_row(truth[np.searchsorted(truth[:, 0], anchored_s), 1:8])
    tool_w = Rotation.from_euler("z", -heading_of(base)).apply(truth[:, 8:11] - base[:3, 3] * (1, 1, 0))
    for before, tick in zip(log.ticks, log.ticks[1:], strict=False):
        if tick.state == "tracking" != before.state:
            script = placed_at(episode, np.array(tick.target_pose_w), OPEN_WIDTH_M)
            since_s = truth[:, 0] - tick.time_s
            scored = (since_s > SCORED_FROM_S) & (since_s < script.duration_s)
            errors.append(np.linalg.norm(tool_w[scored] - script.at(since_s[scored])[0], axis=1))
    return round(100 * float(np.concatenate(errors).mean()), 2)


def three_processes(options, localiser, rate_hz, matching, plays):
    server_port, port, memory_mb = free_port(), free_port(), []
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        chosen = ["--episode", options.episode, "--surface-height", options.surface_height]
        stack.enter_context(running(*UMILEGS, "policy", "replay", options.path, *chosen, "--address", f"127.0.0.1:{server_port}"))
        relay = stack.enter_context(
            Relay("tcp://127.0.0.1:0", f"tcp://127.0.0.1:{server_port}", np.random.default_rng(0), (0.05, 0.15), 0.05)
        )
        robot = stack.enter_context(
            running(
                *UMILEGS, "sim-robot", "--domain", 17, "--localiser", localiser, "--port", port, "--truth", f"{folder}/truth.npy"
            )
        )
        timer = stack.enter_context(running(sys.executable, "-c", BARE_TIMER))
        settings = {"interface": "lo", "domain": 17, "policy": relay.address, "auto": plays, "log": f"{folder}/run.mcap"}
        settings |= {"bridge.rate-hz": rate_hz, "bridge.latency-matching": str(matching).lower(), "localiser.kind": localiser}
        settings |= {"localiser.port": port, "localiser.address": "127.0.0.1", "localiser.peer": "127.0.0.1"}
        with running(*UMILEGS, "run", "--json", *(f"--{name}={value}" for name, value in settings.items())) as run:
            started_s = time.monotonic()
            while run.poll() is None:
                relay.pump(time.monotonic())
                time.sleep(0.002)
                if time.monotonic() - started_s > 10 * (1 + len(memory_mb)):
                    memory_mb.append(int(Path(f"/proc/{run.pid}/statm").read_text().split()[1]) * 4096 >> 20)
            result = json.loads(run.stdout.read())
        if not result["passed"]:
            shutil.copy(f"{folder}/run.mcap", "failed-run.mcap")
        for process in (robot, timer):
            process.terminate()
            process.wait()
        return {
            "localiser": localiser,
            "rate_hz": rate_hz,
            "latency_matching": matching,
            "finished": result["passed"] or result["events"][-5:],
            "seconds": round(result["ticks"] * TICK_S),
            "error_cm": true_error_cm(
                chosen_episode(options.path, options), Path(folder, "run.mcap"), np.load(f"{folder}/truth.npy")
            ),
            "late_ms": result["late_ms"],
            "bare_timer_p999_ms": round(float(timer.stdout.read()), 2),
            "memory_mb": memory_mb[:: 1 + len(memory_mb) // 10],
        }


def offline_cm(options, localiser):
    from umilegs.sim2real.replay import Replay, replay
    from umilegs.wbc.loading import BUNDLED

    episode = chosen_episode(options.path, options).poses_only()
    trials = [replay(Replay(BUNDLED, episode, (0, number), 0.016, localiser)) for number in range(10)]
    return round(100 * float(np.mean([trial.ticks[:, 0].mean() for trial in trials])), 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--endurance", type=int, metavar="PLAYS", help="One long run, instead of the accuracy table.")
    add_episode(parser)
    options = parser.parse_args()
    if options.endurance:
        print(three_processes(options, "iphone", 10, True, options.endurance))
    for localiser in () if options.endurance else ("mocap", "iphone"):
        print({"localiser": localiser, "offline_cm": offline_cm(options, localiser)})
        for rate_hz, matching, plays in ((5, True, 2), (12, True, 2), (12, False, 1)):
            print(three_processes(options, localiser, rate_hz, matching, plays), flush=True)
