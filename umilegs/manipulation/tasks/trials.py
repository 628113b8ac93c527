"""One layout, tried through the real bridge in lock-step, with the camera's, the network's and the policy's delays simulated."""

import contextlib
import functools
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from umilegs.configs.robot import TICK_S
from umilegs.configs.runtime import BridgeSettings, Calibration
from umilegs.manipulation.pacing import Pacer
from umilegs.manipulation.tasks import gripper
from umilegs.manipulation.tasks.bodies import Body, Floating, Legged, ticks
from umilegs.manipulation.tasks.catalogue import TASKS
from umilegs.manipulation.tasks.verifiers import Verifier
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.bridge.protocol import Needs
from umilegs.sim2real.bridge.replay_policy import chunk_of
from umilegs.sim2real.bridge.server import Chunk, Observation, PolicyServer
from umilegs.sim2real.drivers.camera import PERIOD_S
from umilegs.sim2real.runtime.plan import History
from umilegs.sim2real.runtime.sources import Playback
from umilegs.sim2real.runtime.states import FINISHED
from umilegs.sim2real.simulation.relay import Relay
from umilegs.sim2real.simulation.rendering import TICKS_A_FRAME, Eye
from umilegs.sim2real.simulation.robot import tool_pose_w
from umilegs.sim2real.simulation.scenery import WRIST, WristCamera
from umilegs.trajectories.episode import OPEN_WIDTH_M, Episode, Image
from umilegs.trajectories.poses import from_row
from umilegs.wbc.loading import USUAL_STANCE, Stance, named_controller

SCRIPTED, FOR_EVALUATION = "scripted", 1
NETWORK_S, BRIDGE = (0.005, 0.025), BridgeSettings()
SETTLED_TICKS, AFTERWARD_S, RETRY_ASLANT_RAD = 15, 1.5, 0.35


@dataclass
class Conditions:
    task: str
    policy: str
    localiser: str | None
    """None is the floating gripper."""
    controller: str | None = None
    seed: int = 0
    inference_s: float = 0.08
    retries: int = 0
    verifier: Verifier | None = None
    """None is the task's own predicate."""
    is_paced: bool = True


@dataclass
class Result:
    failures: list[str | None] = field(default_factory=list)
    """Of each attempt, by the task's predicate, whatever the verifier said."""
    frames: list[Image] = field(default_factory=list)


@functools.cache
def learned(path: str) -> Any:
    """Call it before anything renders: torch's Triton crashes if it is first imported after OpenGL."""
    import torch

    from umilegs.manipulation.policy import load_policy

    torch.set_num_threads(1)
    return load_policy(Path(path))


class Trial(contextlib.ExitStack):
    def __init__(self, conditions: Conditions, number: int, is_filmed: bool) -> None:
        super().__init__()
        self.conditions, self.result = conditions, Result()
        self.rng = rng = np.random.default_rng([FOR_EVALUATION, conditions.seed, number])
        controller = named_controller(conditions.controller) if conditions.localiser else None
        self.task = TASKS[conditions.task](
            spec := gripper.on_legs(controller.description.robot) if controller else gripper.floating(), rng
        )
        self.model = model = spec.compile()
        self.body: Body = (
            Legged(model, controller, str(conditions.localiser), int(rng.integers(2**32))) if controller else Floating(model, rng)
        )
        self.truth = History(self.body.now(), np.concatenate(tool_pose_w(self.body.data)), 0)
        self.watchers: list[Callable[[], object]] = []
        policy, needs, camera = self._demonstrator, Needs(), None
        if conditions.policy != SCRIPTED:
            from umilegs.manipulation.serving import ServedPolicy

            pacer = Pacer(conditions.inference_s) if conditions.is_paced else None
            self.served = ServedPolicy(learned(conditions.policy), pacer=pacer)
            policy, needs = self._learner, self.served.needs
            period_s = PERIOD_S if len(needs.picture_ages_s) > 1 else 1 / BRIDGE.rate_hz
            wrist = WristCamera(self.body.data, self.body.now, Calibration().camera_latency_ms / 1000, needs.pixels, period_s)
            camera = self.enter_context(contextlib.closing(wrist)).camera
            self.watchers.append(wrist.tick)
        self.server = self.enter_context(PolicyServer(policy, needs, f"inproc://{uuid.uuid4()}"))
        self.relay = self.enter_context(Relay(f"inproc://{uuid.uuid4()}", self.server.address, rng, NETWORK_S))
        self.relay.thinking_s, self._thinking_until_s = conditions.inference_s, 0.0
        self.bridge = self.enter_context(contextlib.closing(Bridge(self.relay.address, None, BRIDGE, camera)))
        if is_filmed:
            self._film(self.enter_context(contextlib.closing(Eye(model, 480, 320))))

    def _film(self, eye: Eye) -> None:
        eye.view.lookat, eye.view.distance, eye.view.azimuth, eye.view.elevation = (0.85, 0, 0.2), 2.0, 100, -27

        def shoot() -> None:
            if round(self.body.now() / TICK_S) % TICKS_A_FRAME == 0:
                self.result.frames.append(eye.look(self.body.data))

        self.watchers.append(shoot)

    def _demonstrator(self, seen: Observation) -> Chunk:
        """It sees the truth, as a perfect camera would."""
        (then_w,), _ = self.truth.at([self.bridge.start_s + seen.time_s])
        return chunk_of(self.script, seen.time_s, from_row(then_w))

    def _learner(self, seen: Observation) -> Chunk:
        return self.served(seen, self.rng.normal(size=(self.served.shape.actions.steps, 10)))

    def _tick(self) -> str | None:
        stopped, now_s = self.body.tick(), self.body.now()
        self.truth.append(now_s, np.concatenate(tool_pose_w(self.body.data)), 0)
        for watcher in self.watchers:
            watcher()
        self.relay.pump(now_s)
        if now_s > self._thinking_until_s - 1e-6 and self.server.socket.poll(0):  # It thinks about one request at a time
            self.server.answer(0)
            self._thinking_until_s = now_s + self.conditions.inference_s
        self.relay.pump(now_s)
        return stopped

    def _attempt(self, stance: Stance) -> str | None:
        body, settled, until_s = self.body, 0, np.inf
        self.script = self.task.script(body.data, self.truth.latest)
        body.follow(self.bridge, stance)
        stopped = None
        for _ in ticks(self.task.seconds):
            if (reason := self._tick()) and not stopped:
                stopped, until_s = reason, body.now() + AFTERWARD_S
            if accident := body.accident():
                return f"accident: {accident}"
            settled = 0 if self.task.failure(body.data) else settled + 1
            if body.now() > until_s or (settled >= SETTLED_TICKS and not self.conditions.verifier):
                break
        failure = self.task.failure(body.data)
        return "the runtime held" if failure and stopped not in (None, FINISHED) else failure

    def _is_verified(self, failure: str | None) -> bool:
        if not self.conditions.verifier:
            return failure is None
        with contextlib.closing(Eye(self.model, 448, 448)) as eye:
            return self.conditions.verifier(self.task.question, eye.look(self.body.data, WRIST))

    def play(self) -> Result:
        body, ready_w, stance = self.body, self.body.plan.pose_at(self.body.now()), USUAL_STANCE
        while True:
            self.result.failures.append(failure := self._attempt(stance))
            if len(self.result.failures) > self.conditions.retries or body.accident() or self._is_verified(failure):
                return self.result
            now_w = body.plan.pose_at(body.now())
            stance = Stance(self.rng.uniform(-RETRY_ASLANT_RAD, RETRY_ASLANT_RAD))
            back = Episode.at_rest(ready_w, OPEN_WIDTH_M, 0.1).after_glide(now_w[:3], now_w[3:], OPEN_WIDTH_M)
            body.follow(Playback(back, is_placed=True), stance)
            for _ in ticks(back.duration_s + 0.1):
                self._tick()


def played(conditions: Conditions, number: int, is_filmed: bool = False) -> Result:
    with Trial(conditions, number, is_filmed) as trial:
        return trial.play()
