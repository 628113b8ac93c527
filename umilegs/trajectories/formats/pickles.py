"""UMI's dataset plans, and UMI on Legs' trajectory pickles."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import Reading
from umilegs.errors import NotARecording, UserError
from umilegs.files import inside
from umilegs.trajectories.episode import Episode, Field, Flaw, Images
from umilegs.trajectories.formats.unpickle import Array, load_pickle
from umilegs.trajectories.images import Video, count_flaws, picture_error
from umilegs.trajectories.labels import Label
from umilegs.trajectories.recording import (
    Forward,
    Recording,
    Track,
    as_episode,
    as_take_ends,
    blaming,
    floats,
    require_episodes,
    require_frames,
    umi_poses,
    umi_take_ends,
)
from umilegs.trajectories.storing import distinct_name
from umilegs.trajectories.streams import camera_labels
from umilegs.trajectories.umi_pictures import DEFAULT_STEPS_NOTE, PlanPictures

UMI_ON_LEGS_HZ = 200
TO_FACE_X = {"x": Rotation.identity(), "y": Rotation.from_euler("z", -90, degrees=True)}  # As UMI on Legs' robot does
TRAJECTORY_KEYS = {"t", "ee_pos", "ee_axis_angle", "gripper_width", "umilegs"}
DERIVED_KEYS = {"linear_velocity", "linear_acceleration", "angular_velocity"}  # Differences of the poses, which nothing reads
PLAN_KEYS = {"episode_timestamps", "grippers", "cameras", "video_timestamps", "tcp_poses", "gripper_widths"}
GRIPPER_KEYS = {"tcp_pose", "gripper_width", "demo_start_pose", "demo_end_pose"}
MAX_GRIPPERS = 16
REMEDY = "Pass a UMI-on-Legs pickle or a UMI dataset_plan.pkl"


def per_frame(entry: dict[str, Any], known: set[str], rows: int, prefix: str = "") -> dict[str, Field]:
    """The entry's other arrays that have a value for each row."""
    arrays = {name: value for name, value in entry.items() if name not in known and isinstance(value, Array | np.ndarray)}
    return {
        f"{prefix}{name}": Field(values) for name, value in arrays.items() if (values := np.asarray(value)).shape[:1] == (rows,)
    }


def from_trajectory(entry: dict[str, Any], ignored: set[str]) -> tuple[Episode, Forward]:
    """Turned back into the world that it was recorded in. Upstream does not trust the file's times either."""
    pos_w, rotvec = floats(entry["ee_pos"]), floats(entry["ee_axis_angle"])
    if pos_w.shape != rotvec.shape or pos_w.ndim != 2:
        raise UserError(f"has positions {pos_w.shape} and rotations {rotvec.shape}. Save both as (T, 3)")
    widths = floats(entry.get("gripper_width", np.empty((0, 3))))  # Upstream's synthetic files hold (T, 3) zeros
    width_m = None if widths.shape[1:] == (3,) else widths.reshape(-1)
    rows = np.c_[pos_w, rotvec, floats(entry.get("t", np.zeros(len(pos_w))))[: len(pos_w)]]
    changes = (rows != rows[-1:]).any(1)  # The padding repeats the last row
    if width_m is not None and width_m.shape == changes.shape:
        changes |= width_m != width_m[-1:]
    kept = min(int(np.flatnonzero(changes)[-1]) + 2, len(rows)) if changes.any() else len(rows)
    label = Label.parse(entry["umilegs"]) if "umilegs" in entry else None
    fields = {
        name: Field(values[:kept], label.columns.get(name) if label else None)
        for name, (values, _) in per_frame(entry, TRAJECTORY_KEYS | DERIVED_KEYS, len(rows)).items()
    }
    ignored |= set(map(str, entry)) - TRAJECTORY_KEYS - set(fields)
    width_m = None if width_m is None else width_m[:kept]
    episode = as_episode(np.arange(kept) / UMI_ON_LEGS_HZ, pos_w[:kept], rotvec[:kept], width_m, fields=fields)
    if label is None:
        return episode.moved(TO_FACE_X["y"].inv()), "y"
    episode = label.applied([episode.moved(TO_FACE_X[label.forward].inv(), entry["umilegs"]["origin_w"])])[0]
    return replace(episode, take_ends=as_take_ends(*entry["umilegs"]["take_ends_w"])), label.forward


def track_of(gripper: dict[str, Any]) -> Track:
    poses, widths = floats(gripper["tcp_pose"]), gripper.get("gripper_width")
    poses = poses if poses.size else np.empty((0, 6))
    take_ends = as_take_ends(gripper["demo_start_pose"], gripper["demo_end_pose"]) if "demo_start_pose" in gripper else None
    return Track(poses[:, :3], poses[:, 3:], None if widths is None else floats(widths).reshape(-1), take_ends)


def plan_cameras(entry: dict[str, Any], demos: Path, rows: int) -> tuple[list[Images], tuple[Flaw, ...]]:
    streams: list[Images] = []
    flaws: tuple[Flaw, ...] = ()
    for number, camera in enumerate(entry.get("cameras", []) if demos.is_dir() else []):
        name, video, first = f"camera{number}_rgb", Video(inside(demos, camera["video_path"])), int(camera["video_start_end"][0])
        if isinstance(header := video.header, str):
            flaws += (picture_error(name, header),)
        else:
            streams.append(Images(PlanPictures(video), (first + np.arange(rows)).clip(max=header.frames - 1), name))
            flaws += count_flaws(name, min(max(header.frames - first, 0), rows), rows)
    return streams, flaws


def from_plan(entry: dict[str, Any], demos: Path, ignored: set[str]) -> Episode:
    """The first gripper is the right hand's, which UMI on Legs takes."""
    if "tcp_poses" in entry:  # The older layout
        times_s = floats(entry["video_timestamps"])
        grippers = [{"tcp_pose": entry["tcp_poses"], "gripper_width": entry.get("gripper_widths")}]
    else:
        times_s, grippers = floats(entry["episode_timestamps"]), entry["grippers"]
    if max(len(grippers), len(entry.get("cameras", ()))) > MAX_GRIPPERS:
        raise UserError(f"has more grippers or cameras than the limit of {MAX_GRIPPERS}")
    fields = per_frame(entry, PLAN_KEYS, times_s.size)
    ignored |= set(map(str, entry)) - PLAN_KEYS - set(fields)
    for number, gripper in enumerate(grippers):
        fields |= per_frame(gripper, GRIPPER_KEYS, times_s.size, f"robot{number}_")
        ignored |= {f"robot{number}_{name}" for name in set(gripper) - GRIPPER_KEYS} - set(fields)
    (pos_w, turn_w, width_m, take_ends), *others = map(track_of, grippers)
    streams, flaws = plan_cameras(entry, demos, times_s.size)
    arms = {f"robot{number}": track for number, track in enumerate(others, 1)}
    labels = camera_labels(streams)
    labels |= {"take_ends": take_ends, "fields": fields, "flaws": flaws, "arm": "robot0"}
    return as_episode(times_s, pos_w, turn_w, width_m, other_arms=arms, **labels)


def read(path: Path, reading: Reading) -> Recording:
    entries = load_pickle(path)
    if not isinstance(entries, list | tuple):
        raise NotARecording(f"holds no list of episodes. {REMEDY}")
    if not entries:
        raise UserError(
            "the plan is empty: UMI's pipeline kept none of the demonstrations. The output of its 06_generate_dataset_plan.py "
            "says why, which is most often that SLAM lost tracking or saw no tags"
        )
    require_episodes(len(entries))
    recording, frames, demos = Recording("UMI plan", [], forward="y"), 0, path.parent / "demos"
    ignored: set[str] = set()
    for number, entry in enumerate(entries):
        with blaming(f"episode {number}"):
            try:
                if "ee_pos" in entry:
                    recording.format = "UMI-on-Legs pickle"
                    episode, recording.forward = from_trajectory(entry, ignored)
                else:
                    episode = from_plan(entry, demos, ignored)
            except (LookupError, TypeError, ValueError, AttributeError) as problem:
                if isinstance(problem, UserError):
                    raise
                raise UserError(
                    f"has neither arrays ee_pos and ee_axis_angle, nor episode_timestamps and grippers. {REMEDY}"
                ) from None
        recording.episodes.append(episode)
        frames += len(episode.times_s) * (1 + len(episode.other_arms))
        require_frames(frames)  # A small pickle can name one array many times
    recording.ignored = sorted(ignored)
    if any(episode.images for episode in recording.episodes):
        recording.notes.append(DEFAULT_STEPS_NOTE)
    elif not demos.is_dir() and any(entry.get("cameras") for entry in entries):
        recording.notes.append("The plan names videos, and has no folder `demos` beside it, so it is read without pictures.")
    if recording.format != "UMI plan" and "umilegs" not in entries[0] and not reading.rate:
        recording.notes.append(f"A UMI-on-Legs pickle is {UMI_ON_LEGS_HZ} Hz by convention. Pass --rate if this one is not.")
    return recording


class PortablePickler(pickle.Pickler):
    """NumPy 2 would name `numpy._core`, which the NumPy of Isaac Gym's Python 3.8 lacks."""

    def reducer_override(self, value: Any) -> Any:
        return (np.ndarray, ((0,),), value.__reduce__()[2]) if isinstance(value, np.ndarray) else NotImplemented


def write(recording: Recording, path: Path, rate_hz: float) -> None:
    """As upstream's preprocessing does: facing x, from x = y = 0, padded to one length."""
    longest, entries = max(len(episode.times_s) for episode in recording.episodes), []
    require_frames(longest * len(recording.episodes))
    for episode in recording.episodes:
        origin_w = episode.tool_pos_w[0] * (1, 1, 0)
        poses = umi_poses(episode.moved(None, -origin_w).moved(TO_FACE_X[recording.forward]))
        rows = np.arange(longest).clip(max=len(poses) - 1)
        taken = TRAJECTORY_KEYS | DERIVED_KEYS
        fields = {distinct_name(name, taken): own for name, own in episode.fields.items()}
        columns = {name: names for name, (_, names) in fields.items() if names}
        label = msgspec.to_builtins(Label.of([episode], rate_hz, recording.forward, columns=columns))
        entry: dict[str, Any] = {"t": rows / rate_hz, "ee_pos": poses[rows, :3], "ee_axis_angle": poses[rows, 3:]}
        entry |= {} if episode.width_m is None else {"gripper_width": episode.width_m[rows]}
        entry |= {name: values[rows] for name, (values, _) in fields.items()}
        entry["umilegs"] = label | {"origin_w": origin_w.tolist(), "take_ends_w": umi_take_ends(episode).tolist()}
        entries.append(entry)
    with path.open("wb") as file:
        PortablePickler(file, protocol=4).dump(entries)
