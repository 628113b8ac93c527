"""Reads every device and commands none, to show that each is wired and set up right."""

import contextlib
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from umilegs.configs.robot import LEGS
from umilegs.configs.runtime import LOOPBACK, Calibration, RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.drivers.camera import Camera
from umilegs.sim2real.drivers.go2 import Go2
from umilegs.sim2real.localisers.feed import PoseFeed
from umilegs.sim2real.runtime.operator import BIT
from umilegs.sim2real.runtime.preflight import unfolded_leg
from umilegs.sim2real.runtime.proprioception import sound
from umilegs.sim2real.runtime.rig import Limb, domain_of, opened_arm, opened_camera, opened_localiser
from umilegs.sim2real.runtime.safety import hot_or_flat
from umilegs.sim2real.samples import Samples
from umilegs.trajectories.episode import Floats
from umilegs.wbc.loading import Controller

POLL_S = 0.02
REPORT_S = 0.5
WINDOW_S = 1.0
MIN_LIMB_HZ = 100
MIN_POSE_HZ = 20
GRAVITY_M_S2 = (9.0, 10.6)


@dataclass
class DeviceCheck:
    check: str
    reading: str
    problem: str = ""


def listed(values: Floats, digits: int = 2) -> str:
    return " ".join(f"{value:.{digits}f}" for value in values)


class Recent:
    """The last second of a limb's samples."""

    def __init__(self, limb: Limb) -> None:
        self.limb, self.samples = limb, limb.read()[:0]

    def poll(self) -> None:
        samples = np.concatenate([self.samples, sound(self.limb.read())])
        self.samples = samples[samples["time_s"] > time.monotonic() - WINDOW_S]

    def rate(self, check: str) -> DeviceCheck:
        rate_hz = len(self.samples) / WINDOW_S
        problem = self.limb.problem or ("is too slow" if rate_hz else "does not answer. Check the power and the cable")
        return DeviceCheck(check, f"{rate_hz:.0f} Hz", problem if rate_hz < MIN_LIMB_HZ else "")


def leg_checks(legs: Samples, settings: RunSettings, controller: Controller) -> list[DeviceCheck]:
    last = legs[-1]
    gravity = np.linalg.norm(legs["accel"].mean(0))
    keys = " ".join(name for name, bit in BIT.items() if last["keys"] & bit) or "no key"
    lacks_remote = settings.safety.needs_remote and not legs["has_remote"].any()
    charge = f"{last['battery_percent']:.0f}%, hottest motor {last['temperature_c'].max():.0f} C"
    is_gravity = GRAVITY_M_S2[0] < gravity < GRAVITY_M_S2[1]
    return [
        DeviceCheck("The legs' zeros", f"{listed(last['joint_pos'])} rad", unfolded_leg(legs, controller) or ""),
        DeviceCheck("Battery and heat", charge, hot_or_flat(last, controller.joint_names, settings.safety) or ""),
        DeviceCheck(
            "The IMU", f"{gravity:.1f} m/s2, wxyz {listed(last['imu_quat'])}", "" if is_gravity else "does not feel gravity"
        ),
        DeviceCheck("The feet", f"{listed(legs['foot_force'].mean(0), 0)} counts"),
        DeviceCheck("The remote", f"{keys}, sticks {listed(last['sticks'], 1)}", "is off or out of range" * bool(lacks_remote)),
    ]


class Listener(contextlib.ExitStack):
    def __init__(self, settings: RunSettings, controller: Controller) -> None:
        """A device that cannot be opened is one more finding, so that the others are still tried."""
        super().__init__()
        self.settings, self.controller, self.unopened = settings, controller, list[DeviceCheck]()
        names = controller.joint_names[LEGS]
        legs = self._open("The legs", lambda: Go2(settings.interface, domain_of(settings), names, listen_only=True))
        arm = (
            self._open("The arm", lambda: opened_arm(settings, controller))
            if settings.arm or settings.interface == LOOPBACK
            else None
        )
        self.limbs = {name: Recent(limb) for name, limb in (("The legs", legs), ("The arm", arm)) if limb}
        self.poses: PoseFeed | None = self._open("The localiser", lambda: opened_localiser(settings))
        self.camera: Camera | None = (
            self._open("The camera", lambda: opened_camera(settings, Calibration())) if settings.camera else None
        )
        self._fixes: deque[tuple[float, Floats]] = deque(maxlen=1000)

    def _open[Device](self, check: str, opening: Callable[[], contextlib.AbstractContextManager[Device]]) -> Device | None:
        try:
            return self.enter_context(opening())
        except UserError as problem:
            self.unopened.append(DeviceCheck(check, "", str(problem)))
            return None

    def poll(self) -> None:
        for recent in self.limbs.values():
            recent.poll()
        self._fixes.extend((fix.time_s, fix.pose) for fix in (self.poses.take() if self.poses else ()))

    def checks(self) -> list[DeviceCheck]:
        checks, now_s = [], time.monotonic()
        for name, recent in self.limbs.items():
            checks.append(recent.rate(name))
            if len(recent.samples) and name == "The legs":
                checks += leg_checks(recent.samples, self.settings, self.controller)
            elif len(recent.samples):
                last = recent.samples[-1]
                checks.append(
                    DeviceCheck("The arm's joints", f"{listed(last['joint_pos'])} rad, open {1000 * last['width_m']:.0f} mm")
                )
        if self.poses:
            poses = [pose for time_s, pose in self._fixes if time_s > now_s - WINDOW_S]
            reading = f"{len(poses) / WINDOW_S:.0f} Hz" + (f", at {listed(poses[-1][:3])} m" if poses else "")
            problem = self.poses.problem or "is silent or not tracking"
            checks.append(DeviceCheck("The localiser", reading, problem * (len(poses) < MIN_POSE_HZ * WINDOW_S)))
        if self.camera:
            checks.append(DeviceCheck("The camera", f"{len(self.camera.recent)} pictures kept", self.camera.problem(now_s) or ""))
        return checks + self.unopened


def listen(
    settings: RunSettings,
    controller: Controller,
    seconds: float,
    progress: Callable[[list[DeviceCheck]], object] = lambda _: None,
) -> list[DeviceCheck]:
    """The readings at the end. The arm's SDK puts its motors in damping, as they are at rest; nothing else is sent."""
    if not (settings.interface or settings.arm):
        raise UserError("name the robot's network with --interface, or pass its --config. No default ever reaches a robot.")
    with Listener(settings, controller) as listener:
        end_s, report_s = time.monotonic() + seconds, 0.0
        while (now_s := time.monotonic()) < end_s:
            time.sleep(POLL_S)
            listener.poll()
            if now_s > report_s:
                report_s = now_s + REPORT_S
                progress(listener.checks())
        return listener.checks()
