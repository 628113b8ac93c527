"""Each fault at full size, while the robot strolls under a policy's orders, and the state that it must end in."""

from dataclasses import dataclass

import numpy as np

from umilegs.configs.robot import TICK_S
from umilegs.sim2real.drill.faults import FAULTS
from umilegs.sim2real.drill.scenario import Scenario, stroll
from umilegs.sim2real.runtime.operator import Press
from umilegs.sim2real.runtime.postures import UNROCKING_S
from umilegs.sim2real.runtime.states import SLACK, State
from umilegs.wbc.loading import Controller

LONGEST_S, WATCHED_S = 16.0, 2.5
STILL_WITHIN_M = 0.03
LUNGE_M_S = 1.2
TRACKING_WITHIN_M = 0.03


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
    repeat: str = ""
    """The options of `drill` that make this run again."""


def problems_of(scenario: Scenario, name: str) -> list[str]:
    """Judged by what MuJoCo says, not by what the runtime believes."""
    fault, pilot, path_w = FAULTS[name], scenario.pilot, np.array(scenario.tool_path_w)
    is_slack, is_low = scenario.judge.is_slack(), scenario.judge.is_low
    checks = {
        f"it ended {pilot.state}": pilot.state is fault.ends,
        "the motors are not as that state says": is_slack == (fault.ends in SLACK) and (is_slack or not is_low),
    }
    if fault.ends not in SLACK and not fault.excuses:
        peak_m_s = np.linalg.norm(path_w[5:] - path_w[:-5], axis=1).max() / (5 * TICK_S)
        checks[f"the tool moved at {peak_m_s:.1f} m/s"] = peak_m_s < LUNGE_M_S
    if fault.ends is State.TRACKING:
        checks["it is not following the policy"] = (
            pilot.tracker.miss_m < TRACKING_WITHIN_M and pilot.plan.start_s > pilot.now_s - 0.5
        )
    elif fault.ends is not State.DAMPED:
        checks["the tool is still moving"] = np.ptp(path_w[-round(1 / TICK_S) :], axis=0).max() < STILL_WITHIN_M
    return scenario.judge.verdict(fault.excuses) + [problem for problem, is_well in checks.items() if not is_well]


def drilled(name: str, controller: Controller, seed: int) -> Outcome:
    fault = FAULTS[name]
    with Scenario(controller, seed) as scenario:
        scenario.keep_log()
        scenario.serve_policy(stroll())
        scenario.set_off()
        early = [] if scenario.pilot.state is State.TRACKING else [f"it was {scenario.pilot.state} before the fault"]
        fault_s, events_before = scenario.robot.time_s, len(scenario.loop.events)
        scenario.tool_path_w.clear()
        fault.inject(scenario, 1.0)
        scenario.run(LONGEST_S, fault.ends)
        if fault.ends is State.DAMPED:  # It is latched
            scenario.robot.keys = 0
            scenario.press(Press.STAND, 0)
        scenario.run(WATCHED_S + UNROCKING_S * (fault.ends in (State.STANDING, State.HOLDING)))
        problems = early + problems_of(scenario, name)
        pilot = scenario.pilot
        reactions = list(scenario.loop.events)[events_before:]
    after_s = round(reactions[0].time_s - fault_s, 2) if reactions else None
    return Outcome(name, fault.ends, pilot.state, pilot.reason, after_s, not problems, problems, f"--only {name} --seed {seed}")
