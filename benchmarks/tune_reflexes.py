"""Tune a rugged controller's reflexes under its network, by an evolution strategy, and print the constants for `wbc/reflexes.py`.

Each robot has constants of its own and walks one generated course. Pairs share a course, and differ by opposite noise.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from umilegs.configs.challenge import Challenge, GroundKind
from umilegs.configs.layers import overridden
from umilegs.configs.settings import Settings
from umilegs.envs import course, task
from umilegs.envs.maths.kernel import Kernel
from umilegs.envs.maths.record import padded
from umilegs.envs.motions import Motions
from umilegs.envs.robot import Robot
from umilegs.envs.terrain import Terrain
from umilegs.sim2real.sections import carry
from umilegs.trajectories.episode import Episode
from umilegs.trajectories.generator import generate_episode
from umilegs.wbc import gait_prior, reflexes
from umilegs.wbc.controller import WholeBodyController
from umilegs.wbc.exam import assign_exam
from umilegs.wbc.fleet import Fleet
from umilegs.wbc.loading import named_controller
from umilegs.wbc.networks import actor_of, stored_networks

CPU = torch.device("cpu")
ROBOTS, COURSES, COURSE_S, GLIDE_S, TICKS = 1024, 2048, 6.8, 1.0, 385
MOMENTUM, SHRINKAGE, COST_PER_M = 0.5, 0.004, 7.0
RESPONSE_SPREADS = torch.tensor([0.09, 0.18, 0.15, 0.012, 0.009, 0.009, 0.015, 0.015, 0.02, 0.02, 0.015, 0.015, 0.009, 0.009])
SPREADS = {
    (reflexes, "RESPONSE_GAINS"): RESPONSE_SPREADS[:, None],
    (reflexes, "BALANCE_GAINS"): torch.tensor([0.012, 0.006, 0.006, 0.1, 0.025]) * (reflexes.BALANCE_GAINS != 0),
    (reflexes, "NEIGHBOUR_LIFT"): 0.12,
    (reflexes, "STUB_STEP_M"): 0.025,
    (reflexes, "LEVELLING"): 0.1,
    (reflexes, "STUB_LAG_RAD"): 0.15,
    (reflexes, "OVERRUN_M"): 0.015,
    (reflexes, "TWIST_M"): 0.01,
    (reflexes, "STRIKE_M"): 0.02,
    (reflexes, "SLOPE"): 0.06,
    (reflexes, "CALMING"): 0.002,
    (gait_prior, "WARY_HZ"): 0.2,
    (gait_prior, "WARY_LEADS_RAD"): 0.12,
    (gait_prior, "WARY_STUMBLE_SHARE"): 0.25,
}
FIRST = {key: torch.as_tensor(getattr(*key)) for key in SPREADS}
# The kind of ground, its least and greatest size, and its share of the courses.
GROUNDS: dict[str, tuple[GroundKind | None, float, float, float]] = {
    "up": ("stairs", 0.09, 0.17, 0.33),
    "down": ("stairs", -0.17, -0.08, 0.25),
    "kerb": ("kerb", 0.06, 0.14, 0.26),
    "ramp": ("ramp", -20, 20, 0.08),
    "level": (None, 0, 0, 0.08),
}
CALM = {"uneven_share": 0, "push_m_s": 0, "payload_kg": 0.2, "tool_force_n": 0, "blocked_share": 0, "as_built_share": 0.15}


def constants(row: Tensor) -> dict[tuple[object, str], Tensor]:
    """`row` holds each one's change, in spreads."""
    sizes = [first.numel() for first in FIRST.values()]
    changes = zip(FIRST.items(), row[: sum(sizes)].split(sizes), strict=True)
    return {key: first + SPREADS[key] * change.reshape(first.shape) for (key, first), change in changes}


def with_own_constants(function: Callable[..., tuple[Tensor, ...]], rows: Tensor, tables: int = 0) -> Callable[..., object]:
    def traced(*arguments: Tensor) -> tuple[Tensor, ...]:
        for key, value in constants(arguments[-1]).items():
            setattr(*key, value)
        results = function(*arguments[:-1])
        for key, value in FIRST.items():
            setattr(*key, value)
        return results

    kernel = Kernel(traced, CPU, tables)
    return lambda *arguments: kernel(*arguments, rows)


def random_course(rng: np.random.Generator, name: str) -> tuple[Episode, Terrain]:
    kind, least, most, _ = GROUNDS[name]
    episode = carry(rng, rng.uniform(0.33, 0.6), 3.5) if kind else generate_episode(rng, rng.choice(["brisk", "carry"]))
    behind_m, window_m = torch.tensor(rng.uniform((0.25, 0.5), (0.6, 1))).float()
    with mock.patch.multiple(
        course,
        STAIR_M=rng.uniform(0.26, 0.38),
        KERB_M=rng.uniform(0.6, 1.2),
        FIRST_EDGE_M=rng.uniform(0.65, 0.95),
        CARRIAGE=replace(course.CARRIAGE, behind_m=behind_m, window_m=window_m),
    ):
        return course.on_course(episode.between(0, COURSE_S), Challenge(ground=kind, ground_size=rng.uniform(least, most)))


def walk(fleet: Fleet, actor: torch.nn.Module, courses: Tensor, terrains: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each robot's fitness, whether it stayed up, and its mean error."""
    assign_exam(fleet, courses, terrains, roughness=1).guidance[:] = 0.3
    observations, going = fleet.restart(), torch.ones(ROBOTS)
    fell, ticks, reward, error_m = torch.zeros(4, ROBOTS)
    for _ in range(TICKS):
        observations, row = fleet.step(actor(observations["actor"]))
        outcome = task.Outcome.unpack(row)
        fell += going * outcome.fell
        going *= 1 - outcome.fell - outcome.timed_out
        ticks += going
        reward += going * outcome.reward
        error_m += going * outcome.position_error_m
    error_m /= ticks.clamp(min=1)
    return (1 - fell) * (0.8 - COST_PER_M * error_m.clamp(max=0.08)) + (ticks + reward) / TICKS, fell == 0, error_m


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("controller", nargs="?", default="bundled")
    parser.add_argument("--generations", type=int, default=50)
    parser.add_argument("--noise", type=float, default=0.5, help="In spreads.")
    parser.add_argument("--rate", type=float, default=1.2)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    stored = named_controller(options.controller)
    settings = overridden(overridden(Settings(), stored.description.training.settings, "stored"), {"task": CALM}, "calm")
    actor = actor_of(stored_networks(stored), settings.controller.activation)
    names = rng.choice(list(GROUNDS), COURSES, p=[ground[-1] for ground in GROUNDS.values()])
    episodes, laid = zip(*(random_course(rng, name) for name in names), strict=True)
    terrains = torch.stack([terrain.pack() for terrain in laid])

    task.GLIDE_S = task.SCORED_FROM_S = GLIDE_S
    with torch.enable_grad():
        controller = WholeBodyController(Robot(stored.description.robot), settings.controller)
    fleet = Fleet(controller, settings, Motions(list(episodes), np.ones(COURSES), CPU), ROBOTS)
    mean = padded(torch.zeros(sum(first.numel() for first in FIRST.values())))
    rows, velocity = torch.zeros(ROBOTS, len(mean)), torch.zeros_like(mean)
    fleet._drive, fleet._advance = with_own_constants(fleet._drive_one, rows), with_own_constants(fleet._advance_one, rows, 1)
    for generation in range(options.generations):
        noise, courses = torch.randn(ROBOTS // 2, len(mean)), torch.randint(COURSES, (ROBOTS // 2,)).repeat(2)
        rows[:] = mean + options.noise * torch.cat([noise, -noise])
        fitness, survived, error_m = walk(fleet, actor, courses, terrains)
        gains = torch.sub(*fitness.chunk(2))
        velocity = MOMENTUM * velocity + (gains / gains.std()) @ noise / len(noise)
        rate = options.rate * min(1, 2.5 * (1 - generation / options.generations))
        mean = torch.nn.functional.softshrink(mean + rate * velocity, SHRINKAGE * rate)
        on = {name: torch.tensor(names[courses] == name) for name in GROUNDS}
        cells = (f"{k} {survived[v].float().mean():.0%} {100 * error_m[v & survived].mean():.1f} cm" for k, v in on.items())
        print(generation, f"{fitness.mean():.3f}", *cells, sep="  ", flush=True)
    for (_, name), value in constants(mean).items():
        print(name, "=", value.double().round(decimals=3).tolist())


if __name__ == "__main__":
    main()
