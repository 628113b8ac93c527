"""`umilegs run`."""

import argparse
import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from umilegs.cli.options import given_settings
from umilegs.cli.recordings import chosen_episode
from umilegs.cli.signals import EVERY_STOP, caught
from umilegs.configs.layers import overridden, with_file
from umilegs.configs.runtime import LOOPBACK, Calibration, RunSettings
from umilegs.errors import UserError
from umilegs.files import require_free
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.bridge.keys import endpoint, read_keys
from umilegs.sim2real.runtime.logbook import Logbook
from umilegs.sim2real.runtime.loop import Loop, punctual
from umilegs.sim2real.runtime.operator import Operator, keyboard
from umilegs.sim2real.runtime.pilot import SLACK, Pilot, State
from umilegs.sim2real.runtime.rig import Rig, hardware
from umilegs.sim2real.runtime.sources import Playback, Source, require_playable
from umilegs.sim2real.runtime.unattended import Unattended
from umilegs.trajectories.formats.run_log import Header
from umilegs.trajectories.poses import angle_between
from umilegs.trajectories.recording import blaming
from umilegs.wbc.loading import Controller, Stance, named_controller, require_stance

LOGS = Path("logs")
KEYS = """\
Space or L1: STOP    u or R1: stand up    g or L2: go    h or R2: hold    l or A: lie down    t or X: take over    x: quit
Taken over: w/s a/d r/f move, q/e i/k z/c turn, o/p open and close; or the sticks, the arrows, and Y/B"""


def settings_of(options: argparse.Namespace) -> tuple[RunSettings, Calibration]:
    settings = overridden(with_file(RunSettings(), options.config), given_settings(options), "on the command line")
    if options.sim and "setting:interface" in options:
        raise UserError("--sim uses no network. Leave out --sim or --interface.")
    if not (options.sim or settings.interface):
        raise UserError("name the robot's network with --interface, or pass --sim. No default ever reaches a robot.")
    calibration = Calibration()
    if options.sim or settings.interface == LOOPBACK:
        from umilegs.sim2real.simulation.localiser import SIMULATED_CALIBRATION as calibration
    elif options.auto:
        raise UserError("--auto is for simulated robots. A real one needs its operator.")
    if options.lock_step and not (options.sim and options.auto and not options.policy and not options.umi_server):
        raise UserError("--lock-step outruns people and servers. Use it with --sim --auto, and --data or --wiggle.")
    if options.auto and not (options.data or options.policy or options.umi_server or options.wiggle):
        raise UserError("--auto has nothing to play. Pass --data, --policy, --umi-server or --wiggle.")
    return settings, with_file(calibration, options.calibration)


def source_maker(options: argparse.Namespace, settings: RunSettings) -> Callable[[Rig], Source | None]:
    """Bad input is found here, before any device is opened."""
    if options.data:
        episode = chosen_episode(options.data, options)
        with blaming(f"{options.data}: episode {options.episode}"):
            require_playable(episode, settings.safety)
        return lambda _: Playback(episode)
    if options.policy:
        keys = read_keys(options.key, "robot")
        address = endpoint(options.policy, keys is not None)
        return lambda rig: Bridge(address, keys, settings.bridge, rig.camera)
    if options.umi_server:
        from umilegs.sim2real.bridge.umi_client import UmiBridge

        address = endpoint(options.umi_server, may_leave_loopback=True)
        return lambda rig: UmiBridge(address, settings.bridge, rig.camera)
    return lambda _: None


@contextlib.contextmanager
def simulated(options: argparse.Namespace, settings: RunSettings, truth: Calibration, controller: Controller) -> Iterator[Rig]:
    from umilegs.sim2real.simulation.scenery import WristCamera, furnished
    from umilegs.sim2real.simulation.world import World, lying_robot

    files = controller.description.robot
    robot = lying_robot(files, controller.joint_names, truth, options.seed, furnished(files).compile())
    world = World(robot, settings.localiser.kind, truth, not options.lock_step)
    if not settings.camera:
        yield world.rig()
        return
    with contextlib.closing(WristCamera(robot.data, lambda: robot.time_s, truth.camera_latency_ms / 1000)) as wrist:
        world.onlookers.append(wrist.tick)
        yield world.rig(wrist.camera)


@contextlib.contextmanager
def printer() -> Iterator[Callable[[str], None]]:
    """On a thread of its own, since a stalled terminal must not stall the robot."""
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def show() -> None:
        with contextlib.suppress(OSError):
            for line in iter(lines.get, None):
                print(line, flush=True)

    (thread := threading.Thread(target=show, daemon=True)).start()
    try:
        yield lines.put
    finally:
        lines.put(None)
        thread.join(1)


def fly(loop: Loop, plays: int | None) -> dict[str, Any]:
    pilot, errors, tracked = loop.pilot, np.zeros(2), 0
    unattended = Unattended(loop, plays) if plays else None
    with caught(EVERY_STOP) as signals, loop:
        while not (signals or (loop.is_quitting and pilot.state in SLACK)):
            loop.tick()
            if unattended:
                unattended.act()
            if pilot.state is State.TRACKING:
                tool_w, target_w = pilot.tool.latest, pilot.plan.pose_at(pilot.now_s)
                errors += np.linalg.norm(tool_w[:3] - target_w[:3]), angle_between(tool_w[3:], target_w[3:])
                tracked += 1
        if signals and pilot.state is not State.LYING:
            pilot.damp(f"the process got {signals[0]}")
    return {
        "passed": pilot.state is State.LYING and not (unattended and unattended.finished < unattended.plays),
        "state": pilot.state,
        "ticks": loop.late_bins.total(),
        "position_cm": round(100 * float(errors[0]) / tracked, 3) if tracked else None,
        "orientation_deg": round(float(np.degrees(errors[1])) / tracked, 3) if tracked else None,
        "late_ms": {"median": loop.late_ms(0.5), "p999": loop.late_ms(0.999), "max": loop.late_ms(1)},
        "events": list(loop.events),
    }


def run(options: argparse.Namespace) -> dict[str, Any]:
    settings, calibration = settings_of(options)
    controller, make_source = named_controller(options.controller), source_maker(options, settings)
    require_stance(stance := Stance(*options.stance))
    if not options.log:
        LOGS.mkdir(exist_ok=True)
    require_free(log := options.log or LOGS / time.strftime("%Y%m%d-%H%M%S.mcap"))
    with contextlib.ExitStack() as stack:
        opening = (
            simulated(options, settings, calibration, controller) if options.sim else hardware(settings, calibration, controller)
        )
        rig = stack.enter_context(opening)
        if isinstance(source := make_source(rig), Bridge):
            stack.callback(source.close)
        header = Header.of(controller, settings, calibration)
        logbook = stack.enter_context(contextlib.closing(Logbook(log.open("xb"), header, rig.now())))
        say = stack.enter_context(printer())
        operator = Operator() if options.lock_step else Operator(stack.enter_context(keyboard()))
        say(f"Recording to {log}" + ("" if options.auto else f"\n{KEYS}"))
        if not options.sim:
            stack.enter_context(punctual())
        pilot = Pilot(controller, settings, calibration, source, stance, options.wiggle)
        result = fly(Loop(rig, pilot, operator, logbook, say), options.auto)
    if result["position_cm"] is not None:
        print(
            "By its own estimate, the tool was {position_cm:.2f} cm and {orientation_deg:.2f} deg from its targets.".format_map(
                result
            )
        )
    return result | {"log": str(log)} | ({"late_ms": None} if options.sim else {})  # Simulated time is never late
