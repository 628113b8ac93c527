"""How iPhoneVIO talks, which is how Socket.IO-Client-Swift does. It shares no code with the listener."""

import asyncio
import contextlib
import json

import aiohttp

RECONNECT_S = 0.2  # The app waits 10 s or more
SEPARATOR = "\x1e"


class PhoneApp:
    """It polls first, posting all that has queued as one batch, and moves to a WebSocket if it may."""

    def __init__(self, host: str, upgrades: bool) -> None:
        self.host, self.upgrades = host, upgrades
        self._is_connected = False
        self._waiting: asyncio.Queue[str] = asyncio.Queue()

    def emit(self, update: str) -> None:
        if self._is_connected:  # Otherwise the app drops it too
            self._waiting.put_nowait("42" + json.dumps(["update", update], separators=(",", ":")).replace("/", "\\/"))

    async def run(self) -> None:
        while True:
            try:
                async with aiohttp.ClientSession(raise_for_status=True) as http:
                    await self._converse(http)
            except* aiohttp.ClientError, ConnectionError:
                self._is_connected, self._waiting = False, asyncio.Queue()
            await asyncio.sleep(RECONNECT_S)

    async def _converse(self, http: aiohttp.ClientSession) -> None:
        polling = f"http://{self.host}/socket.io/?transport=polling&b64=1&EIO=4"
        session = json.loads((await (await http.get(polling)).text())[1:])["sid"]
        polling += f"&sid={session}"
        await http.post(polling, data="40/,")
        probed: asyncio.Future[aiohttp.ClientWebSocketResponse] = asyncio.Future()

        async def poll() -> None:
            while not probed.done():
                for packet in (await (await http.get(polling)).text()).split(SEPARATOR):
                    self._hear(packet)
            self._waiting.put_nowait("6")  # The app's own parting packet. It also wakes `post`

        async def post() -> None:
            while True:
                batch = [await self._waiting.get(), *(self._waiting.get_nowait() for _ in range(self._waiting.qsize()))]
                if probed.done():
                    return unsent.extend(batch)
                await http.post(polling, data=SEPARATOR.join(batch))

        async def probe() -> None:
            url = f"ws://{self.host}/socket.io/?transport=websocket&EIO=4&sid={session}"
            with contextlib.suppress(aiohttp.WSServerHandshakeError, aiohttp.ClientResponseError):
                stream = await http.ws_connect(url, origin=f"ws://{self.host}", compress=15)
                await stream.send_str("2probe")
                if (await stream.receive()).data == "3probe":
                    probed.set_result(stream)

        unsent = ["5"]
        async with asyncio.TaskGroup() as group:
            for job in (poll, post, probe) if self.upgrades else (poll, post):
                group.create_task(job())
        await self._stream(probed.result(), unsent)

    async def _stream(self, stream: aiohttp.ClientWebSocketResponse, unsent: list[str]) -> None:
        async def write() -> None:
            for packet in unsent:
                await stream.send_str(packet)
            while True:
                await stream.send_str(await self._waiting.get())

        async with asyncio.TaskGroup() as group:
            group.create_task(write())
            async for message in stream:
                self._hear(str(message.data))
            raise ConnectionResetError

    def _hear(self, packet: str) -> None:
        if packet == "2":
            self._waiting.put_nowait("3")
        elif packet.startswith("40"):
            self._is_connected = True
