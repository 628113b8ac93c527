"""Our speed and a peer's, measured in turns in one process so that both meet the same machine."""

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import mujoco
import torch
from rsl_rl.algorithms import PPO
from torch import Tensor

from umilegs.configs.layers import overridden
from umilegs.configs.robot import JOINTS
from umilegs.configs.settings import Settings
from umilegs.envs.maths.algebra import X
from umilegs.envs.physics.compiled import CompiledPhysics
from umilegs.envs.physics.interface import Drive, Ground, Physics, RobotState
from umilegs.envs.randomise import random_physique
from umilegs.envs.robot import Robot, as_tensor
from umilegs.envs.task import Outcome, settled
from umilegs.envs.terrain import Terrain, random_terrain
from umilegs.wbc.fleet import Fleet
from umilegs.wbc.peers import WarpPhysics, has_warp, lean_mujoco
from umilegs.wbc.ppo import ppo_arguments
from umilegs.wbc.trainer import REWARD_SCALE, Trainer

TURNS = 3
TERRAIN_DIFFICULTY = 0.4  # Steps low enough to stand astride with no controller
Work = Callable[[], object]


@dataclass
class Comparison:
    unit: str
    ours: float
    peer: float
    ratio: float
    peer_is: str


def calls_per_second(work: Work, seconds: float) -> float:
    calls, started = 0, time.perf_counter()
    while not calls or time.perf_counter() - started < seconds:
        work()
        calls += 1
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return calls / (time.perf_counter() - started)


def race(ours: Work, peer: Work, per_call: int, seconds: float, unit: str, peer_is: str) -> Comparison:
    """The median of a few turns each, after one call to warm up."""
    turns = [[per_call * calls_per_second(work, share * seconds) for work in (ours, peer)] for share in (0, *[1 / TURNS] * TURNS)]
    our_rate, peer_rate = map(statistics.median, zip(*turns[1:], strict=True))
    return Comparison(unit, round(our_rate), round(peer_rate), round(our_rate / peer_rate, 2), peer_is)


def physics(robots: int, device: torch.device, seconds: float, on_terrain: bool = False) -> Comparison:
    """Robots standing on four feet, each in its own pose. On terrain, each is astride the first edge of its own."""
    torch.manual_seed(0)
    robot, ground, task = Robot(), Ground(has_terrain=on_terrain), Settings().task
    targets = robot.default_pose + 0.05 * torch.randn(robots, JOINTS)
    state, drive = torch.zeros(robots, RobotState.width()), torch.zeros(robots, Drive.width())
    state[:, : robot.model.nq] = as_tensor(settled(robot).qpos)
    Drive.unpack(drive).joint_targets[:] = targets[:, None]
    feet_m = robot.foot_pos_b(robot.link_poses_b(robot.default_pose))[:, 0]

    def placed(calm: Tensor) -> tuple[Tensor, Tensor]:
        terrain = random_terrain(task, calm * X, X, calm + TERRAIN_DIFFICULTY) if on_terrain else Terrain.zeros()
        return random_physique(robot, task, calm).replace(terrain=terrain).pack(), calm + terrain.tread(feet_m)[0].amax(0)

    physique, ground_m = torch.vmap(placed, randomness="different")(torch.zeros(robots))
    state[:, 2] += ground_m
    compiled = CompiledPhysics(robot, device, ground)
    start, rows = (state, physique), [x.to(device) for x in (state, physique, drive)]

    def ours() -> None:
        rows[0] = compiled.step(*rows)

    if has_warp(device) and not on_terrain:
        peer, peer_rows = WarpPhysics(robot, robots, device), list(rows)

        def theirs() -> None:
            peer_rows[0] = peer.step(*peer_rows)

        return race(ours, theirs, robots, seconds, "control steps a second", "MuJoCo Warp: feet only, Newton, 2 iterations")
    solvers = itertools.product((mujoco.mjtSolver.mjSOL_PGS, mujoco.mjtSolver.mjSOL_CG, mujoco.mjtSolver.mjSOL_NEWTON), (2, 6))
    peers = {
        f"{solver.name.removeprefix('mjSOL_')}, {count} iterations": lean_mujoco(robot, ground, *start, targets, solver, count)
        for solver, count in solvers
    }
    fastest = max(peers, key=lambda name: calls_per_second(peers[name], seconds / 20))
    colliding = "feet and calves" if on_terrain else "feet"
    peer_is = f"mujoco.batch on {torch.get_num_threads()} CPU threads at its fastest: {colliding} only, {fastest}"
    return race(ours, peers[fastest], robots, seconds, "control steps a second", peer_is)


def stock_iteration(trainer: Trainer, backend: str, physics: Physics | None = None) -> Work:
    """The same task, networks and epochs, with rsl_rl's own PPO. Beside MuJoCo, the task runs in eager torch too."""
    settings = overridden(trainer.settings, {"backend": backend}, "bench")
    fleet = Fleet(trainer.fleet.controller, settings, trainer.motions, settings.ppo.robots, fused=backend == "compiled")
    fleet.assignments, fleet.physics = trainer.fleet.assignments, physics or fleet.physics
    observations = fleet.restart()
    ppo = PPO(**ppo_arguments(observations, settings))

    def iterate() -> None:
        nonlocal observations
        with torch.no_grad():
            for _ in range(settings.ppo.rollout_ticks):
                observations, row = fleet.step(ppo.act(observations))
                outcome = Outcome.unpack(row)
                ppo.process_env_step(
                    observations,
                    REWARD_SCALE * outcome.reward,
                    outcome.fell + outcome.timed_out,
                    {"time_outs": outcome.timed_out},
                )
            ppo.compute_returns(observations)
        ppo.update()

    return iterate


def training(settings: Settings, device: torch.device, seconds: float) -> Comparison:
    trainer = Trainer(Robot(), overridden(settings, {"motions": {"generated": 512}}, "bench"), [], device)
    if has_warp(device):
        physics = WarpPhysics(trainer.robot, settings.ppo.robots, device)
        peer = stock_iteration(trainer, "compiled", physics)
        peer_is = "stock rsl_rl and our task's kernels on MuJoCo Warp"
    elif device.type == "cuda":
        peer, peer_is = stock_iteration(trainer, "compiled"), "stock rsl_rl on our kernels"
    else:
        peer = stock_iteration(trainer, "mujoco")
        peer_is = "stock rsl_rl and the same task in eager torch on mujoco.batch"
    return race(trainer.iterate, peer, settings.ppo.robots * settings.ppo.rollout_ticks, seconds, "samples a second", peer_is)
