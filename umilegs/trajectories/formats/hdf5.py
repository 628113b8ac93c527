"""FastUMI's HDF5 files, an episode each. Any other with poses in one table is read once the user names its columns."""

import functools
import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.axes import in_usual_axes
from umilegs.trajectories.episode import Field, Floats, Images
from umilegs.trajectories.formats.alignment import Stream, counted, picture_labels
from umilegs.trajectories.formats.columns import column, episode_of_arms
from umilegs.trajectories.formats.recognise import start_of
from umilegs.trajectories.formats.rows import seconds_per_tick
from umilegs.trajectories.formats.states import MAX_FIELD_VALUES, MAX_PICTURE_VALUES, TASK_NAME, named_state, state_names
from umilegs.trajectories.formats.table import Kind, require_values
from umilegs.trajectories.formats.text import table_and_header
from umilegs.trajectories.formats.units import MAX_WIDTH_M, assumptions, gripper_advice, widths_of_shares
from umilegs.trajectories.images import decode_picture
from umilegs.trajectories.picture_arrays import holds_colour_pictures, rgb_reader
from umilegs.trajectories.recording import QUATERNION_TOLERANCE, Recording, blaming, require_frames, task_labels
from umilegs.trajectories.streams import meant

QPOS = "observations/qpos"
# By the number of columns: the tracking camera's own frame, and the tool's after their data_processing_to_tcp.py.
FASTUMI_TOOL_AXES = {7: "x-forward", 8: "z,-x"}


def unlocked(path: Path) -> h5py.File:
    """The usual driver would refuse a file that the caller has open with locking on."""
    return h5py.File(path, "r", driver="stdio", locking=False)


@functools.lru_cache(2)
def opened(path: Path, modified_ns: int) -> h5py.File:
    """Kept open between pictures, for as long as the file is unchanged."""
    return unlocked(path)


def tables_in(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Links are not followed, nor is data that lies in other files."""
    found = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual and item.shape is not None:
            found[name] = item

    file.visititems(visit)
    return found


def pictures_in(path: Path, name: str, table: h5py.Dataset, frames: int, is_bgr: bool, notes: list[str]) -> Stream:
    def stored(row: int) -> np.ndarray:
        try:
            return np.asarray(opened(path, path.stat().st_mtime_ns)[name][row])
        except OSError, IndexError:
            raise UserError(f"{path} has no frame {row} of {name}: it is cut short or damaged. Copy it again") from None

    def unpacked(row: int) -> np.ndarray:
        content = stored(row).tobytes()
        with blaming(f"{path}: at frame {row},"):
            return decode_picture(content)

    label = name.removeprefix("observations/").removeprefix("images/").replace("/", "_")
    images = Images(stored, np.arange(frames), label, is_colour=False)
    if "image" in name and (table.ndim == 1 or (table.ndim == 2 and table.dtype == np.uint8)):  # A JPEG or PNG file in each row
        images = Images(unpacked, images.rows, label)
    elif len(table) and holds_colour_pictures(name, table.shape[1:], table.dtype):
        as_stored = rgb_reader(stored, name, table.shape, table.dtype, notes)
        images = Images((lambda row: as_stored(row)[..., ::-1].copy()) if is_bgr else as_stored, images.rows, label)
        notes += ["FastUMI stores its pictures as BGR, so they are turned to RGB."] * is_bgr
    return counted(images, len(table), frames)


@functools.lru_cache(1)
def logged_states(path: Path, modified_ns: int) -> Floats:
    """Each frame's time and position, from FastUMI's log of all episodes."""
    table, header = table_and_header(path)
    wanted = ("Frame Timestamp", "Pos X", "Pos Y", "Pos Z")
    return np.column_stack(list(table.read([Kind.NUMBER if c.name in wanted else Kind.SKIPPED for c in header or []]).values()))


def logged_times(path: Path, pos: Floats) -> Floats | None:
    """The stretch of states.csv that holds these very positions."""
    if not (log := path.with_name("states.csv")).is_file() or b"Frame Timestamp" not in start_of(log):
        return None
    states = logged_states(log, log.stat().st_mtime_ns)
    for start in np.flatnonzero((abs(states[:, 1:] - pos[0]) < 1e-9).all(1)):
        if (own := states[start : start + len(pos)])[:, 1:].shape == pos.shape and np.allclose(own[:, 1:], pos, 0, 1e-9):
            return own[:, 0]
    return None


def is_fastumi(state: Floats) -> bool:
    """ALOHA's files have the same names, for joint angles."""
    is_unit = abs(np.linalg.norm(state[:, 3:7], axis=1) - 1) < QUATERNION_TOLERANCE
    return state.shape[1] in FASTUMI_TOOL_AXES and 2 * int(is_unit.sum()) > len(state)


def fastumi_widths(openings: Floats, reading: Reading) -> tuple[Floats, list[str]]:
    """FastUMI stores a share of the full opening, and some of its forks store metres."""
    if 0 < openings.max() < MAX_WIDTH_M and not (reading.gripper_range or reading.width_unit):
        raise UserError(
            f"has gripper values up to {openings.max():.3g}. Pass --width-unit m if they are metres, or --gripper-range 0 1"
        )
    return widths_of_shares(openings, reading)


def is_clock(name: str, table: h5py.Dataset, frames: int) -> bool:
    return table.dtype.kind in "fiu" and table.size == frames and column(name.rpartition("/")[2]).role == "time"


def times_of(path: Path, tables: dict[str, h5py.Dataset], state: Floats, reading: Reading) -> Floats:
    """Takes the times out of `tables`, if they are there."""
    if reading.rate:
        return np.arange(len(state)) / reading.rate
    if clock := next((name for name, table in tables.items() if is_clock(name, table, len(state))), None):
        stamps = tables.pop(clock)[()].astype(float).ravel()
        return np.asarray(stamps * seconds_per_tick(stamps, column(clock.rpartition("/")[2]), reading))
    if (times_s := logged_times(path, state[:, :3])) is None:
        raise UserError("does not say its rate. Pass --rate HZ: FastUMI's recorder keeps 20 frames of the camera's 60 a second")
    return times_s


def labels_of(
    path: Path, tables: dict[str, h5py.Dataset], attributes: dict[str, Any], frames: int, is_bgr: bool, notes: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """Episode's pictures, fields, task and success, and the names of whatever fits none of those."""
    streams, fields, ignored = [], dict[str, Field](), []
    for name, table in tables.items():
        size, is_numbers = math.prod(table.shape[1:]), table.dtype.kind in "fiub"
        is_packed = table.ndim == 1 and "image" in name and (h5py.check_vlen_dtype(table.dtype) == np.uint8)
        if is_packed or (is_numbers and table.ndim > 1 and ("image" in name or size > MAX_FIELD_VALUES)):
            if size > MAX_PICTURE_VALUES:
                raise UserError(f"has {size:,} values a frame in {name}, over the limit of {MAX_PICTURE_VALUES:,}. Shrink them")
            streams.append(pictures_in(path, name, table, frames, is_bgr, notes))
        elif is_numbers and table.shape[:1] == (frames,):
            require_values(frames * size + sum(each.values.size for each in fields.values()))
            fields[name.replace("/", ".")] = Field(table[()])
        elif table.size == 1 and table.nbytes < MAX_FIELD_VALUES:
            attributes = attributes | {name: np.ravel(table[()])[0]}
        else:
            ignored.append(name)
    labels = picture_labels(streams) | {"fields": fields}
    for name, value in attributes.items():
        if isinstance(value, str | bytes) and TASK_NAME.search(name) and "task" not in labels:
            labels |= task_labels([value.decode(errors="replace") if isinstance(value, bytes) else value])
        elif name == "success" and isinstance(value, np.bool | np.number):
            labels["success"] = bool(value)
        else:
            ignored.append(name)
    return labels, ignored


def read_file(path: Path, file: h5py.File, reading: Reading) -> Recording:
    tables = tables_in(file)
    widths = {name: math.prod(t.shape[1:]) for name, t in tables.items() if t.ndim in (1, 2) and t.dtype.kind in "fiub"}
    sources = [QPOS] if QPOS in widths and not reading.topic else state_names(widths, reading)
    gripper = meant(reading.gripper, list(widths), "--gripper") if reading.gripper else None
    require_frames(len(tables[sources[0]]))
    require_values(sum(tables[name].size for name in (*sources, gripper) if name))
    state = np.column_stack([tables.pop(name)[()].astype(float) for name in sources])
    columns, notes = reading.columns, list[str]()
    if is_known := not columns and sources == [QPOS] and is_fastumi(state):
        columns = ["x", "y", "z", *(f"q{axis}" for axis in reading.quaternion or "xyzw"), "width"][: state.shape[1]]
        if "width" in columns and not gripper:
            state[:, -1], notes = fastumi_widths(state[:, -1], reading)
    arms, assumed, fields = named_state(state, sources, columns, tables.pop(gripper)[()] if gripper else None, reading)
    times_s = times_of(path, tables, state, reading)
    labels, ignored = labels_of(path, tables, dict(file.attrs), len(state), is_known, notes)
    with blaming("episode 0"):
        episode = episode_of_arms(times_s, arms, **labels | {"fields": labels["fields"] | fields})
    if episode.width_m is None:
        notes += gripper_advice(name for name, width in widths.items() if width == 1)
    if not is_known:
        return Recording("HDF5", [episode], notes + assumed + assumptions(reading), ignored=ignored)
    return in_usual_axes(Recording("FastUMI HDF5", [episode], notes, ignored=ignored), FASTUMI_TOOL_AXES[state.shape[1]], reading)


def read(path: Path, reading: Reading) -> Recording:
    try:
        with unlocked(path) as file:
            return read_file(path, file, reading)
    except OSError, RuntimeError:
        raise UserError("is cut short, or is not an HDF5 file. Copy it again") from None
