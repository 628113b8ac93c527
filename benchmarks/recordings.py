"""Processor time and peak memory of `umilegs data info` on a large recording in each format, and of `umilegs data feasible`."""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from umilegs.trajectories.generator import generate_episodes
from umilegs.trajectories.recording import UMI_HZ, Recording
from umilegs.trajectories.writers import Edits, write_recording

FRAMES = 467
FILES = {"takes.zarr": "zarr", "takes.zarr.zip": "zarr", "takes": "lerobot", "takes.pkl": "pickle", "takes.csv": None}


def add_pictures(path: Path, frames: int) -> None:
    """A member for each frame, as UMI writes. They are empty, so decoding any would fail."""
    meta = {"shape": [frames, 224, 224, 3], "chunks": [1, 224, 224, 3], "dtype": "|u1", "order": "C", "fill_value": 0}
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("data/camera0_rgb/.zarray", json.dumps(meta | {"compressor": None, "filters": None}))
        for frame in range(frames):
            archive.writestr(f"data/camera0_rgb/{frame}.0.0.0", b"")


def write(path: Path, count: int) -> None:
    distinct = [e.resampled(UMI_HZ).frames(slice(FRAMES)) for e in generate_episodes(min(count, 1500), 0, held_out=True)]
    widths_m = np.linspace(0.08, 0.02, FRAMES)
    episodes = [replace(distinct[n % len(distinct)].moved(None, (n / 1000, 0, 0)), width_m=widths_m) for n in range(count)]
    if to := FILES[path.name]:
        write_recording(Recording("generated", episodes), path, to, Edits())
    else:
        rows = np.concatenate([np.c_[np.full(FRAMES, n), e.times_s, e.tool_pos_w, e.tool_quat_w] for n, e in enumerate(episodes)])
        np.savetxt(path, rows, ["%d"] + ["%.6f"] * 8, ",", header="episode,time,x,y,z,qw,qx,qy,qz", comments="")
    if path.suffix == ".zip":
        add_pictures(path, count * FRAMES)


def measure(action: str, path: Path, checkout: Path) -> str:
    arguments = [sys.executable, "-m", "umilegs", "data", action, path, "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, cwd=checkout) as command:
        result = json.loads(command.stdout.read())
        used = os.wait4(command.pid, 0)[2]
    return f"{result['episodes']:,} episodes, {used.ru_utime + used.ru_stime:.1f} s, {used.ru_maxrss / 1024:,.0f} MB"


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
