"""An operator for simulated robots: stands it up, plays its source a number of times, and lays it down."""

from umilegs.sim2real.runtime.loop import Loop
from umilegs.sim2real.runtime.operator import Press
from umilegs.sim2real.runtime.pilot import STARTED, State
from umilegs.sim2real.runtime.sources import FINISHED

PAUSE_S, PATIENCE_S = 0.5, 15.0


class Unattended:
    def __init__(self, loop: Loop, plays: int) -> None:
        self.loop, self.plays, self.finished = loop, plays, 0
        self._pressed_s, self._counted_s, self._has_stood = 0.0, 0.0, False

    def act(self) -> None:
        loop, pilot = self.loop, self.loop.pilot
        waited_s = pilot.now_s - pilot.since_s
        if pilot.reason == FINISHED and pilot.since_s > self._counted_s:
            self.finished, self._counted_s = self.finished + 1, pilot.since_s
        if loop.is_quitting or min(waited_s, pilot.now_s - self._pressed_s) < PAUSE_S:
            return
        self._pressed_s = pilot.now_s
        has_trouble = pilot.reason not in ("", FINISHED, STARTED)
        if pilot.state is State.LYING and not self._has_stood:
            self._has_stood = True
            loop.presses.append(Press.STAND)
        elif pilot.state in (State.LYING, State.DAMPED, State.STANDING, State.HOLDING):
            is_over = has_trouble or self.finished >= self.plays or waited_s > PATIENCE_S or pilot.state is State.LYING
            loop.presses.append(Press.QUIT if is_over else Press.GO)
