"""As much of a Socket.IO server (Engine.IO 4) as one client needs to send events, by polling or over a WebSocket.

`python-socketio` refuses iPhoneVIO's Origin, drops a batch of over 16 events, and limits neither sessions nor rates.
"""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Callable

from aiohttp import WSMsgType, web

from umilegs.sim2real.localisers.budget import Budget

PATH, SEPARATOR = "/socket.io/", "\x1e"
OPEN, PING, PONG, UPGRADE, NOOP, CONNECT, EVENT = "0", "2", "3", "5", "6", "40", "42"
PROBE = "probe"
PING_S, PATIENCE_S = 5.0, 20.0
MAX_BATCH_BYTES = 2**17  # 19 s of poses
MAX_BATCH_PACKETS = 120  # The newest 2 s of them. Older ones would only delay these
MAX_PACKET_BYTES = 512  # A pose takes 111, and 207 if every character is escaped


class Session:
    def __init__(self) -> None:
        self.id = secrets.token_urlsafe(15)
        self.is_upgrading = False
        self.outbox: asyncio.Queue[str] = asyncio.Queue(4)

    def opening(self, upgrades: list[str]) -> str:
        limits = {"pingInterval": round(1000 * PING_S), "pingTimeout": round(1000 * PATIENCE_S), "maxPayload": MAX_BATCH_BYTES}
        return OPEN + json.dumps({"sid": self.id, "upgrades": upgrades} | limits)

    def post(self, packet: str) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            self.outbox.put_nowait(packet)

    async def next_packet(self) -> str:
        try:
            return await asyncio.wait_for(self.outbox.get(), PING_S)
        except TimeoutError:
            return PING


class Server:
    """`on_events` is given each message's events, as lists of a name and arguments. `on_refusal` is told why one was refused."""

    def __init__(
        self, origin: str, on_events: Callable[[list[object]], None], on_refusal: Callable[[str], None], budget: Budget
    ) -> None:
        self.origin, self.on_events, self.on_refusal, self.budget = origin, on_events, on_refusal, budget
        self._session = Session()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self.budget.rest()
        # The app's WebSocket names ws://..., which no web page can. Another site's page must not send poses.
        origin = request.headers.get("Origin", self.origin)
        if origin != self.origin and not origin.startswith("ws://"):
            raise web.HTTPForbidden
        if request.path != PATH or request.query.get("EIO") != "4":
            self.on_refusal("does not speak Socket.IO with Engine.IO 4, as iPhoneVIO does")
            raise web.HTTPBadRequest
        if is_new := "sid" not in request.query:
            self._session = Session()
        elif request.query["sid"] != self._session.id:
            raise web.HTTPBadRequest  # The client then connects anew
        session = self._session
        if request.query.get("transport") == "websocket":
            return await self._stream(request, session, is_new)
        if is_new:
            return web.Response(text=session.opening(["websocket"]))
        if request.method == "POST":
            return await self._take_batch(request, session)
        # A client does not switch while a poll is open.
        return web.Response(text=NOOP if session.is_upgrading else await session.next_packet())

    async def _take_batch(self, request: web.BaseRequest, session: Session) -> web.Response:
        if request.content_length is None or request.content_length > MAX_BATCH_BYTES:
            self.on_refusal(f"sends batches of over {MAX_BATCH_BYTES} bytes")
            raise web.HTTPRequestEntityTooLarge(MAX_BATCH_BYTES, request.content_length or 0)
        batch = (await request.read()).decode(errors="replace")
        self._receive(batch.rsplit(SEPARATOR, MAX_BATCH_PACKETS)[-MAX_BATCH_PACKETS:], session)
        return web.Response(text="ok")

    async def _stream(self, request: web.BaseRequest, session: Session, is_new: bool) -> web.WebSocketResponse:
        # Pings are answered below, so that they count against the budget.
        stream = web.WebSocketResponse(receive_timeout=PATIENCE_S, autoping=False, compress=False, max_msg_size=MAX_PACKET_BYTES)
        await stream.prepare(request)
        is_ours = asyncio.Event()

        async def write() -> None:
            await is_ours.wait()
            with contextlib.suppress(ConnectionError):
                while True:
                    await stream.send_str(await session.next_packet())

        if is_new:
            session.post(session.opening([]))
            is_ours.set()
        writing = asyncio.create_task(write())
        try:
            async for message in stream:
                self.budget.rest()
                if message.type is WSMsgType.PING:
                    await stream.pong(message.data)
                elif message.type is WSMsgType.ERROR:
                    self.on_refusal(f"sends messages that are broken, or of over {MAX_PACKET_BYTES} bytes")
                elif message.data == PING + PROBE:
                    await stream.send_str(PONG + PROBE)
                    session.is_upgrading = True
                    session.post(NOOP)
                elif message.data == UPGRADE:
                    is_ours.set()
                elif message.type is WSMsgType.TEXT:
                    self._receive([message.data], session)
        finally:
            writing.cancel()
            session.is_upgrading = False
        return stream

    def _receive(self, packets: list[str], session: Session) -> None:
        events = []
        for packet in packets:
            self.budget.rest()
            if packet.startswith(CONNECT):
                session.post(CONNECT + json.dumps({"sid": session.id}))
            elif packet.startswith(EVENT) and len(packet) <= MAX_PACKET_BYTES:
                with contextlib.suppress(ValueError):
                    events.append(json.loads(packet.removeprefix(EVENT)))
        if events:
            self.on_events(events)
