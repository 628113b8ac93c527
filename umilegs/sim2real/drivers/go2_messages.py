"""The Go2's low-level messages as C structs, which is what its CRC covers, and their relation to our samples."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umilegs.sim2real.drivers.dds_types import MessageType, Records, struct
from umilegs.sim2real.samples import LEG_SAMPLE, Command, Samples

GO2_MOTORS = [f"{leg}_{part}_joint" for leg in ("FR", "FL", "RR", "RL") for part in ("hip", "thigh", "calf")]
FEET = [1, 0, 3, 2]  # The Go2's numbers for FL, FR, RL and RR
TICKS_PER_S = 1000
STICKS = [1, 5, 2, 3]  # Left x, left y, right x and right y, among the remote's ten 4-byte words
BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def all_of(kind: str, names: str, *shape: int) -> list[tuple[Any, ...]]:
    return [(name, kind, *shape) for name in names.split()]


HEADER = [("head", "u1", 2), *all_of("u1", "level_flag frame_reserve"), *all_of("<u4", "sn version", 2), ("bandwidth", "<u2")]
MOTOR_CMD = struct(("mode", "u1"), *all_of("<f4", "q dq tau kp kd"), ("reserve", "<u4", 3))
BMS_CMD = struct(("off", "u1"), ("reserve", "u1", 3))
LOW_CMD = struct(
    *HEADER, ("motor_cmd", MOTOR_CMD, 20), ("bms_cmd", BMS_CMD), ("wireless_remote", "u1", 40), ("led", "u1", 12),
    ("fan", "u1", 2), ("gpio", "u1"), *all_of("<u4", "reserve crc"),
)  # fmt: skip
IMU_STATE = struct(("quaternion", "<f4", 4), *all_of("<f4", "gyroscope accelerometer rpy", 3), ("temperature", "u1"))
MOTOR_STATE = struct(
    ("mode", "u1"), *all_of("<f4", "q dq ddq tau_est q_raw dq_raw ddq_raw"), ("temperature", "u1"), ("lost", "<u4"),
    ("reserve", "<u4", 2),
)  # fmt: skip
BMS_STATE = struct(
    *all_of("u1", "version_high version_low status soc"), ("current", "<i4"), ("cycle", "<u2"),
    *all_of("u1", "bq_ntc mcu_ntc", 2), ("cell_vol", "<u2", 15),
)  # fmt: skip
LOW_STATE = struct(
    *HEADER, ("imu_state", IMU_STATE), ("motor_state", MOTOR_STATE, 20), ("bms_state", BMS_STATE),
    *all_of("<i2", "foot_force foot_force_est", 4), ("tick", "<u4"), ("wireless_remote", "u1", 40), ("bit_flag", "u1"),
    ("adc_reel", "<f4"), *all_of("u1", "temperature_ntc1 temperature_ntc2"), *all_of("<f4", "power_v power_a"),
    ("fan_frequency", "<u2", 4), *all_of("<u4", "reserve crc"),
)  # fmt: skip
LOW_CMD_TYPE = MessageType("unitree_go::msg::dds_::LowCmd_", LOW_CMD)
LOW_STATE_TYPE = MessageType("unitree_go::msg::dds_::LowState_", LOW_STATE)


def crcs(messages: Records) -> NDArray[np.uint32]:
    """Each one's CRC-32/MPEG-2, of all words but the last, top bit first. zlib's is its mirror image."""
    size = messages.dtype.itemsize
    content = memoryview(messages.view("<u4").byteswap().tobytes().translate(BITS_REVERSED))
    mirrored = np.array([zlib.crc32(content[start : start + size - 4]) for start in range(0, len(content), size)], "<u4")
    return np.frombuffer((~mirrored).tobytes().translate(BITS_REVERSED), ">u4").astype(np.uint32)


def low_cmd(command: Command, motors: Sequence[int]) -> Records:
    """`motors` gives the Go2's number for each of the command's joints."""
    message = np.zeros(1, LOW_CMD)
    message["head"], message["level_flag"], slots = (0xFE, 0xEF), 0xFF, message["motor_cmd"][0]
    slots["mode"] = 1
    slots["q"][motors], slots["kp"][motors], slots["kd"][motors] = command.targets, command.kp, command.kd
    message["crc"] = crcs(message)
    return message


def leg_samples(states: Records, motors: Sequence[int]) -> Samples:
    """Without their times."""
    samples = np.zeros(len(states), LEG_SAMPLE)
    imu = states["imu_state"]
    slots = states["motor_state"][:, motors]
    samples["joint_pos"], samples["joint_vel"], samples["torque"] = slots["q"], slots["dq"], slots["tau_est"]
    samples["temperature_c"] = slots["temperature"].astype(np.int8)  # Signed in Unitree's ROS messages
    samples["gyro"], samples["accel"], samples["imu_quat"] = imu["gyroscope"], imu["accelerometer"], imu["quaternion"]
    samples["foot_force"], samples["battery_percent"] = states["foot_force"][:, FEET], states["bms_state"]["soc"]
    remote = np.ascontiguousarray(states["wireless_remote"])
    samples["has_remote"] = remote.any(axis=1)  # Unitree's SDK also takes 40 zeros to mean that there is none
    samples["keys"], samples["sticks"] = remote.view("<u2")[:, 1], remote.view("<f4")[:, STICKS]
    return samples
