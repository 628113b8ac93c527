"""What a column's name says it holds, and poses from columns so named."""

import functools
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np

from umilegs.configs.reading import METRES, RADIANS, SECONDS, Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import Episode, Floats
from umilegs.trajectories.formats.units import quaternions_of
from umilegs.trajectories.poses import quaternions_of_axes
from umilegs.trajectories.recording import Track, as_episode
from umilegs.trajectories.streams import meant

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
OWNER = r"(?:field|observation|state|robot0|tool|tcp|eef|ee|camera|cam|gripper|pose|transforms0|transform|world)*"
POSITION, QUATERNION = "position|pos|translation|trans|location|prsr|t|p", "quaternion|quat|orientation|ori|qrs|q"
# Each role, and the names that have it, in lower case and without punctuation. A group completes the role.
ROLES = {
    "time": r"(?:t|ts|times?|time?stamps?|(?:field)?(?:transforms0)?(?:header)?stamp|seconds|secs?|elapsed(?:time)?)",
    "nanoseconds": r"(?:nanosecs?|nsecs?)",
    "": rf"{OWNER}(?:(?:{POSITION})?([xyz])|([xyz])(?:{POSITION}))",
    "q": rf"{OWNER}(?:(?:{QUATERNION})([wxyz0-4])|([wxyz])(?:{QUATERNION})|(w))",
    "r": rf"{OWNER}r([wxyz])",
    "v": rf"{OWNER}(?:rotvec|(?:rot)?axisangle)([xyz])",
    "m": r"r([1-3][1-3])",
    "rot": rf"{OWNER}(?:rot|rotation|(?:rot)?euler(?:angles?)?)([wxyz])",
    "euler ": rf"{OWNER}(roll|pitch|yaw)(?:pos)?",
    "width": rf"{OWNER}(?:width|gripper|opening|gripperpos(?:ition)?)",
    "episode": r"(?:episode|ep|demo|take|trial|trajectory|traj)(?:index|idx|id|number|no)?",
    "task": r"(?:task|instruction|languageinstruction|taskdescription)",
    "success": r"(?:is|next)?(?:success|successful|succeeded)",
    "lost": r"(?:is)?(?:tracking)?(?:lost|occluded)",
    "tracked": r"(?:is)?(?:tracked|trackingvalid|posevalid)",
    "body": r"(?:(?:field)?(?:transforms0)?childframeid|rigidbody|body)(?:name|id)?",
}
TEXT_ROLES = ("episode", "task", "success", "lost", "tracked", "body")
MATRIX = [f"m{row}{col}" for row in "123" for col in "123"]
TWO_ROWS, TWO_COLUMNS = MATRIX[:6], MATRIX[0::3] + MATRIX[1::3]  # The two kinds of 6D rotation
TURNS = [["qw", "qx", "qy", "qz"], MATRIX, TWO_ROWS, TWO_COLUMNS, ["euler roll", "euler pitch", "euler yaw"]]
TURNS += [[prefix + axis for axis in "xyz"] for prefix in ("v", "r", "rot")]
ARM_WORD = re.compile(r"(?<![a-z])(left|right|(?:robot|arm|gripper|hand)\d)(?![a-z\d])", re.IGNORECASE)
OWNED_POSE = re.compile(
    r"(.*?[^\W_])[\W_]++((?:pos|position|translation|orientation|rot|rotation|quat|quaternion)[\W_]*[wxyz]\b.*)", re.I
)
NOT_A_POSE = re.compile("action|target|command|cmd|desired|goal|delta|(?<![a-z])vel", re.IGNORECASE)
TURNS_IN_WORDS = "qx qy qz qw, rx ry rz, roll pitch yaw, or two rows or columns of a matrix, such as r11 r12 r13 r21 r22 r23"
EXAMPLE, MAX_NAMES_SHOWN = "--columns time x y z qx qy qz qw", 40


@dataclass(frozen=True)
class Column:
    name: str
    role: str | None
    unit: str | None
    label: str | None = None
    """What to list it as, if the user skips it."""


@functools.lru_cache(4096)  # A folder's files repeat their names
def column(name: str) -> Column:
    words = re.findall(r"[^\W_]+|°", name.lower())
    unit = UNIT_WORDS.get(words[-1]) if len(words) > 1 else None
    if len(words) > 1 and words[-2] == "stamp" and re.match("nanosec|nsec", words[-1]):
        return Column(name, "nanoseconds", None)
    squashed = "".join(words[:-1] if unit else words)
    for role, pattern in ROLES.items():
        if match := re.fullmatch(pattern, squashed):
            return Column(name, role + "".join(filter(None, match.groups())), unit)
    return Column(name, None, unit)


def names_a_position(columns: list[Column]) -> bool:
    return {"x", "y", "z"} <= {column.role for column in columns}


def as_option(columns: list[Column], skipped: set[int]) -> str:
    names = [c.name if c.name and index not in skipped else "_" for index, c in enumerate(columns)]
    is_clear = len({columns[index].name for index in skipped} & set(names)) == 0  # One name twice may mean two things
    return f"--columns {shlex.join(names)}" if is_clear and len(names) <= MAX_NAMES_SHOWN else EXAMPLE


def with_one_clock(columns: list[Column]) -> list[Column]:
    """Nanoseconds belong to the seconds just before them. Any other time, such as that of arrival, is then only a field."""
    pairs = (index for index, pair in enumerate(pairwise(this.role for this in columns)) if pair == ("time", "nanoseconds"))
    if (seconds := next(pairs, None)) is None:
        return columns
    return [replace(this, role=None) if this.role == "time" and index != seconds else this for index, this in enumerate(columns)]


def by_role(columns: list[Column], reading: Reading) -> dict[str, int]:
    """Each role's column. The rotation's roles end up as one of TURNS."""
    columns = with_one_clock(columns)
    found: dict[str, int] = {}
    clashes = [i for i, this in enumerate(columns) if this.role is not None and found.setdefault(this.role, i) != i]
    if clashes:
        second = columns[clashes[0]]
        pair = f"{columns[found[str(second.role)]].name!r} and {second.name!r}"
        raise UserError(
            f"columns {pair} both look like {second.role}. Name each, with _ for one to skip: {as_option(columns, set(clashes))}"
        )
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
    turn = next((roles for roles in TURNS if set(roles) <= set(found)), None)
    if turn is None or not names_a_position(columns):
        wanted = TURNS_IN_WORDS if names_a_position(columns) else "x y z"
        names = ", ".join(c.name for c in columns[:MAX_NAMES_SHOWN])
        raise UserError(f"has columns {names}, but not {wanted}. Name them, as in {EXAMPLE}")
    return {role: found[role] for role in ("time", "nanoseconds", "x", "y", "z", *turn, "width", *TEXT_ROLES) if role in found}


def owner_and_rest(name: str) -> tuple[str | None, str]:
    """left_pos_x, base.x and /hand/position/x belong to left, base and /hand."""
    owner, _, last = name.rpartition(".")
    if NOT_A_POSE.search(name):
        return None, name
    is_known = column(name).role is not None
    if not is_known and (match := OWNED_POSE.fullmatch(name)) and not ARM_WORD.search(name):
        return match[1], match[2]
    is_dotted = owner and re.fullmatch(r"q?[xyz]|qw|width", last) and not OWNED_POSE.fullmatch(name)
    if is_dotted and (ARM_WORD.search(owner) or not is_known):
        return owner, last
    if word := ARM_WORD.search(name):
        rest = name[: word.start()] + name[word.end() :]
        return word[1].lower(), match[2] if (match := OWNED_POSE.fullmatch(rest)) else rest
    return None, name


def chosen_body(bodies: list[str], reading: Reading) -> str:
    if given := reading.body or reading.topic or reading.arm:
        return meant(given, bodies, "--body")
    if len(bodies) > 1:
        raise UserError(f"tracks {len(bodies)} bodies. Pass the gripper's as --body: {', '.join(bodies[:MAX_NAMES_SHOWN])}")
    return bodies[0]


def roles_by_arm(columns: list[Column], reading: Reading) -> dict[str | None, dict[str, int]]:
    """As `by_role`, for each arm that has a whole pose. The first also gets the columns of no owner, such as the time."""
    owners, rests = zip(*(owner_and_rest(this.name) for this in columns), strict=True)
    roles = [column(rest).role if owner else this.role for this, owner, rest in zip(columns, owners, rests, strict=True)]
    roles_of: dict[str | None, set[str | None]] = {None: set()}
    for index, this in enumerate(columns):
        roles[index] = "width" if this.role == "width" else roles[index]  # The user may have chosen it
        roles_of.setdefault(owners[index], set()).add(roles[index])
    posed = [owner for owner, own in roles_of.items() if {"x", "y", "z"} <= own and len(own - {None, "width"}) >= 6]
    arms = [owner for owner in posed if owner is None or ARM_WORD.search(owner)]
    if posed and (not arms or (reading.body and any(posed))):
        arms = [chosen_body([owner for owner in posed if owner], reading)]
    if arms in ([], [None]):
        return {None: by_role(columns, reading)}
    found = {}
    for arm in arms:
        shared = roles_of[None] - roles_of[arm] - set(chain(*TURNS)) if arm == arms[0] else set()
        is_own = [owner == arm or (owner is None and role in shared) for role, owner in zip(roles, owners, strict=True)]
        own = [replace(this, role=role if mine else None) for this, role, mine in zip(columns, roles, is_own, strict=True)]
        found[arm] = by_role(own, reading)
    return found


def scale(this: Column, given: str | None, units: dict[str, float]) -> float:
    """The factor that a column's own unit calls for. Where the user gave the unit, that is applied later, to every format."""
    if this.unit is not None and (this.unit not in units or given not in (None, this.unit)):
        raise UserError(
            f"column {this.name!r} is in {this.unit}, not in {given or ' or '.join(units)}. Mend the name or the option"
        )
    return units[this.unit] if this.unit and not given else 1.0


def completed_axes(stacked: Floats, roles: list[str]) -> Floats:
    """Rotation matrices, from all their entries, or from their first two rows or columns."""
    if roles == MATRIX:
        return stacked.reshape(-1, 3, 3)
    first, second = np.hsplit(stacked, 2)
    return np.stack([first, second, np.cross(first, second)], axis=1 if roles == TWO_ROWS else 2)


def turns(values: Mapping[str, Floats], columns: Mapping[str, Column], reading: Reading) -> tuple[Floats, list[str]]:
    """wxyz quaternions, and notes."""
    roles = next(roles for roles in TURNS if values.keys() >= set(roles))
    stacked = np.column_stack([values[role] for role in roles])
    if len(roles) != 3:
        return stacked if len(roles) == 4 else quaternions_of_axes(completed_axes(stacked, roles)), []
    has_units = all(columns[role].unit for role in roles)
    angles = stacked * [scale(columns[role], reading.angle_unit, RADIANS) if has_units else 1.0 for role in roles]
    unit = "rad" if has_units else None
    if roles[0] == "euler roll":
        notes = ["Angles are read as Rz(yaw) Ry(pitch) Rx(roll). Pass --angles for another order."] * (not reading.angles)
        return quaternions_of(angles, reading, "rpy", unit), notes
    if roles[0] == "vx" or (roles[0] == "rx" and reading.columns):
        notes = ["rx, ry and rz are read as a rotation vector. Pass --angles if not."] * (roles[0] == "rx" and not reading.angles)
        return quaternions_of(angles, reading, "rotvec", unit), notes
    return quaternions_of(angles, reading, None, unit), []  # Universal Robots' rx ry rz is a rotation vector, and others' is not


def poses(
    values: Mapping[str, Floats], columns: Mapping[str, Column], reading: Reading
) -> tuple[Floats, Floats, Floats | None, list[str]]:
    """Positions, wxyz quaternions, widths, and notes, from each role's values and column."""
    pos_w = np.column_stack([values[axis] * scale(columns[axis], reading.length_unit, METRES) for axis in "xyz"])
    width_m = values.get("width")
    if width_m is not None and not reading.gripper_range:
        width_m = width_m * scale(columns["width"], reading.width_unit, METRES)
    quat_w, notes = turns(values, columns, reading)
    return pos_w, quat_w, width_m, notes


def tracks(
    values: Mapping[int, Floats], columns: list[Column], arms: dict[str | None, dict[str, int]], reading: Reading
) -> tuple[dict[str | None, Track], list[str]]:
    """Each arm's rows, and notes, from each column's values."""
    found, notes = {}, []
    for arm, roles in arms.items():
        own = {role: values[index] for role, index in roles.items() if index in values}
        pos_w, quat_w, width_m, assumed = poses(own, {role: columns[index] for role, index in roles.items()}, reading)
        found[arm] = Track(pos_w, quat_w, width_m)
        notes += assumed
    return found, list(dict.fromkeys(notes))


def episode_of_arms(times_s: Floats, arms: dict[str | None, Track], **labels: Any) -> Episode:
    """`as_episode`, with the first arm as the one that the robot follows."""
    (arm, first), *others = arms.items()
    other_arms = {str(name): track for name, track in others}
    return as_episode(times_s, first.pos_w, first.turn_w, first.width_m, other_arms=other_arms, arm=arm, **labels)
