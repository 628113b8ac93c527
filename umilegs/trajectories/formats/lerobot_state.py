"""Which of a LeRobot data set's numbers are each arm's pose and width."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import Flaw, Floats
from umilegs.trajectories.formats.columns import by_role, column, names_a_position, poses
from umilegs.trajectories.formats.units import MAX_WIDTH_M, WIDTH_ADVICE
from umilegs.trajectories.recording import Track
from umilegs.trajectories.storing import ACTION
from umilegs.trajectories.streams import in_usual_order

STATE, UMI_STATE = "observation.state", ["x", "y", "z", "rx", "ry", "rz", "width"]
WIDTH = "gripper_width"
ARM = re.compile(r"(?<![a-z0-9])(left|right|robot\d|arm\d)(?![a-z0-9])")
GRIPPER = re.compile(r"(?!.*(action|command|target|vel|force|effort|torque|current))(.*gripper.*|.*width|.*finger.*)")
BRIDGE_STATE = ["x", "y", "z", "roll", "pitch", "yaw", "pad", "gripper"]
BRIDGE_TOOL_AXES = "-z,-x"  # With no roll, pitch or yaw, its gripper points down
GRABETTE_STATE = ["x", "y", "z", "ax", "ay", "az", "proximal", "distal"]
ROTATION_VECTOR = re.compile(r"ee\.w([xyz])|axis_?angle_?([123])")  # LeRobot's own end effectors, and LIBERO
# What a feature's key says of its values, where they have no names.
KEYED_NAMES = {
    r"(eef?|tcp|tool|cartesian|end_effector).*pos(ition)?$": ["x", "y", "z"],
    r"(axis_angle|rotvec)$": ["axis_angle1", "axis_angle2", "axis_angle3"],
    r"(eef?|tcp|tool|end_effector).*quat(ernion)?_xyzw$": ["qx", "qy", "qz", "qw"],
    r"(eef?|tcp|tool|end_effector).*quat(ernion)?_wxyz$": ["qw", "qx", "qy", "qz"],
    r"(eef?|tcp|tool|end_effector).*quat(ernion)?$": ["q0", "q1", "q2", "q3"],
}
HOLDS_A_TURN = re.compile(r"(eef?|tcp|tool|end_effector|state)[._].*(axis_angle|rotvec|quat|euler|rpy|orientation|rot)")
TURN_ROLES = ("q", "r", "euler")


class Value(NamedTuple):
    """One column of a feature."""

    key: str
    place: int
    name: str


@dataclass
class State:
    tracks: dict[str, Track] = field(default_factory=dict)
    """The followed arm's first. A lone arm may be named ""."""
    used: set[tuple[str, int]] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)
    tool_axes: str | None = None
    """Those that are usual in this layout, if they are not UMI's."""


def names_in(feature: dict[str, Any]) -> list[str]:
    names = feature.get("names") or []
    names = next(iter(names.values()), []) if isinstance(names, dict) else names
    return [str(name) for name in np.ravel(names)]


def is_bare(arrays: dict[str, NDArray[Any]], features: dict[str, Any]) -> bool:
    """Whether the state has as many values as UMI's, with names that say nothing."""
    names = names_in(features.get(STATE, {}))
    is_unnamed = all(re.fullmatch(r"(motor|state|observation.state)?_?\d*", name) for name in names)
    return STATE in arrays and arrays[STATE][:1].size == len(UMI_STATE) and is_unnamed


def values_of(key: str, count: int, names: list[str]) -> list[Value]:
    if len(names) != count or not any(column(ARM.sub("", name)).role for name in names):
        keyed = (own for pattern, own in KEYED_NAMES.items() if re.search(pattern, key) and len(own) == count)
        names = next(keyed, names if len(names) == count else [str(place) for place in range(count)])
    return [Value(key, place, name) for place, name in enumerate(names)]


def by_arm(values: list[Value], own_arms: list[str]) -> dict[str, list[Value]]:
    """With the arm's name taken out of each value's. Where only one arm has a position, the unmarked values are its too."""
    arms: dict[str, list[Value]] = {}
    for value in values:
        if own := next(
            (arm for arm in own_arms if f"{value.name}.".startswith(f"{arm}.") or value.key.startswith(f"{arm}.")), None
        ):
            arms.setdefault(own, []).append(value._replace(name=value.name.removeprefix(f"{own}.")))
        elif mark := ARM.search(value.name) or ARM.search(value.key):
            arms.setdefault(mark[1], []).append(value._replace(name=ARM.sub("", value.name).strip("._ ")))
        else:
            arms.setdefault("", []).append(value)
    placed = [arm for arm, own in arms.items() if pose_values(own)]
    if len(placed) == 1 or "" in placed:
        arm = "" if "" in placed else placed[0]
        arms[arm] += [value for other, own in arms.items() if other not in placed for value in own]
    return {arm: arms[arm] for arm in (own_arms or sorted(in_usual_order(placed), key=bool)) if arm in placed}


def spelled(value: Value) -> Value:
    if match := ROTATION_VECTOR.fullmatch(value.name):
        return value._replace(name=f"r{match[1] or 'xyz'[int(match[2]) - 1]}")
    return value


def has_a_turn(values: list[Value]) -> bool:
    return any((column(spelled(value).name).role or "").startswith(TURN_ROLES) for value in values)


def pose_values(values: list[Value]) -> list[Value]:
    """The first feature that names a position, and the one with the rotation if that is another."""
    features: dict[str, list[Value]] = {}
    for value in values:
        features.setdefault(value.key, []).append(value)
    for key, own in features.items():
        is_a_pose = key in (STATE, ACTION) or re.search("pos|ee|tcp|tool|state", key.removeprefix(STATE))
        if (
            is_a_pose
            and not re.search("vel|force|wrench|acc|base|object", key)
            and names_a_position([column(v.name) for v in own])
        ):
            turns = (other for name, other in features.items() if HOLDS_A_TURN.search(name) and has_a_turn(other))
            return own if has_a_turn(own) else own + next(turns, [])
    return []


def gripper_values(values: list[Value], pose: list[Value], given: str | None) -> list[Value]:
    """One for the opening, or two for the fingers."""
    if given is not None:
        named = [value for value in values if given in (value.key, f"{value.key}.{value.name}")]
        named = named or [value for value in pose if value.name == given] or [value for value in values if value.name == given]
        if not 1 <= len(named) <= 2:
            names = dict.fromkeys(f"{value.key}.{value.name}" for value in values)
            raise UserError(f"has no one value {given}. Pass one of these as --gripper: {', '.join(list(names)[:40])}")
        return named
    own = [
        value
        for value in pose
        if column(value.name).role == "width" or (GRIPPER.fullmatch(value.name) and not column(value.name).role)
    ]
    elsewhere = [value for value in values if value not in pose]
    found = own or [value for value in elsewhere if GRIPPER.fullmatch(value.key)]
    found = found or [value for value in elsewhere if GRIPPER.fullmatch(value.name) and GRIPPER.fullmatch(f"{value.key}width")]
    if len(found) > 2 or len({value.key for value in found}) > 1:
        raise UserError(f"has several gripper values. Pass one as --gripper: {', '.join(f'{v.key}.{v.name}' for v in found)}")
    return found


def opening(fingers: list[Floats]) -> Floats | None:
    """Two fingers each give their distance from the middle, with or without a sign."""
    return abs(fingers[0]) + abs(fingers[1]) if len(fingers) == 2 else next(iter(fingers), None)


def add_arm(
    state: State, arm: str, values: list[Value], arrays: dict[str, NDArray[Any]], reading: Reading, is_rotvec: bool
) -> None:
    def numbers(value: Value) -> Floats:
        return arrays[value.key].reshape(len(arrays[value.key]), -1)[:, value.place].astype(float)

    pose = pose_values(values)
    names = [value.name for value in pose]
    fingers = gripper_values(values, pose, reading.gripper or ("proximal" if names == GRABETTE_STATE else None))
    if names == GRABETTE_STATE:
        pose = [value._replace(name=name) for value, name in zip(pose, UMI_STATE[:6], strict=False)]
    is_rotvec |= names == GRABETTE_STATE or any(map(ROTATION_VECTOR.fullmatch, names))
    pose = [spelled(value) for value in pose if value not in fingers and column(value.name).role != "width"]
    pose += [fingers[0]._replace(name=fingers[0].name if column(fingers[0].name).role == "width" else "width")] if fingers else []
    columns = [column(value.name) for value in pose]
    found = by_role(columns, reading)
    if "rx" in found and not (reading.angles or reading.columns):
        if not is_rotvec:
            state.notes.append("rx, ry and rz are read as a rotation vector, as is usual in LeRobot. Pass --angles if not.")
        reading = replace(reading, angles="rotvec")
    if names == BRIDGE_STATE:
        reading = replace(reading, angle_unit=reading.angle_unit or "rad")
        state.tool_axes = BRIDGE_TOOL_AXES
    by_name = {role: numbers(pose[place]) for role, place in found.items()}
    if fingers:
        by_name["width"] = opening([numbers(finger) for finger in fingers])  # type: ignore[assignment]
    pos_w, turn_w, widths, notes = poses(by_name, {role: columns[place] for role, place in found.items()}, reading)
    state.tracks[arm] = Track(pos_w, turn_w, widths)
    state.used |= {(value.key, value.place) for value in (*map(pose.__getitem__, found.values()), *fingers)}
    state.notes += [] if reading.angles == "rotvec" else notes
    if pose[0].key != STATE:
        state.notes.append(f"The tool's poses are read from {pose[0].key}, as absolute ones.")
    if len(fingers) == 2:
        state.notes.append("The gripper's two values are read as each finger's distance from the middle. Pass --gripper if not.")
    is_no_length = names in (BRIDGE_STATE, GRABETTE_STATE) or any(finger.name.endswith("gripper_pos") for finger in fingers)
    is_unexplained = not (reading.gripper_range or reading.width_unit or reading.length_unit)
    if widths is not None and is_unexplained and (is_no_length or (widths > MAX_WIDTH_M).any()):
        span = f"{np.nanmin(widths):.4g} to {np.nanmax(widths):.4g}"
        state.flaws.append(Flaw("units", "error", None, f"has gripper values from {span}, in no stated unit. {WIDTH_ADVICE}"))


def state_in(
    arrays: dict[str, NDArray[Any]], features: dict[str, Any], reading: Reading, own_arms: list[str], is_umis: bool
) -> State:
    """`own_arms` are those of a set that we wrote. `is_umis` says that seven unnamed values are UMI's, or that we named them."""
    main = STATE if STATE in arrays else ACTION if ACTION in arrays else None
    observed = [
        key for key in arrays if key != main and not re.match("action|next|source", key) and arrays[key].dtype.kind in "fiu"
    ]
    values = []
    for key in ([STATE] if main == STATE else []) + observed + ([ACTION] if main == ACTION else []):
        count, names = arrays[key][:1].size, names_in(features.get(key, {}))
        if key == main and reading.columns:
            if len(names := list(reading.columns)) != count:
                raise UserError(f"has {count} values in {main}. Name each in --columns, with _ for one to skip")
        elif key == main and is_umis and is_bare(arrays, features):
            names = UMI_STATE
        values += values_of(key, count, names)
    if not (arms := by_arm(values, own_arms)):
        if main is None:
            raise UserError(f"has neither {STATE} nor {ACTION}. Check that the whole data set was downloaded")
        count = arrays[main][:1].size
        example = " ".join([*UMI_STATE, *["_"] * count][:count])
        raise UserError(
            f"does not say which of the {count} values of {main} are the tool's pose, or which kind of angles they are. "
            f"If they hold one, name each, as in --columns {example}, and pass --angles rotvec or --angles rpy"
        )
    state = State()
    for arm, own in arms.items():
        add_arm(state, arm, own, arrays, reading, is_umis)
    return state
