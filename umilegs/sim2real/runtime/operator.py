"""The Go2's remote and the keyboard."""

import contextlib
import os
import select
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from umilegs.configs.robot import TICK_S
from umilegs.sim2real.samples import Samples
from umilegs.trajectories.episode import Floats


class Press(StrEnum):
    STOP = "stop"
    STAND = "stand up"
    GO = "go"
    HOLD = "hold"
    LIE = "lie down"
    TAKE_OVER = "take over"
    QUIT = "lie down and quit"


REMOTE_KEYS = ("R1", "L1", "Start", "Select", "R2", "L2", "F1", "F2", "A", "B", "X", "Y", "Up", "Right", "Down", "Left")
BIT = {name: 1 << number for number, name in enumerate(REMOTE_KEYS)}
# The first four are UMI on Legs', so that habits carry over.
ON_REMOTE = {"L1": Press.STOP, "R1": Press.STAND, "L2": Press.GO, "R2": Press.HOLD, "A": Press.LIE, "X": Press.TAKE_OVER}
ON_KEYBOARD = dict(zip(" ughltx", Press, strict=True))
REPEAT_DELAY_S, REPEAT_PERIOD_S = 1.0, 0.2  # The longest that a held key waits before its first repeat, and between later ones

# Forward, left, up, roll, pitch up, yaw left, and opening.
NUDGE_KEYS = list(zip("warciqo", "sdfzkep", strict=True))
NUDGE_PER_KEY = np.array([0.01] * 3 + [0.04] * 3 + [0.01])
NUDGE_PER_S, DEAD_ZONE = np.array([0.25] * 3 + [0.8] * 3 + [0.1]), 0.15


@dataclass
class Wishes:
    presses: list[Press] = field(default_factory=list)
    nudge: Floats = field(default_factory=lambda: np.zeros(7))


class Operator:
    def __init__(self, typed: Callable[[], str] = str) -> None:
        self.typed = typed
        self._held = 0xFFFF  # A key that is down at the start is no press
        self._go_s, self._is_go_pending = -np.inf, False

    def _typed_go(self, now_s: float, count: int) -> bool:
        """A terminal reports no release, only repeats. So a go soon after another counts once no repeat has followed it."""
        quiet_s = now_s - self._go_s
        if count:
            self._go_s, self._is_go_pending = now_s, count == 1 and REPEAT_PERIOD_S < quiet_s <= REPEAT_DELAY_S
            return quiet_s > REPEAT_DELAY_S
        is_due = self._is_go_pending and quiet_s > REPEAT_PERIOD_S
        self._is_go_pending &= not is_due
        return is_due

    def wishes(self, now_s: float, legs: Samples) -> Wishes:
        text, wishes = self.typed(), Wishes()
        for keys in legs["keys"].tolist():
            pressed, self._held = keys & ~self._held | keys & BIT["L1"], keys  # Stop counts whenever it is down
            wishes.presses += [press for name, press in ON_REMOTE.items() if pressed & BIT[name]]
        wishes.presses += [ON_KEYBOARD[key] for key in text if ON_KEYBOARD.get(key, Press.GO) is not Press.GO]
        wishes.presses += [Press.GO] * self._typed_go(now_s, text.count("g"))
        if text:
            wishes.nudge += NUDGE_PER_KEY * [text.count(more) - text.count(less) for more, less in NUDGE_KEYS]
        if len(legs) and (self._held or legs["sticks"][-1].any()):
            sticks = np.nan_to_num(legs["sticks"][-1]).clip(-1, 1)
            left_x, left_y, right_x, right_y = sticks * (abs(sticks) > DEAD_ZONE)
            roll, pitch, opening = (
                bool(self._held & BIT[more]) - bool(self._held & BIT[less])
                for more, less in (("Right", "Left"), ("Up", "Down"), ("Y", "B"))
            )
            wishes.nudge += TICK_S * NUDGE_PER_S * (left_y, -left_x, right_y, roll, pitch, -right_x, opening)
        return wishes


@contextlib.contextmanager
def keyboard() -> Iterator[Callable[[], str]]:
    """What has been typed or piped since the last call. It never waits."""
    number = sys.stdin.fileno()

    def typed() -> str:
        with contextlib.suppress(OSError):  # The terminal has hung up
            return os.read(number, 4096).decode("latin1") if select.select([number], [], [], 0)[0] else ""
        return ""

    with contextlib.ExitStack() as stack:
        if sys.stdin.isatty():
            stack.enter_context(contextlib.suppress(termios.error))
            stack.callback(termios.tcsetattr, number, termios.TCSAFLUSH, termios.tcgetattr(number))
            tty.setcbreak(number)
        yield typed
