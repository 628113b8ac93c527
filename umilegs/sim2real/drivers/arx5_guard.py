"""A process that starts the SDK's, and drives the motors itself once that has hung or died.

It holds the arm where it was, until the runtime commands slack, goes silent or exits. Then it damps it.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from typing import Any

import msgspec
import numpy as np

from umilegs.configs.robot import ARM_JOINTS
from umilegs.errors import printable
from umilegs.sim2real.drivers import arx5_sdk
from umilegs.sim2real.drivers.arm_link import ARM_COMMAND, GUARD_REPORT, ArmServer, Pipe, as_command
from umilegs.sim2real.drivers.arx5_can import Bus, Order
from umilegs.sim2real.drivers.arx5_sdk import GRIPPER_KD, GRIPPER_KP, ArmSetup
from umilegs.sim2real.samples import ARM_SAMPLE, Command

PERIOD_S = 0.01
LAST_DAMPING_S = 2.0  # After the runtime has gone. The SDK's own shutdown takes as long
# An error in the SDK's log, the end of a traceback, or an uncaught C++ exception. One cycle of over-current is no fault.
COMPLAINT = re.compile(r"(?: error\]|^\w*Error:|what\(\):) +(?!Over current detected once| )(.+)", re.MULTILINE)


class SdkProcess:
    def __init__(self, runtime_descriptor: int, setup: ArmSetup) -> None:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._output, its_output = os.pipe()
        descriptors = [runtime_descriptor, theirs.detach()]
        command = [sys.executable, "-m", arx5_sdk.__name__, *map(str, descriptors), msgspec.json.encode(setup).decode()]
        self._process = subprocess.Popen(command, stdout=its_output, stderr=its_output, pass_fds=descriptors)
        for descriptor in (*descriptors, its_output):
            os.close(descriptor)
        os.set_blocking(self._output, False)
        self._beats, self._timeout_s, self._silent_s = Pipe(ours), setup.timeout_s, 0.0
        self.sent: Command | None = None
        """What it last told the motors, once it has started."""

    def problem(self) -> str:
        """Call it every period. It follows "the arm"."""
        has_ended = self._process.poll() is not None
        if len(beats := self._beats.received(ARM_COMMAND)):
            self.sent, self._silent_s = as_command(beats[-1]), 0.0
        elif self.sent:
            self._silent_s += PERIOD_S  # Not by the clock, since a stall of the whole computer is no hang
        if complaint := COMPLAINT.search(self._new_output()):
            words = complaint[1].replace("robot_config.gripper_open_readout", "--gripper-open-readout")
            return f"was stopped by its SDK: {printable(words).rstrip('.')}"
        if has_ended:
            return f"has lost its SDK, which ended with status {self._process.returncode}"
        return "has lost its SDK, which hung" if self._silent_s > self._timeout_s else ""

    def end(self) -> None:
        self._process.kill()
        self._process.wait()

    def _new_output(self) -> str:
        try:
            return os.read(self._output, 2**16).decode(errors="replace")
        except BlockingIOError:
            return ""


def orders_of(robot: Any, command: Command) -> list[Order]:
    """For the six joints and the gripper, as the SDK's `robot` config lays them out."""
    joints = zip(robot.motor_id, (kind.name for kind in robot.motor_type), command.targets, command.kp, command.kd, strict=True)
    gripper_rad = command.width_m / robot.gripper_width * robot.gripper_open_readout
    gripper_gains = (GRIPPER_KP, GRIPPER_KD) if command.kp.any() else (0.0, 0.0)
    return [*map(Order._make, joints), Order(robot.gripper_motor_id, robot.gripper_motor_type.name, gripper_rad, *gripper_gains)]


class Guard:
    def __init__(self, connection: socket.socket, setup: ArmSetup) -> None:
        self.runtime, self.setup = ArmServer(connection, setup.timeout_s), setup
        self._wants_slack = True

    def report(self, problem: str) -> None:
        self.runtime.pipe.send(np.array([(problem,)], GUARD_REPORT))

    def watch(self, sdk: SdkProcess) -> None:
        """Until the SDK fails or the runtime goes. The SDK is then ended, as it would take our frames for the motors'."""
        while self._runtime_lives():
            if problem := sdk.problem():
                self.report(problem)
                break
        sdk.end()

    def take_over(self, bus: Bus, robot: Any, held: Command) -> None:
        """Holding takes frames too: the SDK's notes say that an X5 does not stay up without them."""
        damping = Command(held.targets, np.zeros(ARM_JOINTS), np.array(self.setup.kd), held.width_m)
        while held.kp.any() and not self._wants_slack:
            bus.send(orders_of(robot, held))
            self._runtime_lives()
        while self._runtime_lives():
            bus.send(orders_of(robot, damping))
        for _ in range(round(LAST_DAMPING_S / PERIOD_S)):
            bus.send(orders_of(robot, damping))
            time.sleep(PERIOD_S)

    def _runtime_lives(self) -> bool:
        """After waiting a period for its commands."""
        time.sleep(PERIOD_S)
        if command := self.runtime.exchange(time.monotonic(), np.zeros(0, ARM_SAMPLE)):
            self._wants_slack = not command.kp.any()
        return self.runtime.pipe.is_open


def main(guard_descriptor: str, sdk_descriptor: str, setup_json: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The SDK's process inherits this. Both must outlast a runtime that lies down
    setup = msgspec.json.decode(setup_json, type=ArmSetup)
    guard = Guard(socket.socket(fileno=int(guard_descriptor)), setup)
    try:
        import arx5_interface

        robot = arx5_sdk.robot_config(arx5_interface, setup)  # Plain data. No controller is built here, so nothing can lock
        bus = Bus(setup.interface)
    except (ImportError, RuntimeError) as problem:
        return guard.report(f"needs an arx5-interface that works: {problem}")
    except OSError as problem:
        return guard.report(f"cannot be reached on {setup.interface} ({problem.strerror}). Plug in its adapter, and bring it up")
    guard.watch(sdk := SdkProcess(int(sdk_descriptor), setup))
    if sdk.sent:  # Otherwise nothing has made the arm stiff
        guard.take_over(bus, robot, sdk.sent)


if __name__ == "__main__":
    main(*sys.argv[1:])
