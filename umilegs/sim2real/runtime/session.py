"""A run from its first tick to its last, and what came of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from umilegs.sim2real.runtime.loop import Loop
from umilegs.sim2real.runtime.operator import Press
from umilegs.sim2real.runtime.states import FINISHED, SLACK, State
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.formats.run_log import Event

PAUSE_S, PATIENCE_S = 0.5, 15.0
OPERATORS_STOP = "SIGINT"  # Ctrl-C. Any other signal comes from the system, and is no emergency


class Unattended:
    """An operator for simulated robots: stands it up, plays its source a number of times, and lays it down."""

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
        if pilot.state is State.LYING and not self._has_stood:
            self._has_stood = True
            loop.presses.append(Press.STAND)
        elif pilot.state in (*SLACK, State.HOLDING) or (pilot.state is State.STANDING and pilot.poser.is_over):
            # A phone may take a while to connect, so a refusal to go is not yet the end.
            is_waiting = pilot.state is State.STANDING and pilot.reason == "" and waited_s < PATIENCE_S
            is_over = (pilot.fault and not is_waiting) or self.finished >= self.plays or pilot.state in SLACK
            loop.presses.append(Press.QUIT if is_over else Press.GO)


@dataclass
class RunResult:
    passed: bool
    """It did all that it was asked to, and ended lying down."""
    state: State
    fault: str
    """Why not, if it did not."""
    ticks: int
    position_cm: float | None
    orientation_deg: float | None
    """Means while it followed a recording or a policy."""
    events: list[Event]


def mean_errors(sums: Floats, ticks: int) -> tuple[float | None, float | None]:
    position_cm, orientation_deg = (sums / ticks).round(3).tolist() if ticks else (None, None)
    return position_cm, orientation_deg


def fly(
    loop: Loop, plays: int | None = None, signals: Sequence[str] = (), on_tick: Callable[[], object] = lambda: None
) -> RunResult:
    """Until the operator has quit and the robot is down. With `plays` there is no operator. `signals` may grow meanwhile."""
    pilot, errors, tracked = loop.pilot, np.zeros(2), 0
    unattended = Unattended(loop, plays) if plays else None
    heeded = 0
    while not (loop.is_quitting and pilot.state in SLACK):
        for name in signals[heeded:]:
            heeded, loop.is_quitting = heeded + 1, True
            if name != OPERATORS_STOP:
                pilot.wind_down(f"the process got {name}")
            elif pilot.state is not State.LYING:
                pilot.damp("the operator pressed Ctrl-C")
        loop.tick()
        on_tick()
        if pilot.state is State.TRACKING:
            errors += 100 * pilot.tracker.miss_m, pilot.tracker.miss_deg
            tracked += 1
        if unattended:
            unattended.act()
            if loop.is_quitting and pilot.is_stranded and pilot.poser.is_over:
                break  # Nobody is there to clear the way
    fault = pilot.fault or ("it was stopped before the end" if unattended and unattended.finished < unattended.plays else "")
    means = mean_errors(errors, tracked)
    return RunResult(
        pilot.state is State.LYING and not fault, pilot.state, fault, loop.late_bins.total(), *means, list(loop.events)
    )
