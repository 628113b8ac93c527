"""What the bridge itself adds to a round trip."""

import multiprocessing
import time
from multiprocessing.connection import Connection

import numpy as np
import zmq
from scipy.ndimage import gaussian_filter

from umilegs.configs.runtime import BridgeSettings, SafetySettings
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.bridge.protocol import Needs
from umilegs.sim2real.bridge.server import Chunk, PolicyServer
from umilegs.sim2real.drivers.camera import PERIOD_S, Camera
from umilegs.sim2real.runtime.plan import History, Plan

NEEDS = Needs(picture_ages_s=(PERIOD_S, 0.0))


def serve_nothing(parent: Connection) -> None:
    still = Chunk(0.05 * np.arange(16), np.tile(np.eye(4), (16, 1, 1)), np.zeros(16))
    with PolicyServer(lambda _: still, NEEDS, "127.0.0.1:0") as server:
        parent.send(server.address)
        while True:
            server.answer(1)


def round_trips_s(seconds: float) -> list[float]:
    """From a new camera frame to a blended chunk, through a policy in another process that takes no time."""
    context = multiprocessing.get_context("spawn")
    pose_w = np.array([0.7, 0, 0.4, 1, 0, 0, 0])
    durations_s = []
    ours, theirs = context.Pipe()
    (server := context.Process(target=serve_nothing, args=(theirs,), daemon=True)).start()
    noise = np.random.default_rng(0).normal(size=(224, 224, 3))
    picture = (128 + 400 * gaussian_filter(noise, (3, 3, 0)) + 3 * noise).clip(0, 255).astype(np.uint8)
    bridge = Bridge(ours.recv(), None, BridgeSettings(rate_hz=1 / PERIOD_S), camera := Camera(0, has_noise=False))
    bridge.needs, now_s, finish_s = NEEDS, 0.0, time.perf_counter() + seconds
    bridge.begin(now_s, plan := Plan(now_s, pose_w, 0, SafetySettings()), tool := History(now_s, pose_w, 0))
    while (started_s := time.perf_counter()) < finish_s:
        now_s, used = now_s + 2 * PERIOD_S, bridge.chunks_used
        camera.put(picture, now_s)
        bridge.update(now_s, plan, tool)
        bridge.link.is_ready(zmq.POLLIN, 0.1)
        bridge.receive(now_s, plan)
        durations_s += [time.perf_counter() - started_s] * (bridge.chunks_used > used)
    server.terminate()
    bridge.close()
    return durations_s
