"""Streams that were recorded beside the poses, each at its own times or in its own file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from umilegs.trajectories.episode import Episode, Flaw, Floats, Images, with_continuous_sign
from umilegs.trajectories.images import count_flaws, video_images
from umilegs.trajectories.recording import Track
from umilegs.trajectories.streams import camera_labels

MAX_BRIDGED_S, MAX_BRIDGED_STEPS = 0.1, 2.5
Stream = tuple[list[Images], tuple[Flaw, ...]]  # Pictures, if there are any, and what is wrong with them


def nearest(stamps_s: Floats, times_s: Floats) -> np.ndarray:
    """For each time, the index of the nearest stamp."""
    order = np.argsort(stamps_s, kind="stable")[: np.count_nonzero(~np.isnan(stamps_s))]
    return np.asarray(order[np.interp(np.nan_to_num(times_s), stamps_s[order], np.arange(len(order))).round().astype(int)])


def is_covered(stamps_s: Floats, times_s: Floats) -> np.ndarray:
    """Whether the stream was running at each time."""
    step_s = np.median(np.diff(np.sort(stamps_s))) if len(stamps_s) > 1 else 0
    return np.asarray(abs(stamps_s[nearest(stamps_s, times_s)] - times_s) <= max(MAX_BRIDGED_S, MAX_BRIDGED_STEPS * step_s))


def track_at(stamps_s: Floats, pos: Floats, quat: Floats, times_s: Floats) -> Track:
    """Poses at other times, and NaN where there were none nearby."""
    usable = np.flatnonzero(np.isfinite(pos).all(1) & (np.linalg.norm(quat, axis=1) > 0))
    stamps_s, firsts = np.unique(stamps_s[usable], return_index=True)
    if len(stamps_s) < 2:
        return Track(np.full((len(times_s), 3), np.nan), np.full((len(times_s), 4), np.nan))
    poses = Episode(stamps_s - stamps_s[0], pos[usable[firsts]], with_continuous_sign(quat[usable[firsts]]))
    pos_at, quat_at = poses.at(times_s - stamps_s[0])
    return Track(np.where(is_covered(stamps_s, times_s)[:, None], pos_at, np.nan), quat_at)


def picture_labels(streams: list[Stream]) -> dict[str, Any]:
    """Episode's `images`, `other_images` and `flaws`."""
    flaws = tuple(flaw for _, own in streams for flaw in own)
    return camera_labels(images for found, _ in streams for images in found) | {"flaws": flaws}


def counted(images: Images, count: int, expected: int) -> Stream:
    """With a finding if the file has another number of pictures than its poses say."""
    return [replace(images, rows=images.rows.clip(0, count - 1))] * bool(count), count_flaws(images.name, count, expected)


def video_stream(path: Path, rows: np.ndarray, expected: int, name: str) -> Stream:
    """People often pass on the poses alone, so a video that is not there is no flaw."""
    images, flaws = video_images(path, expected, name) if path.is_file() else (None, ())
    return [] if images is None else [images.frames(rows.clip(0, expected - 1))], flaws
