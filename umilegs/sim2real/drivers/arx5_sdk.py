"""The ARX5 and its gripper, through `arx5-interface`. Run as a module, this is the SDK's own process.

The SDK's emergency state takes one lock twice, so it hangs instead of damping. It begins on a target far out of range,
on 20 cycles of too much torque, and on a gripper that reads 5 mm out of range. All but the last are avoided here.
"""

import math
import socket
import sys
import time
from typing import Any

import msgspec
import numpy as np

from umilegs.configs.robot import ARM_JOINTS
from umilegs.sim2real.drivers.arm_link import ArmServer, Pipe, as_record
from umilegs.sim2real.samples import ARM_SAMPLE, Command, Samples

PERIOD_S = 0.002
GRIPPER_KP, GRIPPER_KD = 5.0, 0.2  # The SDK's own, per radian of the gripper's motor
GRIP_RAD = 0.35  # A target this far past the fingers gives the torque at which the SDK would stop pushing
REVERSED_WIDTH_M = 0.082  # The SDK's README gives it for grippers that turn the other way


class ArmSetup(msgspec.Struct):
    """All that the arm's processes need of the settings and the controller."""

    model: str
    interface: str
    gripper_open_readout: float | None
    gripper_width_m: float | None
    lower: list[float]
    upper: list[float]
    slew_rad_s: list[float]
    kp: list[float]
    kd: list[float]
    timeout_s: float
    overload_s: float
    """How long a joint may exceed the SDK's torque limit."""


def robot_config(sdk: Any, setup: ArmSetup) -> Any:
    """As the controller was trained. The SDK's own tool frame is never used: the controller's graph holds ours."""
    robot = sdk.RobotConfigFactory.get_instance().get_config(setup.model)
    robot.joint_pos_min = np.array(setup.lower)
    robot.joint_pos_max = np.array(setup.upper)
    robot.joint_vel_max = np.array(setup.slew_rad_s)
    robot.gripper_open_readout = setup.gripper_open_readout or robot.gripper_open_readout
    robot.gripper_width = setup.gripper_width_m or (REVERSED_WIDTH_M if robot.gripper_open_readout < 0 else robot.gripper_width)
    # `Arx5` limits the grip instead. Older SDKs' own limit has the wrong sign on a reversed gripper.
    robot.gripper_torque_max = math.inf
    return robot


def controller_config(sdk: Any, setup: ArmSetup) -> Any:
    control = sdk.ControllerConfigFactory.get_instance().get_config("joint_controller", ARM_JOINTS)
    control.default_kp = np.array(setup.kp)
    control.default_kd = np.array(setup.kd)
    control.gravity_compensation = False  # The controller's targets hold its own
    control.default_preview_time = 0.0
    control.background_send_recv = True
    control.shutdown_to_passive = True
    control.over_current_cnt_max = round(setup.overload_s / control.controller_dt)
    return control


class Arx5:
    """It is in damping until it is written to."""

    def __init__(self, sdk: Any, setup: ArmSetup) -> None:
        self.sdk, self.robot = sdk, robot_config(sdk, setup)
        self.arm = sdk.Arx5JointController(self.robot, controller_config(sdk, setup), setup.interface)
        self._state = self.arm.get_joint_state()
        self._gains = np.array([np.zeros(ARM_JOINTS), setup.kd])

    def read(self) -> Samples:
        """Nothing, if the SDK's own thread has stopped. `RemoteArm` drops what is only a repeat of the motors' last words."""
        last, state = self._state, self.arm.get_joint_state()
        self._state = state
        if state.timestamp == last.timestamp:
            return np.zeros(0, ARM_SAMPLE)
        return np.array([(time.monotonic(), state.pos(), state.vel(), state.torque(), state.gripper_pos)], ARM_SAMPLE)

    def write(self, command: Command) -> None:
        """Call it after every `read`, since the gripper's target depends on where the fingers are."""
        gains = np.array([command.kp, command.kd])
        if not np.isfinite([*command.targets, *gains.ravel(), command.width_m]).all():
            return
        if command.kp.any():
            targets, still = command.targets.clip(self.robot.joint_pos_min, self.robot.joint_pos_max), np.zeros(ARM_JOINTS)
            self.arm.set_joint_cmd(self.sdk.JointState(targets, still, still, self._gripper_target_m(command.width_m)))
            if (gains != self._gains).any():
                self.arm.set_gain(self.sdk.Gain(*gains, GRIPPER_KP, GRIPPER_KD))
        elif self._gains[0].any():
            self.arm.set_to_damping()
        self._gains = gains

    def sent(self) -> Command:
        """What the motors are being told, after the SDK's slew limits."""
        output, (kp, kd) = self.arm.get_joint_cmd(), self._gains
        return Command(output.pos().copy(), kp, kd, output.gripper_pos)

    def _gripper_target_m(self, width_m: float) -> float:
        """Within the gripper's range, and no further from the fingers than a firm grip and the motor's damping call for."""
        grip_m = GRIP_RAD * self.robot.gripper_width / abs(self.robot.gripper_open_readout)
        drag_m = self._state.gripper_vel * GRIPPER_KD / GRIPPER_KP
        narrowest_m = self._state.gripper_pos - grip_m + min(drag_m, 0)
        widest_m = self._state.gripper_pos + grip_m + max(drag_m, 0)
        return float(min(max(min(max(width_m, narrowest_m), widest_m), 0), self.robot.gripper_width))


def serve(arm: Arx5, server: ArmServer, guard: Pipe) -> None:
    command = None
    while server.pipe.is_open:
        samples = arm.read()
        command = server.exchange(time.monotonic(), samples) or command
        if command:
            arm.write(command)
        if len(samples):  # So the guard hears only while both this thread and the SDK's run
            guard.send(as_record(arm.sent(), time.monotonic()))
        time.sleep(PERIOD_S)


def main(runtime_descriptor: str, guard_descriptor: str, setup_json: str) -> None:
    import arx5_interface

    setup = msgspec.json.decode(setup_json, type=ArmSetup)
    server = ArmServer(socket.socket(fileno=int(runtime_descriptor)), setup.timeout_s)
    serve(Arx5(arx5_interface, setup), server, Pipe(socket.socket(fileno=int(guard_descriptor))))


if __name__ == "__main__":
    main(*sys.argv[1:])
