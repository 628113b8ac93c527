"""Listens to OptiTrack's Motive, multicast or unicast, and says why if it gives no live pose."""

import contextlib
import math
import select
import socket
import threading
import time
from collections.abc import Iterator

from umilegs.configs.runtime import LocaliserSettings
from umilegs.errors import UserError
from umilegs.sim2real.localisers.budget import Budget
from umilegs.sim2real.localisers.feed import PoseFeed, endpoints
from umilegs.sim2real.localisers.natnet_packets import (
    CONNECT,
    FRAME,
    KEEP_ALIVE,
    MAJOR_VERSIONS,
    Frame,
    ServerInfo,
    decode_frame,
    decode_info,
    packet,
    payload_of,
)

USUAL_GROUP = "239.255.42.99"
REPEAT_S, STOP_CHECK_S = 0.5, 0.1
LISTED_BODIES = 10
STALLED_S = 0.25  # Frames that the network has reordered are late by far less
RESTART_S = 5.0  # Motive takes longer than this to start
CLOCK_SLACK_S = 1.0


class Playback:
    """Tells a recorded take from live tracking: by the frame's flag, or, where Motive sets none, by its clock.

    A live clock only goes forward. A take's stands still when it is paused, and goes back when it begins or loops.
    """

    def __init__(self) -> None:
        self._newest_s, self._newest_arrival_s, self._heard_s = -math.inf, -math.inf, -math.inf
        self._has_stalled = False

    def problem(self, frame: Frame, arrival_s: float) -> str:
        if frame.is_edit_mode or arrival_s - self._heard_s > RESTART_S:
            self._newest_s, self._has_stalled = -math.inf, False
        self._heard_s = arrival_s
        if frame.is_edit_mode:
            return "is playing a recorded take. Switch Motive from Edit to Live"
        waited_s, advance_s = arrival_s - self._newest_arrival_s, frame.stamp_s - self._newest_s
        # After a stall, only a clock that has kept pace with ours is the live one again.
        if advance_s > (max(waited_s - CLOCK_SLACK_S, 0) if self._has_stalled else 0):
            self._newest_s, self._newest_arrival_s, self._has_stalled = frame.stamp_s, arrival_s, False
        elif waited_s > STALLED_S:
            self._has_stalled = True
        if self._has_stalled:
            return "is playing a recorded take, since its clock has gone back or stopped. Switch Motive to Live, and start again"
        return ""


def body_problem(frame: Frame, body: int) -> str:
    if body in frame.bodies:
        return f"is not tracking rigid body {body}. Check that the cameras see its markers"
    if not frame.bodies:
        return "streams no rigid bodies. Turn them on in Motive's streaming settings"
    others = ", ".join(map(str, frame.bodies[:LISTED_BODIES])) + (" and more" if len(frame.bodies) > LISTED_BODIES else "")
    return f"streams no rigid body {body}, only {others}. Check --localiser.body"


class Stream:
    """Turns Motive's packets into poses, or into the reason for there being none."""

    def __init__(self, body: int, feed: PoseFeed) -> None:
        self.body, self.feed = body, feed
        self.info: ServerInfo | None = None
        self.decoded_s = -math.inf
        self._playback = Playback()

    def hear(self, content: bytes, arrival_s: float) -> None:
        self.info = decode_info(content) or self.info
        if self.info and self.info.version[0] not in MAJOR_VERSIONS:
            spoken = "{}.{}".format(*self.info.version)
            self.feed.refuse(f"speaks NatNet {spoken}, and only 3 and 4 are read. Use Motive 2 or 3", arrival_s)
        elif payload_of(content, FRAME) is not None and (problem := self._hear_frame(content, arrival_s)):
            self.feed.refuse(problem, arrival_s)

    def _hear_frame(self, content: bytes, arrival_s: float) -> str:
        if self.info is None:
            return "streams frames, but does not answer on its command port. Check --localiser.port and its firewall"
        if (frame := decode_frame(content, self.info.version, self.body)) is None:
            return "sends frames that are not those of NatNet {}.{}, which it says that it speaks".format(*self.info.version)
        self.decoded_s = arrival_s
        if problem := self._playback.problem(frame, arrival_s):
            return problem
        if frame.pose is None:
            return body_problem(frame, self.body)
        self.feed.put(frame.stamp_s, frame.pose, arrival_s)
        return ""


def joined(group: str | None, port: int, address: str) -> list[socket.socket]:
    """The group's socket, if there is a group and it can be joined."""
    if group is None:
        return []
    data = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    try:
        data.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        data.bind((group, port))
        data.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(group) + socket.inet_aton(address))
    except OSError, OverflowError:
        data.close()
        return []
    return [data]


def receive(commands: socket.socket, motive: tuple[str, int], stream: Stream, stop: threading.Event) -> None:
    (peer, port), address, budget = motive, commands.getsockname()[0], Budget()
    # Until Motive answers, its usual group shows whether it is streaming from another address.
    groups, joined_for, asked_s = joined(USUAL_GROUP, port + 1, address), None, -math.inf
    while not stop.is_set():
        budget.rest()
        with contextlib.suppress(OSError):  # A cable may be out. The runtime notices the silence
            if (now_s := time.monotonic()) - asked_s > REPEAT_S:
                asked_s = now_s
                commands.sendto(packet(KEEP_ALIVE) if now_s - stream.decoded_s < REPEAT_S else packet(CONNECT, b"Ping\0"), motive)
            for ready in select.select([commands, *groups], [], [], STOP_CHECK_S)[0]:
                content, (sender, _) = ready.recvfrom(2**16)
                if sender == peer:
                    stream.hear(content, time.monotonic())
                else:
                    stream.feed.note_stranger(sender, peer, time.monotonic())
        if (info := stream.info) and info != joined_for:
            for old in groups:
                old.close()
            groups, joined_for = joined(info.group, info.data_port, address), info
            if info.group and not groups:
                stream.feed.refuse(f"streams to {info.group}:{info.data_port}, which cannot be joined from {address}", now_s)
                joined_for = stream.info = None  # Its next answer brings another try
    for each in (commands, *groups):
        each.close()


@contextlib.contextmanager
def listening(settings: LocaliserSettings) -> Iterator[PoseFeed]:
    (address, peer, port), feed, stop = endpoints(settings), PoseFeed(), threading.Event()
    commands = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    try:
        commands.bind((address, 0))
    except OSError as problem:
        commands.close()
        raise UserError(f"cannot listen for Motive on {address} ({problem.strerror}). Check --localiser.address.") from None
    arguments = (commands, (peer, port), Stream(settings.body, feed), stop)
    (thread := threading.Thread(target=receive, args=arguments, name="natnet", daemon=True)).start()
    try:
        yield feed
    finally:
        stop.set()
        thread.join(2)
