"""An ARX5's seven motors, on the bus that fake_can.c gives. The real SDK's frames and readings prove the formats."""

import contextlib
import select
import socket
import struct
import threading
from collections import defaultdict
from typing import NamedTuple

import numpy as np

JOINT_IDS, GRIPPER_ID = (1, 2, 4, 5, 6, 7), 8
RESTING_RAD = (0.1, 0.3, 0.5, -0.2, 0.1, 0.0)
CYCLE_S = 0.002
PEAK_N_M = 17.0


class Heard(NamedTuple):
    pid: int
    target_rad: float
    kp: float
    kd: float
    rest: tuple[int, ...]
    """The counts of the mode, the speed and the torque."""


def split(data, widths):
    bits = "".join(f"{byte:08b}" for byte in data)
    return [int(bits[end - width : end], 2) for width, end in zip(widths, np.cumsum(widths).tolist(), strict=True)]


def as_bits(value, limit, width):
    return f"{round((min(max(value / limit, -1), 1) + 1) / 2 * (2**width - 1)):0{width}b}"


class Motors(threading.Thread):
    """The joints are held fast. The gripper has no inertia, and moves between its `stops_rad`."""

    def __init__(self, address):
        super().__init__(daemon=True)
        self.door = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.door.bind(f"\0{address}")
        self.door.listen()
        self.encos_ids, self.has_power, self.is_running = (1, 2, 4), True, True
        self.angles_rad = dict(zip(JOINT_IDS, RESTING_RAD, strict=True)) | {GRIPPER_ID: 0.0}
        self.stops_rad, self.grip_n_m, self.ripple = (0.0, 4.9), 0.0, np.random.default_rng(0)
        self.heard = defaultdict(list)

    def last(self):
        return [self.heard[motor][-1] for motor in (*JOINT_IDS, GRIPPER_ID) if self.heard[motor]]

    def run(self):
        pids = {}
        while self.is_running:
            for ready in select.select([self.door, *pids], [], [], 0.05)[0]:
                if ready is self.door:
                    client = ready.accept()[0]
                    pids[client] = struct.unpack("3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
                    continue
                with contextlib.suppress(OSError):  # Only the SDK reads its replies, and it may have been ended
                    if not (frame := ready.recv(16)):
                        del pids[ready]
                        ready.close()
                    elif self.has_power:
                        ready.send(self.reply(pids[ready], *struct.unpack("=I4x8s", frame)), socket.MSG_DONTWAIT)
        for each in (self.door, *pids):
            each.close()

    def reply(self, pid, motor, data):
        is_encos, speed, torque = motor in self.encos_ids, 0.0, 0.0
        if data[:7] != b"\xff" * 7:  # Otherwise it is to be cleared or enabled
            if is_encos:
                mode, kp, kd, target, *rest = split(data, (3, 12, 9, 16, 12, 12))
                heard = Heard(pid, target / 65535 * 25 - 12.5, kp / 4095 * 500, kd / 511 * 5, (mode, *rest))
            else:
                target, wanted_speed, kp, kd, push = split(data, (16, 12, 12, 12, 12))
                heard = Heard(pid, target / 65535 * 25 - 12.5, kp / 4095 * 500, kd / 4095 * 5, (wanted_speed, push))
            self.heard[motor].append(heard)
            speed, torque = self.obey(motor, heard)
        speed_limit, torque_limit = (18, 30) if is_encos else (45, 18)
        bits = as_bits(self.angles_rad[motor], 12.5, 16) + as_bits(speed, speed_limit, 12) + as_bits(torque, torque_limit, 12)
        data = bytes([0x20 if is_encos else 0x10 | motor]) + int(bits, 2).to_bytes(5) + bytes(2)
        return struct.pack("=IB3x8s", motor if is_encos else 0, 8, data)

    def obey(self, motor, heard):
        """The speed and the torque. Only a motor that bears a load has any ripple."""
        angle_rad, speed = self.angles_rad[motor], 0.0
        torque = heard.kp * (heard.target_rad - angle_rad)
        if motor == GRIPPER_ID and heard.kp:
            self.angles_rad[motor] = min(max(angle_rad + torque / heard.kd * CYCLE_S, min(self.stops_rad)), max(self.stops_rad))
            speed = (self.angles_rad[motor] - angle_rad) / CYCLE_S
            torque = self.grip_n_m = torque - heard.kd * speed
        torque = min(max(torque, -PEAK_N_M), PEAK_N_M)
        return speed, torque + (self.ripple.normal(0, 0.03) if abs(torque) > 0.5 else 0)
