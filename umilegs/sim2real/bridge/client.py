"""The robot's side of the bridge: UMI's latency matching, without ever waiting."""

import contextlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from umilegs.configs.runtime import BridgeSettings
from umilegs.errors import UserError
from umilegs.sim2real.bridge import protocol
from umilegs.sim2real.bridge.keys import Keys
from umilegs.sim2real.bridge.link import Dialler
from umilegs.sim2real.bridge.protocol import Message, Needs, Refusal, Reply, Request, Want
from umilegs.sim2real.drivers.camera import Camera
from umilegs.sim2real.runtime.plan import History, Plan
from umilegs.sim2real.runtime.states import FINISHED
from umilegs.trajectories.episode import Episode, Floats, rotation, with_continuous_sign
from umilegs.trajectories.formats.run_log import Picture

MAX_UNANSWERED, MIN_SPACING_S = 128, 0.001
EARLY_S = 0.005  # A tick this much before a request is due still makes it
MAX_PICTURE_LAG_S = 0.1  # How much older than its age a picture may be: a period of the slowest camera


@dataclass
class Asked:
    time_s: float
    tool_pose_w: Floats


def in_world(reply: Reply, tool_pose_w: Floats) -> Episode:
    times_s, poses = np.array(reply.times_s), np.array(reply.tool_poses).reshape(-1, 7)
    if not len(times_s) == len(poses) == len(reply.widths_m) or np.diff(times_s).min() < MIN_SPACING_S:
        raise UserError("has times that do not increase, or not one pose and width for each")
    if abs(np.linalg.norm(poses[:, 3:], axis=1) - 1).max() > 0.01:
        raise UserError("has quaternions that are not of unit length")
    relative = Episode(times_s - times_s[0], poses[:, :3], with_continuous_sign(poses[:, 3:]), np.array(reply.widths_m))
    return relative.moved(rotation(tool_pose_w[3:]), tool_pose_w[:3])


class Bridge:
    """Whatever arrives, one `update` reads a bounded amount, blends in at most one chunk and sends at most one request."""

    def __init__(self, endpoint: str, keys: Keys | None, settings: BridgeSettings, camera: Camera | None) -> None:
        self.endpoint, self.keys, self.settings, self.camera = endpoint, keys, settings, camera
        self.needs, self.link, self.chunks_used = Needs(), Dialler(endpoint, keys), 0
        self._distrusted_s = -np.inf
        """No picture up to this instant is sent."""

    def close(self) -> None:
        self.link.close()

    def reconnect(self) -> None:
        self.link.close()
        self.link = Dialler(self.endpoint, self.keys)

    def begin(self, now_s: float, plan: Plan, tool: History) -> None:
        if self.link.is_flooded:  # Only the operator's go gives such a server another try
            self.reconnect()
        self.start_s, self.start_pose_w = now_s, plan.pose_at(now_s)
        self._asked: dict[int, Asked] = {}
        self._number = secrets.randbits(62)
        self._due_s = now_s
        self._used_s = now_s
        self._ends_s = np.inf
        self._may_hurry = True
        self._trouble = "the policy does not answer"
        self._camera_trouble: str | None = None

    def update(self, now_s: float, plan: Plan, tool: History) -> str | None:
        if self._ends_s < np.inf:
            return FINISHED if now_s >= self._ends_s else None
        self.receive(now_s, plan)
        if self.link.is_flooded:
            self._trouble = "the policy sends more than the robot can take"
        elif self.link.is_down:
            self.reconnect()
        if self.needs.picture_ages_s and not self.camera:
            return "the policy needs pictures, and no --camera was named"
        if problem := self._camera_problem(now_s):
            self._camera_trouble = f"the camera {problem}"
        elif now_s >= self._due_s - EARLY_S and self.may_ask(now_s) and self._ask(now_s, tool):
            self._due_s = max(self._due_s + 1 / self.settings.rate_hz, now_s)
        is_starved = now_s - self._used_s > plan.limits.chunk_timeout_s
        return (self._camera_trouble or self._trouble) if is_starved else None

    def receive(self, now_s: float, plan: Plan) -> None:
        newest: tuple[Message, Asked] | None = None
        for frames in self.link.answers():
            with self._noting_trouble():
                answer = self.decoded(frames)
                if isinstance(answer, Refusal):
                    raise UserError(f"is a refusal: {answer.reason}")
                if answer and answer.number in self._asked:  # Any other is a repeat, or was overtaken by a newer one
                    newest = answer, self._asked[answer.number]
                    self._settle(answer.number)
        if newest:
            with self._noting_trouble():
                self._use(now_s, *newest, plan)

    def may_ask(self, now_s: float) -> bool:
        return True

    def send(self, request: Request) -> bool:
        return self.link.send([protocol.encode(request)])

    def decoded(self, frames: list[bytes]) -> Message | None:
        return protocol.decode(frames[-1])

    @contextlib.contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except UserError as problem:
            self._trouble = f"the policy's answer {protocol.brief(problem)}"

    def _camera_problem(self, now_s: float) -> str | None:
        if not (self.camera and self.needs.picture_ages_s):
            return None
        self.camera.pixels = self.needs.pixels
        problem = self.camera.problem(now_s)
        if problem and (newest := self.camera.pictures([0])):
            self._distrusted_s = newest[0].time_s  # Or it would be sent as history once the camera is back
        return problem

    def _are_sound(self, pictures: list[Picture]) -> bool:
        if not pictures:
            return False
        times_s = np.array([picture.time_s for picture in pictures])
        instants_s = times_s + self.needs.picture_ages_s
        return bool(times_s.min() > self._distrusted_s and instants_s[-1] - instants_s.min() <= MAX_PICTURE_LAG_S)

    def _ask(self, now_s: float, tool: History) -> bool:
        instant_s, jpegs = now_s, []
        if self.needs.picture_ages_s and self.camera:
            if not self._are_sound(pictures := self.camera.pictures(self.needs.picture_ages_s)):
                self._camera_trouble = "the camera has gaps in the pictures that the policy needs"
                return False
            self._camera_trouble = None
            instant_s, jpegs = pictures[-1].time_s + self.needs.picture_ages_s[-1], [picture.data for picture in pictures]
        poses_w, widths_m = tool.at(instant_s - np.array(self.needs.pose_ages_s))
        self._number += 1
        history = (tuple(self.start_pose_w.tolist()), poses_w.tolist(), widths_m.tolist(), jpegs)
        if not self.send(Request(self.needs, float(instant_s - self.start_s), *history, number=self._number)):
            return False
        self._asked[self._number] = Asked(instant_s, poses_w[-1])
        if len(self._asked) > MAX_UNANSWERED:
            del self._asked[min(self._asked)]
        return True

    def _settle(self, answered: int) -> None:
        self._asked = {number: asked for number, asked in self._asked.items() if number > answered}

    def _use(self, now_s: float, answer: Message, asked: Asked, plan: Plan) -> None:
        if isinstance(answer, Want):
            self.needs = answer.needs
            if self._may_hurry:  # Once, or a server could have a request every tick
                self._due_s, self._may_hurry = now_s, False
        elif isinstance(answer, Reply):
            chunk = in_world(answer, asked.tool_pose_w)
            start_s = answer.times_s[0] + (asked.time_s if self.settings.latency_matching else now_s)
            plan.blend_in(now_s, start_s, chunk, self.settings.blend_s, answer.force_limit_n)
            self._used_s, self._trouble, self.chunks_used = now_s, "the policy has stopped answering", self.chunks_used + 1
            if answer.is_last:
                self._ends_s = plan.end_s
