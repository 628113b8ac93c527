"""The 50 Hz loop."""

import contextlib
import gc
import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from umilegs.configs.robot import ARM, LEGS, TICK_S
from umilegs.errors import UserError
from umilegs.sim2real.runtime.logbook import Logbook
from umilegs.sim2real.runtime.operator import Operator, Press
from umilegs.sim2real.runtime.pilot import CONTROLLED, SLACK, Pilot, State
from umilegs.sim2real.runtime.rig import Rig
from umilegs.sim2real.samples import Samples
from umilegs.trajectories.formats.run_log import Burst, Event, RawPose, Tick
from umilegs.trajectories.poses import as_row

FIRST_WORD_S, DAMPING_S = 15.0, 2.0
LATE_BIN_MS, LOOP_PRIORITY = 0.05, 10


class Loop:
    """Leaving it as a context, in any way, damps a robot that is not lying down."""

    def __init__(self, rig: Rig, pilot: Pilot, operator: Operator, logbook: Logbook | None, say: Callable[[str], object]) -> None:
        self.rig, self.pilot, self.operator, self.logbook, self.say = rig, pilot, operator, logbook, say
        self.presses: deque[Press] = deque()
        """Made by a program, for the next tick."""
        self.events: deque[Event] = deque(maxlen=1000)
        self.late_bins: Counter[int] = Counter()
        self.is_quitting, self._log_has_failed, self._picture_s = False, False, -np.inf
        pilot.tell = self._tell

    def _tell(self, text: str) -> None:
        self.events.append(Event(self.pilot.now_s, str(text)))
        if self.logbook:
            self.logbook.add(self.events[-1])
        self.say(str(text))

    def __enter__(self) -> Loop:
        rig, deadline_s = self.rig, self.rig.now() + FIRST_WORD_S
        while not all(map(len, samples := (rig.legs.read(), rig.arm.read()))):
            if rig.now() > deadline_s:
                raise UserError(f"the {'arm does' if len(samples[0]) else 'legs do'} not answer. Check the power and the cable.")
            rig.wait_until(rig.now() + TICK_S)
        self.pilot.start(*samples)
        self.due_s = rig.now()
        return self

    def __exit__(self, kind: object, problem: BaseException | None, trace: object) -> None:
        rig, pilot = self.rig, self.pilot
        if pilot.state is not State.LYING:
            pilot.damp(f"the loop failed with {problem!r}" if problem else "the run ended")
            while True:
                self._send()
                if rig.now() > pilot.since_s + DAMPING_S:
                    break
                rig.wait_until(rig.now() + TICK_S)
        rig.dismiss_watchdog()

    def _send(self) -> bool:
        self.rig.legs.write(self.pilot.command.of(LEGS))
        self.rig.arm.write(self.pilot.command.of(ARM))
        return self.rig.beat()

    def tick(self) -> None:
        rig, pilot = self.rig, self.pilot
        rig.wait_until(self.due_s)
        now_s, legs, arm, fixes = rig.now(), rig.legs.read(), rig.arm.read(), rig.poses.take()
        late_s = max(now_s - self.due_s, 0)
        self.due_s += TICK_S * (1 + round(late_s / TICK_S))  # Missed ticks are skipped, not made up
        wishes = self.operator.wishes(legs)
        wishes.presses += [self.presses.popleft() for _ in range(len(self.presses))]
        self.is_quitting |= Press.QUIT in wishes.presses
        pilot.now_s = now_s
        if rig.has_rival():
            pilot.damp("another program, or the watchdog, is commanding the legs")
        pilot.step(now_s, legs, arm, fixes[-1] if fixes else None, wishes)
        if not self._send():
            pilot.wind_down("the watchdog has died")
        pilot.look_ahead(wishes)
        self.late_bins[int(1000 * min(late_s, 1) / LATE_BIN_MS)] += 1
        if self.logbook:
            self._record(self.logbook, 1000 * late_s, {"legs": legs, "arm": arm})
            for fix in fixes:
                self.logbook.add(RawPose(fix.time_s, fix.pose))  # type: ignore[arg-type]

    def _record(self, logbook: Logbook, late_ms: float, samples: dict[str, Samples]) -> None:
        pilot, controller, now_s = self.pilot, self.pilot.controller, self.pilot.now_s
        if logbook.failure and not self._log_has_failed:
            self._log_has_failed = True
            self._tell(f"the rest of this run is not recorded: {logbook.failure}")
            pilot.hold("the log has stopped")
        legs, arm, command = pilot.legs[-1], pilot.arm[-1], pilot.command
        fields: dict[str, Any] = {name: legs[name] for name in ("imu_quat", "gyro", "accel", "foot_force", "temperature_c")}
        fields |= {name: np.concatenate([legs[name], arm[name]]) for name in ("joint_pos", "joint_vel", "torque")}
        fields |= {"joint_targets": command.targets, "kp": command.kp, "kd": command.kd, "target_width_m": command.width_m}
        if pilot.state not in SLACK:
            fields["base_pose_w"], fields["tool_pose_w"] = as_row(np.array([controller.base_pose_w, controller.tool_pose_w]))
            fields["base_from_feet_w"] = controller.base_from_feet_w
        if pilot.state in CONTROLLED:
            fields["target_pose_w"] = pilot.plan.pose_at(now_s)
        logbook.add(
            Tick(now_s, pilot.state, round(late_ms, 3), width_m=arm["width_m"], battery_percent=legs["battery_percent"], **fields)
        )
        if pilot.state is State.WIGGLING:
            for part, own in samples.items():
                rows: Any = np.column_stack([own[name] for name in ("time_s", "torque", "width_m")[: 2 + (part == "arm")]])
                logbook.add(Burst(now_s, part, rows))
        if (camera := self.rig.camera) and (pictures := camera.pictures([0])) and pictures[0].time_s > self._picture_s:
            self._picture_s = pictures[0].time_s
            if pilot.state not in SLACK:
                logbook.add(pictures[0])

    def late_ms(self, share: float) -> float:
        """How late all but `1 - share` of the ticks started, at most."""
        bins, counts = np.array(sorted(self.late_bins.items())).T
        return round(float((bins[np.searchsorted(counts.cumsum(), share * counts.sum())] + 1) * LATE_BIN_MS), 2)


def set_priority(thread: int, priority: int) -> None:
    with contextlib.suppress(PermissionError, ProcessLookupError):
        os.sched_setscheduler(thread, os.SCHED_FIFO if priority else os.SCHED_OTHER, os.sched_param(priority))


@contextlib.contextmanager
def punctual() -> Iterator[None]:
    """No full garbage collection, little waiting for other threads, and real-time priority where that is allowed."""
    interval_s = sys.getswitchinterval()
    gc.collect()
    gc.freeze()
    sys.setswitchinterval(2e-4)
    with contextlib.ExitStack() as stack:
        stack.callback(gc.unfreeze)
        stack.callback(sys.setswitchinterval, interval_s)
        # The other threads too, or a busy machine could park one of them while it holds Python's lock.
        for thread in (int(task.name) for task in Path("/proc/self/task").glob("*")):
            stack.callback(set_priority, thread, 0)
            set_priority(thread, LOOP_PRIORITY if thread == threading.get_native_id() else LOOP_PRIORITY - 1)
        yield
