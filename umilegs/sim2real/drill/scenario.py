"""The real loop on a simulated robot in lock-step, under a judge."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import mujoco
import numpy as np

from umilegs.configs.robot import TICK_S
from umilegs.configs.runtime import Calibration, LocaliserSettings, RunSettings
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.bridge.keys import read_keys, write_keys
from umilegs.sim2real.bridge.replay_policy import ReplayPolicy
from umilegs.sim2real.bridge.server import PolicyServer
from umilegs.sim2real.drill.judge import Judge
from umilegs.sim2real.runtime.logbook import Logbook
from umilegs.sim2real.runtime.operator import Press
from umilegs.sim2real.runtime.states import State
from umilegs.sim2real.simulation.localiser import SIMULATED_CALIBRATION
from umilegs.sim2real.simulation.relay import Relay
from umilegs.sim2real.simulation.scenery import edited_model
from umilegs.sim2real.simulation.world import lock_step_loop
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, SCORED_FROM_S, Episode
from umilegs.trajectories.formats.run_log import Header
from umilegs.wbc.loading import Controller

ANY_PORT, NETWORK_S = "tcp://127.0.0.1:0", (0.02, 0.04)


def stroll() -> Episode:
    """Carrying the tool forward at 0.25 m/s, and waving it up and down."""
    times_s = np.arange(0, 8, TICK_S)
    pos_w = np.c_[0.25 * (times_s + np.expm1(-3 * times_s) / 3), 0 * times_s, 0.35 + 0.08 * np.cos(2 * times_s)]
    return Episode(times_s, pos_w, np.tile(LEVEL_TOOL_WXYZ, (len(times_s), 1)))


class Scenario(contextlib.ExitStack):
    """It starts lying down, with no source of targets."""

    def __init__(
        self,
        controller: Controller,
        seed: int,
        localiser: Literal["iphone", "mocap"] = "iphone",
        edit: Callable[[mujoco.MjSpec], object] = lambda _: None,
        truth: Calibration = SIMULATED_CALIBRATION,
    ) -> None:
        super().__init__()
        self.settings = RunSettings(localiser=LocaliserSettings(kind=localiser))
        model = edited_model(controller.description.robot, edit)
        self.world, self.loop = lock_step_loop(controller, self.settings, seed, model, truth=truth)
        self.robot, self.pilot, self.rng = self.world.robot, self.loop.pilot, np.random.default_rng([seed, 1])
        self.judge, self.tool_path_w = Judge(self.robot), list[np.ndarray]()
        self.world.onlookers += [self.judge.watch, lambda: self.tool_path_w.append(self.robot.tool.xpos.copy())]
        self.before_tick: list[Callable[[], object]] = []
        self.server: PolicyServer | None = None

    def later(self, seconds: float, act: Callable[[], object]) -> None:
        due_s = self.robot.time_s + seconds

        def when_due() -> None:
            if self.robot.time_s >= due_s - 1e-6:
                self.before_tick.remove(when_due)
                act()

        self.before_tick.append(when_due)

    def keep_log(self) -> None:
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.log_file = (self.folder / "drill.mcap").open("wb")
        self.logbook = Logbook(self.log_file, Header.of(self.pilot.controller, self.settings, SIMULATED_CALIBRATION), 0)
        self.loop.logbook = self.logbook
        self.callback(self.logbook.close)

    def serve_policy(self, motion: Episode, addresses: tuple[str, str] = (ANY_PORT, ANY_PORT)) -> None:
        """Through a relay that stands for the network."""
        self.policy = ReplayPolicy(motion)
        self.server_address = self._serve(addresses[0])
        self.relay = self.enter_context(Relay(addresses[1], self.server_address, self.rng, NETWORK_S))
        self._connect(self.relay.address)

    def _serve(self, address: str, key: Path | None = None) -> str:
        self.server = self.enter_context(PolicyServer(self.policy, address=address, key=key))
        return self.server.address

    def _connect(self, address: str, key: Path | None = None) -> None:
        self.pilot.source = self.bridge = Bridge(address, read_keys(key, "robot"), self.settings.bridge, None)
        self.callback(self.bridge.close)

    def run(self, seconds: float, until: State | Callable[[], object] | None = None) -> None:
        end_s = self.robot.time_s + seconds
        while self.robot.time_s < end_s - 1e-6 and not (until() if callable(until) else self.pilot.state is until):
            for act in list(self.before_tick):
                act()
            self.loop.tick()
            if isinstance(self.pilot.source, Bridge):
                self.relay.pump(self.robot.time_s)
            if self.server and self.server.socket.poll(0):
                self.server.answer(0)

    def press(self, press: Press, seconds: float, until: State | Callable[[], object] | None = None) -> None:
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
        self._serve(self.server_address)
        time.sleep(0.3)  # ZeroMQ reconnects by the wall clock
        self.press(Press.GO, 0)

    def use_wrong_key(self) -> None:
        """The robot has the right server's public key, but is not the robot that the server knows."""
        for pair in ("ours", "theirs"):
            write_keys(self.folder / pair)
        self.press(Press.HOLD, 0.5)
        self.kill_server()
        self._connect(self._serve(ANY_PORT, self.folder / "ours/policy.key"), self.folder / "theirs/robot.key")
        ours = read_keys(self.folder / "ours/robot.key", "robot")
        assert self.bridge.keys and ours
        self.bridge.keys.peer = ours.peer
        self.bridge.reconnect()
        self.press(Press.GO, 0)

    def fill_disk(self) -> None:
        with open("/dev/full", "wb") as full:
            os.dup2(full.fileno(), self.log_file.fileno())
