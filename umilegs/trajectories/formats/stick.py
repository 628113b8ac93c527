"""The iPhone Stick of Robot Utility Models: a Record3D archive, or the folder that their pipeline makes of one."""

from pathlib import Path

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, OPEN_WIDTH_M, Image, Images, rotation, wxyz
from umilegs.trajectories.formats import phone
from umilegs.trajectories.formats.archive import Archive, Folder, members
from umilegs.trajectories.images import Video, decode_picture
from umilegs.trajectories.recording import Recording, as_episode, blaming, floats

STICK_HZ, CAMERA_DIP_DEG = 30, 15
OPTICAL_IN_LABELS = Rotation.from_matrix([[1, 0, 0], [0, 0, 1], [0, -1, 0]])  # Their axes are x right, y forward, z up
FINGERS_IN_OPTICAL = Rotation.from_euler("x", CAMERA_DIP_DEG, degrees=True)


def pictures(path: Path, store: Folder | Archive, root: str, frames: int, is_portrait: bool) -> Images | None:
    if path.is_dir() and (video := next(path.glob("compressed_video*.mp4"), None)):
        return Images(Video(video), np.arange(frames))
    names = [(f"{folder}/{{:0{digits}}}.jpg", 0) for folder in ("compressed_images", "images") for digits in (4, 6)]
    for name, quarter_turns in [*names, (root.replace("{", "{{").replace("}", "}}") + "rgbd/{}.jpg", -is_portrait)]:
        if store.read(name.format(0)):

            def picture(frame: int, name: str = name, quarter_turns: int = quarter_turns) -> Image:
                with blaming(f"{path}: at frame {frame},"):
                    return np.ascontiguousarray(np.rot90(decode_picture(store.read(name.format(frame)) or b""), quarter_turns))

            return Images(picture, np.arange(frames))
    return None


def read(path: Path, reading: Reading) -> Recording:
    store = members(path)
    root = store.folder_of("metadata") or store.folder_of("labels.json") or ""
    metadata, labels = (msgspec.json.decode(store.read(root + name) or b"null") for name in ("metadata", "labels.json"))
    if metadata is None and labels is None:
        raise UserError("is neither a UMI replay buffer nor a Record3D recording. If it is a zip of recordings, unpack it")
    is_portrait = bool(metadata) and metadata["w"] <= metadata["h"]
    width_m = None
    notes = list(phone.NOTES)
    if labels is not None:
        ordered = [labels[key] for key in sorted(labels, key=int)]
        rows = floats([[*label["quats"], *label["xyz"]] for label in ordered]).reshape(-1, 7)
        width_m = OPEN_WIDTH_M * floats([label["gripper"] for label in ordered]).reshape(-1).clip(0, 1)
        notes.append(f"The gripper's opening, from 0 to 1, is scaled to {OPEN_WIDTH_M} m.")
    else:
        rows = floats(metadata["poses"]).reshape(-1, 7)
    times_s = np.arange(len(rows)) / (metadata["fps"] if metadata else STICK_HZ)
    if metadata and len(metadata.get("frameTimestamps", ())) == len(rows):
        times_s = floats(metadata["frameTimestamps"])
    if not metadata and not reading.rate:
        notes.append(f"A Stick recording without its metadata has no rate, so {STICK_HZ} Hz is assumed. Pass --rate if not.")
    with blaming("episode 0"):
        camera = as_episode(times_s, rows[:, 4:], rows[:, [3, 0, 1, 2]])

    in_portrait = Rotation.from_euler("z", -90 * is_portrait, degrees=True)
    optical_in_camera = OPTICAL_IN_LABELS if labels is not None else phone.OPTICAL_IN_CAMERA * in_portrait
    turn = rotation(camera.tool_quat_w) * optical_in_camera * FINGERS_IN_OPTICAL
    to_world = phone.Y_UP_TO_WORLD
    if labels is not None or abs(camera.tool_quat_w[0, 0]) > 1 - 1e-6:
        to_world = rotation(LEVEL_TOOL_WXYZ) * turn[0].inv()
        notes.append("Poses relative to the first frame hold no gravity, so the Stick is taken to start level.")
    pos_w = phone.above_surface(camera.tool_pos_w @ to_world.as_matrix().T)
    quat_w = wxyz(to_world * turn) * np.linalg.norm(camera.tool_quat_w, axis=1, keepdims=True)
    images = pictures(path, store, root, len(rows), is_portrait)
    return Recording("Stick", [as_episode(times_s, pos_w, quat_w, width_m, images=images)], notes)
