"""iPhUMI's export from the phone: for each side, a JSON file of ARKit poses, with videos and depth beside it."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from umilegs.configs.reading import Reading
from umilegs.errors import NotARecording
from umilegs.files import read_limited
from umilegs.trajectories.episode import Floats, Images
from umilegs.trajectories.formats import phone
from umilegs.trajectories.formats.alignment import Stream, counted, nearest, picture_labels, track_at, video_stream
from umilegs.trajectories.formats.recognise import iphumi_sides
from umilegs.trajectories.formats.rows import unix_time_s
from umilegs.trajectories.poses import quaternions_of_axes
from umilegs.trajectories.recording import Recording, Track, as_episode, blaming, floats, task_labels

MAX_JSON_BYTES = 256 * 2**20
DEPTH_SHAPE, DEPTH_DTYPE = (192, 256), np.dtype("<f2")
VIDEOS = {"main": ("rgb", "rgbTimes"), "ultrawide": ("ultrawidergb", "ultrawideRGBTimes")}


def stamps_in(document: dict[str, Any], key: str) -> Floats:
    """The ultrawide camera's list has an empty text for each frame that it skipped."""
    return floats([unix_time_s(text) for text in document.get(key, document["poseTimes"]) if text])


def depth_in(path: Path, rows: np.ndarray, expected: int, name: str) -> Stream:
    size = int(np.prod(DEPTH_SHAPE))

    def depth_m(row: int) -> np.ndarray:
        return (
            np.fromfile(path, DEPTH_DTYPE, size, offset=row * size * DEPTH_DTYPE.itemsize).reshape(DEPTH_SHAPE).astype(np.float32)
        )

    count = path.stat().st_size // (size * DEPTH_DTYPE.itemsize)
    return counted(Images(depth_m, rows, name, is_colour=False), count, expected)


def streams_of(side: str, path: Path, document: dict[str, Any], times_s: Floats) -> list[Stream]:
    found = []
    for camera, (suffix, key) in VIDEOS.items():
        if len(stamps_s := stamps_in(document, key)):
            video = path.with_name(f"{path.stem}_{suffix}.mp4")
            found.append(video_stream(video, nearest(stamps_s, times_s), len(stamps_s), f"camera_{side}_{camera}_rgb"))
    if (depth := path.with_name(f"{path.stem}_depth.raw")).is_file() and len(stamps_s := stamps_in(document, "depthTimes")):
        found.append(depth_in(depth, nearest(stamps_s, times_s), len(stamps_s), f"camera_{side}_depth_m"))
    return found


def tasks_in(document: dict[str, Any], times_s: Floats) -> np.ndarray:
    texts = np.full(len(times_s), "", object)
    spans = (document.get(key, ()) for key in ("taskNames", "taskStartTimestamps", "taskEndTimestamps"))
    for name, start, end in zip(*spans, strict=False):
        texts[(unix_time_s(start) <= times_s) & (times_s <= unix_time_s(end))] = str(name)
    return texts


def read(path: Path, reading: Reading) -> Recording:
    files = iphumi_sides(path)
    documents = {side: msgspec.json.decode(read_limited(file, MAX_JSON_BYTES)) for side, file in files.items()}
    documents = {side: each for side, each in documents.items() if isinstance(each, dict) and each.get("poseTransforms")}
    if not documents:
        raise NotARecording("holds no poses of iPhUMI's. If it is a gripper's calibration, pass a demonstration instead")
    first = next(iter(documents))
    times_s, tracks, streams = stamps_in(documents[first], "poseTimes"), {}, []
    for side, document in documents.items():
        matrices = floats(document["poseTransforms"])
        own = Track(matrices[:, :3, 3], quaternions_of_axes(matrices[:, :3, :3]))
        tracks[side] = own if side == first else track_at(stamps_in(document, "poseTimes"), own.pos_w, own.turn_w, times_s)
        streams += streams_of(side, files[side], document, times_s)
    tasks = max((tasks_in(document, times_s) for document in documents.values()), key=np.count_nonzero)
    with blaming("episode 0"):
        labels = task_labels(tasks) | picture_labels(streams)
        episode = as_episode(times_s, *tracks.pop(first)[:2], other_arms=tracks, arm=first, **labels)
    notes = ["iPhUMI's export has no gripper widths. Its own pipeline finds them, and writes a zarr that umilegs reads."]
    keys = ("mainCameraIntrinsics", "ultrawideCameraIntrinsics", "narrationTexts", "hasAudio")
    ignored = [key for key in keys if any(document.get(key) for document in documents.values())]
    return phone.as_tool(Recording("iPhUMI export", [episode], notes, ignored=ignored), phone.OPTICAL_IN_CAMERA, reading)
