"""iPhoneVIO: the phone connects over Socket.IO, and sends each ARKit frame's camera pose."""

import asyncio
import base64
import contextlib
import logging
import selectors
import socket
import struct
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from aiohttp import web

from umilegs.configs.runtime import LocaliserSettings
from umilegs.errors import UserError
from umilegs.sim2real.localisers import socket_io
from umilegs.sim2real.localisers.budget import Budget
from umilegs.sim2real.localisers.feed import PoseFeed, endpoints
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.poses import as_row, is_rigid

PACKET = struct.Struct("<16fd")  # The matrix column by column, then the phone's uptime
MAX_CONNECTIONS = 8  # The app needs three: to poll, to post and for its WebSocket
READ_BYTES = 2048  # aiohttp parses a whole read without letting go of Python's lock
STOP_CHECK_S = 0.1


def decode(text: object) -> tuple[float, Floats] | None:
    try:
        *columns, stamp_s = PACKET.unpack(base64.b64decode(text))  # type: ignore[arg-type]
    except TypeError, ValueError, struct.error:
        return None
    matrix = np.reshape(columns, (4, 4)).T
    return (stamp_s, as_row(matrix)) if is_rigid(matrix) else None


def deliver(events: list[object], feed: PoseFeed, budget: Budget) -> None:
    arrival_s, poses = time.monotonic(), []
    for event in events:
        budget.rest()
        match event:
            case ["update", text] if decoded := decode(text):
                poses.append(decoded)
    if poses:
        feed.put_batch(poses, arrival_s)
    else:
        feed.refuse("sends events that are not iPhoneVIO's poses", arrival_s)


class RestingSelector(selectors.DefaultSelector):
    """Counts all that an event loop does against the budget, parsing included."""

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self.budget = budget

    def select(self, timeout: float | None = None) -> Any:
        self.budget.rest()
        return super().select(timeout)


async def serve(listener: socket.socket, peer: str, feed: PoseFeed, budget: Budget, stop: threading.Event) -> None:
    address, port = listener.getsockname()
    server = socket_io.Server(
        f"http://{address}:{port}",
        lambda events: deliver(events, feed, budget),
        lambda problem: feed.refuse(problem, time.monotonic()),
        budget,
    )
    unheard = logging.Logger("iphone", logging.CRITICAL)  # aiohttp would print a traceback for every broken request
    http = web.Server(server.handle, handler_cancellation=True, access_log=None, logger=unheard, auto_decompress=False)
    loop = asyncio.get_running_loop()
    transports: list[Any] = []

    async def accept() -> None:
        connection, (sender, _) = await loop.sock_accept(listener)
        if sender != peer:
            feed.note_stranger(sender, peer, time.monotonic())
            return connection.close()
        transports[:] = [each for each in transports if not each.is_closing()]
        if len(transports) >= MAX_CONNECTIONS:
            transports[0].abort()
        transports.append((await loop.connect_accepted_socket(http, connection))[0])
        transports[-1].max_size = READ_BYTES

    async def keep_accepting() -> None:
        while True:
            with contextlib.suppress(OSError):
                await accept()
            await asyncio.sleep(0)

    accepting = asyncio.create_task(keep_accepting())
    while not stop.is_set():
        await asyncio.sleep(STOP_CHECK_S)
    accepting.cancel()
    for transport in transports:
        transport.abort()


@contextlib.contextmanager
def listening(settings: LocaliserSettings) -> Iterator[PoseFeed]:
    (address, peer, port), feed, stop = endpoints(settings), PoseFeed(), threading.Event()
    try:
        listener = socket.create_server((address, port))
    except OSError as problem:
        raise UserError(
            f"cannot listen for the phone on {address}:{port} ({problem.strerror}). Check --localiser.address."
        ) from None
    listener.setblocking(False)

    def listen() -> None:
        budget = Budget()
        with listener:
            work = serve(listener, peer, feed, budget, stop)
            asyncio.run(work, loop_factory=lambda: asyncio.SelectorEventLoop(RestingSelector(budget)))

    (thread := threading.Thread(target=listen, name="iphone", daemon=True)).start()
    try:
        yield feed
    finally:
        stop.set()
        thread.join(2)
