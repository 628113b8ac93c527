"""A process that stays silent while the loop beats, and damps the legs if it dies or hangs."""

import contextlib
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from umilegs.configs.robot import LEG_JOINTS, TICK_S
from umilegs.errors import UserError
from umilegs.sim2real.drivers import dds
from umilegs.sim2real.drivers.go2 import COMMAND_TOPIC
from umilegs.sim2real.drivers.go2_messages import LOW_CMD_TYPE, low_cmd
from umilegs.sim2real.samples import DAMPING_KD, Command

READY, BEAT, DISMISSED = b"r", b".", b"q"
DAMPING_S = 4.0


def watch(interface: str, domain: int, timeout_s: float) -> None:
    commands = dds.Writer(dds.Network(interface, domain), COMMAND_TOPIC, LOW_CMD_TYPE)
    slack = Command(np.zeros(LEG_JOINTS), np.zeros(LEG_JOINTS), np.full(LEG_JOINTS, DAMPING_KD), 0)
    damping = low_cmd(slack, list(range(LEG_JOINTS)))
    os.write(1, READY)
    if not (heard := os.read(0, 4096)):
        return  # The loop never began, so the motors may be another program's
    while heard and DISMISSED not in heard:
        heard = os.read(0, 4096) if select.select([0], [], [], timeout_s)[0] else b""
    if heard:
        return
    until_s = np.inf
    while time.monotonic() < until_s:  # For as long as a hung loop lives, and a while after
        commands.write(damping)
        time.sleep(TICK_S / 2)
        if until_s == np.inf and select.select([0], [], [], 0)[0] and not os.read(0, 4096):
            until_s = time.monotonic() + DAMPING_S


@contextlib.contextmanager
def watched(interface: str, domain: int, timeout_s: float) -> Iterator[Callable[[bytes], bool]]:
    """Yields how to send BEAT or DISMISSED, which says whether the watchdog lives."""
    command = [sys.executable, "-m", __name__, interface, str(domain), str(timeout_s)]
    process = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    assert process.stdin and process.stdout
    with process.stdin as pipe, process.stdout:
        if process.stdout.read(1) != READY:
            raise UserError("the watchdog did not start. Run `umilegs doctor`.")
        os.set_blocking(pipe.fileno(), False)

        def signal(word: bytes) -> bool:
            with contextlib.suppress(BrokenPipeError):
                return bool(pipe.write(word))
            return False

        yield signal
    process.wait()


if __name__ == "__main__":
    watch(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
