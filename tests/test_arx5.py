"""The arm's driver and its process."""

import os
import socket
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import umilegs
from umilegs.sim2real.drivers import arx5
from umilegs.sim2real.drivers.arm_link import ArmServer, RemoteArm
from umilegs.sim2real.samples import ARM_SAMPLE, Command


def test_an_arm_that_reads_nothing_never_blocks_and_one_that_hears_nothing_goes_slack():
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours, theirs:
        arm, server, stiff = (
            RemoteArm(ours, lambda: 0),
            ArmServer(theirs, 0.2),
            Command(np.zeros(6), np.ones(6), np.ones(6), 0.02),
        )
        for _ in range(20_000):
            arm.write(stiff)
        assert server.exchange(0.1, np.ones(1, ARM_SAMPLE)).kp.all() and len(arm.read()) == 1
        assert not server.exchange(0.3, np.ones(0, ARM_SAMPLE)).kp.any()
        arm.write(stiff)
        assert server.exchange(0, np.ones(0, ARM_SAMPLE)) is None


def test_the_arms_sdk_is_set_from_the_controller_file():
    sdk, controller = pytest.importorskip("arx5_interface"), umilegs.load_controller()
    with_no_arm = SimpleNamespace(
        **vars(sdk) | {"Arx5JointController": mock.Mock(**{"return_value.get_joint_state.return_value": sdk.JointState(6)})}
    )
    arm = arx5.Arx5(with_no_arm, "X5_umi", os.devnull, controller.description)
    robot, control, _ = with_no_arm.Arx5JointController.call_args.args
    assert not control.gravity_compensation and control.default_kp.tolist() == controller.kp[12:].tolist()
    assert robot.joint_vel_max.tolist() == controller.description.arm_slew_rad_s
    assert [len(arm.read()) for _ in range(2)] == [1, 0]
    stiff = Command(controller.default_pose, controller.kp, controller.kd, 0.02).of(slice(12, 18))
    for command in (stiff, stiff, Command(stiff.targets, 0 * stiff.kp, stiff.kd, 0)):
        arm.write(command)
    assert [call[0] for call in arm.arm.method_calls[2:]] == ["set_joint_cmd", "set_gain", "set_joint_cmd", "set_to_damping"]
    (sent,), (gain,) = arm.arm.set_joint_cmd.call_args.args, arm.arm.set_gain.call_args.args
    assert (sent.pos().tolist(), sent.gripper_pos, gain.kd().tolist()) == (stiff.targets.tolist(), 0.02, stiff.kd.tolist())
