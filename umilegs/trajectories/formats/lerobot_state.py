"""Which of a LeRobot data set's numbers are each arm's pose and width."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import Flaw, Floats
from umilegs.trajectories.formats.columns import TEXT_ROLES, by_role, column, names_a_position, poses
from umilegs.trajectories.formats.units import MAX_WIDTH_M, WIDTH_ADVICE
from umilegs.trajectories.recording import Track
from umilegs.trajectories.storing import ACTION
from umilegs.trajectories.streams import in_usual_order

STATE, UMI_STATE = "observation.state", ["x", "y", "z", "rx", "ry", "rz", "width"]
WIDTH = "gripper_width"
ARM = re.compile(r"(?<![a-z0-9])(left|right|robot\d|arm\d)(?![a-z0-9])")
SOUNDS_LIKE_A_WIDTH = re.compile("gripper|width$|finger")
NOT_A_WIDTH = re.compile("action|command|target|vel|force|effort|torque|current")
SOUNDS_LIKE_A_POSE = re.compile("pos|ee|tcp|tool|state|^action$")
NOT_THE_TOOLS_POSE = re.compile("vel|force|wrench|acc|base|object")
MAX_STEP_M = 0.05  # An action that never gets further from zero holds steps, and not places
BRIDGE_STATE = ["x", "y", "z", "roll", "pitch", "yaw", "pad", "gripper"]
BRIDGE_TOOL_AXES = "-z,-x"  # With no roll, pitch or yaw, its gripper points down
LIBERO_STATE, MAX_FINGER_TRAVEL_M = [*UMI_STATE, "width"], 0.05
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
MAX_LISTED = 40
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
    if isinstance(names, dict):  # Lists under headings such as "motors", or each name with its place
        names = [name for key, own in names.items() for name in (own if isinstance(own, list) else [key])]
    return [str(name) for name in np.ravel(names)]


def is_bare(arrays: dict[str, NDArray[Any]], features: dict[str, Any], count: int = len(UMI_STATE)) -> bool:
    """Whether the state has that many values, with names that say nothing."""
    names = names_in(features.get(STATE, {}))
    is_unnamed = all(re.fullmatch(r"(motor|state|observation.state)?_?\d*", name) for name in names)
    return STATE in arrays and arrays[STATE][:1].size == count and is_unnamed


def ends_in_two_fingers(arrays: dict[str, NDArray[Any]]) -> bool:
    """As LIBERO's state does, where each is the other's mirror image."""
    if STATE not in arrays or arrays[STATE].shape[1:] != (len(LIBERO_STATE),):
        return False
    first, second = arrays[STATE][:, -2:].T
    return bool(0 < first.max() < MAX_FINGER_TRAVEL_M and np.median(abs(first + second)) < 0.1 * first.max())


def values_of(key: str, count: int, names: list[str]) -> list[Value]:
    if len(names) != count or not any(column(ARM.sub("", name)).role for name in names):
        keyed = (own for pattern, own in KEYED_NAMES.items() if re.search(pattern, key) and len(own) == count)
        names = next(keyed, names if len(names) == count else [str(place) for place in range(count)])
    return [Value(key, place, name) for place, name in enumerate(names)]


def by_arm(values: list[Value], own_arms: list[str]) -> dict[str, list[Value]]:
    """With the arm's name taken out of each value's. Where only one arm has a position, the unmarked values are its too."""
    arms: dict[str, list[Value]] = {}
    for value in values:
        full_name = value.name if value.key == STATE else value.key
        if own := next((arm for arm in own_arms if full_name.startswith(f"{arm}.")), None):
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
        may_be_it = SOUNDS_LIKE_A_POSE.search(key) and not NOT_THE_TOOLS_POSE.search(key)
        if may_be_it and names_a_position([column(value.name) for value in own]):
            turns = (other for name, other in features.items() if HOLDS_A_TURN.search(name) and has_a_turn(other))
            return own if has_a_turn(own) else own + next(turns, [])
    return []


def listed(values: list[Value]) -> str:
    return ", ".join(dict.fromkeys(f"{value.key}.{value.name}" for value in values[:MAX_LISTED]))


def named_gripper(values: list[Value], pose: list[Value], given: str) -> list[Value]:
    named = [value for value in values if given in (value.key, f"{value.key}.{value.name}")]
    named = named or [value for value in pose if value.name == given] or [value for value in values if value.name == given]
    if not 1 <= len(named) <= 2:
        raise UserError(f"has no one value {given}. Pass one of these as --gripper: {listed(values)}")
    return named


def found_gripper(values: list[Value], pose: list[Value]) -> list[Value]:
    """One value for the opening, or two for the fingers. Those beside the pose come first."""

    def is_a_width(name: str) -> bool:
        role = column(name).role
        return role == "width" or bool(role is None and SOUNDS_LIKE_A_WIDTH.search(name) and not NOT_A_WIDTH.search(name))

    elsewhere = [value for value in values if value not in pose and not NOT_A_WIDTH.search(value.key)]
    found = (
        [value for value in pose if is_a_width(value.name)]
        or [value for value in elsewhere if is_a_width(value.key)]
        or [value for value in elsewhere if is_a_width(value.name)]
    )
    kinds = {(value.key, re.sub(r"left|right|[\d_.]", "", value.name)) for value in found}
    if len(found) > 2 or len(kinds) > 1:
        raise UserError(f"has several gripper values. Pass one as --gripper: {listed(found)}")
    return found


@dataclass
class StateReader:
    arrays: dict[str, NDArray[Any]]
    reading: Reading
    has_rotation_vectors: bool
    """Known from who wrote it."""
    state: State = field(default_factory=State)

    def numbers(self, value: Value) -> Floats:
        self.state.used.add((value.key, value.place))
        return self.arrays[value.key].reshape(len(self.arrays[value.key]), -1)[:, value.place].astype(float)

    def opening(self, fingers: list[Value], is_no_length: bool) -> Floats:
        """In the file's unit."""
        opening = self.numbers(fingers[0])
        if len(fingers) == 2:
            opening = abs(opening) + abs(self.numbers(fingers[1]))
            self.state.notes.append(
                "The two gripper values are read as each finger's distance from the middle. Pass --gripper if not."
            )
        is_explained = (
            self.reading.gripper_range or self.reading.width_unit or self.reading.length_unit or column(fingers[0].name).unit
        )
        if not is_explained and (is_no_length or fingers[0].name.endswith("gripper_pos") or (opening > MAX_WIDTH_M).any()):
            message = f"has gripper values from {np.nanmin(opening):.4g} to {np.nanmax(opening):.4g}, in no stated unit"
            self.state.flaws.append(Flaw("units", "error", None, f"{message}. {WIDTH_ADVICE}"))
        return opening

    def reading_for(self, names: list[str], has_rx: bool) -> Reading:
        """With what the layout of these names says about its angles."""
        if names == BRIDGE_STATE:
            self.state.tool_axes = BRIDGE_TOOL_AXES
            return replace(self.reading, angle_unit=self.reading.angle_unit or "rad")
        if not has_rx or self.reading.angles or self.reading.columns:
            return self.reading
        if not (self.has_rotation_vectors or names == GRABETTE_STATE or any(map(ROTATION_VECTOR.fullmatch, names))):
            self.state.notes.append("rx, ry and rz are read as a rotation vector, as is usual in LeRobot. Pass --angles if not.")
        return replace(self.reading, angles="rotvec")

    def add_arm(self, arm: str, values: list[Value]) -> None:
        pose = pose_values(values)
        names = [value.name for value in pose]
        given = self.reading.gripper or ("proximal" if names == GRABETTE_STATE else None)
        fingers = named_gripper(values, pose, given) if given else found_gripper(values, pose)
        if names == GRABETTE_STATE:
            pose = [value._replace(name=name) for value, name in zip(pose, UMI_STATE[:6], strict=False)]
        pose = [spelled(value) for value in pose if value not in fingers and column(value.name).role != "width"]
        columns = [column(value.name) for value in pose]
        reading = self.reading_for(names, {own.role for own in columns} & {"rx", "rw", "qw"} == {"rx"})
        places = {role: place for role, place in by_role(columns, reading).items() if role not in ("time", *TEXT_ROLES)}
        numbers = {role: self.numbers(pose[place]) for role, place in places.items()}
        named = {role: columns[place] for role, place in places.items()}
        if fingers:
            numbers["width"] = self.opening(fingers, names in (BRIDGE_STATE, GRABETTE_STATE))
            named["width"] = column(fingers[0].name)
        pos_w, turn_w, widths, notes = poses(numbers, named, reading)
        if pose[0].key == ACTION and not reading.columns and not (abs(pos_w) > MAX_STEP_M).any():
            raise UserError(
                f"has no {STATE}, and its {ACTION} holds steps and not poses. If they are poses, name them with --columns"
            )
        self.state.tracks[arm] = Track(pos_w, turn_w, widths)
        self.state.notes += notes + [f"The tool's poses are read from {pose[0].key}, as absolute ones."] * (pose[0].key != STATE)


def state_in(
    arrays: dict[str, NDArray[Any]], features: dict[str, Any], reading: Reading, own_arms: list[str] | None, is_umis: bool
) -> State:
    """`own_arms` is None unless we wrote the set. `is_umis` says that its state is a position, a rotation vector and a width."""
    main = STATE if STATE in arrays else ACTION if ACTION in arrays else None
    observed = [key for key in arrays if not re.match(f"action|next|source|{STATE}$", key) and arrays[key].dtype.kind in "fiu"]
    if own_arms is not None and not reading.gripper:
        observed = [key for key in observed if key in (WIDTH, *(f"{arm}.{WIDTH}" for arm in own_arms))]
    values = []
    for key in [STATE] * (main == STATE) + observed + [ACTION] * (main == ACTION):
        count, names = arrays[key][:1].size, names_in(features.get(key, {}))
        if key == main and reading.columns:
            if len(names := list(reading.columns)) != count:
                raise UserError(f"has {count} values in {main}. Name each in --columns, with _ for one to skip")
        elif key == main and is_umis and is_bare(arrays, features):
            names = UMI_STATE
        values += values_of(key, count, names)
    if not (arms := by_arm(values, own_arms or [])):
        if main is None:
            raise UserError(f"has neither {STATE} nor {ACTION}. Pass the poses' feature as --topic: {', '.join(arrays)}")
        count = arrays[main][:1].size
        example = " ".join([*UMI_STATE, *["_"] * count][:count])
        others = [key for key in observed if arrays[key][:1].size >= len(UMI_STATE) - 1]
        raise UserError(
            f"does not say which of the {count} values of {main} are the tool's pose, or which kind of angles they are. "
            f"If they hold one, name each, as in --columns {example}, and pass --angles rotvec or --angles rpy"
            + f". If another feature holds it, pass that as --topic: {', '.join(others[:MAX_LISTED])}"
            * bool(others)
        )
    reader = StateReader(arrays, reading, is_umis)
    for arm, own in arms.items():
        reader.add_arm(arm, own)
    return reader.state
