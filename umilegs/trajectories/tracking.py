"""How far the robot is from each recorded frame, kept beside the recording for policy training."""

import io
from pathlib import Path

import numpy as np

from umilegs.files import write_atomically
from umilegs.trajectories.episode import Episode, Floats

TRACKING_FORMAT = 1


def beside(recording: Path, suffix: str) -> Path:
    recording = recording.resolve() if recording.name in ("", "..") else recording
    return recording.with_name(f"{recording.name}.feasibility{suffix}")


def write_tracking(path: Path, episodes: list[Episode], errors: list[Floats], feasible: list[bool]) -> None:
    """Each episode's errors are metres and radians, of shape (frames, 2)."""
    position_error_m, angle_error_rad = np.concatenate(errors, dtype=np.float32).T
    np.savez(
        content := io.BytesIO(),
        format=TRACKING_FORMAT,
        fingerprints=[episode.fingerprint() for episode in episodes],
        episode_ends=np.cumsum([len(rows) for rows in errors]),
        feasible=feasible,
        position_error_m=position_error_m,
        angle_error_rad=angle_error_rad,
    )
    write_atomically(path, content.getvalue())
