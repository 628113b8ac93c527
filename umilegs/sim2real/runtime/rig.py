"""All that the loop reads and drives, and how the real ones are opened."""

import contextlib
import importlib
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from umilegs.configs.robot import LEGS
from umilegs.configs.runtime import LOOPBACK, SIMULATED_DOMAIN, Calibration, RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.drivers.arm_link import RemoteArm, simulated_arm_address
from umilegs.sim2real.drivers.camera import Camera, watching
from umilegs.sim2real.localisers.feed import PoseFeed, endpoints
from umilegs.sim2real.samples import Command, Samples
from umilegs.wbc.loading import Controller

LOCALISER_MODULES = {"iphone": "iphone", "mocap": "natnet"}


class Limb(Protocol):
    """Neither call may wait."""

    problem: str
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


def simulated_arm(domain: int) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    if connection.connect_ex(simulated_arm_address(domain)):
        connection.close()
        raise UserError(f"no simulated robot is on domain {domain}. Start `umilegs sim-robot` first.")
    return connection


@contextlib.contextmanager
def hardware(settings: RunSettings, calibration: Calibration, controller: Controller) -> Iterator[Rig]:
    """Everything that can be checked without moving the robot is checked first."""
    from umilegs.sim2real.drivers.go2 import Go2
    from umilegs.sim2real.runtime import watchdog

    is_simulated = settings.interface == LOOPBACK
    if not (is_simulated or settings.arm):
        raise UserError("--arm must name the ARX5's interface, such as can0.")
    if is_simulated and settings.arm:
        raise UserError("on lo the legs are simulated, and they may not drive a real arm. Leave out --arm.")
    endpoints(settings.localiser)
    domain = SIMULATED_DOMAIN * is_simulated if settings.domain is None else settings.domain
    localiser = importlib.import_module(f"umilegs.sim2real.localisers.{LOCALISER_MODULES[settings.localiser.kind]}")
    with contextlib.ExitStack() as stack:
        poses = stack.enter_context(localiser.listening(settings.localiser))
        camera = stack.enter_context(watching(settings.camera, calibration.camera_latency_ms / 1000)) if settings.camera else None
        go2 = Go2(settings.interface, domain, controller.joint_names[LEGS])
        signal = stack.enter_context(watchdog.watched(settings.interface, domain, settings.safety.state_timeout_s))
        go2.take_charge(settings.release_sport_mode)
        if is_simulated:
            arm = RemoteArm(stack.enter_context(simulated_arm(domain)), time.monotonic)
        else:
            from umilegs.sim2real.drivers.arx5 import arm_process

            arm = stack.enter_context(arm_process(settings, controller))
        yield Rig(
            go2,
            arm,
            poses,
            camera,
            has_rival=go2.has_rival,
            beat=lambda: signal(watchdog.BEAT),
            dismiss_watchdog=lambda: signal(watchdog.DISMISSED),
        )
