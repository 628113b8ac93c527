"""A motion that the generator lacks, to fine-tune on: carrying something across a room at a person's own walking pace."""

import sys
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, Episode, minimum_jerk, rotation, wxyz
from umilegs.trajectories.recording import Recording
from umilegs.trajectories.writers import Edits, write_recording


def carrying(rng):
    times_s = np.arange(400) / 50
    going = minimum_jerk(np.minimum(times_s, 8 - times_s).clip(max=1.5) / 1.5)
    heading = np.cumsum(going) * rng.uniform(-0.2, 0.2) / 50
    place = np.cumsum(going * np.exp(1j * heading)) * rng.uniform(1.25, 1.5) / 50
    height_m = rng.uniform(0.25, 0.35) + 0.01 * going * np.sin(2 * np.pi * rng.uniform(1.7, 2) * times_s)
    turn = Rotation.from_euler("z", heading[:, None]) * Rotation.from_euler("y", rng.uniform(0, 0.5)) * rotation(LEVEL_TOOL_WXYZ)
    return Episode(times_s, np.c_[place.real, place.imag, height_m], wxyz(turn))


if __name__ == "__main__":
    rng = np.random.default_rng(int(sys.argv[2]))
    write_recording(Recording("made up", [carrying(rng) for _ in range(40)]), Path(sys.argv[1]), "zarr", Edits())
