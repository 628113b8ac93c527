"""The ARX5 as the runtime opens it: the checks of its settings, and its processes."""

import contextlib
import importlib.util
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import numpy as np

from umilegs.configs.robot import ARM
from umilegs.configs.runtime import RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.drivers import arx5_guard
from umilegs.sim2real.drivers.arm_link import RemoteArm
from umilegs.sim2real.drivers.arx5_can import MAX_KD, MAX_KP
from umilegs.sim2real.drivers.arx5_sdk import ArmSetup
from umilegs.sim2real.runtime.mjcf import read_links
from umilegs.trajectories.episode import Floats
from umilegs.wbc.loading import Controller, Description

MODELS = ("X5_umi", "X5_iphumi", "X5", "L5_umi", "L5_iphumi", "L5")
MAX_TOOL_MISMATCH_M = 0.02  # Against the bundled controller, UMI fingers are 5 or 15 mm out, and ARX's own 65 or 75
MIN_OPEN_READOUT_RAD = 1.0  # Known grippers turn by 3.4 to 5
SPARE_OVERLOAD_S = 1.0  # So that the runtime's limit on strain acts before the SDK's, which hangs
EXIT_TIMEOUT_S = arx5_guard.LAST_DAMPING_S + 8


def model_tool_offset_m(model: str) -> Floats:
    """From the last link, by the SDK's own URDF. The SDK is not imported, since it prints to standard output."""
    package = importlib.util.find_spec("arx5_interface")
    if package is None or package.origin is None:
        raise UserError("the arm needs arx5-interface. Install umilegs[robot].")
    urdf = Path(package.origin).with_name("models") / f"{model}.urdf"
    if not urdf.is_file():
        raise UserError(f"this arx5-interface has no {model}. Upgrade it.")
    (origin,) = ElementTree.parse(urdf).findall("joint/child[@link='eef_link']/../origin")
    return np.array(origin.attrib["xyz"].split(), float)


def controller_tool_offset_m(description: Description) -> Floats:
    return read_links(description.robot.mjcf)[-1].sites["tool"][:3, 3]


def require_arm(settings: RunSettings, description: Description) -> None:
    """Every check of the arm's settings. It opens no device."""
    if not settings.arm.startswith("can"):
        raise UserError(
            "--arm must name the ARX5's SocketCAN interface, such as can0. Its SDK needs a name that starts with can, "
            "and over EtherCAT nothing could damp the arm if the SDK hung."
        )
    if settings.arm_model not in MODELS:
        raise UserError(f"--arm-model must name your arm, since their motors differ: {', '.join(MODELS)}.")
    if settings.gripper_open_readout is not None and abs(settings.gripper_open_readout) < MIN_OPEN_READOUT_RAD:
        raise UserError("--gripper-open-readout is the angle of the open gripper's motor, in radians, such as 4.9 or -3.4.")
    if max(description.kp[ARM]) > MAX_KP or max(description.kd[ARM]) > MAX_KD:
        raise UserError(f"the arm's motors take a kp of up to {MAX_KP:g} and a kd of up to {MAX_KD:g}. Train within those.")
    theirs_m, ours_m = model_tool_offset_m(settings.arm_model), controller_tool_offset_m(description)
    if (mismatch_m := np.linalg.norm(theirs_m - ours_m)) > MAX_TOOL_MISMATCH_M:
        raise UserError(
            f"the tool of an {settings.arm_model} is {1000 * mismatch_m:.0f} mm from where this controller has it. "
            "Name the model that has your fingers in --arm-model, or train a controller on a robot whose `tool` site is at "
            f"{' '.join(f'{value:g}' for value in theirs_m)} on the last link."
        )


def arm_setup(settings: RunSettings, description: Description) -> ArmSetup:
    return ArmSetup(
        model=settings.arm_model,
        interface=settings.arm,
        gripper_open_readout=settings.gripper_open_readout,
        gripper_width_m=settings.gripper_width_m,
        lower=description.lower[ARM],
        upper=description.upper[ARM],
        slew_rad_s=description.arm_slew_rad_s,
        kp=description.kp[ARM],
        kd=description.kd[ARM],
        timeout_s=settings.safety.state_timeout_s,
        overload_s=settings.safety.strain_s + SPARE_OVERLOAD_S,
    )


@contextlib.contextmanager
def arm_process(settings: RunSettings, controller: Controller) -> Iterator[RemoteArm]:
    """The arm stays in damping until it is written to, and is left in damping."""
    require_arm(settings, controller.description)
    setup_json = msgspec.json.encode(arm_setup(settings, controller.description)).decode()
    to_guard, guards_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    to_sdk, sdks_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with guards_end, sdks_end:
        descriptors = [guards_end.fileno(), sdks_end.fileno()]
        guard = subprocess.Popen(
            [sys.executable, "-m", arx5_guard.__name__, *map(str, descriptors), setup_json],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=descriptors,
            start_new_session=True,  # So that Ctrl-C and a lost terminal leave it to damp the arm
        )
    try:
        with to_guard, to_sdk:
            yield RemoteArm(to_sdk, time.monotonic, to_guard)
    finally:
        try:
            guard.wait(EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            os.killpg(guard.pid, signal.SIGKILL)
            guard.wait()
