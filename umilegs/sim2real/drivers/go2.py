"""The Go2's legs."""

import time
from collections.abc import Sequence

import msgspec
import numpy as np

from umilegs.errors import UserError
from umilegs.sim2real.drivers import dds, go2_services
from umilegs.sim2real.drivers.go2_messages import GO2_MOTORS, LOW_CMD_TYPE, LOW_STATE_TYPE, leg_samples, low_cmd
from umilegs.sim2real.localisers.feed import ClockMap
from umilegs.sim2real.samples import Command, Samples

COMMAND_TOPIC, STATE_TOPIC, KEPT_STATES = "rt/lowcmd", "rt/lowstate", 64
WHICH_MODE, RELEASE, LIE_DOWN = ("motion_switcher", 1001), ("motion_switcher", 1003), ("sport", 1005)
ANSWER_S, LYING_DOWN_S, LISTENING_S = 4.0, 2.5, 0.7


class Mode(msgspec.Struct):
    name: str = ""


class Go2:
    def __init__(self, interface: str, domain: int, leg_names: Sequence[str]) -> None:
        self.network = dds.Network(interface, domain)
        self.motors = [GO2_MOTORS.index(name) for name in leg_names]
        self._states = dds.Reader(self.network, STATE_TOPIC, LOW_STATE_TYPE, KEPT_STATES)
        self._rivals = dds.Reader(self.network, COMMAND_TOPIC, LOW_CMD_TYPE)
        self._commands = dds.Writer(self.network, COMMAND_TOPIC, LOW_CMD_TYPE)
        self._clock, self.problem = ClockMap(), ""

    def read(self) -> Samples:
        states = self._states.take()
        samples, stamps_s = leg_samples(states, self.motors), states["tick"] / 1000
        if not len(samples) or (newest_s := self._clock(stamps_s[-1], time.monotonic())) is None:
            return samples[:0]  # A state whose tick stands still is no news
        samples["time_s"] = newest_s + stamps_s - stamps_s[-1]
        return samples

    def write(self, command: Command) -> None:
        self._commands.write(low_cmd(command, self.motors))

    def has_rival(self) -> bool:
        """By traffic, since a silent writer does no harm."""
        return len(self._rivals.take()) > 0

    def _call(self, service: str, api: int) -> str:
        return go2_services.Client(self.network, service).call(api)

    def take_charge(self, release_sport_mode: bool) -> None:
        """Nothing has been sent to the motors if this raises."""
        deadline_s = time.monotonic() + ANSWER_S
        while not len(self.read()):
            if time.monotonic() > deadline_s:
                raise UserError("no Go2 answers on that interface and domain. Check the cable, --interface and --domain.")
            time.sleep(0.02)
        for attempt in range(4 * release_sport_mode):
            if not msgspec.json.decode(self._call(*WHICH_MODE), type=Mode).name:
                break
            if attempt == 3:
                raise UserError("the Go2 stays in sport mode. Switch it off in its app.")
            self._call(*LIE_DOWN)
            self._wait_until_still()
            self._call(*RELEASE)
            time.sleep(0.5)
        self.has_rival()
        time.sleep(LISTENING_S)
        if self.has_rival():
            raise UserError(f"another program is sending commands on {COMMAND_TOPIC}. Stop it first.")

    def _wait_until_still(self) -> None:
        """Released on the way down, it would drop the rest of the way."""
        for _ in range(round(2 * LYING_DOWN_S / 0.1)):
            time.sleep(0.1)
            if len(samples := self.read()) and np.ptp(samples["joint_pos"], axis=0).max() < 0.02 and is_folded(samples):
                return
        raise UserError("the Go2 did not lie down. Lay it down with its remote, and start again.")


def is_folded(samples: Samples) -> bool:
    return bool(samples["joint_pos"][-1, 2::3].max() < -2.2)
