"""What a column's name says it holds, and poses from columns so named."""

import re
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import METRES, SECONDS, Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import Floats, wxyz

RADIANS = {"rad": 1.0, "deg": np.pi / 180}
UNITS = METRES | SECONDS | RADIANS
UNIT_WORDS = {
    **{unit: unit for unit in UNITS},
    **{
        f"{prefix}{word}": f"{short}m"
        for prefix, short in (("", ""), ("centi", "c"), ("milli", "m"))
        for word in ("meters", "metres")
    },
    **{f"{prefix}{word}": f"{prefix[:1]}s" for prefix in ("", "milli", "nano") for word in ("sec", "secs", "seconds")},
    **{
        "msec": "ms",
        "usec": "us",
        "nsec": "ns",
        "µs": "us",
        "microseconds": "us",
        "radians": "rad",
        "degrees": "deg",
        "°": "deg",
    },
}
OWNER = r"(?:field|observation|state|robot0|tool|tcp|eef|ee|camera|cam|gripper|pose|transform|world)*"
POSITION, QUATERNION = "position|pos|translation|trans|location|prsr|t|p", "quaternion|quat|orientation|ori|qrs|q"
# Each role, and the names that have it, in lower case and without punctuation. A group completes the role.
ROLES = {
    "time": r"(?:t|ts|times?|time?stamps?|stamp|seconds|secs|elapsed(?:time)?|fieldheaderstamp)",
    "": rf"{OWNER}(?:(?:{POSITION})?([xyz])|([xyz])(?:{POSITION}))",
    "q": rf"{OWNER}(?:(?:{QUATERNION})([wxyz0-4])|([wxyz])(?:{QUATERNION})|(w))",
    "r": rf"{OWNER}(?:r|rotvec|(?:rot)?axisangle)([wxyz])",
    "rot": rf"{OWNER}(?:rot|rotation)([wxyz])",
    "euler ": rf"{OWNER}(roll|pitch|yaw)",
    "width": rf"{OWNER}(?:width|gripper|opening|gripperpos(?:ition)?)",
    "episode": r"(?:episode|ep|demo|take|trial|trajectory|traj)(?:index|idx|id|number|no)?",
    "task": r"(?:task|instruction|languageinstruction|taskdescription)",
    "success": r"(?:is|next)?(?:success|successful|succeeded)",
}
TEXT_ROLES = ("episode", "task", "success")
EXAMPLE = "--columns time x y z qx qy qz qw"


@dataclass
class Column:
    name: str
    role: str | None
    unit: str | None


def column(name: str) -> Column:
    words = re.findall(r"[^\W_]+|°", name.lower())
    unit = UNIT_WORDS.get(words[-1]) if len(words) > 1 else None
    squashed = "".join(words[:-1] if unit else words)
    for role, pattern in ROLES.items():
        if match := re.fullmatch(pattern, squashed):
            return Column(name, role + "".join(filter(None, match.groups())), unit)
    return Column(name, None, unit)


def names_a_position(columns: list[Column]) -> bool:
    return {"x", "y", "z"} <= {column.role for column in columns}


def by_role(columns: list[Column], reading: Reading) -> dict[str, int]:
    """Each role's column. Rotations end up as qw to qz, rx to rz, or Euler angles."""
    found: dict[str, int] = {}
    for index, this in enumerate(columns):
        if this.role is not None and found.setdefault(this.role, index) != index:
            pair = f"{columns[found[this.role]].name!r} and {this.name!r}"
            raise UserError(f"columns {pair} both look like {this.role}. Name each column, with _ for one to skip: {EXAMPLE}")
    for prefix in ("r", "rot"):
        if f"{prefix}w" in found or (f"{prefix}x" in found and "qw" in found and "qx" not in found):
            found |= {f"q{axis}": found.pop(prefix + axis) for axis in "wxyz" if prefix + axis in found}
    if len(numbered := sorted(role for role in found if re.fullmatch(r"q\d", role))) == 4:
        if reading.quaternion is None:
            first, last = (found[role] + 1 for role in (numbered[0], numbered[-1]))
            raise UserError(
                f"columns {first} to {last} look like a quaternion, but no header says whether w is first or last. "
                "Pass --quaternion wxyz or xyzw (TUM text is xyzw)"
            )
        found |= {f"q{axis}": found.pop(role) for axis, role in zip(reading.quaternion, numbered, strict=True)}
    turns = (["qw", "qx", "qy", "qz"], ["rx", "ry", "rz"], ["euler roll", "euler pitch", "euler yaw"])
    turn = next((roles for roles in turns if set(roles) <= set(found)), None)
    if turn is None or not names_a_position(columns):
        wanted = "qx qy qz qw, a rotation vector rx ry rz, or roll pitch yaw" if names_a_position(columns) else "x y z"
        raise UserError(f"has columns {', '.join(c.name for c in columns[:20])}, but not {wanted}. Name them, as in {EXAMPLE}")
    return {role: found[role] for role in ("time", "x", "y", "z", *turn, "width", *TEXT_ROLES) if role in found}


def scale(this: Column, given: str | None, units: dict[str, float]) -> float:
    """The factor that a column's own unit calls for."""
    if this.unit is not None and (this.unit not in units or given not in (None, this.unit)):
        raise UserError(
            f"column {this.name!r} is in {this.unit}, not in {given or ' or '.join(units)}. Mend the name or the option"
        )
    return units[this.unit] if this.unit else 1.0


def poses(
    values: dict[str, Floats], columns: dict[str, Column], reading: Reading
) -> tuple[Floats, Floats, Floats | None, list[str]]:
    """Positions, rotations as `as_episode` takes them, widths, and notes. --length-unit is applied later, to every format."""

    def length(role: str) -> Floats:
        factor = scale(columns[role], reading.length_unit, METRES)
        return values[role] if reading.length_unit else values[role] * factor

    pos_w = np.column_stack([length(axis) for axis in "xyz"])
    width_m = length("width") if "width" in values else None
    if "qw" in values:
        return pos_w, np.column_stack([values[f"q{axis}"] for axis in "wxyz"]), width_m, []
    roles = [role for role in values if role.startswith(("r", "euler"))]
    angles = np.column_stack([values[role] * scale(columns[role], None, RADIANS) for role in roles])
    if "rx" in values:
        return pos_w, angles, width_m, ["rx, ry and rz are read as a rotation vector."]
    if not np.isfinite(angles).all():
        return pos_w, angles, width_m, []
    if abs(angles).max() > 2 * np.pi + 0.01:
        raise UserError(
            f"has angles up to {abs(angles).max():.0f}. If they are degrees, name them roll_deg, pitch_deg and yaw_deg"
        )
    return pos_w, wxyz(Rotation.from_euler("xyz", angles)), width_m, ["Angles are read as Rz(yaw) Ry(pitch) Rx(roll)."]
