"""`umilegs run`."""

import argparse
import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from umilegs.cli.options import given_settings
from umilegs.cli.recordings import chosen_episode
from umilegs.cli.signals import EVERY_STOP, caught
from umilegs.cli.terminal import Terminal
from umilegs.configs.layers import overridden, with_file
from umilegs.configs.runtime import LOOPBACK, Calibration, RunSettings
from umilegs.errors import UserError
from umilegs.files import require_free
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.bridge.opening import bridge_maker
from umilegs.sim2real.drivers.camera import Camera
from umilegs.sim2real.runtime.logbook import Logbook
from umilegs.sim2real.runtime.loop import Loop, punctual
from umilegs.sim2real.runtime.operator import Operator, keyboard
from umilegs.sim2real.runtime.pilot import Pilot
from umilegs.sim2real.runtime.preflight import calibration_for, slowed
from umilegs.sim2real.runtime.reach import reach_of
from umilegs.sim2real.runtime.rehearsal import WHOLE_ROBOT, Rehearsal
from umilegs.sim2real.runtime.rig import hardware, require_devices
from umilegs.sim2real.runtime.session import fly
from umilegs.sim2real.runtime.sources import Playback, Source, require_playable, slowed_to
from umilegs.sim2real.runtime.status import status_line
from umilegs.trajectories.formats.run_log import Header
from umilegs.trajectories.recording import blaming
from umilegs.wbc.loading import Controller, Stance, named_controller, require_stance

LOGS = Path("logs")
KEYS = (
    "Space or L1: STOP    u or R1: stand up    g or L2: go    h or R2: hold    l or A: lie down    t or X: take over    x: quit",
    "Taken over: w/s a/d r/f move, q/e i/k z/c turn, o/p open and close; or the sticks, the arrows, and Y/B",
)


def settings_of(options: argparse.Namespace, controller: Controller, rehearsal: Rehearsal) -> tuple[RunSettings, Calibration]:
    settings = overridden(with_file(RunSettings(), options.config), given_settings(options), "on the command line")
    has_source, wiggles = options.data or options.policy or options.umi_server, options.wiggle or rehearsal != WHOLE_ROBOT
    if options.sim and "setting:interface" in options:
        raise UserError("--sim uses no network. Leave out --sim or --interface.")
    if not (options.sim or settings.interface or (options.arm_only and settings.arm)):
        raise UserError("name the robot's network with --interface, or pass --sim. No default ever reaches a robot.")
    simulated = None
    if options.sim or settings.interface == LOOPBACK:
        from umilegs.sim2real.simulation.localiser import SIMULATED_CALIBRATION

        simulated = SIMULATED_CALIBRATION
    elif options.auto:
        raise UserError("--auto is for simulated robots. A real one needs its operator.")
    if options.lock_step and not (options.sim and options.auto and not options.policy and not options.umi_server):
        raise UserError("--lock-step outruns people and servers. Use it with --sim --auto, and --data or --wiggle.")
    if options.auto and not (has_source or wiggles):
        raise UserError("--auto has nothing to play. Pass --data, --policy, --umi-server or --wiggle.")
    if has_source and wiggles:
        raise UserError("the controller needs all of the robot, on the ground. Leave out --legs-only, --arm-only and --hoisted.")
    if not options.sim:
        require_devices(settings, controller, rehearsal)
    calibration = calibration_for(settings, options.calibration, simulated, controller, is_tracking=not wiggles)
    if options.sim:  # Whatever the config names, so that the log is known for a simulated one
        settings = replace(settings, interface="")
    return slowed(settings) if options.slow else settings, calibration


def source_maker(
    options: argparse.Namespace, settings: RunSettings, controller: Controller
) -> Callable[[Camera | None], Source | None]:
    """Bad input is found here, before any device is opened."""
    if options.data:
        episode = chosen_episode(options.data, options)
        with blaming(f"{options.data}: episode {options.episode}"):
            require_playable(
                slowed_to(episode, settings.safety) if options.slow else episode,
                settings.safety,
                reach_of(controller.description),
            )
        return lambda _: Playback(episode, may_slow=options.slow)
    if address := options.policy or options.umi_server:
        return bridge_maker(address, options.key, settings, is_umi=bool(options.umi_server))
    return lambda _: None


def run(options: argparse.Namespace) -> dict[str, Any]:
    controller, rehearsal = (
        named_controller(options.controller),
        Rehearsal(not options.arm_only, not options.legs_only, options.hoisted),
    )
    settings, calibration = settings_of(options, controller, rehearsal)
    make_source = source_maker(options, settings, controller)
    require_stance(stance := Stance(*options.stance))
    pilot = Pilot(controller, settings, calibration, None, stance, options.wiggle, rehearsal)
    if not options.log:
        LOGS.mkdir(exist_ok=True)
    require_free(log := options.log or LOGS / time.strftime("%Y%m%d-%H%M%S.mcap"))
    with contextlib.ExitStack() as stack:
        log_file = stack.enter_context(log.open("xb"))
        stack.callback(lambda: log.stat().st_size or log.unlink())  # If a device refuses, there was no run
        if options.sim:
            from umilegs.sim2real.simulation.world import simulated_rig

            rig = stack.enter_context(
                simulated_rig(settings, calibration, controller, rehearsal, options.seed, not options.lock_step)
            )
        else:
            rig = stack.enter_context(hardware(settings, calibration, controller, rehearsal))
        pilot.source = make_source(rig.camera)
        if isinstance(pilot.source, Bridge):
            stack.callback(pilot.source.close)
        logbook = stack.enter_context(
            contextlib.closing(Logbook(log_file, Header.of(controller, settings, calibration), rig.now()))
        )
        terminal, signals = stack.enter_context(Terminal()), stack.enter_context(caught(EVERY_STOP))
        operator = Operator() if options.lock_step else Operator(stack.enter_context(keyboard()))
        if not options.sim:
            stack.enter_context(punctual())
        with Loop(rig, pilot, operator, logbook, terminal.say) as loop:
            for line in (f"Recording to {log}", *(() if options.auto else KEYS)):
                terminal.say(line)
            terminal.status = lambda: status_line(loop)
            result = fly(loop, options.auto, signals)
        if result.position_cm is not None:
            errors = f"{result.position_cm:.2f} cm and {result.orientation_deg:.2f} deg"
            terminal.say(f"By its own estimate, the tool was {errors} from its targets.")
        if not result.passed:
            terminal.say(f"The run failed: {result.fault}.")
    late_ms = {"median": loop.late_ms(0.5), "p999": loop.late_ms(0.999), "max": loop.late_ms(1)}
    return vars(result) | {"log": str(log), "late_ms": None if options.sim else late_ms}  # Simulated time is never late
