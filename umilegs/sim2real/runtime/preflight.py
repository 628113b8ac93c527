"""What is checked before anything moves."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from umilegs.configs.layers import overridden, read_changes
from umilegs.configs.robot import LEGS
from umilegs.configs.runtime import Calibration, RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.samples import Samples
from umilegs.wbc.loading import Controller

MAX_LATENCY_MS, MAX_JOINT_DELAY_MS = 280, 60  # The estimator remembers 300 ms, and controllers are trained to about 30
FOLDED_WITHIN_RAD = 0.6  # A wrong zero is out by a turn of the rotor, which is about 1 rad at the joint


def calibration_for(
    settings: RunSettings, path: Path | None, simulated: Calibration | None, controller: Controller, is_tracking: bool
) -> Calibration:
    """A simulated robot's own is laid under the file. A real robot gets a mount only from its file."""
    changes, kind = read_changes(path) if path else {}, settings.localiser.kind
    calibration = overridden(simulated or Calibration(), changes, str(path))
    if calibration.is_simulated and not simulated:
        raise UserError(f"{path} was measured on a simulated robot. Run with --wiggle, then `umilegs calibrate` on that log.")
    if is_tracking and not simulated and kind not in changes:
        raise UserError(
            "the localiser's mount is unknown. Run with --wiggle, then `umilegs calibrate` on that log, "
            f"and pass a --calibration that has [{kind}]."
        )
    if mount := getattr(calibration, kind):
        if abs(np.linalg.norm(mount.quat_wxyz) - 1) > 0.05:
            raise UserError(f"{path}: {kind}.quat_wxyz is not of unit length. Calibrate again.")
        if mount.latency_ms > MAX_LATENCY_MS:
            raise UserError(
                f"{path}: {kind}.latency_ms is over {MAX_LATENCY_MS}, which the controller cannot make up for. Check the link."
            )
    for name, delay_ms in calibration.joint_delay_ms.items():
        if name not in controller.joint_names or delay_ms > MAX_JOINT_DELAY_MS:
            raise UserError(
                f"{path}: {name} is no joint of this robot, or its delay is over {MAX_JOINT_DELAY_MS} ms. Calibrate again."
            )
    if unknown := calibration.joint_zero_rad.keys() - set(controller.joint_names):
        raise UserError(f"{path}: {min(unknown)} is no joint of this robot. Calibrate again.")
    return calibration


def slowed(settings: RunSettings) -> RunSettings:
    """For first runs. A limit that is already tighter stays."""
    slow = {"target_speed_m_s": 0.5, "target_spin_rad_s": 1.5, "radius_m": 1.5, "force_n": 20.0}
    return replace(
        settings,
        safety=replace(settings.safety, **{name: min(most, getattr(settings.safety, name)) for name, most in slow.items()}),
    )


def unfolded_leg(legs: Samples, controller: Controller) -> str | None:
    """The Go2 takes its zeros at power-on, from legs that it assumes are folded."""
    joint_pos, lying = legs["joint_pos"][-1], controller.lying_pose[LEGS]
    if abs(joint_pos - lying)[worst := abs(joint_pos - lying).argmax()] < FOLDED_WITHIN_RAD:
        return None
    return (
        f"{controller.joint_names[worst]} reads {joint_pos[worst]:.2f} rad, where a folded leg's is near {lying[worst]:.2f}. "
        "Lay the robot down with its legs folded. If they are, its zeros are wrong: switch it on again like that"
    )
