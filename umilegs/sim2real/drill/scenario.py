"""The real loop and bridge on a simulated robot in lock-step, walking under a policy's orders."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from umilegs.configs.robot import TICK_S
from umilegs.configs.runtime import LocaliserSettings, RunSettings
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.bridge.keys import read_keys, write_keys
from umilegs.sim2real.bridge.replay_policy import ReplayPolicy
from umilegs.sim2real.bridge.server import PolicyServer
from umilegs.sim2real.runtime.logbook import Logbook
from umilegs.sim2real.runtime.loop import Loop
from umilegs.sim2real.runtime.operator import Operator, Press
from umilegs.sim2real.runtime.pilot import SLACK, Pilot, State
from umilegs.sim2real.simulation.localiser import SIMULATED_CALIBRATION
from umilegs.sim2real.simulation.relay import Relay
from umilegs.sim2real.simulation.world import World, lying_robot
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, SCORED_FROM_S, Episode
from umilegs.trajectories.formats.run_log import Header
from umilegs.wbc.loading import Controller

ANY_PORT, SETTINGS = "tcp://127.0.0.1:0", RunSettings(localiser=LocaliserSettings(kind="iphone"))
LOW_BASE_M = 0.2


def stroll() -> Episode:
    """Carrying the tool forward at 0.25 m/s, and waving it up and down."""
    times_s = np.arange(0, 8, TICK_S)
    pos_w = np.c_[0.25 * (times_s + np.expm1(-3 * times_s) / 3), 0 * times_s, 0.35 + 0.08 * np.cos(2 * times_s)]
    return Episode(times_s, pos_w, np.tile(LEVEL_TOOL_WXYZ, (len(times_s), 1)))


class Scenario(contextlib.ExitStack):
    def __init__(self, controller: Controller, seed: int) -> None:
        super().__init__()
        self.robot = lying_robot(controller.description.robot, controller.joint_names, SIMULATED_CALIBRATION, seed)
        self.world, self.folder = World(self.robot, "iphone"), Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.server: PolicyServer | None = self.serve(ANY_PORT)
        self.server_address = self.server.address
        self.relay = self.enter_context(Relay(ANY_PORT, self.server_address, self.robot.rng, (0.02, 0.04)))
        self.pilot = Pilot(controller, SETTINGS, SIMULATED_CALIBRATION, None)
        self.connect(self.relay.address)
        self.log_file = (self.folder / "drill.mcap").open("wb")
        self.logbook = Logbook(self.log_file, Header.of(controller, SETTINGS, SIMULATED_CALIBRATION), 0)
        self.callback(self.logbook.close)
        self.loop = Loop(self.world.rig(), self.pilot, Operator(), self.logbook, lambda _: None).__enter__()
        self.collisions: set[str] = set()
        self.tool_path_w: list[np.ndarray] = []

    def serve(self, address: str, key: Path | None = None) -> PolicyServer:
        return self.enter_context(PolicyServer(ReplayPolicy(stroll()), address=address, key=key))

    def connect(self, address: str, key: Path | None = None) -> None:
        self.pilot.source = self.bridge = Bridge(address, read_keys(key, "robot"), SETTINGS.bridge, None)
        self.callback(self.bridge.close)

    def run(self, seconds: float, until: State | None = None) -> None:
        for _ in range(round(seconds / TICK_S)):
            if self.pilot.state is until:
                return
            self.loop.tick()
            self.relay.pump(self.robot.time_s)
            if self.server:
                self.server.answer(0)
            self.tool_path_w.append(self.robot.tool.xpos.copy())
            collision = self.robot.collision()
            is_resting = collision and collision.endswith("floor") and self.robot.data.qpos[2] < LOW_BASE_M
            if collision and not (is_resting or self.pilot.state in SLACK):
                self.collisions.add(collision)

    def press(self, press: Press, seconds: float, until: State | None = None) -> None:
        self.loop.presses.append(press)
        self.run(TICK_S)
        self.run(seconds, until)

    def set_off(self) -> None:
        self.press(Press.STAND, 15, State.STANDING)
        self.press(Press.GO, 0.3)
        self.press(Press.GO, SCORED_FROM_S + 1.5)

    def kill_server(self) -> None:
        assert self.server
        self.server.close()
        self.server = None

    def restart_server(self) -> None:
        self.kill_server()
        self.run(4, State.HOLDING)
        self.run(0.5)
        self.server = self.serve(self.server_address)
        time.sleep(0.3)  # ZeroMQ reconnects by the wall clock
        self.press(Press.GO, 0)

    def use_wrong_key(self) -> None:
        """The robot has the right server's public key, but is not the robot that the server knows."""
        for pair in ("ours", "theirs"):
            write_keys(self.folder / pair)
        self.press(Press.HOLD, 0.5)
        self.kill_server()
        self.server = self.serve(ANY_PORT, self.folder / "ours/policy.key")
        self.connect(self.server.address, self.folder / "theirs/robot.key")
        ours = read_keys(self.folder / "ours/robot.key", "robot")
        assert self.bridge.keys and ours
        self.bridge.keys.peer = ours.peer
        self.bridge.reconnect()
        self.press(Press.GO, 0)

    def fill_disk(self) -> None:
        with open("/dev/full", "wb") as full:
            os.dup2(full.fileno(), self.log_file.fileno())
