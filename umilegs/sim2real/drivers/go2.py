"""The Go2's legs."""

import time
from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from umilegs.errors import UserError
from umilegs.sim2real.drivers import dds, go2_services
from umilegs.sim2real.drivers.go2_messages import GO2_MOTORS, LOW_CMD_TYPE, LOW_STATE_TYPE, low_cmd
from umilegs.sim2real.drivers.go2_states import StateDecoder
from umilegs.sim2real.samples import Command, Samples

COMMAND_TOPIC = "rt/lowcmd"
STATE_TOPIC = "rt/lowstate"
KEPT_STATES = 512  # A second's worth, so that a stalled reader misses no key press or IMU sample

MODE_SERVICE = "motion_switcher"
WHICH_MODE_API = 1001
RELEASE_API = 1003
SPORT_SERVICE = "sport"
LIE_DOWN_API = 1005

FIRST_STATE_S = 4.0
LYING_DOWN_S = 5.0
RELEASING_S = 0.5
RELEASE_ATTEMPTS = 3
LISTENING_S = 0.7  # For another program's commands
POLL_S = 0.02

CALVES = slice(2, None, 3)
FOLDED_CALF_RAD = -2.2  # They are near -1.5 standing, and -2.7 lying
STILL_S = 0.1
STILL_RAD = 0.02  # The most that a joint may turn in that time


class Mode(msgspec.Struct):
    name: str
    """Empty once no built-in controller runs."""


class Go2:
    """Opening it sends no command and calls no service. With `listen_only` it has no writer, so it never can."""

    def __init__(self, interface: str, domain: int, leg_names: Sequence[str], *, listen_only: bool = False) -> None:
        self.motors = [GO2_MOTORS.index(name) for name in leg_names]
        self.problem = ""
        """What was wrong with the states that came last, if anything. It follows "the legs' state"."""
        self._decoder = StateDecoder(self.motors)
        self._network = network = dds.Network(interface, domain)
        self._states = dds.Reader(network, STATE_TOPIC, LOW_STATE_TYPE, KEPT_STATES)
        self._rivals = dds.Reader(network, COMMAND_TOPIC, LOW_CMD_TYPE)
        self._commands = None if listen_only else dds.Writer(network, COMMAND_TOPIC, LOW_CMD_TYPE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._network.close()

    def read(self) -> Samples:
        """Every sound state since the last call. Foot forces are the robot's raw counts."""
        states = self._states.take()
        samples, problem = self._decoder.decode(states, time.monotonic())
        if len(states):
            self.problem = problem
        return samples

    def write(self, command: Command) -> None:
        self._require_writer().write(low_cmd(command, self.motors))

    def has_rival(self) -> bool:
        """Whether another program sent a command since the last call. By traffic, since a silent writer does no harm."""
        return len(self._rivals.take()) > 0

    def first_samples(self) -> Samples:
        """Waits for the robot's next states. It only listens."""
        self.read()  # What has piled up does not show that the robot is still there
        deadline_s = time.monotonic() + FIRST_STATE_S
        while time.monotonic() < deadline_s:
            time.sleep(POLL_S)
            if len(samples := self.read()):
                return samples
        if self.problem:
            raise UserError(f"the legs' state {self.problem}. Restart the robot, and check that it is a Go2.")
        raise UserError("no Go2 answers on that interface and domain. Check the cable, --interface and --domain.")

    def take_charge(self, release_sport_mode: bool) -> None:
        """Makes sure that nothing else drives the motors. To release sport mode, it has the robot lie down.

        Nothing has been sent to the motors if this raises.
        """
        self._require_writer()
        self.first_samples()
        if release_sport_mode:
            self._release_sport_mode()
        self._rivals.take()  # Sport mode's last command is no rival's
        time.sleep(LISTENING_S)
        if self.has_rival():
            raise UserError(f"another program is sending commands on {COMMAND_TOPIC}. Stop it first.")

    def _require_writer(self) -> dds.Writer:
        if self._commands is None:
            raise RuntimeError("this Go2 was opened to listen only")
        return self._commands

    def _release_sport_mode(self) -> None:
        modes = go2_services.Client(self._network, MODE_SERVICE)
        sport = go2_services.Client(self._network, SPORT_SERVICE)
        attempts = 0
        while running_mode(modes):
            if attempts == RELEASE_ATTEMPTS:
                raise UserError(f"the Go2 stays in sport mode. {go2_services.WITHOUT_SERVICES}")
            attempts += 1
            sport.call(LIE_DOWN_API)
            self._wait_until_lying()
            modes.call(RELEASE_API)
            time.sleep(RELEASING_S)

    def _wait_until_lying(self) -> None:
        """Released on the way down, it would drop the rest of the way."""
        deadline_s = time.monotonic() + LYING_DOWN_S
        while time.monotonic() < deadline_s:
            time.sleep(STILL_S)
            if lies_still(self.read()):
                return
        raise UserError("the Go2 did not lie down. Lay it down with its remote, and start again.")


def running_mode(modes: go2_services.Client) -> str:
    reply = modes.call(WHICH_MODE_API)
    try:
        return msgspec.json.decode(reply, type=Mode).name
    except msgspec.DecodeError:
        raise UserError(
            f"the Go2's {MODE_SERVICE} service answered {reply[:60]!r}, which names no mode. {go2_services.WITHOUT_SERVICES}"
        ) from None


def lies_still(samples: Samples) -> bool:
    angles = samples["joint_pos"]
    if len(angles) < 2:
        return False
    return bool(np.ptp(angles, axis=0).max() < STILL_RAD and angles[-1, CALVES].max() < FOLDED_CALF_RAD)
