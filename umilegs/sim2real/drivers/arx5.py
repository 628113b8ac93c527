"""The ARX5 and its gripper, through `arx5-interface`. Run as a module, this is the arm's own process."""

import contextlib
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from umilegs.configs.robot import ARM, ARM_JOINTS
from umilegs.configs.runtime import RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.drivers.arm_link import ArmServer, RemoteArm
from umilegs.sim2real.samples import ARM_SAMPLE, Command, Samples
from umilegs.wbc.loading import Controller, Description, load_controller

PERIOD_S = 0.002
GRIPPER_KP, GRIPPER_KD = 5.0, 0.2
MODELS = ("X5_umi", "X5", "L5_umi", "L5")


def configs(sdk: Any, model: str, description: Description) -> tuple[Any, Any]:
    """As the controller was trained. The SDK's own tool frame is never used: the controller's graph holds ours."""
    robot = sdk.RobotConfigFactory.get_instance().get_config(model)
    robot.joint_pos_min = np.array(description.lower[ARM])
    robot.joint_pos_max = np.array(description.upper[ARM])
    robot.joint_vel_max = np.array(description.arm_slew_rad_s)
    control = sdk.ControllerConfigFactory.get_instance().get_config("joint_controller", ARM_JOINTS)
    control.default_kp = np.array(description.kp[ARM])
    control.default_kd = np.array(description.kd[ARM])
    control.gravity_compensation, control.default_preview_time = False, 0.0  # The controller's targets hold its own
    control.background_send_recv, control.shutdown_to_passive = True, True
    return robot, control


class Arx5:
    def __init__(self, sdk: Any, model: str, interface: str, description: Description) -> None:
        self.sdk = sdk
        self.arm = sdk.Arx5JointController(*configs(sdk, model, description), interface)
        self._gains, self._stamp_s = np.zeros((2, ARM_JOINTS)), -1.0

    def read(self) -> Samples:
        """Nothing, if the SDK's own thread has stopped."""
        state = self.arm.get_joint_state()
        is_new, self._stamp_s = state.timestamp != self._stamp_s, state.timestamp
        return np.array([(time.monotonic(), state.pos(), state.vel(), state.torque(), state.gripper_pos)] * is_new, ARM_SAMPLE)

    def write(self, command: Command) -> None:
        gains = np.array([command.kp, command.kd])
        if command.kp.any():
            # Before the gains, since the SDK refuses to stiffen far from its target.
            still = np.zeros(ARM_JOINTS)
            self.arm.set_joint_cmd(self.sdk.JointState(np.array(command.targets), still, still, command.width_m))
            if (gains != self._gains).any():
                self.arm.set_gain(self.sdk.Gain(*gains, GRIPPER_KP, GRIPPER_KD))
        elif self._gains[0].any():
            self.arm.set_to_damping()
        self._gains = gains


def serve(arm: Arx5, server: ArmServer) -> None:
    try:
        while server.pipe.is_open:
            if command := server.exchange(time.monotonic(), arm.read()):
                arm.write(command)
            time.sleep(PERIOD_S)
    finally:
        arm.arm.set_to_damping()


@contextlib.contextmanager
def arm_process(settings: RunSettings, controller: Controller) -> Iterator[RemoteArm]:
    if settings.arm_model not in MODELS:
        raise UserError(f"--arm-model must name your arm, since their motors differ: {', '.join(MODELS)}.")
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    arguments = [theirs.fileno(), settings.arm_model, settings.arm, controller.path, settings.safety.state_timeout_s]
    with theirs:  # In a session of its own, so that Ctrl-C leaves it to damp the arm
        command = [sys.executable, "-m", __name__, *map(str, arguments)]
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[theirs.fileno()], start_new_session=True
        )
    try:
        with ours:
            yield RemoteArm(ours, time.monotonic)
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(4)
        process.kill()


def main(descriptor: str, model: str, interface: str, controller: str, timeout_s: str) -> None:
    import arx5_interface

    server = ArmServer(socket.socket(fileno=int(descriptor)), float(timeout_s))
    serve(Arx5(arx5_interface, model, interface, load_controller(controller).description), server)


if __name__ == "__main__":
    main(*sys.argv[1:])
