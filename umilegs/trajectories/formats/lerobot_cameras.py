"""The pictures, depth maps and other large arrays of a LeRobot data set."""

import functools
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umilegs.errors import UserError
from umilegs.files import inside
from umilegs.trajectories.episode import Flaw, Floats, Images
from umilegs.trajectories.formats.lerobot_table import FrameTable, own_entry
from umilegs.trajectories.images import Video, count_flaws, decode_array, decode_picture, picture_error
from umilegs.trajectories.picture_arrays import holds_colour_pictures, rgb_reader
from umilegs.trajectories.recording import blaming

CAMERA_PREFIX, LONE_CAMERA = "observation.images.", "observation.image"
DEPTH_LEVELS = 4095  # Of LeRobot's 12-bit depth video
MAX_RATE_MISMATCH = 0.01


def camera_name(key: str) -> str:
    return "camera" if key == LONE_CAMERA else key.removeprefix(CAMERA_PREFIX)


def is_depth(feature: dict[str, Any]) -> bool:
    about = (feature.get("video_info") or {}) | (feature.get("info") or {})
    return bool(about.get("is_depth_map") or about.get("video.is_depth_map"))


def depth_in_metres(video: Video, about: dict[str, Any], frame: int) -> NDArray[Any]:
    """LeRobot spreads the levels evenly between two depths, or between their logarithms."""
    share, ends_m = video(frame)[..., None] / DEPTH_LEVELS, np.array([about["video.depth_min"], about["video.depth_max"]])
    if not about["video.use_log"]:
        return np.interp(share, (0, 1), ends_m).astype(np.float32)
    return (np.exp(np.interp(share, (0, 1), np.log(ends_m + about["video.shift"]))) - about["video.shift"]).astype(np.float32)


class Cameras:
    def __init__(self, root: Path, info: dict[str, Any], table: FrameTable) -> None:
        self.root, self.info, self.table = root, info, table
        early_cameras = [key for key in table.irregular if key.startswith(LONE_CAMERA) and info.get("video", True)]
        self.features = info.get("features", {key: {"dtype": "video"} for key in early_cameras})
        self.notes: list[str] = []
        self.ignored: list[str] = []
        self.video_keys = [key for key, feature in self.features.items() if feature["dtype"] == "video"]
        for key in [key for key in self.video_keys if is_depth(self.features[key])]:
            if "video.depth_max" not in self.features[key].get("info", {}):
                self.video_keys.remove(key)
                self.ignored.append(key)
        in_order = [key for key in dict.fromkeys([*self.features, *sorted(table.large)]) if key in table.large]
        self.in_table = [images for key in in_order if (images := self._in_table(key)) is not None]
        self._video = functools.cache(Video)

    def _embedded(self, key: str, row: int) -> NDArray[Any]:
        with blaming(f"{self.root}: in {key} at row {row},"):
            decode = decode_array if is_depth(self.features[key]) else decode_picture
            return np.atleast_3d(decode((self.table.cell(key, row) or {}).get("bytes") or b""))

    def _in_table(self, key: str) -> Images | None:
        """With no rows yet."""
        feature, no_rows = self.features.get(key, {}), np.empty(0, int)
        if feature.get("dtype") == "image":
            return Images(functools.partial(self._embedded, key), no_rows, camera_name(key), not is_depth(feature))
        if not re.fullmatch(r"bool|(float|u?int)\d+", feature.get("dtype", "")):
            self.ignored += [] if key in self.video_keys else [key]
            return None
        shape, dtype = tuple(own_entry(self.features, key).get("shape", feature["shape"])), np.dtype(feature["dtype"])

        def stored(row: int) -> NDArray[Any]:
            if np.size(values := self.table.cell(key, row)) != math.prod(shape):
                raise UserError(f"{self.root}: {key} is not of the shape {shape} that meta/info.json gives. Mend that file.")
            return np.reshape(values, shape)

        if holds_colour_pictures(key, shape, dtype):
            return Images(rgb_reader(stored, key, (self.table.rows, *shape), dtype, self.notes), no_rows, camera_name(key))
        return Images(stored, no_rows, own_entry(self.features, key).get("name", key), is_colour=False)

    def _path(self, key: str, index: int, place: dict[str, Any]) -> Path:
        fields = place | {"video_key": key, "episode_index": index, "episode_chunk": index // self.info.get("chunks_size", 1000)}
        template = self.info.get("video_path") or "videos/{video_key}_episode_{episode_index:06d}.mp4"
        # Not str.format, which would follow attributes that the file names.
        return inside(
            self.root, re.sub(r"\{(\w+)(?::(0\dd))?\}", lambda match: format(fields[match[1]], match[2] or ""), template)
        )

    def _in_video(self, key: str, index: int, known: dict[str, Any], times_s: Floats) -> tuple[Images | None, tuple[Flaw, ...]]:
        place = {name.rpartition("/")[2]: value for name, value in known.items() if name.startswith(f"videos/{key}/")}
        name, feature, rate_hz = camera_name(key), self.features[key], self.info["fps"]
        video = self._video(self._path(key, index, place), "gray12le" if is_depth(feature) else "rgb24")
        if isinstance(header := video.header, str):
            return None, (picture_error(name, header),)
        if abs(header.rate_hz / rate_hz - 1) > MAX_RATE_MISMATCH and (place or header.frames != len(times_s)):
            rate_hz = header.rate_hz
        first = round(place.get("from_timestamp", 0) * rate_hz)
        end = min(round(place["to_timestamp"] * rate_hz), header.frames) if place else header.frames
        frames = np.round(times_s * rate_hz).astype(int)
        flaws = count_flaws(name, max(end - first, 0), round((times_s.max() + 1 / self.info["fps"]) * rate_hz))
        decode = functools.partial(depth_in_metres, video, feature["info"]) if is_depth(feature) else video
        return Images(decode, (first + frames).clip(max=end - 1), name, not is_depth(feature)), flaws

    def of_episode(
        self, index: int, known: dict[str, Any], rows: NDArray[np.integer], times_s: Floats
    ) -> tuple[list[Images], list[Flaw]]:
        videos = [self._in_video(key, index, known, times_s) for key in self.video_keys]
        streams = [images for images, _ in videos if images] + [replace(images, rows=rows) for images in self.in_table]
        return streams, [flaw for _, flaws in videos for flaw in flaws]
