"""Processor time and peak memory of `umilegs data info` on a large recording in each format, and of `umilegs data feasible`."""

import argparse
import json
import multiprocessing
import os
import struct
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from rosbags import rosbag1

from umilegs.trajectories.episode import OPEN_WIDTH_M, Episode, rotation
from umilegs.trajectories.formats.bags import standard_types
from umilegs.trajectories.formats.tfrecords import example_type, masked_checksum
from umilegs.trajectories.generator import generate_episodes
from umilegs.trajectories.recording import UMI_HZ, Recording
from umilegs.trajectories.writers import write_recording

FRAMES = 467


def add_pictures(path: Path, frames: int) -> None:
    """A member for each frame, as UMI writes. They are empty, so decoding any would fail."""
    meta = {"shape": [frames, 224, 224, 3], "chunks": [1, 224, 224, 3], "dtype": "|u1", "order": "C", "fill_value": 0}
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("data/camera0_rgb/.zarray", json.dumps(meta | {"compressor": None, "filters": None}))
        for frame in range(frames):
            archive.writestr(f"data/camera0_rgb/{frame}.0.0.0", b"")


def write_converted(path: Path, episodes: list[Episode]) -> None:
    write_recording(Recording("generated", episodes), path)
    if path.suffix == ".zip":
        add_pictures(path, len(episodes) * FRAMES)


def write_csv(path: Path, episodes: list[Episode]) -> None:
    rows = np.concatenate([np.c_[np.full(FRAMES, n), e.times_s, e.tool_pos_w, e.tool_quat_w] for n, e in enumerate(episodes)])
    np.savetxt(path, rows, ["%d"] + ["%.6f"] * 8, ",", header="episode,time,x,y,z,qw,qx,qy,qz", comments="")


def xyzw_poses(episode: Episode) -> np.ndarray:
    return np.c_[episode.tool_pos_w, np.roll(episode.tool_quat_w, -1, axis=1)]


def write_fastumi(folder: Path, episodes: list[Episode]) -> None:
    folder.mkdir()
    for number, episode in enumerate(episodes):
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            file.update({"observations/qpos": xyzw_poses(episode), "timestamp": episode.times_s})


def write_bag(path: Path, episodes: list[Episode]) -> None:
    """One after another, as PoseStamped messages with no stamp of their own."""
    with rosbag1.Writer(path) as bag:
        topic = bag.add_connection("/tool", "geometry_msgs/msg/PoseStamped", typestore=standard_types("ros1"))
        for number, pose in enumerate(np.concatenate([xyzw_poses(episode) for episode in episodes])):
            bag.write(topic, round(1e9 * number / UMI_HZ), bytes(16) + pose.tobytes())


def write_rlds(folder: Path, episodes: list[Episode]) -> None:
    """In Bridge's layout."""
    folder.mkdir()
    state = {"featuresDict": {"features": {"observation/state": {"tensor": {"shape": {"dimensions": [7]}}}}}}
    (folder / "features.json").write_text(json.dumps({"featuresDict": {"features": {"steps": {"sequence": {"feature": state}}}}}))
    with (folder / "bridge-train.tfrecord-00000-of-00001").open("wb") as file:
        for episode in episodes:
            rows = np.c_[episode.tool_pos_w, rotation(episode.tool_quat_w).as_euler("xyz"), episode.width_m / OPEN_WIDTH_M]
            (example := example_type()()).features.feature["steps/observation/state"].float_list.value.extend(rows.ravel())
            content = example.SerializeToString()
            for part in (struct.pack("<Q", len(content)), content):
                file.write(part + struct.pack("<I", masked_checksum(part)))


FILES = {
    **dict.fromkeys(("takes.zarr", "takes.zarr.zip", "lerobot", "takes.pkl"), write_converted),
    "takes.csv": write_csv,
    "fastumi": write_fastumi,
    "takes.bag": write_bag,
    "rlds": write_rlds,
}


def write(path: Path, count: int) -> None:
    distinct = [e.resampled(UMI_HZ).frames(slice(FRAMES)) for e in generate_episodes(min(count, 1500), 0, held_out=True)]
    widths_m = np.linspace(0.08, 0.02, FRAMES)
    episodes = [replace(distinct[n % len(distinct)].moved(None, (n / 1000, 0, 0)), width_m=widths_m) for n in range(count)]
    FILES[path.name](path, episodes)


def measure(action: str, path: Path, checkout: Path) -> str:
    arguments = [sys.executable, "-m", "umilegs", "data", action, path, "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, cwd=checkout) as command:
        result = json.loads(command.stdout.read())
        used = os.wait4(command.pid, 0)[2]
    return f"{result['episodes']:,} episode(s), {used.ru_utime + used.ru_stime:.1f} s, {used.ru_maxrss / 1024:,.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1500)
    parser.add_argument("--files", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--feasible", action="store_true")
    parser.add_argument("--against", type=Path, nargs="+", default=[], help="Other checkouts, to run on the same files.")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.files:
            # In a process of its own, since a child's peak memory starts from its parent's.
            writer = multiprocessing.Process(target=write, args=(Path(folder, name), options.episodes))
            writer.start()
            writer.join()
            for checkout in [Path(__file__).resolve().parents[1], *options.against] * options.repeats:
                figures = measure("feasible" if options.feasible else "info", Path(folder, name), checkout)
                print(f"{name} by {checkout.name}: {figures}", flush=True)
