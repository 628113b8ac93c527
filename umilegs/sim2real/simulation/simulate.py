"""A recording played under the real runtime, in a world of the user's own making."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal

import mujoco
import numpy as np

from umilegs.configs.layers import overridden
from umilegs.configs.runtime import RunSettings
from umilegs.sim2real.runtime.session import RunResult, fly, mean_errors
from umilegs.sim2real.runtime.sources import Playback
from umilegs.sim2real.runtime.states import STARTED, State
from umilegs.sim2real.simulation.scenery import edited_model
from umilegs.sim2real.simulation.world import lock_step_loop, runtime_to_world
from umilegs.trajectories.episode import Episode, Floats
from umilegs.trajectories.poses import angle_between, as_row, from_row
from umilegs.trajectories.readers import read_episode
from umilegs.wbc.loading import Controller, load_controller


@dataclass
class SimulatedRun(RunResult):
    """Its errors are of MuJoCo's own tool, not of the robot's estimate."""

    errors: Floats
    """A row for each tick of tracking: the time in seconds, the error in centimetres, and that in degrees."""


def simulate(
    recording: str | PathLike[str] | Episode,
    localiser: Literal["iphone", "mocap"] = "iphone",
    seed: int = 0,
    edit: Callable[[mujoco.MjSpec], object] | None = None,
    on_tick: Callable[[mujoco.MjModel, mujoco.MjData], object] | None = None,
    *,
    controller: Controller | None = None,
    settings: RunSettings | None = None,
) -> SimulatedRun:
    """Stands the robot up at the origin, facing x, plays the recording's first episode from where the tool is, and lies down.

    It runs in lock-step, and the same seed gives the same run. What `run` would refuse beforehand is played as far as the
    limits allow. `edit` may change the world before it is compiled, and `on_tick` is called every 20 ms of simulated time.
    """
    episode = recording if isinstance(recording, Episode) else read_episode(Path(recording))[0]
    settings = overridden(settings or RunSettings(), {"localiser": {"kind": localiser}}, "simulate")
    controller = controller or load_controller()
    model = edited_model(controller.description.robot, edit)
    world, loop = lock_step_loop(controller, settings, seed, model)
    robot, pilot = world.robot, loop.pilot
    pilot.source = Playback(episode)
    errors: list[tuple[float, float, float]] = []
    to_world = np.eye(4)

    def watch() -> None:
        if pilot.reason == STARTED and pilot.since_s == pilot.now_s:
            to_world[:] = runtime_to_world(robot, pilot)
        if pilot.state is State.TRACKING:
            target_w, (pos_w, quat_w) = as_row(to_world @ from_row(pilot.plan.pose_at(pilot.now_s))), robot.tool_pose_w()
            miss_m, miss_rad = np.linalg.norm(pos_w - target_w[:3]), angle_between(quat_w, target_w[3:])
            errors.append((robot.time_s, 100 * float(miss_m), float(np.degrees(miss_rad))))
        if on_tick:
            on_tick(model, robot.data)

    result = fly(loop, plays=1, on_tick=watch)
    rows = np.reshape(errors, (-1, 3))
    result.position_cm, result.orientation_deg = mean_errors(rows[:, 1:].sum(0), len(rows))
    return SimulatedRun(**vars(result), errors=rows)
