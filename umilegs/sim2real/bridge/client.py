"""The robot's side of the bridge: UMI's latency matching, without ever waiting."""

import secrets
from dataclasses import dataclass

import numpy as np
import zmq

from umilegs.configs.runtime import BridgeSettings
from umilegs.errors import UserError, printable
from umilegs.sim2real.bridge import protocol
from umilegs.sim2real.bridge.keys import Keys, new_socket, waiting
from umilegs.sim2real.bridge.protocol import Message, Needs, Refusal, Reply, Request, Want
from umilegs.sim2real.drivers.camera import Camera
from umilegs.sim2real.runtime.plan import History, Plan
from umilegs.sim2real.runtime.sources import FINISHED
from umilegs.trajectories.episode import Episode, Floats, rotation, with_continuous_sign

MOST_ANSWERS_A_TICK, MOST_UNANSWERED = 8, 128
STALE_PICTURE_S, LEAST_SPACING_S = 0.3, 0.001


@dataclass
class Asked:
    time_s: float
    tool_pose_w: Floats


def in_world(reply: Reply, tool_pose_w: Floats) -> Episode:
    times_s, poses = np.array(reply.times_s), np.array(reply.tool_poses).reshape(-1, 7)
    if not len(times_s) == len(poses) == len(reply.widths_m) or np.diff(times_s).min() < LEAST_SPACING_S:
        raise UserError("has times that do not increase, or not one pose and width for each")
    if abs(np.linalg.norm(poses[:, 3:], axis=1) - 1).max() > 0.01:
        raise UserError("has quaternions that are not of unit length")
    relative = Episode(times_s - times_s[0], poses[:, :3], with_continuous_sign(poses[:, 3:]), np.array(reply.widths_m))
    return relative.moved(rotation(tool_pose_w[3:]), tool_pose_w[:3])


class Bridge:
    def __init__(self, endpoint: str, keys: Keys | None, settings: BridgeSettings, camera: Camera | None) -> None:
        self.endpoint, self.keys, self.settings, self.camera = endpoint, keys, settings, camera
        self.needs, self.socket, self.chunks_used = Needs(), self._connected(), 0
        self._is_suspect = False

    def _connected(self) -> zmq.Socket:
        socket = new_socket(zmq.Context.instance(), zmq.DEALER, protocol.MOST_REPLY_BYTES, self.keys)
        socket.connect(self.endpoint)
        return socket

    def close(self) -> None:
        self.socket.close()

    def reconnect(self) -> None:
        self.close()
        self.socket, self._is_suspect = self._connected(), False

    def begin(self, now_s: float, plan: Plan, tool: History) -> None:
        if self._is_suspect:  # After an oversized message or a failed handshake, ZeroMQ does not connect again
            self.reconnect()
        self.start_s, self.start_pose_w = now_s, plan.pose_at(now_s)
        self._asked: dict[int, Asked] = {}
        self._number = secrets.randbits(62)
        self._due_s = now_s
        self._used_s = now_s
        self._ends_s = np.inf
        self._trouble = "the policy does not answer"

    def update(self, now_s: float, plan: Plan, tool: History) -> str | None:
        if self._ends_s < np.inf:
            return FINISHED if now_s >= self._ends_s else None
        self.receive(now_s, plan)
        if self.needs.picture_ages_s and not self.camera:
            return "the policy needs pictures, and no --camera was named"
        if now_s >= self._due_s - 0.005 and self.may_ask(now_s) and self._ask(now_s, tool):
            self._due_s = max(self._due_s + 1 / self.settings.rate_hz, now_s)
        self._is_suspect = now_s - self._used_s > plan.limits.chunk_timeout_s
        return self._trouble if self._is_suspect else None

    def receive(self, now_s: float, plan: Plan) -> None:
        for frames in waiting(self.socket, MOST_ANSWERS_A_TICK):
            try:
                self._use(now_s, self.decoded(frames), plan)
            except UserError as problem:
                self._trouble = f"the policy's answer {printable(problem)[:500]}"

    def may_ask(self, now_s: float) -> bool:
        return True

    def encoded(self, request: Request) -> list[bytes]:
        return [protocol.encode(request)]

    def decoded(self, frames: list[bytes]) -> Message:
        return protocol.decode(frames[-1])

    def _ask(self, now_s: float, tool: History) -> bool:
        instant_s, jpegs = now_s, []
        if self.needs.picture_ages_s and self.camera:
            self.camera.pixels = self.needs.pixels
            pictures = self.camera.pictures(self.needs.picture_ages_s)
            if not pictures or now_s - self.camera.latency_s - pictures[-1].time_s > STALE_PICTURE_S:
                self._trouble = "the camera gives no pictures"
                return False
            instant_s, jpegs = pictures[-1].time_s + self.needs.picture_ages_s[-1], [picture.data for picture in pictures]
        poses_w, widths_m = tool.at(instant_s - np.array(self.needs.pose_ages_s))
        self._number += 1
        history = (tuple(self.start_pose_w.tolist()), poses_w.tolist(), widths_m.tolist(), jpegs)
        try:
            request = Request(self.needs, float(instant_s - self.start_s), *history, number=self._number)
            self.socket.send_multipart(self.encoded(request), zmq.NOBLOCK)
        except zmq.Again:
            return False
        self._asked[self._number] = Asked(instant_s, poses_w[-1])
        if len(self._asked) > MOST_UNANSWERED:
            del self._asked[min(self._asked)]
        return True

    def _use(self, now_s: float, answer: Message, plan: Plan) -> None:
        if isinstance(answer, Refusal):
            raise UserError(f"is a refusal: {answer.reason}")
        if (asked := self._asked.get(answer.number)) is None:
            return  # A repeat, or overtaken by a newer one
        self._asked = {number: other for number, other in self._asked.items() if number > answer.number}
        if isinstance(answer, Want):
            self.needs, self._due_s = answer.needs, now_s
        elif isinstance(answer, Reply):
            chunk = in_world(answer, asked.tool_pose_w)
            start_s = answer.times_s[0] + (asked.time_s if self.settings.latency_matching else now_s)
            plan.blend_in(now_s, start_s, chunk, self.settings.blend_s)
            self._used_s, self._trouble, self.chunks_used = now_s, "the policy has stopped answering", self.chunks_used + 1
            if answer.is_last:
                self._ends_s = plan.start_s + plan.path.duration_s
