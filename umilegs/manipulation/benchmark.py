"""Inference on UMI's default architecture, with random weights, against the plain loop."""

import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from umilegs.configs.policy import PolicySettings
from umilegs.manipulation.demonstrations import shape_for
from umilegs.manipulation.network import Network
from umilegs.manipulation.policy import Policy
from umilegs.manipulation.quick import quickened
from umilegs.manipulation.serving import ServedPolicy
from umilegs.trajectories.recording import UMI_HZ


def plain_actions(network: Network, observation: dict[str, Tensor], noise: Tensor) -> Tensor:
    """As UMI samples: the encoder once, and then the whole U-Net at each step. They stay normalised."""
    observed = network.observed(observation)
    for level in network.scheduler.timesteps:
        guess = network.unet(noise, network.unet.modulations(level[None].to(noise.device), observed))
        noise = network.scheduler.step(guess, level, noise).prev_sample
    return noise


def inference(device: torch.device, seconds: float) -> dict[str, Any]:
    torch.manual_seed(0)
    network = Network(shape_for(PolicySettings(), UMI_HZ))
    quick, changes = quickened(Policy(network), device)
    (plain := Policy(network)).sample = lambda observation, noise: plain_actions(network, observation, noise)
    served, deviations = ServedPolicy(plain), []
    durations_s: list[list[float]] = []
    while np.sum(durations_s) < 2 * seconds or len(durations_s) < 3:
        seed = 100 + len(durations_s)
        probe = (served.inputs(served.example(seed)), np.random.default_rng(seed).normal(size=(16, 10)))
        times_s = []
        actions = []
        for policy in (quick, plain):
            started_s = time.perf_counter()
            actions.append(policy.predict(*probe))
            times_s.append(time.perf_counter() - started_s)
        durations_s.append(times_s)
        deviations.append(abs(actions[0] - actions[1]).max() / 2)
    ours, peer = (1 / np.median(durations_s, 0)).tolist()
    rates = {"unit": "chunks a second", "ours": round(ours, 3), "peer": round(peer, 3), "ratio": round(ours / peer, 2)}
    return (
        rates | changes | {"peer_is": "a plain eager 16-step loop", "deviation_percent": round(100 * float(max(deviations)), 3)}
    )
