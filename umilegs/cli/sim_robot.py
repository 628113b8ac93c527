"""`umilegs sim-robot`."""

import argparse
import io
import sys
from typing import Any

import numpy as np

from umilegs.cli.signals import EVERY_STOP, caught
from umilegs.configs.layers import with_file
from umilegs.files import require_free, write_atomically
from umilegs.sim2real.localisers.feed import USUAL_PORTS
from umilegs.sim2real.runtime.loop import punctual
from umilegs.sim2real.simulation.localiser import MARKERS, SIMULATED_CALIBRATION, SimulatedLocaliser
from umilegs.sim2real.simulation.robot import STEPS_PER_TICK
from umilegs.sim2real.simulation.served import ServedRobot
from umilegs.sim2real.simulation.world import lying_robot
from umilegs.wbc.loading import named_controller


def run(options: argparse.Namespace) -> dict[str, Any]:
    truth, kind = with_file(SIMULATED_CALIBRATION, options.calibration), options.localiser
    controller = named_controller(options.controller)
    if options.truth:
        require_free(options.truth)
    robot = lying_robot(controller.description.robot, controller.joint_names, truth, options.seed)
    port = options.port or USUAL_PORTS[kind]
    localiser, rows, noted = SimulatedLocaliser(robot, kind, getattr(truth, kind) or MARKERS), [], 0
    with ServedRobot(robot, localiser, options.domain, port) as served, caught(EVERY_STOP) as signals, punctual():
        reach = f"--interface lo --domain {options.domain} --localiser.kind {kind} --localiser.port {port}"
        print(
            f"Ready for: umilegs run {reach} --localiser.address 127.0.0.1 --localiser.peer 127.0.0.1",
            file=sys.stderr,
            flush=True,
        )
        while not signals:
            served.step()
            if options.truth and robot.steps - noted >= STEPS_PER_TICK / 2:
                noted = robot.steps
                rows.append(np.concatenate([[served.epoch_s + robot.time_s], robot.data.qpos[:7], *robot.tool_pose_w()]))
    if options.truth:
        np.save(content := io.BytesIO(), rows)
        write_atomically(options.truth, content.getvalue())
    return {"seconds": robot.time_s, "commands": served.commands, "bad_crcs": served.bad_crcs}
