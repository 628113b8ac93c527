"""UMI's replay buffer and its kin (iPhUMI, two arms, tactile): a zarr, as a zip or a folder."""

import itertools
import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import PICTURES, Episode, Field, Flaw, Floats, Images, Severity
from umilegs.trajectories.formats.archive import Archive, Folder, members
from umilegs.trajectories.formats.columns import column, episode_of_arms
from umilegs.trajectories.formats.rows import seconds_per_tick
from umilegs.trajectories.formats.units import gripper_advice, quaternions_of
from umilegs.trajectories.formats.zarr_array import Array, array_names, names_with_chunks
from umilegs.trajectories.labels import Label
from umilegs.trajectories.picture_arrays import holds_colour_pictures, rgb_reader
from umilegs.trajectories.recording import (
    MAX_FIELD_VALUES,
    UMI_HZ,
    Recording,
    Track,
    as_take_ends,
    blaming,
    floats,
    require_episodes,
    require_frames,
)
from umilegs.trajectories.streams import camera_labels, in_usual_order

TAKE_END_ARRAYS = ("demo_start_pose", "demo_end_pose")
IPHUMI_HZ = 60
MAX_FIELD_BYTES = 2**30  # Together. Any further arrays are read only when they are asked for
MAX_STEP_TO_FILL = 0.005  # Metres or radians. If the rows around an absent chunk are this near its fill value, zarr left it out


@dataclass
class Buffer:
    """Hands out each array once, and remembers what is wrong with those that it has."""

    path: Path
    arrays: dict[str, Array]
    frames: int
    notes: list[str] = field(default_factory=list)
    lost: list[tuple[Flaw, NDArray[np.bool]]] = field(default_factory=list)
    """Each flaw, and the rows that have it."""

    def note_lost(self, name: str, rows: NDArray[np.bool], severity: Severity, kind: str = "lost chunk") -> None:
        remedy = "Copy it again" if severity == "error" else "It is read as the fill value, which zarr may leave out"
        if rows.any():
            self.lost.append((Flaw(kind, severity, None, f"lacks a chunk of {name}. {remedy}"), rows))

    def flaws(self, rows: slice) -> tuple[Flaw, ...]:
        return tuple(flaw._replace(frame=int(lost[rows].argmax())) for flaw, lost in self.lost if lost[rows].any())

    def numbers(self, name: str, columns: int) -> Floats:
        """What the robot follows, of shape (frames, columns)."""
        array, shape = self.arrays.pop(name), (self.frames, columns)
        if (*array.shape, 1)[: max(2, len(array.shape))] != shape:
            raise UserError(f"has {name} of shape {array.shape}, where its episode_ends call for {shape}. Save it again")
        values = floats(array.whole()).reshape(shape)
        if array.lost_bands:
            lost = array.lost_rows()
            is_edge = lost[1:] != lost[:-1]
            steps = abs(values[1:][is_edge] - values[:-1][is_edge])
            self.note_lost(name, lost, "warning" if steps.size and steps.max() < MAX_STEP_TO_FILL else "error")
        return values

    def track(self, arm: str, reading: Reading, width_name: str | None) -> Track:
        if f"{arm}_eef_pose" in self.arrays and f"{arm}_eef_pos" not in self.arrays:
            pos_w, turn_w = np.hsplit(self.numbers(f"{arm}_eef_pose", 6), 2)
        elif f"{arm}_eef_rot_axis_angle" in self.arrays:
            pos_w, turn_w = self.numbers(f"{arm}_eef_pos", 3), self.numbers(f"{arm}_eef_rot_axis_angle", 3)
        elif f"{arm}_eef_quat" in self.arrays:
            if reading.quaternion is None:
                raise UserError(f"does not say whether w is first or last in {arm}_eef_quat. Pass --quaternion wxyz or xyzw")
            order = [reading.quaternion.index(part) for part in "wxyz"]
            pos_w, turn_w = self.numbers(f"{arm}_eef_pos", 3), self.numbers(f"{arm}_eef_quat", 4)[:, order]
        else:
            raise UserError(f"has no readable array {arm}_eef_rot_axis_angle. Pass a UMI replay buffer, or copy it again")
        if turn_w.shape[1] == 3 and (reading.angles or reading.angle_unit):
            turn_w = quaternions_of(turn_w, reading, "rotvec", "rad")
        width_name = width_name or f"{arm}_gripper_width"
        return Track(pos_w, turn_w, self.numbers(width_name, 1)[:, 0] if width_name in self.arrays else None)

    def take_ends(self, arm: str, starts: list[int]) -> list[Episode | None]:
        names = [f"{arm}_{name}" for name in TAKE_END_ARRAYS]
        if not all(name in self.arrays and self.arrays[name].shape == (self.frames, 6) for name in names):
            return [None] * len(starts)
        first, last = arrays = [self.arrays.pop(name) for name in names]
        ends = [as_take_ends(first.row(start), last.row(start)) for start in starts]
        for name, array in zip(names, arrays, strict=True):
            if array.lost_bands:
                self.note_lost(name, array.lost_rows(), "error")
        return ends

    def field(self, name: str) -> NDArray[Any]:
        values = (array := self.arrays.pop(name)).whole()
        if array.lost_bands:
            self.note_lost(name, array.lost_rows(), "warning")
        return values

    def stream(self, name: str, rows: NDArray[np.integer]) -> Images:
        """`rows` holds each frame's row in the array."""
        array = self.arrays.pop(name)
        is_colour = holds_colour_pictures(name, array.shape[1:], array.dtype)
        self.note_lost(name, array.lost_rows()[rows], "error" if is_colour else "warning", PICTURES)

        def stored(row: int) -> NDArray[Any]:
            with blaming(f"{self.path}:"):
                values = array.row(row)
                if is_colour and row // array.chunks[0] in array.lost_bands:
                    raise UserError(f"lacks the chunk of {name} that holds row {row}. Copy it again.")
                return values

        decode = rgb_reader(stored, name, array.shape, array.dtype, self.notes) if is_colour else stored
        return Images(decode, rows, name, is_colour)

    def other_arrays(self, meta: dict[str, Array]) -> tuple[dict[str, NDArray[Any]], list[Images]]:
        """Those with a row for each frame: the small ones as they are, and the rest to be decoded when asked for."""
        fields, streams, size = {}, [], 0
        for name, array in list(self.arrays.items()):
            own_size = math.prod(array.shape) * array.dtype.itemsize
            is_small = math.prod(array.shape[1:]) <= MAX_FIELD_VALUES and size + own_size <= MAX_FIELD_BYTES
            if (index := meta.pop(f"upsample_index_{name}", None)) and index.shape == (self.frames,):  # iPhUMI's slower cameras
                streams.append(self.stream(name, index.whole().astype(int)))
                for redundant in ("downsample_index", "episode_ends"):
                    meta.pop(f"{redundant}_{name}", None)
            elif array.shape[0] == self.frames and is_small:
                fields[name], size = self.field(name), size + own_size
            elif array.shape[0] == self.frames and not array.is_text:
                streams.append(self.stream(name, np.arange(self.frames)))
            elif holds_colour_pictures(name, array.shape[1:], array.dtype):
                message = f"is in a file with {array.shape[0]:,} pictures in {name} for {self.frames:,} rows. Save it again"
                self.lost.append((Flaw(PICTURES, "error", None, message), np.ones(self.frames, bool)))
        return fields, streams


def opened(store: Folder | Archive, group: str) -> tuple[dict[str, Array], dict[str, UserError]]:
    """The arrays that can be read, and what is wrong with each of the others."""
    arrays, names = {}, array_names(store, group)
    undescribed = sorted(names_with_chunks(store, group) - set(names))
    refused = {name: UserError(f"has chunks of {name}, but not their .zarray. Copy it again") for name in undescribed}
    for name in names:
        try:
            arrays[name] = Array(store, f"{group}/{name}")
        except UserError as problem:
            refused[name] = problem
        except IndexError, TypeError:
            refused[name] = UserError(f"holds {name} as a single value, or as records")
    for name in refused:
        if re.search("^episode_ends$|_eef_(pose?|rot_axis_angle|quat)$|_gripper_width$", name):
            raise refused[name]
    return arrays, refused


def episode_ends(meta: dict[str, Array]) -> list[int]:
    if (array := meta.pop("episode_ends", None)) is None:
        raise UserError("has no array meta/episode_ends. Pass a UMI replay buffer")
    require_episodes(math.prod(array.shape))
    ends = array.whole().astype(int).ravel()
    if array.lost_bands:
        raise UserError("lacks a chunk of meta/episode_ends, so it is cut short. Copy it again")
    require_frames(ends.max(initial=0))
    if (empty := np.diff(ends, prepend=0) < 1).any():
        raise UserError(f"episode {empty.argmax()} is empty. Remove it")
    return list(ends.tolist())


def read(path: Path, reading: Reading) -> Recording:
    store = members(path)
    root = store.folder_of("meta/episode_ends/") or ""
    meta, refused_meta = opened(store, f"{root}meta")
    if not (ends := episode_ends(meta)):
        return Recording("UMI zarr", [])
    arrays, refused = opened(store, f"{root}data")
    buffer, starts = Buffer(path, arrays, ends[-1]), [0, *ends[:-1]]
    stored = msgspec.json.decode(store.read(f"{root}.zattrs") or b"{}").get("umilegs")
    label = Label.parse(stored) if stored else None

    arms = in_usual_order({match[1] for name in arrays if (match := re.fullmatch("(.+)_eef_pose?", name))})
    require_frames(len(arms) * ends[-1])
    if not arms:
        raise UserError(f"has no array such as data/robot0_eef_pos, only {', '.join(arrays) or 'meta'}. Pass a UMI replay buffer")
    if reading.gripper not in (None, *arrays):
        raise UserError(f"has no array {reading.gripper}. Pass one of these as --gripper: {', '.join(arrays)}")
    arms.sort(key=lambda arm: not label or arm != label.arm)
    tracks = {arm: buffer.track(arm, reading, reading.gripper if arm == arms[0] else None) for arm in arms}
    take_ends = {arm: buffer.take_ends(arm, starts) for arm in arms}
    is_iphumi = arms[0].startswith("gripper_")
    rate_hz = label.rate_hz if label else IPHUMI_HZ if is_iphumi else UMI_HZ
    stamps_s = buffer.numbers("timestamp", 1)[:, 0] if "timestamp" in arrays and not label else None
    if stamps_s is not None:
        stamps_s = stamps_s * seconds_per_tick(stamps_s, column("timestamp"), reading)
    if not (label or reading.rate or stamps_s is not None):
        buffer.notes.append(f"A UMI zarr stores no rate, so {rate_hz} Hz is assumed. Pass --rate if it is another.")
    has_tasks = "task_names" in meta and meta["task_names"].shape == (len(ends),)
    tasks = meta.pop("task_names").whole().astype(str).tolist() if has_tasks else [None] * len(ends)
    fields, streams = buffer.other_arrays(meta)
    if tracks[arms[0]].width_m is None:
        buffer.notes += gripper_advice(name for name, values in fields.items() if values.size == len(values))
    for name in filter(re.compile("rgb|image").search, refused):
        buffer.lost.append((Flaw(PICTURES, "error", None, f"is in a file that {refused[name]}"), np.ones(ends[-1], bool)))

    names, columns, camera = (label.names, label.columns, label.camera) if label else ({}, {}, None)
    streams = [replace(images, name=names.get(images.name, images.name)) for images in streams]
    episodes = []
    for number, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        rows = slice(start, end)
        own: dict[str | None, Track] = {
            names.get(arm, arm): track.rows(rows, take_ends[arm][number]) for arm, track in tracks.items()
        }
        labels = camera_labels((images.frames(rows) for images in streams), arms[0] if len(arms) > 1 else None, camera)
        labels |= {"task": tasks[number] or None, "take_ends": take_ends[arms[0]][number], "flaws": buffer.flaws(rows)}
        labels["fields"] = {names.get(name, name): Field(values[rows], columns.get(name)) for name, values in fields.items()}
        times_s = np.arange(end - start) / rate_hz if stamps_s is None else stamps_s[rows]
        with blaming(f"episode {number}"):
            episodes.append(episode_of_arms(times_s, own, **labels))
    if label and len(label.episodes) == len(episodes):
        episodes = label.applied(episodes)
    elif label:
        buffer.notes.append("Episodes were added or removed since umilegs wrote it, so its tasks and success labels are ignored.")
    ignored = [*arrays, *refused, *(f"meta/{name}" for name in (*meta, *refused_meta))]
    forward = label.forward if label else "y"
    return Recording("iPhUMI zarr" if is_iphumi else "UMI zarr", episodes, buffer.notes, forward, ignored=ignored)
