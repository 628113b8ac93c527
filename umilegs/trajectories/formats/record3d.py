"""Record3D's .r3d and "EXR + JPG" exports, zipped or not, and the folder that Robot Utility Models make of a Stick's."""

import bisect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.axes import tool_turn
from umilegs.trajectories.episode import Field, Floats, Images
from umilegs.trajectories.formats import phone
from umilegs.trajectories.formats.alignment import Stream, counted, picture_labels, video_stream
from umilegs.trajectories.formats.archive import Archive, Folder, members
from umilegs.trajectories.formats.units import widths_of_shares
from umilegs.trajectories.images import decode_picture
from umilegs.trajectories.recording import Recording, as_episode, blaming, floats

STICK_HZ, STICK_TILT_DEG = 30, 15
OPTICAL_IN_LABELS = tool_turn("y,-z")  # Their axes are x right, y forward, z up
DOCUMENTS = ("metadata", "metadata.json", "labels.json")
MAX_MAP_BYTES = 64 * 2**20
USED_KEYS = {"poses", "fps", "frameTimestamps", "w", "h", "dw", "dh", "perFrameIntrinsicCoeffs"}
STICK_PICTURES = [f"{folder}/{{:0{digits}}}.jpg" for folder in ("compressed_images", "images") for digits in (4, 6)]


def unpacked_map(content: bytes, dtype: type, metadata: dict[str, Any]) -> np.ndarray:
    """Depth and confidence are LZFSE-packed grids with the picture's proportions."""
    from imagecodecs import lzfse_decode

    values: np.ndarray = np.frombuffer(lzfse_decode(content, out=MAX_MAP_BYTES), dtype).copy()
    return values.reshape(round(math.sqrt(len(values) * metadata["h"] / metadata["w"])), -1)


def exr_depth(content: bytes) -> np.ndarray:
    from imagecodecs import exr_decode

    depth_m = exr_decode(content)
    return np.asarray(depth_m if depth_m.ndim == 2 else depth_m[..., 0], np.float32)


def numbered_members(
    path: Path,
    store: Folder | Archive,
    root: str,
    name: str,
    patterns: list[str],
    decode: Callable[[bytes], np.ndarray],
    frames: int,
) -> Stream:
    """The stream under the first pattern that has any member."""
    pattern = next((pattern for pattern in patterns if store.read(root + pattern.format(0))), None)
    if pattern is None:
        return [], ()

    def picture(frame: int) -> np.ndarray:
        try:
            return decode(store.read(root + pattern.format(frame)) or b"")
        except RuntimeError, ValueError, MemoryError:
            raise UserError(f"{path}: {pattern.format(frame)} is missing or damaged. Copy it again") from None

    count = bisect.bisect(range(2 * frames), False, key=lambda frame: store.read(root + pattern.format(frame)) is None)
    return counted(Images(picture, np.arange(frames), name, decode is decode_picture), count, frames)


def streams_of(path: Path, store: Folder | Archive, root: str, metadata: dict[str, Any] | None, frames: int) -> dict[str, Any]:
    """Episode's pictures and flaws. `metadata` is None for a Stick's folder."""
    if metadata is None and (video := next(path.glob("compressed_video*.mp4"), None)):
        found = [video_stream(video, np.arange(frames), frames, "camera")]
    else:
        kinds: list[tuple[str, list[str], Any]] = [("camera", STICK_PICTURES, decode_picture)]
        if metadata is not None:
            kinds = [
                ("camera", ["rgbd/{}.jpg", "rgb/{}.jpg"], decode_picture),
                ("depth_m", ["rgbd/{}.depth"], lambda content: unpacked_map(content, np.float32, metadata)),
                ("depth_m", ["depth/{}.exr"], exr_depth),
                ("confidence", ["rgbd/{}.conf"], lambda content: unpacked_map(content, np.uint8, metadata)),
            ]
        found = [numbered_members(path, store, root, *kind, frames) for kind in kinds]
    return picture_labels(found)


def times_of(metadata: dict[str, Any], frames: int, reading: Reading) -> tuple[Floats, list[str]]:
    if len(metadata.get("frameTimestamps", ())) == frames:
        return floats(metadata["frameTimestamps"]), []
    if metadata and not (metadata.get("fps") or reading.rate):
        raise UserError("does not say its rate. Pass --rate HZ")
    note = f"A Stick recording without its metadata has no rate, so {STICK_HZ} Hz is assumed. Pass --rate if not."
    return np.arange(frames) / (metadata.get("fps") or STICK_HZ), [note] * (not metadata and not reading.rate)


def read(path: Path, reading: Reading) -> Recording:
    path = path.parent if path.name in DOCUMENTS and path.is_file() else path
    store = members(path)
    root = store.folder_of("metadata") or store.folder_of("labels.json") or ""
    raw, exported, labels = (msgspec.json.decode(store.read(root + name) or b"null") for name in DOCUMENTS)
    metadata = raw or exported or {}
    if labels is None and "poses" not in metadata:
        raise UserError("is neither a UMI replay buffer nor a Record3D recording. If it is a zip of recordings, unpack it")
    width_m, notes, fields = None, list[str](), {}
    if labels is not None:
        ordered = [labels[key] for key in sorted(labels, key=int)]
        rows = floats([[*label["quats"], *label["xyz"]] for label in ordered]).reshape(-1, 7)
        width_m, notes = widths_of_shares(floats([label["gripper"] for label in ordered]).reshape(-1), reading)
        ignored = [name for name in ("compressed_depths", "compressed_confs") if store.folder_of(name) is not None]
    else:
        rows = floats(metadata["poses"]).reshape(-1, 7)
        ignored = sorted(set(metadata) - USED_KEYS) + ["sound.m4a"] * (store.folder_of("sound.m4a") is not None)
        if len(intrinsics := metadata.get("perFrameIntrinsicCoeffs", ())) == len(rows):
            fields["intrinsics"] = Field(floats(intrinsics), ("fx", "fy", "cx", "cy"))
        if not (reading.tool_axes or reading.camera_tilt):
            landscape = " --tool-axes z,x" * (metadata.get("w", 1) <= metadata.get("h", 0))
            notes.append(f"If the phone was on a Robot Utility Models Stick, pass --camera-tilt {STICK_TILT_DEG}{landscape}.")
    times_s, assumed = times_of(metadata, len(rows), reading)
    streams = streams_of(path, store, root, metadata if labels is None else None, len(rows))
    with blaming("episode 0"):
        episode = as_episode(times_s, rows[:, 4:], rows[:, [3, 0, 1, 2]], width_m, fields=fields, **streams)
    camera = Recording("Record3D" if labels is None else "Stick", [episode], notes + assumed, ignored=ignored)
    if labels is not None:
        return phone.as_tool(camera, OPTICAL_IN_LABELS, reading, has_gravity=False, tilt_deg=STICK_TILT_DEG)
    return phone.as_tool(camera, phone.OPTICAL_IN_CAMERA, reading, has_gravity=abs(episode.tool_quat_w[0, 0]) < 1 - 1e-6)
