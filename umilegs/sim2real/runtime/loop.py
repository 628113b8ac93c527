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
from umilegs.sim2real.runtime.logbook import Logbook
from umilegs.sim2real.runtime.operator import Operator, Press
from umilegs.sim2real.runtime.pilot import Pilot
from umilegs.sim2real.runtime.rig import Rig, first_samples
from umilegs.sim2real.runtime.states import CONTROLLED, FOLLOWING, SLACK, State
from umilegs.sim2real.runtime.zeros import zeroed, zeros_rad
from umilegs.sim2real.samples import Samples
from umilegs.trajectories.formats.run_log import Burst, Event, RawPose, Tick
from umilegs.trajectories.poses import as_row

DAMPING_S = 2.0
LATE_BIN_MS, LOOP_PRIORITY = 0.05, 10


class Loop:
    """Leaving it as a context, in any way, lays the robot down, or damps it if that cannot be done."""

    def __init__(self, rig: Rig, pilot: Pilot, operator: Operator, logbook: Logbook | None, say: Callable[[str], object]) -> None:
        self.rig = zeroed(rig, zeros_rad(pilot.calibration, pilot.controller.joint_names))
        self.pilot, self.operator, self.logbook, self.say = pilot, operator, logbook, say
        self.presses: deque[Press] = deque()
        """Made by a program, for the next tick."""
        self.events: deque[Event] = deque(maxlen=1000)
        self.late_bins: Counter[int] = Counter()
        self.recently_late_s = deque([0.0], maxlen=round(1 / TICK_S))
        self.is_quitting, self._log_has_failed, self._picture_s = False, False, -np.inf
        self._camera_problem: str | None = None
        pilot.tell = self._tell

    def _tell(self, text: str) -> None:
        self.events.append(Event(self.pilot.now_s, str(text)))
        if self.logbook:
            self.logbook.add(self.events[-1])
        self.say(str(text))

    def __enter__(self) -> Loop:
        self.pilot.start(*first_samples(self.rig))
        self.due_s = self.rig.now()
        return self

    def __exit__(self, kind: object, problem: BaseException | None, trace: object) -> None:
        rig, pilot = self.rig, self.pilot
        reason = f"the loop failed with {problem!r}" if problem else "the run ended"
        if not isinstance(problem, KeyboardInterrupt):
            pilot.source = None
            for stop in (pilot.wind_down, pilot.abandon_controller):  # The second, if it is the controller that fails
                with contextlib.suppress(Exception):
                    stop(reason)
                    while pilot.state not in SLACK and not pilot.is_stranded:
                        self.tick()
            with contextlib.suppress(Exception):
                self._lie_though_stranded()
        if pilot.state is not State.LYING:
            pilot.damp(reason)
            while True:
                self._send()
                if rig.now() > pilot.since_s + DAMPING_S:
                    break
                rig.wait_until(rig.now() + TICK_S)
        rig.dismiss_watchdog()

    def _lie_though_stranded(self) -> None:
        if self.pilot.is_better_lying:
            self.presses.append(Press.LIE)
            self.tick()
            while self.pilot.state is State.LOWERING:
                self.tick()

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
        wishes = self.operator.wishes(now_s, legs)
        wishes.presses += [self.presses.popleft() for _ in range(len(self.presses))]
        self.is_quitting |= Press.QUIT in wishes.presses
        pilot.now_s = now_s
        pilot.vitals.legs_problem, pilot.vitals.arm_problem = rig.legs.problem, rig.arm.problem
        pilot.locator.feed_problem = rig.poses.problem
        if rig.has_rival():
            pilot.damp("another program, or the watchdog, is commanding the legs")
        pilot.step(now_s, legs, arm, fixes[-1] if fixes else None, wishes)
        if not self._send():
            pilot.wind_down("the watchdog has died")
        pilot.look_ahead(wishes)
        self._watch_camera()
        self.recently_late_s.append(late_s)
        self.late_bins[int(1000 * min(late_s, 1) / LATE_BIN_MS)] += 1
        if self.logbook:
            self._record(self.logbook, 1000 * late_s, {"legs": legs, "arm": arm})
            for fix in fixes:
                self.logbook.add(RawPose(fix.time_s, fix.pose))  # type: ignore[arg-type]

    def _watch_camera(self) -> None:
        """Named once each time that it fails. A takeover is held too, since its pictures are what it is recorded for."""
        camera, pilot = self.rig.camera, self.pilot
        problem = camera.problem(pilot.now_s) if camera and pilot.state not in SLACK else None
        if problem and not self._camera_problem:
            (pilot.hold if pilot.state in FOLLOWING else self._tell)(f"the camera {problem}")
        self._camera_problem = problem

    def _record(self, logbook: Logbook, late_ms: float, samples: dict[str, Samples]) -> None:
        pilot, controller, now_s = self.pilot, self.pilot.controller, self.pilot.now_s
        if logbook.failure and not self._log_has_failed:
            self._log_has_failed = True
            self._tell(f"the rest of this run is not recorded: {logbook.failure}")
            pilot.hold("the log has stopped")
        legs, arm, command = pilot.body.legs[-1], pilot.body.arm[-1], pilot.command
        fields: dict[str, Any] = {name: legs[name] for name in ("imu_quat", "gyro", "accel", "foot_force", "temperature_c")}
        fields |= {name: np.concatenate([legs[name], arm[name]]) for name in ("joint_pos", "joint_vel", "torque")}
        fields |= {"joint_targets": command.targets, "kp": command.kp, "kd": command.kd, "target_width_m": command.width_m}
        if pilot.state not in (*SLACK, *CONTROLLED):
            controller.survey(**pilot.body.readings())
        if pilot.state not in SLACK:
            fields["base_pose_w"], fields["tool_pose_w"] = as_row(np.array([controller.base_pose_w, controller.tool_pose_w]))
            fields["base_from_feet_w"] = controller.base_from_feet_w
        if pilot.state in CONTROLLED:
            fields["target_pose_w"] = pilot.plan.pose_at(now_s)
            fields["tool_force_w"] = pilot.tracker.tool_force_w
            fields["controller_force_w"] = pilot.tracker.controller_force_w
            fields["force_limit_n"], fields["ground_m"] = pilot.plan.force_limit_n, pilot.tracker.ground.height_m
        logbook.add(
            Tick(now_s, pilot.state, round(late_ms, 3), width_m=arm["width_m"], battery_percent=legs["battery_percent"], **fields)
        )
        if pilot.state is State.WIGGLING:
            for part, own in samples.items():
                rows: Any = np.column_stack([own[name] for name in ("time_s", "torque", "width_m")[: 2 + (part == "arm")]])
                logbook.add(Burst(now_s, part, rows))
        if (camera := self.rig.camera) and (pictures := camera.pictures([0])) and pictures[0].time_s > self._picture_s:
            self._picture_s = pictures[0].time_s
            if pilot.state not in SLACK and not self._camera_problem:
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
