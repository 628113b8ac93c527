"""A UMI session whose SLAM has run, but whose plan has not been made. Each video's trajectory is an episode."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.files import read_limited
from umilegs.trajectories.axes import with_tool
from umilegs.trajectories.episode import Episode, Floats
from umilegs.trajectories.formats import text
from umilegs.trajectories.formats.alignment import picture_labels, video_stream
from umilegs.trajectories.formats.recognise import umi_demos
from umilegs.trajectories.formats.table import count_lines
from umilegs.trajectories.formats.unpickle import load_pickle
from umilegs.trajectories.images import Video
from umilegs.trajectories.poses import is_rigid, turn_of
from umilegs.trajectories.recording import Recording, blaming, floats, require_episodes
from umilegs.trajectories.umi_pictures import DEFAULT_STEPS_NOTE, PlanPictures

# From UMI's 06_generate_dataset_plan.py and cv_util.py.
TOOL_IN_CAMERA_M = (0.0, 0.086, 0.01465 + 0.205)
FINGER_TAG_DEPTH_M, MAX_DEPTH_ERROR_M, MIN_SHARE_WITH_TAGS = 0.072, 0.008, 0.8
MAX_JSON_BYTES = 2**20
TRAJECTORY = "camera_trajectory.csv"


def json_in(path: Path) -> Any:
    return msgspec.json.decode(read_limited(path, MAX_JSON_BYTES))


def finger_x_m(tags: dict[int, Any], tag: int) -> float:
    x_m, _, depth_m = floats(tags[tag]["tvec"]).ravel() if tag in tags else (np.nan,) * 3
    return float(x_m) if abs(depth_m - FINGER_TAG_DEPTH_M) < MAX_DEPTH_ERROR_M else np.nan


def widths_of(demo: Path, ranges: list[dict[str, Any]]) -> Floats | None:
    """For each frame of the video, from the tags on the fingers of whichever calibrated gripper is in view."""
    if not ranges or not (demo / "tag_detection.pkl").is_file():
        return None
    frames = [frame["tag_dict"] for frame in load_pickle(demo / "tag_detection.pkl")]
    for gripper in ranges:
        left_tag = gripper.get("left_finger_tag_id", 6 * gripper["gripper_id"])
        left, right = (floats([finger_x_m(tags, tag) for tags in frames]) for tag in (left_tag, left_tag + 1))
        apart_m = np.where(np.isnan(right - left), 2 * np.fmax(abs(left), abs(right)), right - left)
        if len(seen := np.flatnonzero(np.isfinite(apart_m))) > MIN_SHARE_WITH_TAGS * len(frames):
            apart_m = np.interp(np.arange(len(frames)), seen, apart_m[seen])
            return np.asarray(apart_m.clip(gripper["min_width"], gripper["max_width"]) - gripper["min_width"])
    return None


def episode_in(demo: Path, ranges: list[dict[str, Any]], reading: Reading) -> Episode:
    (episode,) = text.read(demo / TRAJECTORY, Reading(rate=reading.rate)).episodes
    fields = dict(episode.fields)
    frames = fields.pop("frame_idx").values.astype(int)
    streams, flaws = video_stream(demo / "raw_video.mp4", frames, count_lines(demo / TRAJECTORY) - 1, "camera0_rgb")
    streams = [replace(images, decode=PlanPictures(Video(demo / "raw_video.mp4"))) for images in streams]
    labels = picture_labels([(streams, episode.flaws + flaws)])
    if (verdict := demo / "check_result.txt").is_file():
        labels["success"] = read_limited(verdict, MAX_JSON_BYTES).startswith(b"true")
    if (widths_m := widths_of(demo, ranges)) is not None and len(widths_m) > frames.max():
        labels["width_m"] = widths_m[frames]
    return replace(episode, fields=fields, **labels)


def read(path: Path, reading: Reading) -> Recording:
    if demos := umi_demos(path):
        takes = [
            each for each in sorted(demos.iterdir()) if each.is_dir() and not each.name.startswith((".", "mapping", "gripper"))
        ]
    else:  # One take, which may still lie in its session
        demos, takes = path.resolve().parent, [path.resolve()]
    require_episodes(len(takes))
    ranges = [json_in(file) for file in sorted(demos.glob("gripper*/gripper_range.json"))]
    found, notes, ignored = {}, [], []
    for demo in takes:
        try:
            if not (demo / TRAJECTORY).is_file():
                raise UserError(f"it has no {TRAJECTORY}")
            found[demo.name] = episode_in(demo, ranges, reading)
        except UserError as problem:  # SLAM fails on some takes of most sessions
            notes.append(f"{demo.name} is left out: {str(problem).replace('episode 0', 'it').split('. ')[0]}.")
            ignored.append(demo.name)
    if notes and not found:
        raise UserError(f"has no usable trajectory. {notes[0]}")
    episodes = list(found.values())
    if not reading.tool_offset:
        episodes = [with_tool(episode, turn_of(np.eye(4)), TOOL_IN_CAMERA_M) for episode in episodes]
        offset = " ".join(f"{metres:g}" for metres in TOOL_IN_CAMERA_M)
        notes.append(f"The fingertips are put where UMI's gripper has them, as by --tool-offset {offset}.")
    if has_tag := (tag_file := demos / "mapping/tx_slam_tag.json").is_file():
        with blaming("mapping/tx_slam_tag.json"):
            if (tag_in_slam := floats(json_in(tag_file)["tx_slam_tag"])).shape != (4, 4) or not is_rigid(tag_in_slam):
                raise UserError("holds no pose. Run UMI's calibration again")
        slam_in_tag = np.linalg.inv(tag_in_slam)
        episodes = [episode.moved(turn_of(slam_in_tag), slam_in_tag[:3, 3]) for episode in episodes]
    else:
        notes.append("With no mapping/tx_slam_tag.json, the poses stay in SLAM's map, whose z = 0 is not the surface.")
    if any(episode.images for episode in episodes):
        notes.append(DEFAULT_STEPS_NOTE)
    if len(ranges) > 1:
        notes.append("Each gripper's take is an episode of its own. UMI's plan joins the two by their videos' clocks.")
    return Recording("UMI session", episodes, notes, "y" if has_tag else "x", list(found), ignored)
