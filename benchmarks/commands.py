"""Processor seconds and peak memory of each command, start-up included, on a small input and on a large one."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SIZES = {"small": {"episodes": 2, "seconds": 10}, "large": {"episodes": 50, "seconds": 300}}
COMMANDS = [
    "--help",
    "export-robot robot.urdf",
    "task record push push.zarr.zip --episodes {episodes} --seed 7",
    "task eval push scripted --trials {episodes} --seed 7",
    "data info push.zarr.zip",
    "data convert push.zarr.zip push",
    "data feasible push.zarr.zip",
    "policy train --data push.zarr.zip --recipe small --steps 100 --out policy",
    "train --from bundled --data push.zarr.zip --iterations 1 --episodes {episodes} --out run",
    "check --episodes {episodes} --seed 7",
    "run --sim --auto --lock-step --data wave.csv --log wave.mcap",
    "check --log wave.mcap",
    "view --log wave.mcap --video wave.mp4",
    "run --sim --auto --lock-step --wiggle --log wiggle.mcap",
    "calibrate wiggle.mcap",
]


def write_wave(path: Path, seconds: float) -> None:
    times_s = np.arange(0, seconds, 1 / 60)
    pos_w = (0, 0, 0.35) + np.sin(np.outer(times_s, (0.5, 0.7, 1.1))) * (0.5, 0.3, 0.1)
    rows = np.c_[times_s, pos_w, np.tile((0.5, -0.5, 0.5, -0.5), (len(times_s), 1))]
    np.savetxt(path, rows, "%.5f", ",", header="time,x,y,z,qw,qx,qy,qz", comments="")


def measure(arguments: str, folder: str) -> str:
    command = [sys.executable, "-m", "umilegs", *shlex.split(arguments)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    failure = f", exit {os.waitstatus_to_exitcode(status)}" if status else ""
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB{failure}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    size = SIZES[parser.parse_args().size]
    with tempfile.TemporaryDirectory() as folder:
        write_wave(Path(folder, "wave.csv"), size["seconds"])
        for command in (template.format_map(size) for template in COMMANDS):
            print(f"| `{command}` | {measure(command, folder)} |", flush=True)
