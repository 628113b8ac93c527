"""A bad network between a robot and a policy server: it delays, drops and meddles."""

import contextlib
import heapq
import itertools
from collections.abc import Callable

import zmq
from numpy.random import Generator


def waiting(socket: zmq.Socket, most: int) -> list[list[bytes]]:
    messages: list[list[bytes]] = []
    with contextlib.suppress(zmq.Again):
        while len(messages) < most and socket.poll(0):
            messages.append(socket.recv_multipart(zmq.NOBLOCK))
    return messages


class Relay(contextlib.ExitStack):
    """For one robot. Each message, each way, is held for a time drawn evenly from `delay_s`."""

    def __init__(
        self, listen: str, server: str, rng: Generator, delay_s: tuple[float, float] = (0, 0), loss: float = 0.0
    ) -> None:
        super().__init__()
        self.rng, self.delay_s, self.loss, self.thinking_s = rng, delay_s, loss, 0.0
        self.meddle: Callable[[bytes], list[bytes]] = lambda answer: [answer]
        self.front: zmq.Socket = self.enter_context(zmq.Context.instance().socket(zmq.ROUTER))
        self.back: zmq.Socket = self.enter_context(zmq.Context.instance().socket(zmq.DEALER))
        self.front.linger = self.back.linger = 0
        self.front.bind(listen)
        self.back.connect(server)
        self.address = self.front.getsockopt_string(zmq.LAST_ENDPOINT)
        self._held: list[tuple[float, int, zmq.Socket, list[bytes]]] = []
        self._order, self._robot = itertools.count(), b""

    def _hold(self, since_s: float, socket: zmq.Socket, frames: list[bytes]) -> None:
        if self.rng.random() >= self.loss:
            heapq.heappush(self._held, (since_s + self.rng.uniform(*self.delay_s), next(self._order), socket, frames))

    def pump(self, now_s: float) -> None:
        for robot, *frames in waiting(self.front, 64):
            self._robot = robot
            self._hold(now_s, self.back, frames)
        for frames in waiting(self.back, 64):
            for answer in self.meddle(frames[-1]):
                self._hold(now_s + self.thinking_s, self.front, [self._robot, answer])
        while self._held and self._held[0][0] <= now_s:
            socket, frames = heapq.heappop(self._held)[2:]
            with contextlib.suppress(zmq.Again):
                socket.send_multipart(frames, zmq.NOBLOCK)
