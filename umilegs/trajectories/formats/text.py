"""Poses as text: CSV with named columns, TUM and KITTI trajectories, `rostopic` output and ARKit pose logs."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from umilegs.configs.reading import Reading
from umilegs.errors import NotARecording, UserError
from umilegs.trajectories.axes import SAMPLES, awkwardness, in_usual_axes, tool_turn, world_turn
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.formats import phone
from umilegs.trajectories.formats.columns import EXAMPLE, UNIT_WORDS, Column, column, owner_and_rest, roles_by_arm
from umilegs.trajectories.formats.csv_writer import CSV_FORMAT
from umilegs.trajectories.formats.rows import read_rows, unguarded
from umilegs.trajectories.formats.table import DELIMITERS, FILLERS, Table, cells, count_numbers, head_of, is_comment
from umilegs.trajectories.formats.units import assumptions
from umilegs.trajectories.poses import quaternions_of_axes, to_axes
from umilegs.trajectories.recording import Recording

OUR_TITLE = re.compile(r"\W*umilegs CSV format (\d+)\W+forward ([xy])")
MATRIX_ROWS = ["r11", "r12", "r13", "x", "r21", "r22", "r23", "y", "r31", "r32", "r33", "z"]
POSITION_AND_XYZW = ["x", "y", "z", "qx", "qy", "qz", "qw"]
ROS2_ECHO = ["sec", "nanosec", "frame_id", *POSITION_AND_XYZW]
FASTUMI_POSE = ["Pos X", "Pos Y", "Pos Z", "Q_X", "Q_Y", "Q_Z", "Q_W"]
FASTUMI_ROLES = {"Start Time": "episode", "Frame Timestamp": "time"}
MIN_ARKIT_STEP_NS = 1e6
W_FIRST_IF_LESS_AWKWARD_BY, W_FIRST_IF_POSITIVE_AND_WITHIN = 0.8, 1.25


def header_in(line: str) -> tuple[list[Column], str] | None:
    """The columns and their delimiter, if the line names a position."""
    line = re.sub(r"\s(?=[(\[])", "", line)  # So that `x (mm)` is one name, even between spaces
    for delimiter in DELIMITERS:
        names = cells(re.sub(r"^[#/%\s]*[#%]\s*|^\s*//\s*", "", line), delimiter)
        if {"x", "y", "z"} <= {column(owner_and_rest(name)[1]).role for name in names}:
            return [column(name) for name in names], delimiter
    return None


def with_units_row(table: Table, header: list[Column]) -> list[Column]:
    """A row of units under the header joins it."""
    at = next((n for n in range(table.start, len(table.head)) if table.head[n].strip(FILLERS)), None)
    row = [] if at is None else cells(table.head[at], table.delimiter)
    units = [UNIT_WORDS.get(cell.strip("()[]").lower()) for cell in row]
    if at is None or not any(units) or count_numbers(row):
        return header
    table.start = at + 1
    return [replace(this, unit=this.unit or unit) for this, unit in zip(header, [*units, *[None] * len(header)], strict=False)]


def table_and_header(path: Path) -> tuple[Table, list[Column] | None]:
    """Titles and comments above the header are passed over. A commented header counts only if there is no other."""
    head, table = head_of(path), None
    try:
        table = Table.from_first_numbers(path, head)
    except NotARecording:
        if not any(map(header_in, head)):
            raise
    above = enumerate(head[: table.start] if table else head)
    headers = [(not is_comment(line), n, found) for n, line in above if line.strip(FILLERS) and (found := header_in(line))]
    if table and not headers:
        return table, None
    _, at, (header, delimiter) = max(headers, key=lambda found: found[:2])
    table = Table(path, head, table.delimiter if table else delimiter, at + 1, head[at])
    return table, with_units_row(table, header)


def tum_order(table: Table, reading: Reading) -> list[str]:
    """TUM text has w last, yet some programs write it first. Where the poses look more natural so, the user is asked."""
    rows = [[cell.replace(",", ".") for cell in row[4:8]] for row in table.first_rows() if count_numbers(row[4:8]) == 4]
    stored = np.array(rows, str).astype(float).reshape(-1, 4)
    stored = stored[abs(np.linalg.norm(stored, axis=1) - 1) < 0.1]
    if len(stored):
        world, tool = world_turn(reading.up or "z").as_matrix(), tool_turn(reading.tool_axes or "umi").as_matrix()
        some = stored[:: 1 + len(stored) // SAMPLES]
        w_first, w_last = (awkwardness(world @ to_axes(quat) @ tool) for quat in (some, np.roll(some, 1, axis=1)))
        only_first_is_positive = stored[:, 0].min() >= 0 > stored[:, 3].min()  # Many programs keep w positive
        margin = W_FIRST_IF_POSITIVE_AND_WITHIN if only_first_is_positive else W_FIRST_IF_LESS_AWKWARD_BY
        starts_unturned = abs(stored[0]) > 1 - 1e-5
        if starts_unturned[0] or (w_first < margin * w_last and not starts_unturned[3]):
            raise UserError(
                "is named as TUM text, which has w last, but looks as if w were first. Pass --quaternion wxyz or xyzw"
            )
    return POSITION_AND_XYZW


def unnamed_layout(table: Table, reading: Reading) -> tuple[str, list[str], list[str]]:
    """The format's name, its columns' names, and notes."""
    if table.width == 8 and table.path.suffix.lower() == ".tum" and not reading.quaternion:
        note = "The quaternions are read with w last, as in TUM text. Pass --quaternion wxyz if it is first."
        return "text", ["time", *tum_order(table, reading)], [note]
    if table.width == 8:
        return "text", ["time", "x", "y", "z", "q0", "q1", "q2", "q3"], []
    if table.width == len(ROS2_ECHO) and not count_numbers(table.sample[0][2:3]):
        return "ROS text", ROS2_ECHO, []
    if table.width in (12, 13, 16, 17):
        names = ["time"] * (table.width % 2) + MATRIX_ROWS + ["_"] * 4 * (table.width > 13)
        rows = [row[: table.width] for row in table.first_rows() if count_numbers(row[: table.width]) == table.width]
        stored = np.array([[float(cell.replace(",", ".")) for cell in row] for row in rows]).reshape(-1, table.width)
        matrices = stored[:, table.width % 2 :].reshape(len(stored), table.width // 4, 4)
        is_pose = np.isfinite(quaternions_of_axes(matrices[:, :3, :3])[:, 0]) & (abs(matrices[:, 3:, :3]) < 1e-6).all((1, 2))
        if 2 * is_pose.sum() > len(stored):
            is_arkit = table.width == 13 and len(stored) > 1 and np.median(np.diff(stored[:, 0])) > MIN_ARKIT_STEP_NS
            return "ARKit log" if is_arkit else "KITTI poses", names, []
    example = EXAMPLE if table.width >= 8 else "--columns x y z qx qy qz qw"
    raise UserError(
        f"has {table.width} columns, and no header that names x, y and z. Add one, or name each, with _ to skip one: {example}"
    )


def ros_columns(table: Table, header: list[Column]) -> list[Column]:
    """`rostopic echo -p` gives the time of arrival, then the message's own stamp if it has one, both in nanoseconds."""
    clocks = [index for index, this in enumerate(header) if this.role == "time"]
    used = next((index for index in reversed(clocks) if any(cell.strip("0") for cell in table.sampled(index))), None)
    unit = "ns" if used is not None and all(cell.isdigit() for cell in table.sampled(used)) else None
    return [
        replace(this, unit=unit) if index == used else Column(f"ros_{this.name}_ns", None, None) if index in clocks else this
        for index, this in enumerate(header)
    ]


def kitti_times(path: Path) -> Floats | None:
    return np.loadtxt(times, ndmin=1) if (times := path.with_name("times.txt")).is_file() and times != path else None


def read_arkit(table: Table, reading: Reading) -> Recording:
    """Nanoseconds, then the camera's 3x4 pose row by row, in a y-up world."""
    columns = [column(name) for name in ("time_ns", *MATRIX_ROWS)]
    camera = read_rows("ARKit log", table, columns, roles_by_arm(columns, Reading()), Reading(rate=reading.rate))
    return phone.as_tool(camera, phone.OPTICAL_IN_CAMERA, reading)


def read_ours(table: Table, header: list[Column], title: re.Match[str], reading: Reading) -> Recording:
    """Its fields may have any name, so only the names that we write have roles."""
    if int(title[1]) != CSV_FORMAT:
        raise UserError(f"has CSV format {title[1]}, and this umilegs reads {CSV_FORMAT}. Upgrade umilegs")
    index_of = {this.name: index for index, this in reversed(list(enumerate(header)))}
    pose = [*POSITION_AND_XYZW, "width"]
    own = ("time", *pose, "episode", "task", "success")
    arms: dict[str | None, dict[str, int]] = {None: {role: index_of[role] for role in own if role in index_of}}
    for arm in (this.name.removesuffix(".width") for this in header if this.name.endswith(".width")):
        if all(f"{arm}.{role}" in index_of for role in pose):
            arms[arm] = {role: index_of[f"{arm}.{role}"] for role in pose}
    columns = [Column(unguarded(this.name), None, None) for this in header]
    return replace(read_rows("text", table, columns, arms, reading), forward="x" if title[2] == "x" else "y")


def read(path: Path, reading: Reading) -> Recording:
    table, header = table_and_header(path)
    is_as_written = {*POSITION_AND_XYZW} <= {this.name for this in header or []} and not (reading.columns or reading.gripper)
    if header and is_as_written and (title := OUR_TITLE.match(table.head[0])):
        return read_ours(table, header, title, reading)
    name, notes = "text", list[str]()
    names = [this.name for this in header or []]
    if reading.columns:
        columns = [column(given) for given in reading.columns]
        labels = names if len(names) == len(columns) else [f"column {number + 1}" for number in range(len(columns))]
        columns = [replace(this, label=label) for this, label in zip(columns, labels, strict=True)]
    elif header is None:
        name, names, notes = unnamed_layout(table, reading)
        if name == "ARKit log":
            return read_arkit(table, reading)
        columns = [column(known) for known in names]
    elif any(known.lower().startswith("field.") for known in names):
        name, columns = "ROS text", ros_columns(table, header)
    elif names[-7:] == FASTUMI_POSE:
        name, columns = "FastUMI CSV", [replace(this, role=FASTUMI_ROLES.get(this.name, this.role)) for this in header]
    else:
        columns = header
    times_s = kitti_times(path) if name == "KITTI poses" and table.width % 2 == 0 else None
    recording = read_rows(name, table, columns, None, reading, times_s)
    if name == "FastUMI CSV":
        recording = in_usual_axes(recording, "x-forward", reading)
    states_unit = name in ("ROS text", "FastUMI CSV") or any(this.unit for this in columns if this.role == "x")
    notes += assumptions(reading, states_unit=states_unit, states_tool=name == "FastUMI CSV")
    return replace(recording, notes=recording.notes + notes)
