"""`umilegs run`."""

import argparse
import contextlib
from typing import Any

from umilegs.cli.options import given_settings
from umilegs.cli.recordings import chosen_episode
from umilegs.cli.signals import EVERY_STOP, caught
from umilegs.cli.terminal import Terminal
from umilegs.configs.layers import overridden, with_file
from umilegs.configs.runtime import LOOPBACK, RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.bridge.opening import bridge_maker
from umilegs.sim2real.runtime.launch import Simulation, SourceMaker, launched, new_log_path, prepared
from umilegs.sim2real.runtime.loop import Loop, punctual
from umilegs.sim2real.runtime.operator import Operator, keyboard
from umilegs.sim2real.runtime.pilot import Pilot
from umilegs.sim2real.runtime.preflight import slowed
from umilegs.sim2real.runtime.reach import Reach
from umilegs.sim2real.runtime.rehearsal import WHOLE_ROBOT, Rehearsal
from umilegs.sim2real.runtime.session import fly
from umilegs.sim2real.runtime.sources import Playback
from umilegs.sim2real.runtime.status import status_line
from umilegs.trajectories.recording import blaming
from umilegs.wbc.loading import Stance, named_controller, require_stance

KEYS = (
    "Space or L1: STOP    u or R1: stand up    g or L2: go    h or R2: hold    l or A: lie down    t or X: take over    x: quit",
    "Taken over: w/s a/d r/f move, q/e i/k z/c turn, o/p open and close; or the sticks, the arrows, and Y/B",
)


def require_consistent(options: argparse.Namespace, settings: RunSettings, wiggles: bool) -> None:
    has_source = options.data or options.policy or options.umi_server
    if options.sim and "setting:interface" in options:
        raise UserError("--sim uses no network. Leave out --sim or --interface.")
    if not (options.sim or settings.interface or (options.arm_only and settings.arm)):
        raise UserError("name the robot's network with --interface, or pass --sim. No default ever reaches a robot.")
    if options.auto and not (options.sim or settings.interface == LOOPBACK):
        raise UserError("--auto is for simulated robots. A real one needs its operator.")
    if options.lock_step and not (options.sim and options.auto and not options.policy and not options.umi_server):
        raise UserError("--lock-step outruns people and servers. Use it with --sim --auto, and --data or --wiggle.")
    if options.auto and not (has_source or wiggles):
        raise UserError("--auto has nothing to play. Pass --data, --policy, --umi-server or --wiggle.")
    if has_source and wiggles:
        raise UserError("the controller needs all of the robot, on the ground. Leave out --legs-only, --arm-only and --hoisted.")


def source_maker(options: argparse.Namespace, settings: RunSettings, reach: Reach) -> SourceMaker:
    if options.data:
        playback = Playback(chosen_episode(options.data, options), may_slow=options.slow)
        with blaming(f"{options.data}: episode {options.episode}"):
            playback.require_playable(settings.safety, reach)
        return lambda _: playback
    if address := options.policy or options.umi_server:
        return bridge_maker(address, options.key, settings, is_umi=bool(options.umi_server))
    return lambda _: None


def run(options: argparse.Namespace) -> dict[str, Any]:
    controller = named_controller(options.controller)
    rehearsal = Rehearsal(not options.arm_only, not options.legs_only, options.hoisted)
    wiggles = options.wiggle or rehearsal != WHOLE_ROBOT
    simulation = Simulation(options.seed, is_real_time=not options.lock_step) if options.sim else None
    settings = overridden(with_file(RunSettings(), options.config), given_settings(options), "on the command line")
    require_consistent(options, settings, wiggles)
    require_stance(stance := Stance(*options.stance))
    settings = slowed(settings) if options.slow else settings
    settings, calibration = prepared(settings, options.calibration, controller, rehearsal, simulation, is_tracking=not wiggles)
    pilot = Pilot(controller, settings, calibration, None, stance, wiggles, rehearsal)
    make_source = source_maker(options, settings, pilot.reach)
    log = options.log or new_log_path()
    with contextlib.ExitStack() as stack:
        rig, logbook = stack.enter_context(launched(pilot, settings, make_source, log, simulation))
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
