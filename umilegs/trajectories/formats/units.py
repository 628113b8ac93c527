"""Angles and gripper openings, whose kind and unit files seldom state."""

import re
from collections.abc import Iterable

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import METRES, RADIANS, Angles, Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import OPEN_WIDTH_M, Floats, wxyz

MAX_UNWRAPPED_RADIANS = 8 * np.pi  # No wrist or hand makes four whole turns
MAX_STEP_RAD, ROUNDING_RAD = 0.2, 0.01
MAX_WIDTH_M, MIN_OPEN_WIDTH_M = 0.3, 0.005
MAX_SHARE = 1.1  # An opening from 0 to 1, with some overshoot
MAX_OVERSHOOT = 0.25  # Of the gripper's range
WIDTH_ADVICE = "Pass --width-unit m, cm or mm, or the values of a closed and an open gripper as --gripper-range CLOSED OPEN"
SOUNDS_LIKE_AN_OPENING, MAX_SUGGESTED = re.compile("gripper|finger|jaw|width|opening", re.IGNORECASE), 5
OPEN_WIDTH_NOTE = f"The gripper's opening is no length, so it is scaled to {OPEN_WIDTH_M} m when open. Pass --open-width if not."


def unit_of_angles(angles: Floats, kind: Angles) -> str:
    """Only where the numbers leave no doubt. Small angles may be in either unit."""
    largest = np.max(abs(angles), initial=0)
    if largest > MAX_UNWRAPPED_RADIANS:
        return "deg"
    before, after = angles[:-1], angles[1:]
    wraps_at_pi = ((before * after < 0) & (np.minimum(abs(before), abs(after)) > np.pi - MAX_STEP_RAD)).any()
    is_radians = kind == "rotvec" or (wraps_at_pi and largest < np.pi + ROUNDING_RAD)
    if largest == 0 or (largest < 2 * np.pi + ROUNDING_RAD and is_radians):
        return "rad"
    raise UserError(
        f"has angles up to {largest:.3g}, and does not say whether in degrees or radians. Pass --angle-unit deg or rad"
    )


def from_euler(radians: Floats, kind: Angles) -> Rotation:
    order = kind.replace("rpy", "xyz")
    return Rotation.from_euler(order, radians[:, ["xyz".index(axis) for axis in order.lower()]])


def quaternions_of(angles: Floats, reading: Reading, kind: Angles | None = None, unit: str | None = None) -> Floats:
    """Angles about x, y and z as wxyz quaternions, NaN where one is missing. `kind` and `unit` are the file's, if it says."""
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
        quat[is_known] = wxyz(Rotation.from_rotvec(radians) if kind == "rotvec" else from_euler(radians, kind))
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
        return closed, (reading.open_width or OPEN_WIDTH_M) / (opened - closed), [OPEN_WIDTH_NOTE] * (not reading.open_width)
    if reading.width_unit:
        return 0.0, METRES[reading.width_unit], []
    if reading.length_unit not in (None, "m"):
        scale = METRES[reading.length_unit]
        if most < MAX_WIDTH_M:
            return 0.0, 1.0, [f"Widths up to {most:.3g} cannot be in {reading.length_unit}, so they are read as metres."]
        if most > MAX_SHARE and MIN_OPEN_WIDTH_M < scale * most < MAX_WIDTH_M:
            return 0.0, scale, [f"Widths are read in {reading.length_unit}, like the positions. Pass --width-unit if not."]
    return 0.0, 1.0, []  # If they cannot be metres, a finding asks


def widths_of_shares(values: Floats, reading: Reading, closed: float = 0, opened: float = 1) -> tuple[Floats, list[str]]:
    """For a layout that stores how far the gripper is open. If the user gave their scale, it is applied later."""
    if reading.gripper_range or reading.width_unit:
        return values, []
    shares = (values - closed) / (opened - closed)
    if (abs(shares - 0.5) > 0.5 + MAX_OVERSHOOT).any():
        span = f"{np.nanmin(values):.4g} to {np.nanmax(values):.4g}"
        raise UserError(
            f"has gripper values from {span}. Pass those of a closed and an open gripper as --gripper-range CLOSED OPEN"
        )
    return shares.clip(0, 1) * (reading.open_width or OPEN_WIDTH_M), [OPEN_WIDTH_NOTE] * (not reading.open_width)


def gripper_advice(names: Iterable[str]) -> list[str]:
    """For a recording without widths, given the names of whatever else has one number a frame."""
    likely = [name for name in names if SOUNDS_LIKE_AN_OPENING.search(name)][:MAX_SUGGESTED]
    return [f"No widths are read. If one of these holds them, pass it as --gripper: {', '.join(likely)}."] * bool(likely)


def assumptions(reading: Reading, *, states_unit: bool = False, states_tool: bool = False) -> list[str]:
    """For a file that could be in any frame. A finding follows if its poses then look unnatural."""
    assumed = {
        "lengths are metres (--length-unit)": states_unit or reading.length_unit,
        "z is up (--up)": reading.up,
        "the tool has z ahead and y down (--tool-axes)": states_tool or reading.tool_axes,
    }
    unsaid = [assumption for assumption, is_known in assumed.items() if not is_known]
    return [f"The file does not say, so it is taken that {'; '.join(unsaid)}."] * bool(unsaid)
