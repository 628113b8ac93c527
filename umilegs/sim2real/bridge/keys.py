"""Who may talk to whom. Off loopback, both sides must hold CURVE keys from one pair of files."""

import contextlib
import os
import re
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import zmq

from umilegs.configs.runtime import DEFAULT_ADDRESS
from umilegs.errors import UserError
from umilegs.files import read_limited, whole_or_not_at_all

Side = Literal["robot", "policy"]
Key = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}\Z")]


class Keys(msgspec.Struct):
    format: Literal[1]
    side: Side
    secret: Key
    peer: Key


def write_keys(folder: Path) -> None:
    (robot_public, robot_secret), (policy_public, policy_secret) = (
        [key.decode() for key in zmq.curve_keypair()] for _ in range(2)
    )
    with whole_or_not_at_all(folder) as partial:
        partial.mkdir(0o700)
        for keys in (Keys(1, "robot", robot_secret, policy_public), Keys(1, "policy", policy_secret, robot_public)):
            (path := partial / f"{keys.side}.key").touch(0o600)
            path.write_bytes(msgspec.json.encode(keys))


def read_keys(path: str | os.PathLike[str] | None, side: Side) -> Keys | None:
    if path is None:
        return None
    content = read_limited(Path(path), 2**20)
    with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError, zmq.ZMQError):
        keys = msgspec.json.decode(content, type=Keys)
        for key in (keys.secret, keys.peer):
            zmq.curve_public(key.encode())  # Not every 40 of those characters are a key
        if keys.side == side:
            return keys
    raise UserError(f"{path} is not this side's key. Pass the {side}.key that `umilegs keys` wrote.")


def endpoint(address: str, may_leave_loopback: bool) -> str:
    """HOST:PORT as ZeroMQ spells it."""
    if address.startswith("inproc://"):
        return address
    if not (parts := re.fullmatch(r"(?:tcp://)?([\w.*-]+):(\d{1,5})", address)) or int(parts[2]) > 65535:
        raise UserError(f"{address!r} is no address. Give HOST:PORT, such as {DEFAULT_ADDRESS}.")
    host, is_loopback = "127.0.0.1" if parts[1] == "localhost" else parts[1], False
    with contextlib.suppress(ValueError):
        is_loopback = IPv4Address(host).is_loopback
    if not (is_loopback or may_leave_loopback):
        raise UserError(f"{address} is not on loopback, so it needs keys. Make them with `umilegs keys DIR`, and pass --key.")
    return f"tcp://{host}:{parts[2]}"


def require_dialable(server: str) -> None:
    """Of an endpoint. A server may listen on any host or any port, but it has to be reached at one."""
    if server.startswith("tcp://") and not re.fullmatch(r"tcp://[a-zA-Z0-9][\w.-]*:0*[1-9]\d*", server, re.ASCII):
        raise UserError(f"{server} names no one server. Give its host and port, such as {DEFAULT_ADDRESS}.")
