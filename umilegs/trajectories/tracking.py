"""How far the robot is from each recorded frame, kept beside the recording for policy training and curating."""

import hashlib
import io
import itertools
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from umilegs.configs.challenge import NO_CHALLENGE, Challenge
from umilegs.errors import UserError
from umilegs.files import read_limited, whole_or_not_at_all
from umilegs.trajectories.episode import Episode, Floats

TRACKING_FORMAT = 2  # Format 1 has no conditions
MAX_TRACKING_BYTES = 2**30


class NamedFile(msgspec.Struct):
    name: str
    sha256: str

    @classmethod
    def of(cls, path: Path) -> NamedFile:
        with path.open("rb") as file:
            return cls(path.name, hashlib.file_digest(file, "sha256").hexdigest())

    def __str__(self) -> str:
        return f"{self.name} ({self.sha256[:8]})"


class Conditions(msgspec.Struct):
    """What the errors hold for."""

    surface_height_m: float
    controller: NamedFile
    scene: NamedFile | None
    seed: int
    challenge: Challenge = NO_CHALLENGE

    def __str__(self) -> str:
        scene = f"the scene {self.scene}" if self.scene else "no scene"
        scene += f", {self.challenge}" if self.challenge else ""
        return f"a surface {self.surface_height_m:g} m above the floor, {scene}, and the controller {self.controller}"


@dataclass
class Tracking:
    """An entry for each episode that was asked about."""

    errors_m: list[Floats]
    feasible: list[bool]
    conditions: Conditions | None

    def __str__(self) -> str:
        return f"is for {self.conditions}" if self.conditions else "does not say which height, scene and controller it is for"


def free_paths_beside(recording: Path) -> tuple[Path, Path]:
    """For a tracking file and its report: NAME.feasibility.npz and .html, or with -2, -3 and so on if those are taken."""
    recording = recording.resolve() if recording.name in ("", "..") else recording
    stems = (f"{recording.name}.feasibility{f'-{run}' * (run > 1)}" for run in itertools.count(1))
    pairs = ((recording.with_name(f"{stem}.npz"), recording.with_name(f"{stem}.html")) for stem in stems)
    return next(pair for pair in pairs if not any(map(os.path.lexists, pair)))


def write_tracking(
    path: Path, episodes: list[Episode], errors: list[Floats], feasible: list[bool], conditions: Conditions
) -> None:
    """Each episode's errors are metres and radians, of shape (frames, 2)."""
    position_error_m, angle_error_rad = np.concatenate(errors, dtype=np.float32).T
    with whole_or_not_at_all(path) as partial, partial.open("wb") as file:
        np.savez(
            file,
            format=TRACKING_FORMAT,
            conditions=msgspec.json.encode(conditions).decode(),
            fingerprints=[episode.fingerprint() for episode in episodes],
            episode_ends=np.cumsum([len(rows) for rows in errors]),
            feasible=feasible,
            position_error_m=position_error_m,
            angle_error_rad=angle_error_rad,
        )


def read_tracking(path: Path, episodes: list[Episode]) -> Tracking:
    content = io.BytesIO(read_limited(path, MAX_TRACKING_BYTES))
    try:
        stored = np.load(content)
        if (version := stored["format"]) > TRACKING_FORMAT:
            raise UserError(f"{path} has tracking format {version}, and this umilegs reads up to {TRACKING_FORMAT}. Upgrade it.")
        conditions = msgspec.json.decode(str(stored["conditions"]), type=Conditions) if version > 1 else None
        errors_m = np.split(stored["position_error_m"], stored["episode_ends"][:-1])
        entries = list(zip(stored["fingerprints"].tolist(), errors_m, stored["feasible"].tolist(), strict=True))
    except UserError:
        raise
    except Exception:  # NumPy's and zipfile's errors share no narrower base
        raise UserError(f"{path} is cut short, or is not the .feasibility.npz that `umilegs data feasible` wrote.") from None
    fingerprints = [episode.fingerprint() for episode in episodes]
    if fingerprints != [entry[0] for entry in entries]:  # In order where possible: episodes that differ only in turn share one
        by_fingerprint = {entry[0]: entry for entry in entries}
        if not by_fingerprint.keys() >= set(fingerprints):
            raise UserError(f"{path} was made from other episodes. Run `umilegs data feasible` again on this data.")
        entries = [by_fingerprint[fingerprint] for fingerprint in fingerprints]
    if any(len(entry[1]) != len(episode.times_s) for entry, episode in zip(entries, episodes, strict=True)):
        raise UserError(f"{path} is damaged. Run `umilegs data feasible` again on this data.")
    return Tracking([entry[1] for entry in entries], [entry[2] for entry in entries], conditions)
