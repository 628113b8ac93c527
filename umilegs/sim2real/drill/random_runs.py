"""Runs in which the faults, their sizes and moments, the motion and the surroundings are all drawn by chance."""

import functools
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from umilegs.configs.runtime import Calibration
from umilegs.sim2real.drill.faults import FAULTS
from umilegs.sim2real.drill.fixed import Outcome
from umilegs.sim2real.drill.scenario import Scenario
from umilegs.sim2real.drill.situations import MOTIONS, SURROUNDINGS, obstacle
from umilegs.sim2real.runtime.operator import BIT, Press
from umilegs.sim2real.runtime.sources import Playback
from umilegs.sim2real.runtime.states import SLACK, State
from umilegs.sim2real.simulation.localiser import SIMULATED_CALIBRATION
from umilegs.trajectories.episode import rotation, wxyz
from umilegs.wbc.loading import Controller, named_controller
from umilegs.workers import worker_pool

SOURCES = {"a recording": 0.45, "a policy": 0.4, "the sticks": 0.15}
FAULT_COUNTS = (0.15, 0.7, 0.15)  # The chances of none, one and two
FURNISHED = 0.4
MISCALIBRATED = 0.06
RETRIED = 0.3
# From the first go:
MOMENTS_S = (-3.0, 8.0)
SECOND_FAULT_S = 1.5
WATCHED_S = 3.0
LONGEST_END_S = 20.0


def miscalibrated(rng: Generator, localiser: str) -> Calibration:
    """The truth, where the mount is turned and the latency is not what the calibration says."""
    mount = getattr(SIMULATED_CALIBRATION, localiser)
    turn = Rotation.from_euler("z", np.pi * rng.uniform(-1, 1) ** 3) * rotation(mount.quat_wxyz)
    mount = replace(mount, quat_wxyz=tuple(wxyz(turn)), latency_ms=mount.latency_ms + rng.choice([0, rng.uniform(0, 120)]))
    return replace(SIMULATED_CALIBRATION, **{localiser: mount})


def steer(scenario: Scenario) -> None:
    """Sticks and arrows, held at their ends for a while."""
    rng = scenario.rng
    scenario.robot.sticks[:] = rng.choice([-1, 0, 1], 4)
    scenario.robot.keys = sum(BIT[key] for key in ("Up", "Down", "Left", "Right") if rng.random() < 0.3)
    scenario.later(rng.uniform(0.5, 5), lambda: steer(scenario))


def drilled(controller: Controller, seed: int, number: int) -> Outcome:
    rng = np.random.default_rng([seed, number])
    localiser: Any = str(rng.choice(["iphone", "mocap"]))
    source, kind = str(rng.choice(list(SOURCES), p=list(SOURCES.values()))), str(rng.choice(list(MOTIONS)))
    motion, words = MOTIONS[kind](rng), [source if source == "the sticks" else f"{kind} from {source}"]
    possible = [name for name, fault in FAULTS.items() if fault.needs in ("", "policy" * (source == "a policy"))]
    names = rng.choice(possible, rng.choice(len(FAULT_COUNTS), p=FAULT_COUNTS), replace=False).tolist()
    world: dict[str, Any] = {}
    if not names or rng.random() < FURNISHED:
        words.append(surroundings := str(rng.choice(SURROUNDINGS)))
        world["edit"] = obstacle(rng, surroundings, motion)
    if rng.random() < MISCALIBRATED:
        words.append("a wrong calibration")
        world["truth"] = miscalibrated(rng, localiser)
    moment_s = rng.uniform(*MOMENTS_S) if names and rng.random() < 0.3 else rng.uniform(MOMENTS_S[1] / 3, MOMENTS_S[1])
    moments_s = moment_s + np.r_[0, rng.uniform(0, SECOND_FAULT_S)][: len(names)]
    sizes = rng.random(len(names))
    words += [f"{name} of size {size:.2f}" for name, size in zip(names, sizes, strict=True)]

    with Scenario(controller, int(rng.integers(2**32)), localiser, **world) as scenario:
        pilot, robot = scenario.pilot, scenario.robot
        if source == "a policy":
            scenario.serve_policy(motion, (f"inproc://{uuid.uuid4()}", f"inproc://{uuid.uuid4()}"))
        elif source == "a recording":
            pilot.source = Playback(motion)
        else:
            steer(scenario)
        scenario.press(Press.STAND, 0)
        go_s = robot.time_s + pilot.poser.move.left_s
        for name, size, after_s in zip(names, sizes, moments_s, strict=True):
            scenario.later(go_s + after_s - robot.time_s, functools.partial(FAULTS[name].inject, scenario, size))
        scenario.run(go_s + 0.1 - robot.time_s)
        scenario.press(Press.GO, 0.3)
        scenario.press(Press.GO, go_s + moments_s.max(initial=moment_s) + WATCHED_S - robot.time_s, lambda: pilot.state in SLACK)
        if pilot.state is State.HOLDING and rng.random() < RETRIED:
            scenario.press(Press.GO, WATCHED_S)
        scenario.press(Press.QUIT, LONGEST_END_S, lambda: pilot.state in SLACK or (pilot.is_stranded and pilot.poser.is_over))
        scenario.run(1.0)
        scenario.run(WATCHED_S, lambda: scenario.judge.is_at_rest)
        problems = scenario.judge.verdict([excuse for name in names for excuse in FAULTS[name].excuses])
        problems += ["it has not come to rest"] * (not scenario.judge.is_at_rest)
    repeat = f"--random 1 --seed {seed} --first {number}"
    return Outcome(", ".join([localiser, *words]), "at rest", pilot.state, pilot.fault, None, not problems, problems, repeat)


@functools.cache
def loaded(controller: str | None) -> Controller:
    return named_controller(controller)


def drilled_by_name(controller: str | None, seed: int, number: int) -> Outcome:
    return drilled(loaded(controller), seed, number)


def random_drill(controller: str | None, seed: int, numbers: range) -> Iterator[Outcome]:
    """In order, and shared among the cores. Each run depends only on the seed and its own number."""
    run = functools.partial(drilled_by_name, controller, seed)
    if len(numbers) < 3:
        yield from map(run, numbers)
        return
    with worker_pool() as pool:
        yield from pool.map(run, numbers, buffersize=64)
