"""UMI's dataset plans, and UMI on Legs' trajectory pickles."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.files import inside
from umilegs.trajectories.episode import Episode, Images
from umilegs.trajectories.formats.unpickle import load_pickle
from umilegs.trajectories.images import Video, as_umi_sees
from umilegs.trajectories.recording import (
    Forward,
    Label,
    Recording,
    as_episode,
    as_take_ends,
    blaming,
    floats,
    require_frames,
    umi_poses,
    umi_take_ends,
)

UMI_ON_LEGS_HZ = 200
TO_FACE_X = {"x": Rotation.identity(), "y": Rotation.from_euler("z", -90, degrees=True)}  # As UMI on Legs' robot does
REMEDY = "Pass a UMI-on-Legs pickle or a UMI dataset_plan.pkl"


def from_trajectory(entry: dict[str, Any]) -> tuple[Episode, Forward]:
    """Turned back into the world that it was recorded in. Upstream does not trust the file's times either."""
    pos_w, rotvec = floats(entry["ee_pos"]), floats(entry["ee_axis_angle"])
    if pos_w.shape != rotvec.shape or pos_w.ndim != 2:
        raise UserError(f"has positions {pos_w.shape} and rotations {rotvec.shape}. Save both as (T, 3)")
    rows = np.c_[pos_w, rotvec, floats(entry.get("t", np.zeros(len(pos_w))))[: len(pos_w)]]
    moving = np.flatnonzero((rows != rows[-1:]).any(1))  # The padding repeats the last row
    kept = min(int(moving[-1]) + 2, len(rows)) if len(moving) else len(rows)
    widths = floats(entry.get("gripper_width", np.empty((0, 3))))  # Upstream's synthetic files hold (T, 3) zeros
    width_m = None if widths.shape[1:] == (3,) else widths.reshape(-1)[:kept]
    episode = as_episode(np.arange(kept) / UMI_ON_LEGS_HZ, pos_w[:kept], rotvec[:kept], width_m)
    if "umilegs" not in entry:
        return episode.moved(TO_FACE_X["y"].inv()), "y"
    label = Label.parse(entry["umilegs"])
    episode = label.applied([episode.moved(TO_FACE_X[label.forward].inv(), entry["umilegs"]["origin_w"])])[0]
    return replace(episode, take_ends=as_take_ends(*entry["umilegs"]["take_ends_w"])), label.forward


def from_plan(entry: dict[str, Any], demos: Path) -> Episode:
    """Takes the first gripper, the right hand's, as UMI on Legs does."""
    if "tcp_poses" in entry:  # The older layout
        times_s = entry["video_timestamps"]
        gripper = {"tcp_pose": entry["tcp_poses"], "gripper_width": entry.get("gripper_widths")}
    else:
        times_s, gripper = entry["episode_timestamps"], entry["grippers"][0]
    poses, widths = floats(gripper["tcp_pose"]), gripper.get("gripper_width")
    extras: dict[str, Any] = {}
    if "demo_start_pose" in gripper:
        extras["take_ends"] = as_take_ends(gripper["demo_start_pose"], gripper["demo_end_pose"])
    for camera in entry.get("cameras", [])[:1]:
        if (path := inside(demos, camera["video_path"])).is_file():
            video = Video(path)
            rows = int(camera["video_start_end"][0]) + np.arange(len(poses))
            extras["images"] = Images(lambda row, video=video: as_umi_sees(video(row)), rows)  # type: ignore[misc]
    poses = poses if poses.size else np.empty((0, 6))
    return as_episode(
        floats(times_s), poses[:, :3], poses[:, 3:], None if widths is None else floats(widths).reshape(-1), **extras
    )


def read(path: Path, reading: Reading) -> Recording:
    entries = load_pickle(path)
    if not isinstance(entries, list | tuple) or not entries:
        raise UserError(f"holds no list of episodes. {REMEDY}")
    recording, frames = Recording("UMI plan", [], forward="y"), 0
    for number, entry in enumerate(entries):
        with blaming(f"episode {number}"):
            try:
                if "ee_pos" in entry:
                    recording.format = "UMI-on-Legs pickle"
                    episode, recording.forward = from_trajectory(entry)
                else:
                    episode = from_plan(entry, path.parent / "demos")
            except (LookupError, TypeError, ValueError, AttributeError) as problem:
                if isinstance(problem, UserError):
                    raise
                raise UserError(
                    f"has neither arrays ee_pos and ee_axis_angle, nor episode_timestamps and grippers. {REMEDY}"
                ) from None
        recording.episodes.append(episode)
        require_frames(frames := frames + len(episode.times_s))  # A small pickle can name one array many times
    if any(len(entry.get("grippers", ())) > 1 for entry in entries):
        recording.notes.append("Only the first gripper and camera are read.")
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
        label = msgspec.to_builtins(Label.of([episode], rate_hz, recording.forward))
        entries.append({
            "t": rows / rate_hz,
            "ee_pos": poses[rows, :3],
            "ee_axis_angle": poses[rows, 3:],
            "gripper_width": episode.width_at(episode.times_s)[rows],
            "umilegs": label | {"origin_w": origin_w.tolist(), "take_ends_w": umi_take_ends(episode).tolist()},
        })  # fmt: skip
    with path.open("wb") as file:
        PortablePickler(file, protocol=4).dump(entries)
