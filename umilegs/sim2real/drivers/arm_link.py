"""The arm is served by another process, since a call into its SDK can hang while holding Python's lock."""

import contextlib
import socket
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from umilegs.configs.robot import ARM_JOINTS
from umilegs.sim2real.drivers.arm_liveness import Liveness
from umilegs.sim2real.samples import ARM_SAMPLE, Command, Samples

ARM_COMMAND = np.dtype([*((name, "<f8", ARM_JOINTS) for name in ("targets", "kp", "kd")), ("width_m", "<f8"), ("time_s", "<f8")])
GUARD_REPORT = np.dtype([("problem", "<U500")])


def simulated_arm_address(domain: int) -> str:
    return f"\0umilegs-simulated-arm-{domain}"


class Pipe:
    """Whole records each way, without ever waiting."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection, self.is_open = connection, True

    def send(self, records: Samples) -> None:
        with contextlib.suppress(OSError):  # Full or closed: the other side's silence says so
            self.connection.send(records.tobytes())

    def received(self, dtype: np.dtype[np.void]) -> Samples:
        parts = []
        with contextlib.suppress(BlockingIOError):
            try:
                while part := self.connection.recv(2**16):
                    parts.append(part)
            except ConnectionError:
                pass
            self.is_open = False
        return np.frombuffer(b"".join(parts), dtype)


def as_record(command: Command, time_s: float) -> Samples:
    return np.array([(command.targets, command.kp, command.kd, command.width_m, time_s)], ARM_COMMAND)


def as_command(record: np.void) -> Command:
    return Command(record["targets"], record["kp"], record["kd"], float(record["width_m"]))


class RemoteArm:
    """The runtime's end. A real arm also has a guard, which hears every command, and says what became of the SDK."""

    def __init__(self, connection: socket.socket, now: Callable[[], float], guard: socket.socket | None = None) -> None:
        self.pipe, self.now = Pipe(connection), now
        self.problem = ""
        """Why `read` gives nothing, if that is known. It follows "the arm"."""
        self._guard = Pipe(guard) if guard else None
        self._liveness = Liveness()
        self._reported = ""

    def read(self) -> Samples:
        samples = self._liveness.fresh(self.pipe.received(ARM_SAMPLE))
        if self._guard:
            for report in self._guard.received(GUARD_REPORT):
                self._reported = str(report["problem"])
            if not (self._reported or self._guard.is_open or self.pipe.is_open):
                self._reported = "has lost both of its processes"
        self.problem = self._reported or self._liveness.problem
        return samples

    def write(self, command: Command) -> None:
        record = as_record(command, self.now())
        self._liveness.commanded(as_command(record[0]))
        self.pipe.send(record)
        if self._guard:
            self._guard.send(record)


class ArmServer:
    """The arm's end. Its SDK would hold the last command for ever, so silence makes it slack."""

    def __init__(self, connection: socket.socket, timeout_s: float) -> None:
        self.pipe, self.timeout_s = Pipe(connection), timeout_s
        self._last: np.void | None = None
        self._has_lapsed = False

    def exchange(self, now_s: float, samples: Samples) -> Command | None:
        """What the arm is to do from now on, if that has changed."""
        if len(samples):
            self.pipe.send(samples)
        news = self.pipe.received(ARM_COMMAND)
        last = self._last = news[-1] if len(news) else self._last
        if last is None or self._has_lapsed:
            return None
        self._has_lapsed = not self.pipe.is_open or now_s - last["time_s"] > self.timeout_s
        if not (len(news) or self._has_lapsed):
            return None
        command = as_command(last)
        return replace(command, kp=np.zeros(ARM_JOINTS)) if self._has_lapsed else command
