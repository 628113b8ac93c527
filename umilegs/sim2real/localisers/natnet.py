"""OptiTrack's NatNet, from version 3.0, multicast or unicast.

The `natnet` package listens to any sender, on every interface in unicast, and allocates by counts that a packet names.
One rigid body and the frame's time are all that is needed here.
"""

import contextlib
import select
import socket
import struct
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from umilegs.configs.runtime import LocaliserSettings
from umilegs.errors import UserError
from umilegs.sim2real.localisers.feed import PoseFeed, endpoints
from umilegs.trajectories.episode import Floats

CONNECT, SERVER_INFO, FRAME, KEEP_ALIVE = 0, 1, 7, 10
HEADER, COUNT = struct.Struct("<HH"), struct.Struct("<I")
INFO = struct.Struct("<260xBB2x8xH?4s")  # NatNet's version, the data port, whether it multicasts, and to which group
RIGID_BODY = struct.Struct("<i7f4xH")
REPEAT_S = 0.5


@dataclass(frozen=True)
class ServerInfo:
    version: tuple[int, int]
    data_port: int
    group: str | None


def packet(kind: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


def payload_of(content: bytes, kind: int) -> bytes | None:
    return content[HEADER.size :] if content[: HEADER.size] == HEADER.pack(kind, max(len(content) - HEADER.size, 0)) else None


def decode_info(content: bytes) -> ServerInfo | None:
    if (payload := payload_of(content, SERVER_INFO)) is None or len(payload) < INFO.size:
        return None
    major, minor, data_port, multicasts, group = INFO.unpack_from(payload)
    return ServerInfo((major, minor), data_port, socket.inet_ntoa(group) if multicasts else None) if major >= 3 else None


def decode_frame(content: bytes, version: tuple[int, int], body: int) -> tuple[float, Floats] | None:
    """The frame's time and the body's pose, unless it is not being tracked."""
    if (payload := payload_of(content, FRAME)) is None:
        return None
    list_header, suffix = (8, 46) if version >= (4, 1) else (4, 38)
    with contextlib.suppress(struct.error, ValueError):
        at = 4 + list_header
        for _ in range(COUNT.unpack_from(payload, 4)[0]):  # Marker sets
            at = payload.index(0, at) + 1
            at += 4 + 12 * COUNT.unpack_from(payload, at)[0]
        at += list_header + 12 * COUNT.unpack_from(payload, at)[0]  # Unlabelled markers
        for number in range(COUNT.unpack_from(payload, at)[0]):
            own, *pose, flags = RIGID_BODY.unpack_from(payload, at + list_header + number * RIGID_BODY.size)
            if own == body and flags & 1:
                return struct.unpack_from("<d", payload, -suffix)[0], np.array(pose)[[0, 1, 2, 6, 3, 4, 5]]
    return None


def joined(group: str, port: int, address: str) -> socket.socket:
    data = socket.socket(type=socket.SOCK_DGRAM)
    data.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    data.bind((group, port))
    data.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(group) + socket.inet_aton(address))
    return data


def receive(commands: socket.socket, motive: tuple[str, int], body: int, feed: PoseFeed, stop: threading.Event) -> None:
    sockets, info, asked_s, heard_s = [commands], None, -np.inf, -np.inf
    while not stop.is_set():
        with contextlib.suppress(OSError):  # A cable may be out. The runtime notices the silence
            if (now_s := time.monotonic()) - asked_s > REPEAT_S:
                asked_s = now_s
                commands.sendto(packet(KEEP_ALIVE) if now_s - heard_s < REPEAT_S else packet(CONNECT, b"Ping\0"), motive)
            for ready in select.select(sockets, [], [], 0.1)[0]:
                content, (sender, _) = ready.recvfrom(2**16)
                if sender != motive[0]:
                    continue
                if info and (frame := decode_frame(content, info.version, body)):
                    feed.put(*frame, heard_s := time.monotonic())
                elif (told := decode_info(content)) and told != info:
                    data = [joined(told.group, told.data_port, commands.getsockname()[0])] if told.group else []
                    for old in sockets[1:]:
                        old.close()
                    sockets, info = [commands, *data], told
    for each in sockets:
        each.close()


@contextlib.contextmanager
def listening(settings: LocaliserSettings) -> Iterator[PoseFeed]:
    (address, peer, port), feed, stop = endpoints(settings), PoseFeed(), threading.Event()
    commands = socket.socket(type=socket.SOCK_DGRAM)
    try:
        commands.bind((address, 0))
    except OSError as problem:
        commands.close()
        raise UserError(f"cannot listen for Motive on {address} ({problem.strerror}). Check --localiser.address.") from None
    (thread := threading.Thread(target=receive, args=(commands, (peer, port), settings.body, feed, stop), daemon=True)).start()
    try:
        yield feed
    finally:
        stop.set()
        thread.join(2)
