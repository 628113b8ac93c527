"""The sending ends of iPhoneVIO and NatNet, on loopback."""

import asyncio
import base64
import contextlib
import socket
import struct
import threading
from collections.abc import Callable, Iterator

from umilegs.sim2real.localisers import natnet
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.poses import from_row

HOST = "127.0.0.1"
Send = Callable[[float, Floats], object]


def free_port() -> int:
    with socket.create_server((HOST, 0)) as free:
        return int(free.getsockname()[1])


def natnet_frame(stamp_s: float, pose: Floats, body: int = 1, is_tracked: bool = True) -> bytes:
    """Version 4.1, whose lists each open with a count and a size."""
    rigid_body = struct.pack("<i8fH", body, *pose[[0, 1, 2, 4, 5, 6, 3]], 2e-4, is_tracked)
    lists = bytes(16) + struct.pack("<ii", 1, len(rigid_body)) + rigid_body + bytes(40)
    return natnet.packet(natnet.FRAME, struct.pack("<i", round(stamp_s * 120) % 2**31) + lists + struct.pack("<8xd38x", stamp_s))


@contextlib.contextmanager
def motive(port: int) -> Iterator[Send]:
    """Unicast, to whoever connected last."""
    info = b"Motive".ljust(256, b"\0") + bytes([3, 1, 0, 0, 4, 1, 0, 0]) + struct.pack("<QH?4x", 10**7, port + 1, False)
    clients: list[tuple[str, int]] = []

    def send(stamp_s: float, pose: Floats) -> None:
        with contextlib.suppress(OSError):
            content, sender = commands.recvfrom(2**16)
            clients[:] = [sender]
            if natnet.payload_of(content, natnet.CONNECT) is not None:
                commands.sendto(natnet.packet(natnet.SERVER_INFO, info), sender)
        for client in clients:
            with contextlib.suppress(OSError):
                commands.sendto(natnet_frame(stamp_s, pose), client)

    with socket.socket(type=socket.SOCK_DGRAM) as commands:
        commands.bind((HOST, port))
        commands.setblocking(False)
        yield send


def iphone_update(stamp_s: float, pose: Floats) -> str:
    return base64.b64encode(from_row(pose).T.astype("<f4").tobytes() + struct.pack("<d", stamp_s)).decode()


@contextlib.contextmanager
def iphone(port: int) -> Iterator[Send]:
    """As the app does: HTTP polling first, then a WebSocket, and again whenever the server has gone."""
    import aiohttp
    import socketio

    events, updates = asyncio.new_event_loop(), asyncio.Queue[str | None]()

    async def stream() -> None:
        async with aiohttp.ClientSession() as session:
            client = socketio.AsyncClient(reconnection=False, handle_sigint=False, http_session=session)
            while update := await updates.get():
                try:
                    await client.emit("update", update)
                except socketio.exceptions.SocketIOError:
                    with contextlib.suppress(socketio.exceptions.SocketIOError):
                        await client.connect(f"http://{HOST}:{port}")
                    await asyncio.sleep(0 if client.connected else 0.2)
                    if None in [updates.get_nowait() for _ in range(updates.qsize())]:
                        break
            await client.disconnect()

    (thread := threading.Thread(target=events.run_until_complete, args=(stream(),), daemon=True)).start()
    try:
        yield lambda stamp_s, pose: events.call_soon_threadsafe(updates.put_nowait, iphone_update(stamp_s, pose))
    finally:
        events.call_soon_threadsafe(updates.put_nowait, None)
        thread.join(1)
