"""All that the loop reads and drives, and how the real ones are opened."""

import contextlib
import importlib
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from umilegs.configs.robot import ARM, LEGS, TICK_S
from umilegs.configs.runtime import LOOPBACK, SIMULATED_DOMAIN, Calibration, RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.drivers import arx5
from umilegs.sim2real.drivers.arm_link import RemoteArm, simulated_arm_address
from umilegs.sim2real.drivers.camera import Camera, Mode, watching
from umilegs.sim2real.drivers.go2 import Go2
from umilegs.sim2real.localisers.feed import PoseFeed, endpoints
from umilegs.sim2real.runtime import watchdog
from umilegs.sim2real.runtime.preflight import unfolded_leg
from umilegs.sim2real.runtime.proprioception import sound
from umilegs.sim2real.runtime.rehearsal import WHOLE_ROBOT, AbsentLimb, Rehearsal
from umilegs.sim2real.samples import Command, Samples
from umilegs.wbc.loading import Controller

FIRST_WORD_S, FIRST_PICTURE_S = 15.0, 5.0
LOCALISER_MODULES = {"iphone": "iphone", "mocap": "natnet"}


class Limb(Protocol):
    """Neither call may wait."""

    @property
    def problem(self) -> str:
        """Why `read` gives nothing, if the driver knows. It follows "the arm" or "the legs' state"."""

    def read(self) -> Samples: ...

    def write(self, command: Command) -> None: ...


def sleep_until(time_s: float) -> None:
    time.sleep(max(time_s - time.monotonic(), 0))


@dataclass
class Rig:
    legs: Limb
    arm: Limb
    poses: PoseFeed
    camera: Camera | None = None
    now: Callable[[], float] = time.monotonic
    wait_until: Callable[[float], None] = sleep_until
    has_rival: Callable[[], bool] = lambda: False
    beat: Callable[[], bool] = lambda: True
    """Tells the watchdog that the loop lives, and says whether the watchdog does."""
    dismiss_watchdog: Callable[[], object] = lambda: None


def first_samples(rig: Rig) -> tuple[Samples, Samples]:
    deadline_s = rig.now() + FIRST_WORD_S
    while True:
        legs, arm = sound(rig.legs.read()), sound(rig.arm.read())
        if len(legs) and len(arm) and rig.now() - arm["time_s"][-1] < 2 * TICK_S:  # Not just what piled up while it waited
            return legs, arm
        if rig.now() > deadline_s or (len(legs) and rig.arm.problem):
            part, limb = ("the arm", rig.arm) if len(legs) else ("the legs' state", rig.legs)
            raise UserError(f"{part} {limb.problem or 'does not answer. Check the power and the cable'}.")
        rig.wait_until(rig.now() + TICK_S)


def require_pictures(camera: Camera) -> None:
    deadline_s = time.monotonic() + FIRST_PICTURE_S
    while problem := camera.problem(time.monotonic()):
        if time.monotonic() > deadline_s:
            raise UserError(f"the camera {problem}. Check it, or leave out --camera.")
        time.sleep(TICK_S)


def domain_of(settings: RunSettings) -> int:
    return SIMULATED_DOMAIN * (settings.interface == LOOPBACK) if settings.domain is None else settings.domain


def opened_localiser(settings: RunSettings) -> contextlib.AbstractContextManager[PoseFeed]:
    localiser = importlib.import_module(f"umilegs.sim2real.localisers.{LOCALISER_MODULES[settings.localiser.kind]}")
    return localiser.listening(settings.localiser)


def opened_camera(settings: RunSettings, calibration: Calibration) -> contextlib.AbstractContextManager[Camera]:
    return watching(settings.camera, calibration.camera_latency_ms / 1000, mode=Mode.of(settings))


@contextlib.contextmanager
def opened_arm(settings: RunSettings, controller: Controller) -> Iterator[Limb]:
    is_simulated = settings.interface == LOOPBACK
    with socket.socket(socket.AF_UNIX) as claim, contextlib.ExitStack() as stack:
        try:  # Opening the SDK damps the motors, which would drop an arm that another run holds
            claim.bind(f"\0umilegs-arm-claim-{domain_of(settings) if is_simulated else settings.arm}")
        except OSError:
            raise UserError("another program is sending commands to the arm, or listening to it. Stop it first.") from None
        if not is_simulated:
            yield stack.enter_context(arx5.arm_process(settings, controller))
            return
        connection = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        if connection.connect_ex(simulated_arm_address(domain_of(settings))):
            raise UserError(f"no simulated robot is on domain {domain_of(settings)}. Start `umilegs sim-robot` first.")
        yield RemoteArm(connection, time.monotonic)


def require_devices(settings: RunSettings, controller: Controller, rehearsal: Rehearsal) -> None:
    """Their settings alone. Nothing is opened."""
    if settings.interface == LOOPBACK and settings.arm:
        raise UserError("on lo the legs are simulated, and they may not drive a real arm. Leave out --arm.")
    if settings.interface != LOOPBACK and rehearsal.has_arm:
        arx5.require_arm(settings, controller.description)
    if rehearsal == WHOLE_ROBOT:
        endpoints(settings.localiser)


@contextlib.contextmanager
def hardware(
    settings: RunSettings, calibration: Calibration, controller: Controller, rehearsal: Rehearsal = WHOLE_ROBOT
) -> Iterator[Rig]:
    """Every device has answered before sport mode is released, which is the first thing that can move the robot."""
    with contextlib.ExitStack() as stack:
        no_legs, no_arm = (AbsentLimb(joints, controller.lying_pose, time.monotonic) for joints in (LEGS, ARM))
        rig = Rig(no_legs, no_arm, PoseFeed())
        if rehearsal == WHOLE_ROBOT:
            rig.poses = stack.enter_context(opened_localiser(settings))
        if settings.camera:
            rig.camera = stack.enter_context(opened_camera(settings, calibration))
            require_pictures(rig.camera)
        if rehearsal.has_legs:
            rig.legs = go2 = stack.enter_context(Go2(settings.interface, domain_of(settings), controller.joint_names[LEGS]))
            go2.first_samples()
        if rehearsal.has_arm:
            rig.arm = stack.enter_context(opened_arm(settings, controller))
        first_samples(rig)
        if rehearsal.has_legs:
            signal = stack.enter_context(
                watchdog.watched(settings.interface, domain_of(settings), settings.safety.state_timeout_s)
            )
            go2.take_charge(settings.release_sport_mode)
            if not rehearsal.is_hoisted and (problem := unfolded_leg(go2.first_samples(), controller)):
                raise UserError(f"{problem}.")
            rig.has_rival = go2.has_rival
            rig.beat, rig.dismiss_watchdog = lambda: signal(watchdog.BEAT), lambda: signal(watchdog.DISMISSED)
        yield rig
