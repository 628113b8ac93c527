"""The simulated robot as a Go2 on DDS, an arm on a local socket, and a localiser. Only ever on loopback."""

import contextlib
import socket
import time
from typing import Self

import numpy as np

from umilegs.configs.robot import ARM, LEGS
from umilegs.configs.runtime import LOOPBACK
from umilegs.errors import UserError
from umilegs.sim2real.drivers import dds, go2, go2_services
from umilegs.sim2real.drivers.arm_link import ArmServer, simulated_arm_address
from umilegs.sim2real.drivers.dds_types import Records
from umilegs.sim2real.drivers.go2_messages import LOW_CMD_TYPE, LOW_STATE, LOW_STATE_TYPE, TICKS_PER_S, crcs
from umilegs.sim2real.runtime.rig import sleep_until
from umilegs.sim2real.samples import Command, Samples
from umilegs.sim2real.simulation import senders
from umilegs.sim2real.simulation.localiser import SimulatedLocaliser
from umilegs.sim2real.simulation.robot import STEP_S, SimulatedRobot

ARM_TIMEOUT_S, MOST_STEPS = 0.2, 50
KEPT_COMMANDS = 8
UNITREE_LEGS = ("FR", "FL", "RR", "RL")
REMOTE_HEADER = (0x55, 0x51)  # As owners report it. Unitree does not document its value
# A Go2's foot sensors give raw counts, and Unitree documents no unit. These ranges are chosen so that a contact threshold
# falls between 20 and 60 counts, as owners' do.
FOOT_OFFSET_COUNTS = (10, 40)
FOOT_COUNTS_PER_N = (0.6, 1.6)


class ServedRobot(contextlib.ExitStack):
    """It starts in sport mode, and obeys no command until that is released."""

    def __init__(self, robot: SimulatedRobot, localiser: SimulatedLocaliser, domain: int, port: int) -> None:
        super().__init__()
        self.robot, self.localiser, self.domain, self.port = robot, localiser, domain, port
        # Worked out from the names afresh, so that a slip in the driver's table would show.
        parts = [name.split("_") for name in robot.joint_names[LEGS]]
        self.motors = [3 * UNITREE_LEGS.index(leg) + ("hip", "thigh", "calf").index(part) for leg, part, _ in parts]
        self.feet = [UNITREE_LEGS.index(foot[:2]) for foot in robot.config.feet]
        self.foot_offsets = robot.rng.uniform(*FOOT_OFFSET_COUNTS, len(self.feet))
        self.foot_scales = robot.rng.uniform(*FOOT_COUNTS_PER_N, len(self.feet))
        self.mode, self.commands, self.bad_crcs = "normal", 0, 0
        self.arm: ArmServer | None = None
        self.last_command: Command | None = None

    def __enter__(self) -> Self:
        network = self.enter_context(dds.Network(LOOPBACK, self.domain))
        self.arm_door = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK))
        try:
            self.arm_door.bind(simulated_arm_address(self.domain))
            self.send_pose = self.enter_context(
                (senders.iphone if self.localiser.kind == "iphone" else senders.motive)(self.port)
            )
        except OSError:
            self.close()
            raise UserError(f"domain {self.domain} or port {self.port} is in use. Stop that robot, or choose others.") from None
        self.arm_door.listen()
        self.states = dds.Writer(network, go2.STATE_TOPIC, LOW_STATE_TYPE)
        self.orders = dds.Reader(network, go2.COMMAND_TOPIC, LOW_CMD_TYPE, KEPT_COMMANDS)
        self.services = [go2_services.Server(network, name) for name in (go2.MODE_SERVICE, go2.SPORT_SERVICE)]
        self.epoch_s = time.monotonic() - self.robot.time_s
        return self

    def step(self) -> None:
        """Catches up with the wall clock, once that is at least a step ahead."""
        robot = self.robot
        sleep_until(self.epoch_s + robot.time_s + STEP_S)
        steps = max(int((time.monotonic() - self.epoch_s - robot.time_s) / STEP_S), 1)
        self.epoch_s += STEP_S * max(steps - MOST_STEPS, 0)
        legs, arm = robot.advance(min(steps, MOST_STEPS))
        self.states.write(self._low_states(legs))
        for _, stamp_s, pose in self.localiser.due():
            self.send_pose(stamp_s, pose)
        for order in self.orders.take().reshape(-1, 1):
            self._obey(order)
        arm["time_s"] += self.epoch_s
        if self.arm and (command := self.arm.exchange(time.monotonic(), arm)):
            robot.send(command, ARM)
        if robot.steps % 10 < steps:
            self._attend()

    def _low_states(self, legs: Samples) -> Records:
        states = np.zeros(len(legs), LOW_STATE)
        imu, slots = states["imu_state"], states["motor_state"]
        imu["quaternion"], imu["gyroscope"], imu["accelerometer"] = legs["imu_quat"], legs["gyro"], legs["accel"]
        for field, name in (("q", "joint_pos"), ("dq", "joint_vel"), ("tau_est", "torque"), ("temperature", "temperature_c")):
            slots[field][:, self.motors] = legs[name]
        states["foot_force"][:, self.feet] = np.round(self.foot_offsets + self.foot_scales * legs["foot_force"])
        states["bms_state"]["soc"] = legs["battery_percent"]
        states["tick"] = np.round(TICKS_PER_S * legs["time_s"])
        remote = np.zeros((len(legs), 40), np.uint8)
        remote[:, :2] = REMOTE_HEADER
        remote.view("<u2")[:, 1] = legs["keys"]
        remote.view("<f4")[:, [1, 5, 2, 3]] = legs["sticks"]
        states["wireless_remote"] = remote * legs["has_remote"][:, None]
        states["crc"] = crcs(states)
        return states

    def _obey(self, order: Records) -> None:
        if order["crc"] != crcs(order):
            self.bad_crcs += 1
        elif not self.mode:
            slots = order["motor_cmd"][0, self.motors]
            is_on = slots["mode"] == 1
            self.commands += 1
            self.last_command = Command(slots["q"], is_on * slots["kp"], is_on * slots["kd"], 0)
            self.robot.send(self.last_command, LEGS)

    def _attend(self) -> None:
        if not (self.arm and self.arm.pipe.is_open):
            with contextlib.suppress(BlockingIOError):
                self.arm = ArmServer(self.enter_context(self.arm_door.accept()[0]), ARM_TIMEOUT_S)
        for service in self.services:
            service.answer(self._carry_out)

    def _carry_out(self, api: int) -> tuple[int, str]:
        if api == go2.RELEASE_API:
            self.mode = ""
        return go2_services.SUCCESS, f'{{"name": "{self.mode}"}}'
