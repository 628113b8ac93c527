"""`umilegs bench`."""

import argparse
import dataclasses
import time
from typing import Any

import numpy as np

from umilegs.configs.layers import overridden
from umilegs.configs.recipes import default_recipe, recipe_settings, require_consistent
from umilegs.configs.robot import TICK_S
from umilegs.errors import UserError
from umilegs.wbc.loading import load_controller

NOT_SENSED = ("elapsed_s", "pose_age_s", "stance", "force_limit_n", "memory")


def controller(seconds: float) -> dict[str, Any]:
    """Whole `step` calls on one core, against the control period."""
    bundled = load_controller()
    readings: dict[str, Any] = {name: np.array(value) for name, value in bundled.description.reference_inputs.items()}
    targets = readings.pop("target_pos"), readings.pop("target_quat")
    sensed = {name: value for name, value in readings.items() if name not in NOT_SENSED}
    durations_s: list[float] = []
    finish = time.perf_counter() + seconds
    while (started := time.perf_counter()) < finish:
        now_s = len(durations_s) * TICK_S
        bundled.step(time=now_s, pose_time=now_s - 0.14, targets=lambda _: targets, **sensed)
        durations_s.append(time.perf_counter() - started)
    return against_the_period(durations_s, "control steps")


def against_the_period(durations_s: list[float], what: str) -> dict[str, Any]:
    median_s, p99_s = map(float, np.percentile(durations_s, [50, 99]))
    return {
        "unit": f"{what} a second at the 99th percentile",
        "ours": round(1 / p99_s),
        "peer": 1 / TICK_S,
        "ratio": round(TICK_S / p99_s, 2),
        "peer_is": "the 20 ms period",
        "median_ms": round(1000 * median_s, 3),
        "p99_ms": round(1000 * p99_s, 3),
    }


def bridge(seconds: float) -> dict[str, Any]:
    from umilegs.sim2real.bridge.benchmark import round_trips_s

    return against_the_period(round_trips_s(seconds), "round trips")


def policy(options: argparse.Namespace) -> dict[str, Any]:
    from umilegs.cli.processes import torch_device
    from umilegs.manipulation.benchmark import inference

    return inference(torch_device(options.device), options.seconds)


def simulation(options: argparse.Namespace) -> dict[str, Any]:
    import torch

    from umilegs.cli.hardware import choose_device
    from umilegs.envs.maths.kernel import can_compile
    from umilegs.wbc import benchmarks

    device = choose_device(options.device)
    if not can_compile(device):
        raise UserError("Dr.Jit finds no LLVM, so there is no compiled back end to measure. Install your system's llvm package.")
    settings = recipe_settings(default_recipe(device.type))
    settings = overridden(settings, {"ppo": {"robots": options.robots or settings.ppo.robots}}, "--robots")
    require_consistent(settings)
    if options.what == "training":
        comparison = benchmarks.training(settings, device, options.seconds)
    else:
        comparison = benchmarks.physics(settings.ppo.robots, device, options.seconds, on_terrain=options.what == "terrain")
    return dataclasses.asdict(comparison) | {
        "robots": settings.ppo.robots,
        "device": device.type,
        "threads": torch.get_num_threads(),
    }


def run(options: argparse.Namespace) -> dict[str, Any]:
    if options.what in (onboard := {"controller": controller, "bridge": bridge}):
        result = onboard[options.what](options.seconds)
    else:
        result = (policy if options.what == "policy" else simulation)(options)
    print("{ours:,} {unit}: {ratio} times the {peer:,} of {peer_is}.".format_map(result))
    return result
