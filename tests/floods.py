"""A localiser gone wrong, which sends as fast as it can to a test's port on loopback: `python floods.py KIND PORT`."""

import base64
import contextlib
import json
import socket
import struct
import sys
import threading
import urllib.request

UPDATE = b'42["update","%s"]' % base64.b64encode(struct.pack("<16fd", *(float(n % 5 == 0) for n in range(16)), 1))
UPGRADE = (
    b"GET /socket.io/?EIO=4&transport=websocket HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)


def drain(connection):
    with contextlib.suppress(OSError):
        while connection.recv(2**16):
            pass


def pour(port, content, opening=b""):
    while True:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as connection:
            if opening:
                connection.sendall(opening)
                connection.recv(999)
            threading.Thread(target=drain, args=(connection,), daemon=True).start()
            while content:
                connection.sendall(content)


def frames(first_byte, payload=b""):
    return (bytes([first_byte, 0x80 | len(payload)]) + bytes(4) + payload) * 1000


def batches(port, body):
    path, direct = "/socket.io/?EIO=4&transport=polling", urllib.request.build_opener(urllib.request.ProxyHandler({}))
    session = json.loads(direct.open(f"http://127.0.0.1:{port}{path}").read()[1:])["sid"]
    pour(port, f"POST {path}&sid={session} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)


def natnet(port, marker_sets):
    info = struct.pack("<HH260xBB17x", 1, 279, 3, 0)
    payload = struct.pack("<4xI", marker_sets) + bytes(5 * marker_sets + 70)
    with socket.socket(type=socket.SOCK_DGRAM) as motive:
        motive.bind(("127.0.0.1", port))
        motive.sendto(info, client := motive.recvfrom(99)[1])
        while True:
            motive.sendto(struct.pack("<HH", 7, len(payload)) + payload, client)


FLOODS = {
    "poses": lambda port: pour(port, frames(0x81, UPDATE), UPGRADE),
    "pings": lambda port: pour(port, frames(0x89), UPGRADE),
    "fragments": lambda port: pour(port, frames(0x01)[:6] + frames(0x00) * 1000, UPGRADE),
    "batches": lambda port: batches(port, b"\x1e".join([UPDATE] * 1100)),
    "nested": lambda port: batches(port, b"\x1e".join([b"42" + b"[" * 500] * 250)),
    "oversized": lambda port: batches(port, bytes(2**24)),
    "requests": lambda port: pour(port, b"GET /socket.io/?EIO=4&transport=polling HTTP/1.1\r\nHost: x\r\n\r\n" * 1000),
    "connections": lambda port: pour(port, b""),
    "natnet-small": lambda port: natnet(port, 0),
    "natnet-large": lambda port: natnet(port, 1000),
}

if __name__ == "__main__":
    FLOODS[sys.argv[1]](int(sys.argv[2]))
