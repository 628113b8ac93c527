"""The ARX5's motors on SocketCAN, without the SDK. Each frame asks for kp (target - position) - kd speed + torque."""

import contextlib
import socket
import struct
from typing import NamedTuple

CAN_FRAME = struct.Struct("=IB3x8s")  # Linux's can_frame: identifier, length, data
MAX_ANGLE_RAD, MAX_KP, MAX_KD = 12.5, 500.0, 5.0
ZERO = (2047, 12)  # A speed or a torque of zero is the middle of 12 bits, whatever the motor's range
Field = tuple[int, int]  # A count, and how many bits it takes


class Order(NamedTuple):
    motor_id: int
    motor_type: str
    """As the SDK names it. EC motors are Encos's, and DM motors Damiao's."""
    target_rad: float
    kp: float
    kd: float


def counted(value: float, lowest: float, highest: float, bits: int) -> Field:
    share = (min(max(value, lowest), highest) - lowest) / (highest - lowest)
    return int(share * (2**bits - 1)), bits


def frame_of(order: Order) -> bytes:
    target = counted(order.target_rad, -MAX_ANGLE_RAD, MAX_ANGLE_RAD, 16)
    kp = counted(order.kp, 0, MAX_KP, 12)
    if order.motor_type.startswith("EC_"):
        mode = (0, 3)
        fields = [mode, kp, counted(order.kd, 0, MAX_KD, 9), target, ZERO, ZERO]
    else:
        fields = [target, ZERO, kp, counted(order.kd, 0, MAX_KD, 12), ZERO]
    packed = 0
    for count, bits in fields:
        packed = packed << bits | count
    return CAN_FRAME.pack(order.motor_id, 8, packed.to_bytes(8, "big"))


class Bus:
    def __init__(self, interface: str) -> None:
        self._socket = socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW)
        self._socket.bind((interface,))
        self._socket.setblocking(False)

    def send(self, orders: list[Order]) -> None:
        for order in orders:
            with contextlib.suppress(OSError):  # With no motor to acknowledge them, frames fill the adapter's queue
                self._socket.send(frame_of(order))
