"""The two ends of a link, with a limit on what the other end can make each one store or do."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, Self

import zmq
from zmq.auth.thread import ThreadAuthenticator

from umilegs.errors import UserError
from umilegs.sim2real.bridge.connections import MAX_CONNECTIONS, Connections
from umilegs.sim2real.bridge.keys import Keys, endpoint
from umilegs.sim2real.bridge.protocol import MOST_REPLY_BYTES, MOST_REQUEST_BYTES

MAX_FRAMES = 4  # The sender, a number, an empty frame and the content, as UMI's server has them
FRAMING_BYTES = 256  # Allowed beside each frame, for its header, its encryption and the heartbeats between frames
MAX_ANSWERS_A_TICK, MAX_REQUESTS_A_ROUND = 8, 4096
MAX_ANSWER_BACKLOG_BYTES, MAX_REQUEST_BACKLOG_BYTES = 8 * MOST_REPLY_BYTES, 2 * MOST_REQUEST_BYTES
MIN_ROUND_S = 0.01  # A robot asks at most 50 times a second
REDIAL_S, MAX_DIALLING_S = 0.1, 5.0


def new_socket(context: zmq.Context, kind: int, max_frame_bytes: int, keys: Keys | None) -> zmq.Socket:
    """It queues little, since an old message is worthless, and notices a cut link."""
    socket = context.socket(kind)
    socket.linger = 0
    socket.sndhwm, socket.rcvhwm = 8, 64
    socket.maxmsgsize = max_frame_bytes
    socket.immediate = True
    socket.heartbeat_ivl, socket.heartbeat_timeout = 1000, 4000
    if keys:
        socket.curve_secretkey = keys.secret.encode()
        socket.curve_publickey = zmq.curve_public(keys.secret.encode())
        if keys.side == "policy":
            socket.curve_server = True
        else:
            socket.curve_serverkey = keys.peer.encode()
    return socket


def watched(socket: zmq.Socket, address: str, max_backlog_bytes: int) -> Connections | None:
    return Connections(socket, max_backlog_bytes) if address.startswith("tcp://") else None


def next_message(socket: zmq.Socket, connections: Connections | None) -> list[bytes] | None:
    """Raises zmq.Again if there is none. None means that it has too many frames, the rest of which are still in the socket."""
    frames = [socket.recv(zmq.NOBLOCK, copy=False)]
    while frames[-1].more:
        if len(frames) == MAX_FRAMES:
            return None
        frames.append(socket.recv(zmq.NOBLOCK, copy=False))
    if connections:
        connections.count_taken(frames[-1].get(zmq.SRCFD), sum(len(frame) + FRAMING_BYTES for frame in frames))
    return [frame.bytes for frame in frames]


class Dialler:
    """One connection to a server. It never waits, and any thread may send.

    Once `is_down`, it must be replaced. ZeroMQ's own reconnecting would keep what every earlier connection left unread.
    """

    def __init__(self, address: str, keys: Keys | None) -> None:
        address = endpoint(address, keys is not None)
        self._socket = new_socket(zmq.Context.instance(), zmq.DEALER, MOST_REPLY_BYTES, keys)
        self._socket.reconnect_ivl = -1
        self._socket.rcvbuf = MOST_REPLY_BYTES  # What the kernel holds is still read after a cut
        self._connections = watched(self._socket, address, MAX_ANSWER_BACKLOG_BYTES)
        self._lock, self._dialled_s, self._is_jammed = threading.Lock(), time.monotonic(), False
        self._socket.connect(address)

    @property
    def is_flooded(self) -> bool:
        return self._is_jammed or bool(self._connections and self._connections.has_overflowed)

    @property
    def is_down(self) -> bool:
        age_s, connections = time.monotonic() - self._dialled_s, self._connections
        has_failed = connections and (connections.has_ended or (not connections.has_opened and age_s > MAX_DIALLING_S))
        return age_s > REDIAL_S and bool(has_failed or self.is_flooded)

    def close(self) -> None:
        with self._lock:
            if self._connections and not self._socket.closed:
                self._connections.stop()
            self._socket.close()

    def is_ready(self, event: int, wait_s: float = 0) -> bool:
        """To take answers from, with zmq.POLLIN, or to send to, with zmq.POLLOUT."""
        with self._lock:
            return bool(self._socket.poll(round(1000 * wait_s), event))

    def send(self, frames: Sequence[Any]) -> bool:
        with self._lock, contextlib.suppress(zmq.Again):
            if not self._socket.closed:
                self._socket.send_multipart(frames, zmq.NOBLOCK, copy=False)
                return True
        return False

    def answers(self) -> list[list[bytes]]:
        """A tick's worth of messages and of bytes. The rest wait."""
        messages: list[list[bytes]] = []
        size_bytes = 0
        with self._lock, contextlib.suppress(zmq.Again):
            while len(messages) < MAX_ANSWERS_A_TICK and size_bytes < MOST_REPLY_BYTES // 2 and not self._is_jammed:
                if (frames := next_message(self._socket, self._connections)) is None:
                    self._is_jammed = True  # Even skipping the rest would take too long
                else:
                    messages.append(frames)
                    size_bytes += sum(map(len, frames))
        return messages


class OneKey:
    def __init__(self, allowed: str) -> None:
        self.allowed = allowed.encode()

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self.allowed


class Listener(contextlib.ExitStack):
    """Where robots connect. With keys, only the robot of that pair can."""

    def __init__(self, address: str, keys: Keys | None) -> None:
        super().__init__()
        self.endpoint, self.keys = endpoint(address, keys is not None), keys

    def __enter__(self) -> Self:
        context = self.enter_context(zmq.Context()) if self.keys else zmq.Context.instance()
        if self.keys:
            (authenticator := ThreadAuthenticator(context)).start()
            authenticator.configure_curve_callback("*", OneKey(self.keys.peer))
            self.callback(authenticator.stop)
        self.socket = self.enter_context(new_socket(context, zmq.ROUTER, MOST_REQUEST_BYTES, self.keys))
        self._connections = watched(self.socket, self.endpoint, MAX_REQUEST_BACKLOG_BYTES)
        if self._connections:
            self.callback(self._connections.thread.join)
            self.callback(self._connections.stop)
        try:
            self.socket.bind(self.endpoint)
        except zmq.ZMQError as problem:
            self.close()
            raise UserError(
                f"cannot serve on {self.endpoint}: {os.strerror(problem.errno or 0)}. Choose another address."
            ) from None
        self.address = self.socket.getsockopt_string(zmq.LAST_ENDPOINT)
        return self

    def newest_requests(self, wait_s: float) -> dict[bytes, list[bytes]]:
        """One for each robot, since a robot sends on while a slow policy thinks."""
        self.socket.poll(round(1000 * wait_s))
        newest: dict[bytes, list[bytes]] = {}
        with contextlib.suppress(zmq.Again):
            for _ in range(MAX_REQUESTS_A_ROUND):
                if (frames := next_message(self.socket, self._connections)) is None:
                    while self.socket.recv(zmq.NOBLOCK, copy=False).more:
                        pass
                elif frames[0] in newest or len(newest) < MAX_CONNECTIONS:
                    newest[frames[0]] = frames[1:]
        return newest


def rounds() -> Iterator[None]:
    """For ever, at a rate that no flood of requests can raise."""
    while True:
        started_s = time.monotonic()
        yield
        time.sleep(max(started_s + MIN_ROUND_S - time.monotonic(), 0))
