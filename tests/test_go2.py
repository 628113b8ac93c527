"""The Go2's messages and its DDS link."""

import struct

import numpy as np

from umilegs.sim2real.drivers import go2_messages as go2
from umilegs.sim2real.samples import Command


def test_the_crc_has_unitrees_check_values():
    message = np.zeros(1, go2.LOW_CMD)
    assert (go2.LOW_CMD.itemsize, go2.LOW_STATE.itemsize, go2.crc(message)) == (812, 1180, 0x4B5A4880)
    message = go2.low_cmd(Command(np.full(20, 0.5), np.full(20, 40), np.ones(20), 0), range(20))
    assert message["crc"][0] == 0x94A15F0A


def test_motors_feet_and_the_remote_are_where_unitree_puts_them(robot):
    motors, state = [go2.GO2_MOTORS.index(name) for name in robot.joint_names[:12]], np.zeros(1, go2.LOW_STATE)
    assert motors == [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8]
    state["foot_force"], state["motor_state"]["q"] = (10, 20, 30, 40), np.arange(20)
    state["wireless_remote"] = list(struct.pack("<2xHfff4xf16x", 0x0102, 0.25, 0.5, 0.75, 1))
    (sample,) = go2.leg_samples(state, motors)
    assert (sample["joint_pos"].tolist(), sample["foot_force"].tolist()) == (motors, [20, 10, 40, 30])
    assert (sample["keys"], sample["sticks"].tolist()) == (0x0102, [0.25, 1, 0.5, 0.75])
