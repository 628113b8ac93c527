"""A motion that the generator lacks, to fine-tune on: scrubbing a wall in quick circles, with the wrist rolled on its side."""

import sys
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, Episode, minimum_jerk, rotation, wxyz
from umilegs.trajectories.recording import Recording
from umilegs.trajectories.writers import Edits, write_recording


def scrubbing(rng):
    times_s = np.arange(400) / 50
    circle = minimum_jerk(times_s.clip(max=1)) * rng.uniform(0.13, 0.17) * np.exp(2j * np.pi * rng.uniform(1.1, 1.4) * times_s)
    pos_w = np.c_[0 * times_s, circle.real + rng.uniform(-0.05, 0.05) * times_s, rng.uniform(0.35, 0.45) + circle.imag]
    turn = Rotation.from_euler("xyz", [rng.uniform(0.6, 1.0), rng.uniform(-0.2, 0.1), 0]) * rotation(LEVEL_TOOL_WXYZ)
    return Episode(times_s, pos_w, np.tile(wxyz(turn), (len(times_s), 1)))


if __name__ == "__main__":
    rng = np.random.default_rng(int(sys.argv[2]))
    write_recording(Recording("made up", [scrubbing(rng) for _ in range(40)]), Path(sys.argv[1]), "zarr", Edits())
