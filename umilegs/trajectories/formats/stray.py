"""Stray Scanner's folder. Its odometry is the camera's optical frame, in ARKit's y-up world."""

import contextlib
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import Reading
from umilegs.errors import NotARecording, UserError
from umilegs.trajectories.episode import Field, Floats, Images
from umilegs.trajectories.formats import phone
from umilegs.trajectories.formats.alignment import Stream, counted, nearest, picture_labels, video_stream
from umilegs.trajectories.formats.table import Kind, Table, cells, head_of
from umilegs.trajectories.images import decode_array
from umilegs.trajectories.recording import Recording, as_episode, blaming

POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")  # All that early versions wrote, with no header


def numbers_in(path: Path) -> dict[str, Floats]:
    table = Table.from_first_numbers(path, head_of(path))
    names = cells(table.head[table.start - 1], table.delimiter) if table.start else list(POSE)
    return dict(zip(names, table.read([Kind.NUMBER] * len(names)).values(), strict=True))


def maps_in(folder: Path, frames: np.ndarray, name: str) -> Stream:
    def picture(frame: int) -> np.ndarray:
        with blaming(f"{folder}: at frame {frame},"):
            file = folder / f"{frame:06}.png"
            return decode_array(file.read_bytes() if file.is_file() else b"")

    count = len(list(folder.glob("*.png")))
    return counted(Images(picture, frames, name, is_colour=False), count, len(frames)) if count else ([], ())


def read(path: Path, reading: Reading) -> Recording:
    folder = path if path.is_dir() else path.parent
    columns, notes = numbers_in(folder / "odometry.csv"), []
    x, y, z, qx, qy, qz, qw = (columns.pop(name) for name in POSE)
    if np.isnan(x).all():
        raise UserError("has no poses, as in Stray Scanner's `low-res depth` mode. Record it again in another mode")
    if "timestamp" not in columns and not reading.rate:
        raise UserError("is from an early Stray Scanner, which wrote no times. Pass --rate HZ, which was 60 unless changed")
    times_s = columns.pop("timestamp", np.arange(len(x), dtype=float))
    frames = np.nan_to_num(columns.pop("frame", np.arange(len(x)))).astype(int)
    fields = {name: Field(values) for name, values in columns.items() if np.isfinite(values).any()}
    ignored = [name for name in ("camera_matrix.csv", "distortion", "imu.csv") if (folder / name).exists()]
    if "imu.csv" in ignored:
        with blaming("imu.csv"), contextlib.suppress(NotARecording):
            imu = numbers_in(folder / "imu.csv")
            rows = nearest(imu.pop("timestamp"), times_s)
            fields["imu"] = Field(np.column_stack(list(imu.values()))[rows], tuple(imu))
            ignored.remove("imu.csv")
            notes.append("Each frame keeps the IMU's nearest sample.")
    found = [
        video_stream(folder / "rgb.mp4", frames, len(frames), "camera"),
        maps_in(folder / "depth", frames, "depth_mm"),
        maps_in(folder / "confidence", frames, "confidence"),
    ]
    with blaming("episode 0"):
        episode = as_episode(times_s, np.c_[x, y, z], np.c_[qw, qx, qy, qz], fields=fields, **picture_labels(found))
    camera = Recording("Stray Scanner", [episode], notes, ignored=ignored)
    return phone.as_tool(camera, Rotation.identity(), reading, keeps_heights=True)
