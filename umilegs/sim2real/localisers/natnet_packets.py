"""NatNet's packets, in versions 3 and 4.

The `natnet` package listens to any sender, on every interface in unicast, and allocates by counts that a packet names.
The rigid bodies, the frame's time and its flags are all that is needed here.
"""

import socket
import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from umilegs.trajectories.episode import Floats

CONNECT, SERVER_INFO, FRAME, KEEP_ALIVE = 0, 1, 7, 10
MAJOR_VERSIONS = (3, 4)
HEADER, COUNT = struct.Struct("<HH"), struct.Struct("<I")
VERSION = struct.Struct("<260xBB2x")  # NatNet's own, after the server's name and version. In version 2, nothing follows
STREAM = struct.Struct("<8xH?4s")  # The data port, whether it multicasts, and to which group
RIGID_BODY = struct.Struct("<i7f4xH")
SUFFIX_3_0, SUFFIX_4_1 = struct.Struct("<d24xHI"), struct.Struct("<d32xHI")  # The time, the flags and a closing zero
MARKER_BYTES = 12
MAX_ASSETS = 1000  # Of marker sets, and of rigid bodies. It bounds the time that a frame takes
IS_TRACKED, IS_EDIT_MODE = 0x01, 0x04  # A body's flag, and a frame's


@dataclass(frozen=True)
class ServerInfo:
    version: tuple[int, int]
    data_port: int = 0
    group: str | None = None


class Frame(NamedTuple):
    stamp_s: float
    is_edit_mode: bool
    bodies: list[int]
    """Every streaming ID."""
    pose: Floats | None
    """Of the body that was asked for, if it is there and tracked."""


def packet(kind: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


def payload_of(content: bytes, kind: int) -> bytes | None:
    return content[HEADER.size :] if content[: HEADER.size] == HEADER.pack(kind, max(len(content) - HEADER.size, 0)) else None


def decode_info(content: bytes) -> ServerInfo | None:
    if (payload := payload_of(content, SERVER_INFO)) is None or len(payload) < VERSION.size:
        return None
    major, minor = VERSION.unpack_from(payload)
    if major not in MAJOR_VERSIONS or len(payload) < VERSION.size + STREAM.size:
        return ServerInfo((major, minor))
    data_port, multicasts, group = STREAM.unpack_from(payload, VERSION.size)
    return ServerInfo((major, minor), data_port, socket.inet_ntoa(group) if multicasts else None)


def asset_count(payload: bytes, at: int) -> int:
    if (count := COUNT.unpack_from(payload, at)[0]) > MAX_ASSETS:
        raise ValueError
    return int(count)


def decode_frame(content: bytes, version: tuple[int, int], body: int) -> Frame | None:
    """None, unless it is a whole frame in that version's layout."""
    if (payload := payload_of(content, FRAME)) is None:
        return None
    list_header, suffix = (8, SUFFIX_4_1) if version >= (4, 1) else (4, SUFFIX_3_0)  # From 4.1, a size follows each count
    try:
        stamp_s, flags, closing = suffix.unpack_from(payload, -suffix.size)
        at = 4 + list_header
        for _ in range(asset_count(payload, 4)):  # Marker sets, each a name and its markers
            at = payload.index(0, at) + 1
            at += COUNT.size + MARKER_BYTES * COUNT.unpack_from(payload, at)[0]
        at += list_header + MARKER_BYTES * COUNT.unpack_from(payload, at)[0]  # Unlabelled markers
        end = at + list_header + RIGID_BODY.size * asset_count(payload, at)
    except struct.error, ValueError:
        return None
    if closing or end > len(payload) - suffix.size:
        return None
    rows = {row[0]: row[1:] for row in RIGID_BODY.iter_unpack(payload[at + list_header : end])}
    pose = None
    if body in rows and rows[body][-1] & IS_TRACKED:
        x, y, z, qx, qy, qz, qw, _ = rows[body]
        pose = np.array([x, y, z, qw, qx, qy, qz])
    return Frame(stamp_s, bool(flags & IS_EDIT_MODE), list(rows), pose)
