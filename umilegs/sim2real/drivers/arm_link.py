"""The arm is served by another process, since a call into its SDK can hang while holding Python's lock."""

import contextlib
import socket
from collections.abc import Callable

import numpy as np

from umilegs.configs.robot import ARM_JOINTS
from umilegs.sim2real.samples import ARM_SAMPLE, Command, Samples

ARM_COMMAND = np.dtype([*((name, "<f8", ARM_JOINTS) for name in ("targets", "kp", "kd")), ("width_m", "<f8"), ("time_s", "<f8")])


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


class RemoteArm:
    """The runtime's end."""

    def __init__(self, connection: socket.socket, now: Callable[[], float]) -> None:
        self.pipe, self.now, self.problem = Pipe(connection), now, ""

    def read(self) -> Samples:
        return self.pipe.received(ARM_SAMPLE)

    def write(self, command: Command) -> None:
        self.pipe.send(np.array([(command.targets, command.kp, command.kd, command.width_m, self.now())], ARM_COMMAND))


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
        return Command(last["targets"], last["kp"] * (not self._has_lapsed), last["kd"], float(last["width_m"]))
