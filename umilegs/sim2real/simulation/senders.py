"""The sending ends of iPhoneVIO and NatNet, on loopback."""

import asyncio
import base64
import contextlib
import socket
import struct
import threading
from collections.abc import Callable, Iterator

from umilegs.sim2real.localisers import natnet_packets as natnet
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.poses import from_row

HOST = "127.0.0.1"
Send = Callable[[float, Floats], object]


def free_port() -> int:
    with socket.create_server((HOST, 0)) as free:
        return int(free.getsockname()[1])


def natnet_frame(stamp_s: float, pose: Floats, body: int = 1, is_tracked: bool = True, is_edit_mode: bool = False) -> bytes:
    """Version 4.1, whose lists each open with a count and a size."""
    rigid_body = struct.pack("<i8fH", body, *pose[[0, 1, 2, 4, 5, 6, 3]], 2e-4, is_tracked)
    lists = bytes(16) + struct.pack("<ii", 1, len(rigid_body)) + rigid_body + bytes(40)
    suffix = struct.pack("<8xd32xH4x", stamp_s, 4 * is_edit_mode)
    return natnet.packet(natnet.FRAME, struct.pack("<i", round(stamp_s * 120) % 2**31) + lists + suffix)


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
def iphone(port: int, upgrades: bool = True) -> Iterator[Send]:
    """Without `upgrades`, it stays on polling, as the app does if its WebSocket is refused."""
    from umilegs.sim2real.simulation.phone_app import PhoneApp

    app, events = PhoneApp(f"{HOST}:{port}", upgrades), asyncio.new_event_loop()
    running = events.create_task(app.run())
    (thread := threading.Thread(target=events.run_until_complete, args=(asyncio.wait([running]),), daemon=True)).start()
    try:
        yield lambda stamp_s, pose: events.call_soon_threadsafe(app.emit, iphone_update(stamp_s, pose))
    finally:
        events.call_soon_threadsafe(running.cancel)
        thread.join()
        events.close()
