"""Angles and gripper openings, whose kind and unit files seldom state."""

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import METRES, RADIANS, Angles, Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import OPEN_WIDTH_M, Floats, wxyz

MAX_RADIANS = 2 * np.pi + 0.01
MAX_WIDTH_M, MIN_OPEN_WIDTH_M = 0.3, 0.005
MAX_SHARE = 1.1  # An opening from 0 to 1, with some overshoot
MAX_OVERSHOOT = 0.25  # Of the gripper's range
WIDTH_ADVICE = "Pass --width-unit mm or cm, or the stored values of a closed and an open gripper as --gripper-range CLOSED OPEN"


def unit_of_angles(angles: Floats, kind: Angles) -> str:
    """Only where the numbers leave no doubt. Small angles may be in either unit."""
    largest = np.nanmax(abs(angles), initial=0)
    steps = abs(np.diff(angles, axis=0))
    wraps_at_pi = ((abs(steps - 2 * np.pi) < 0.2) & (abs(abs(angles[1:]) - np.pi) < 0.2)).any()
    if largest == 0 or (
        largest < MAX_RADIANS and (wraps_at_pi or kind == "rotvec")
    ):  # No tool writes rotation vectors in degrees
        return "rad"
    likely = "deg, or rad if they are unwrapped radians" if largest > MAX_RADIANS else "rad or deg"
    raise UserError(f"has angles up to {largest:.3g}, and does not say whether in degrees or radians. Pass --angle-unit {likely}")


def quaternions_of(angles: Floats, reading: Reading, kind: Angles | None = None, unit: str | None = None) -> Floats:
    """Three angles a row as wxyz quaternions, NaN where one is missing. `kind` and `unit` are the file's, if it says."""
    if (kind := reading.angles or kind) is None:
        raise UserError(
            "does not say which kind of angles it holds. Pass --angles rotvec for a rotation vector, --angles rpy for "
            "roll, pitch and yaw, or another Euler order such as --angles ZYX"
        )
    is_known = (abs(angles) < 1e30).all(1)
    unit = reading.angle_unit or unit or unit_of_angles(angles[is_known], kind)
    radians = angles[is_known] * RADIANS[unit]
    quat = np.full((len(angles), 4), np.nan)
    if is_known.any():
        turn = Rotation.from_rotvec(radians) if kind == "rotvec" else Rotation.from_euler(kind.replace("rpy", "xyz"), radians)
        quat[is_known] = wxyz(turn)
    return quat


def width_scaling(least: float, most: float, reading: Reading) -> tuple[float, float, list[str]]:
    """The stored value of a closed gripper, metres for each stored unit, and what was assumed, for openings in this span."""
    if reading.gripper_range:
        closed, opened = reading.gripper_range
        margin = MAX_OVERSHOOT * abs(opened - closed)
        if reading.width_unit:
            raise UserError("cannot be read with both --width-unit and --gripper-range. Pass one")
        if closed == opened or least < min(closed, opened) - margin or most > max(closed, opened) + margin:
            raise UserError(f"has gripper values from {least:.4g} to {most:.4g}. Pass a --gripper-range that holds them")
        assumed = [f"An open gripper is taken to be {OPEN_WIDTH_M} m wide. Pass --open-width if not."] * (not reading.open_width)
        return closed, (reading.open_width or OPEN_WIDTH_M) / (opened - closed), assumed
    if reading.width_unit:
        return 0.0, METRES[reading.width_unit], []
    if reading.length_unit not in (None, "m"):
        scale = METRES[reading.length_unit]
        if most < MAX_WIDTH_M:
            return 0.0, 1.0, [f"Widths up to {most:.3g} cannot be in {reading.length_unit}, so they are read as metres."]
        if most > MAX_SHARE and MIN_OPEN_WIDTH_M < scale * most < MAX_WIDTH_M:
            return 0.0, scale, [f"Widths are read in {reading.length_unit}, like the positions. Pass --width-unit if not."]
    return 0.0, 1.0, []  # If they cannot be metres, a finding asks
