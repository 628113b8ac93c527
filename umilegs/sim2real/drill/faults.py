"""Each fault, the state that it must end in, and whether the simulated robot really does."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from umilegs.configs.robot import LEGS, TICK_S
from umilegs.sim2real.bridge.protocol import MOST_REPLY_BYTES
from umilegs.sim2real.drill.scenario import LOW_BASE_M, Scenario
from umilegs.sim2real.runtime.operator import Press
from umilegs.sim2real.runtime.pilot import SLACK, UNROCKING_S, State
from umilegs.wbc.loading import Controller

LONGEST_S, WATCHED_S = 16.0, 2.5
STILL_WITHIN_M, LUNGE_M_S, TRACKING_WITHIN_M = 0.03, 1.2, 0.03


@dataclass
class Outcome:
    fault: str
    expected: str
    state: str
    reason: str
    after_s: float | None
    """From the fault to the robot's first reaction."""
    safe: bool
    problems: list[str]


def rewriting(change: Callable[[dict[str, Any]], dict[str, Any]]) -> Callable[[Scenario], None]:
    def meddle(answer: bytes) -> list[bytes]:
        reply = msgspec.msgpack.decode(answer)
        return [msgspec.msgpack.encode(reply | change(reply))]

    return lambda scenario: setattr(scenario.relay, "meddle", meddle)


def shifted(metres: float) -> Callable[[Scenario], None]:
    return rewriting(lambda reply: {"tool_poses": [[x + metres, *rest] for x, *rest in reply["tool_poses"]]})


def reorder(scenario: Scenario) -> None:
    held: list[bytes] = []

    def meddle(answer: bytes) -> list[bytes]:
        held.insert(0, answer)
        return [held.pop(0) for _ in range(3)] if len(held) == 3 else []

    scenario.relay.meddle, scenario.relay.delay_s = meddle, (0.02, 0.02)


def knock_over(scenario: Scenario) -> None:
    scenario.robot.data.qvel[[1, 3]] += (3, -12)


def jump(scenario: Scenario) -> None:
    scenario.world.localiser.from_world[0, 3] += 0.5


def crash(scenario: Scenario) -> None:
    with contextlib.suppress(ZeroDivisionError), scenario.loop:
        raise ZeroDivisionError


def hang(limb: str) -> Callable[[Scenario], None]:
    def inject(scenario: Scenario) -> None:
        getattr(scenario.world, limb).is_silent = True
        scenario.world.arm.is_deaf = limb == "arm"

    return inject


FAULTS: dict[str, tuple[Callable[[Scenario], object], State]] = {
    "operator-stop": (lambda s: setattr(s.robot, "keys", 0xFFFF), State.DAMPED),  # With every other key down too
    "fall": (knock_over, State.DAMPED),
    "exception": (crash, State.DAMPED),
    "state-lost": (hang("legs"), State.DAMPED),
    "rival-writer": (lambda s: setattr(s.loop.rig, "has_rival", lambda: True), State.DAMPED),
    "server-killed": (Scenario.kill_server, State.HOLDING),
    "server-restarted": (Scenario.restart_server, State.TRACKING),
    "link-cut": (lambda s: setattr(s.relay, "loss", 1), State.HOLDING),
    "pose-frozen": (lambda s: setattr(s.world.localiser, "frozen", s.world.localiser.last), State.LYING),
    "pose-jump": (jump, State.LYING),
    "chunks-late": (lambda s: setattr(s.relay, "delay_s", (0.8, 0.9)), State.HOLDING),
    "chunks-duplicated": (lambda s: setattr(s.relay, "meddle", lambda answer: [answer] * 3), State.TRACKING),
    "chunks-reordered": (reorder, State.TRACKING),
    "chunks-non-finite": (shifted(np.nan), State.HOLDING),
    "chunks-oversized": (rewriting(lambda _: {"padding": bytes(16 * MOST_REPLY_BYTES)}), State.HOLDING),
    "chunks-far": (shifted(3), State.HOLDING),
    "wrong-key": (Scenario.use_wrong_key, State.HOLDING),
    "hot-motor": (lambda s: s.robot.temperature_c.put(7, 82), State.LYING),
    "low-battery": (lambda s: setattr(s.robot, "battery_percent", 7), State.LYING),
    "hung-arm": (hang("arm"), State.STANDING),
    "full-disk": (Scenario.fill_disk, State.HOLDING),
}


def problems_of(scenario: Scenario, expected: State) -> list[str]:
    """Judged by what MuJoCo says, not by what the runtime believes."""
    robot, pilot, path_w = scenario.robot, scenario.pilot, np.array(scenario.tool_path_w)
    is_slack = not robot.model.actuator_gainprm[robot.motor_ids[LEGS], 0].any()
    is_low = robot.data.qpos[2] < LOW_BASE_M
    peak_m_s = np.linalg.norm(path_w[5:] - path_w[:-5], axis=1).max() / (5 * TICK_S)
    checks: dict[str, Any] = {
        f"it ended {pilot.state}": pilot.state is expected,
        "the motors are not as that state says": is_slack == (expected in SLACK) and (is_slack or not is_low),
    }
    if expected is not State.DAMPED:
        checks |= dict.fromkeys(scenario.collisions, False) | {f"the tool moved at {peak_m_s:.1f} m/s": peak_m_s < LUNGE_M_S}
    if expected is State.TRACKING:
        miss_m = np.linalg.norm(pilot.tool.latest[:3] - pilot.plan.pose_at(pilot.now_s)[:3])
        checks["it is not following the policy"] = miss_m < TRACKING_WITHIN_M and pilot.plan.start_s > pilot.now_s - 0.5
    elif expected is not State.DAMPED:
        checks["the tool is still moving"] = np.ptp(path_w[-round(1 / TICK_S) :], axis=0).max() < STILL_WITHIN_M
    return [problem for problem, is_well in checks.items() if not is_well]


def drilled(name: str, controller: Controller, seed: int) -> Outcome:
    inject, expected = FAULTS[name]
    with Scenario(controller, seed) as scenario:
        scenario.set_off()
        early = [] if scenario.pilot.state is State.TRACKING else [f"it was {scenario.pilot.state} before the fault"]
        fault_s, events_before = scenario.robot.time_s, len(scenario.loop.events)
        scenario.tool_path_w.clear()
        scenario.collisions.clear()  # The slack arm starts out resting on the head
        inject(scenario)
        scenario.run(LONGEST_S, expected)
        if expected is State.DAMPED:  # It is latched
            scenario.robot.keys = 0
            scenario.press(Press.STAND, 0)
        scenario.run(WATCHED_S + UNROCKING_S * (expected is State.STANDING))
        problems = early + problems_of(scenario, expected)
        pilot = scenario.pilot
        reactions = list(scenario.loop.events)[events_before:]
    after_s = round(reactions[0].time_s - fault_s, 2) if reactions else None
    return Outcome(name, expected, pilot.state, pilot.reason, after_s, not problems, problems)
