"""Watches the TCP connections under a ZeroMQ socket.

ZeroMQ limits a frame's size and the number of whole messages, but stores a message of endless frames until memory runs out,
and shows none of it. Only the kernel can say how much has arrived.
"""

import contextlib
import math
import os
import socket
import struct
import sys
import threading
import time
import uuid
from dataclasses import dataclass

import zmq

CHECK_MS, MAX_CONNECTIONS = 10, 16
OPENED, ENDED = zmq.EVENT_CONNECTED | zmq.EVENT_ACCEPTED, zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
EVENT = struct.Struct("=HI")  # Its kind, and a file descriptor
TCP_INFO = struct.Struct("=128xQ")  # Linux's, up to tcpi_bytes_received
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def bytes_received(tcp: socket.socket) -> int:
    if sys.platform != "linux":
        return 0
    return int(TCP_INFO.unpack(tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO.size))[0])


@dataclass
class Connection:
    tcp: socket.socket
    """Our own handle, since ZeroMQ may close its one at any time."""
    taken_bytes: int = 0
    heard_s: float = -math.inf


class Connections:
    """A thread of its own cuts each one whose untaken bytes pass a limit, also while nobody is reading."""

    def __init__(self, watched: zmq.Socket, max_backlog_bytes: int) -> None:
        self.has_opened, self.has_ended, self.has_overflowed = False, False, False
        self._watched, self._max_backlog_bytes = watched, max_backlog_bytes
        self._open: dict[int, Connection] = {}
        self._lock, self._is_stopping = threading.Lock(), False
        self._events = watched.get_monitor_socket(OPENED | ENDED, f"inproc://{uuid.uuid4()}")
        self.thread = threading.Thread(target=self._watch, daemon=True)
        self.thread.start()

    def count_taken(self, descriptor: int, size_bytes: int) -> None:
        with self._lock:
            if connection := self._open.get(descriptor):
                connection.taken_bytes += size_bytes
                connection.heard_s = time.monotonic()

    def stop(self) -> None:
        """Before the socket is closed. The thread ends by itself."""
        self._watched.disable_monitor()  # First, since ZeroMQ blocks on an event that has no reader
        self._is_stopping = True

    def _watch(self) -> None:
        with self._events:
            while True:
                # An end is announced before its descriptor is reused, so with no event left each handle is of the right socket.
                is_quiet = not self._events.poll(0)
                if self._is_stopping:
                    break
                if is_quiet:
                    self._enforce()
                if self._events.poll(CHECK_MS):
                    self._note(*EVENT.unpack(self._events.recv_multipart()[0]))
        for descriptor in list(self._open):
            self._forget(descriptor)

    def _note(self, kind: int, descriptor: int) -> None:
        self._forget(descriptor)
        if kind & ENDED:
            self.has_ended = True
            return
        self.has_opened = True
        with contextlib.suppress(OSError):  # It has ended already
            handle = os.dup(descriptor)
            try:
                connection = Connection(socket.socket(fileno=handle))
            except OSError:
                os.close(handle)
                raise
            with self._lock:
                self._open[descriptor] = connection

    def _enforce(self) -> None:
        for descriptor, connection in list(self._open.items()):
            with contextlib.suppress(OSError):
                received_bytes = bytes_received(connection.tcp)
                with self._lock:
                    connection.taken_bytes = min(connection.taken_bytes, received_bytes)  # No credit is saved up
                if received_bytes - connection.taken_bytes > self._max_backlog_bytes:
                    self.has_overflowed = True
                    self._cut(descriptor)
        # The longest silent go first, so strangers without a key cannot crowd out a robot.
        for descriptor in sorted(self._open, key=lambda each: self._open[each].heard_s)[:-MAX_CONNECTIONS]:
            self._cut(descriptor)

    def _cut(self, descriptor: int) -> None:
        with contextlib.suppress(OSError):
            tcp = self._open[descriptor].tcp
            tcp.setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE
            )  # Or a sender that is waiting would not learn of it
            tcp.shutdown(socket.SHUT_RDWR)
        self._forget(descriptor)

    def _forget(self, descriptor: int) -> None:
        with self._lock:
            connection = self._open.pop(descriptor, None)
        if connection:
            connection.tcp.close()
