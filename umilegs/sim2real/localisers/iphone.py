"""iPhoneVIO: the phone connects over Socket.IO, and sends each ARKit frame's camera pose."""

import asyncio
import base64
import contextlib
import socket
import struct
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import socketio
from aiohttp import web

from umilegs.configs.runtime import LocaliserSettings
from umilegs.errors import UserError
from umilegs.sim2real.localisers.feed import PoseFeed, endpoints
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.poses import as_row, is_rigid

PACKET = struct.Struct("<16fd")  # The matrix column by column, then the phone's uptime


def decode(text: object) -> tuple[float, Floats] | None:
    try:
        *columns, stamp_s = PACKET.unpack(base64.b64decode(text))  # type: ignore[arg-type]
    except TypeError, ValueError, struct.error:
        return None
    matrix = np.reshape(columns, (4, 4)).T
    return (stamp_s, as_row(matrix)) if is_rigid(matrix) else None


@contextlib.contextmanager
def listening(settings: LocaliserSettings) -> Iterator[PoseFeed]:
    (address, peer, port), feed = endpoints(settings), PoseFeed()

    @web.middleware
    async def only_the_peer(request: web.Request, handler: Any) -> Any:
        if request.remote != peer:
            raise web.HTTPForbidden
        return await handler(request)

    def on_update(_: str, text: object = None, *__: object) -> None:
        arrival_s = time.monotonic()
        if decoded := decode(text):
            feed.put(*decoded, arrival_s)

    async def serve() -> None:
        server = socketio.AsyncServer(async_mode="aiohttp", async_handlers=False, max_http_buffer_size=2**16)
        server.on("update", on_update)
        server.attach(application := web.Application(middlewares=[only_the_peer]))
        await (runner := web.AppRunner(application, access_log=None, shutdown_timeout=0.1)).setup()
        await web.SockSite(runner, listener).start()
        await asyncio.to_thread(stop.wait)
        await runner.cleanup()

    try:
        listener = socket.create_server((address, port))
    except OSError as problem:
        raise UserError(
            f"cannot listen for the phone on {address}:{port} ({problem.strerror}). Check --localiser.address."
        ) from None
    stop = threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    try:
        yield feed
    finally:
        stop.set()
        thread.join(2)
