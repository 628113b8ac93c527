"""How far the robot is from each recorded frame, kept beside the recording for policy training."""

import io
from pathlib import Path

import numpy as np

from umilegs.errors import UserError
from umilegs.files import read_limited, write_atomically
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


def read_errors_m(path: Path, episodes: list[Episode]) -> list[Floats]:
    content = io.BytesIO(read_limited(path, 2**30))
    try:
        stored = np.load(content)
        version = stored["format"]
        rows = np.split(stored["position_error_m"], stored["episode_ends"][:-1])
        by_fingerprint = dict(zip(stored["fingerprints"].tolist(), rows, strict=True))
    except Exception:  # NumPy's and zipfile's errors share no narrower base
        raise UserError(f"{path} is cut short, or is not the .feasibility.npz that `umilegs data feasible` wrote.") from None
    if version != TRACKING_FORMAT:
        raise UserError(f"{path} has tracking format {version}, and this umilegs reads {TRACKING_FORMAT}. Upgrade umilegs.")
    if any(len(by_fingerprint.get(episode.fingerprint(), ())) != len(episode.times_s) for episode in episodes):
        raise UserError(f"{path} was made from other episodes. Run `umilegs data feasible` again on this data.")
    return [by_fingerprint[episode.fingerprint()] for episode in episodes]
