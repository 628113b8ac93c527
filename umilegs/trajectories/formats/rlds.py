"""RLDS data sets, as in Open X-Embodiment. Each names and orders its state in its own way, and none states its rate."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.files import read_limited, require_content
from umilegs.trajectories.axes import in_usual_axes
from umilegs.trajectories.episode import Episode, Field, Images
from umilegs.trajectories.formats.alignment import counted, picture_labels
from umilegs.trajectories.formats.columns import episode_of_arms
from umilegs.trajectories.formats.states import MAX_FIELD_VALUES, TASK_NAME, named_state, state_names
from umilegs.trajectories.formats.table import require_values
from umilegs.trajectories.formats.tfrecords import Feature, features_in, listed, records_in, step_of, values_of
from umilegs.trajectories.formats.units import assumptions, widths_of_shares
from umilegs.trajectories.recording import Recording, blaming, require_episodes, require_frames, task_labels
from umilegs.trajectories.streams import meant

MAX_JSON_BYTES = 16 * 2**20
STEPS, OBSERVATION = "steps/", "steps/observation/"
STEP_MARKS = {"steps/is_first", "steps/is_last"}
RPY, XYZW, ROTVEC = "x y z roll_rad pitch_rad yaw_rad", "x y z qx qy qz qw", "x y z rotvec_x_rad rotvec_y_rad rotvec_z_rad"


@dataclass(frozen=True)
class Layout:
    observations: tuple[str, ...]
    """Joined, they are the state."""
    columns: str
    rate_hz: float | None
    closed_and_open: tuple[float, float] | None = None
    """None if the width is in metres."""
    tool_axes: str | None = None


# By the start of the data set's name. The columns are as OpenVLA's Open X-Embodiment transforms read them.
LAYOUTS = {
    "bridge": Layout(("state",), f"{RPY} width", 5, (0, 1), "-z,-x"),  # At zero angles, its gripper points down
    "fractal20220817": Layout(("base_pose_tool_reached", "gripper_closed"), f"{XYZW} width", 3, (1, 0)),
    "droid": Layout(("cartesian_position", "gripper_position"), f"{RPY} width", 15, (1, 0)),
    "bc_z": Layout(("present/xyz", "present/axis_angle", "present/sensed_close"), f"{ROTVEC} width", 10, (1, 0)),
    "berkeley_autolab_ur5": Layout(("robot_state",), f"_ _ _ _ _ _ {XYZW} width _", 5, (1, 0)),
    "taco_play": Layout(("robot_obs",), f"{RPY} width _ _ _ _ _ _ _ _", 15),
    "libero": Layout(("state",), f"{ROTVEC} width _", None, (0, 0.04)),  # One finger's travel
}


@dataclass
class Plan:
    """How each record becomes an episode."""

    features: dict[str, Feature]
    sources: list[str]
    columns: list[str] | None
    closed_and_open: tuple[float, float] | None
    gripper: str | None
    rate_hz: float


def plan_for(name: str, features: dict[str, Feature], reading: Reading) -> tuple[Plan, Layout | None]:
    widths = {key: f.size for key, f in features.items() if key.startswith(STEPS) and f.kind == "tensor"}
    layout = next((layout for start, layout in LAYOUTS.items() if name.startswith(start)), None)
    sources = [OBSERVATION + key for key in layout.observations] if layout else []
    rate_hz = reading.rate or (layout and layout.rate_hz)
    if (
        reading.topic
        or reading.columns
        or not layout
        or sum(widths.get(key, 0) for key in sources) != len(layout.columns.split())
    ):
        layout, sources = None, state_names(widths, reading)
    if not rate_hz:
        raise UserError("does not say its rate, as RLDS has no place for one. Pass --rate HZ")
    gripper = meant(reading.gripper, list(widths), "--gripper") if reading.gripper else None
    columns = layout.columns.split() if layout else reading.columns
    return Plan(features, sources, columns, layout.closed_and_open if layout and not gripper else None, gripper, rate_hz), layout


def short_name(key: str) -> str:
    return key.removeprefix(STEPS).replace("/", ".")


def episode_of(record: Any, shard: Path, offset: int, plan: Plan, reading: Reading) -> tuple[Episode, list[str]]:
    state = np.column_stack([values_of(record[key], plan.features[key]) for key in plan.sources]).astype(float)
    opening = values_of(record[plan.gripper], plan.features[plan.gripper]) if plan.gripper else None
    arms, notes, fields = named_state(state, plan.sources, plan.columns, opening, reading)
    frames, (arm, first) = len(state), next(iter(arms.items()))
    if plan.closed_and_open and first.width_m is not None:
        width_m, assumed = widths_of_shares(first.width_m, reading, *plan.closed_and_open)
        arms[arm], notes = first._replace(width_m=width_m), notes + assumed
    streams, labels = [], dict[str, Any]()
    for key, feature in plan.features.items():
        if key in (*plan.sources, plan.gripper, *STEP_MARKS) or not is_read(key, feature) or not listed(record[key]):
            continue
        if feature.kind == "image" or feature.size > MAX_FIELD_VALUES:
            is_packed = feature.kind == "image" or feature.encoding != "none"
            count = len(listed(record[key])) // (1 if is_packed else feature.size)
            name = key.removeprefix(OBSERVATION).replace("/", "_")
            images = Images(functools.partial(step_of, shard, offset, key, feature), np.arange(frames), name, feature.is_colour)
            streams.append(counted(images, count, frames))
            continue
        values = values_of(record[key], feature)
        if key.startswith(STEPS) and len(values) != frames:
            raise UserError(f"has {len(values):,} steps of {key}, and {frames:,} of its state. Copy it again")
        if (values == values[0]).all():  # Such as a text's embedding, which would fill the memory
            values = np.broadcast_to(values[0].copy() if values.ndim > 1 else values[:1], (frames, *values.shape[1:]))
        if feature.kind == "text" and TASK_NAME.search(key) and "task" not in labels:
            labels |= task_labels(values)
        elif feature.kind == "tensor" and re.search("/(is_)?success$", key) and "success" not in labels:
            labels["success"] = bool(values.any())
        else:
            fields[short_name(key)] = Field(values)
    return episode_of_arms(np.arange(frames) / plan.rate_hz, arms, fields=fields, **labels, **picture_labels(streams)), notes


def is_read(key: str, feature: Feature) -> bool:
    is_small = feature.kind != "image" and feature.size <= MAX_FIELD_VALUES
    return feature.kind != "other" and (key.startswith(STEPS) or is_small)


def missing_shards(info: dict[str, Any], shards: list[Path]) -> list[str]:
    notes = []
    for split in info.get("splits", ()):
        listed_count = len(split.get("shardLengths", ()))
        if (count := sum(f"-{split['name']}.tfrecord" in shard.name for shard in shards)) < listed_count:
            notes.append(f"Of the {listed_count:,} shard(s) of the split {split['name']}, {count:,} are here.")
    return notes


def json_in(path: Path) -> dict[str, Any]:
    return dict(msgspec.json.decode(read_limited(path, MAX_JSON_BYTES))) if path.is_file() else {}


def read(path: Path, reading: Reading) -> Recording:
    folder = path if path.is_dir() else path.parent
    if not (folder / "features.json").is_file():
        raise UserError("has no features.json beside it, which says what its records hold. Download that too")
    described, info = json_in(folder / "features.json"), json_in(folder / "dataset_info.json")
    shards = sorted(folder.glob("*.tfrecord*")) if path.is_dir() else [path]
    if not shards:
        raise UserError("has no .tfrecord files. Check that the whole data set was downloaded")
    name = str(info.get("name") or shards[0].name)
    plan, layout = plan_for(name, dict(features_in(described)), reading)
    episodes, sources, notes, frames, values = [], [], dict[str, None](), 0, 0
    for shard in shards:
        with blaming(shard.name):
            require_content(shard)
            for number, (offset, record) in enumerate(records_in(shard)):
                if len(values_of(record[plan.sources[0]], plan.features[plan.sources[0]])) < 2:
                    notes[f"Record {number} of {shard.name} has under two steps, and is left out."] = None
                    continue
                with blaming(f"at record {number}"):
                    episode, assumed = episode_of(record, shard, offset, plan, reading)
                episodes.append(episode)
                sources.append(shard.name)
                notes |= dict.fromkeys(assumed)
                require_episodes(len(episodes))
                require_frames(frames := frames + len(episode.times_s))
                require_values(values := values + sum(own.size for own, _ in episode.fields.values() if own.strides[0]))
    told = [*notes, *(missing_shards(info, shards) if path.is_dir() else [])]
    if not reading.rate:
        told.append(f"RLDS stores no rate, so {name}'s {plan.rate_hz:g} Hz is assumed. Pass --rate if it is another.")
    told += assumptions(reading, states_unit=bool(layout), states_tool=bool(layout and layout.tool_axes))
    ignored = [key for key, feature in plan.features.items() if not is_read(key, feature)]
    recording = Recording("RLDS", episodes, told, sources=sources, ignored=ignored)
    return in_usual_axes(recording, layout.tool_axes, reading) if layout and layout.tool_axes and episodes else recording
