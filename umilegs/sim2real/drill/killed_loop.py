"""The one fault that needs real processes: `umilegs run` is killed while the robot stands, over DDS."""

import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from umilegs.configs.robot import ARM, LEGS
from umilegs.sim2real.drill.fixed import Outcome
from umilegs.sim2real.drivers.ddsc import find_library
from umilegs.sim2real.runtime.states import State
from umilegs.sim2real.simulation.localiser import MARKERS, SIMULATED_CALIBRATION, SimulatedLocaliser
from umilegs.sim2real.simulation.senders import free_port
from umilegs.sim2real.simulation.served import ServedRobot
from umilegs.sim2real.simulation.world import lying_robot
from umilegs.wbc.loading import Controller

FAULTS = ("loop-killed", "loop-hung")
STARTING_S, DAMPED_WITHIN_S, STANDING_M = 60.0, 0.5, 0.26


def serve_until(served: ServedRobot, is_done: Callable[[], object], seconds: float) -> bool:
    deadline_s = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline_s:
        served.step()
    return bool(is_done())


def drilled(name: str, controller: Controller, seed: int) -> Outcome:
    repeat = f"--only {name} --seed {seed}"
    if not find_library():
        return Outcome(name, State.DAMPED, "not run", "", None, False, ["it needs Cyclone DDS 0.10"], repeat)
    robot = lying_robot(controller.description.robot, controller.joint_names, SIMULATED_CALIBRATION, seed)
    domain = random.randrange(20, 100)
    port = free_port()
    stiffness, problems = robot.model.actuator_gainprm[:, 0], []
    with (
        ServedRobot(robot, SimulatedLocaliser(robot, "mocap", MARKERS), domain, port) as served,
        tempfile.TemporaryDirectory() as folder,
    ):
        arguments = [
            "--interface",
            "lo",
            "--domain",
            domain,
            "--auto",
            "--wiggle",
            "--controller",
            controller.path,
            "--log",
            f"{folder}/run.mcap",
        ]
        arguments += [f"--localiser.{part}" for part in ("kind=mocap", "address=127.0.0.1", "peer=127.0.0.1", f"port={port}")]
        command = [sys.executable, "-m", "umilegs", "run", *map(str, arguments)]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as loop:
            try:
                serve_until(served, lambda: robot.data.qpos[2] > STANDING_M or loop.poll() is not None, STARTING_S)
                problems += ["the robot never stood up"] * bool(robot.data.qpos[2] <= STANDING_M)
                loop.send_signal(signal.SIGSTOP if name == "loop-hung" else signal.SIGKILL)
                fault_s = robot.time_s
                is_damped = serve_until(served, lambda: not stiffness.any(), DAMPED_WITHIN_S)
                after_s = round(robot.time_s - fault_s, 2)
                serve_until(served, lambda: False, 0.5)
            finally:
                loop.kill()
    problems += [
        f"the {part} stayed stiff" for part, own in (("legs", LEGS), ("arm", ARM)) if stiffness[robot.motor_ids[own]].any()
    ]
    problems += ["it was damped too late"] * (not is_damped and not problems)
    state = "stiff" if stiffness.any() else State.DAMPED
    reason = "the watchdog damped the legs, and the arm's process the arm"
    return Outcome(name, State.DAMPED, state, reason, after_s, not problems, problems, repeat)
